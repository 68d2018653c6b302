"""Collects how long a worker's jobs have waited and run, until the next status report.

Storing the durations in Redis with every dispatch would cost a worker with one slot over 6% of its
speed.
"""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from qctl.storage.samples import BUCKET_BOUNDS_MS


class Timings:
    """Needs no lock: a dispatch only appends to the lists, and `take` only removes their start."""

    def __init__(self) -> None:
        self.waits: list[int] = []  # flat pairs: a wait in ms, and how many messages had that wait
        self.run_seconds: list[float] = []

    def take(self) -> tuple[list[float], list[float]]:
        """Remove the durations so far, and return histograms of the waits and of the run times.

        A histogram is a flat list of pairs, one for each bucket of `BOUNDS` that is not empty: the
        mean in ms, and the count.
        """
        waits = self.waits.copy()
        run_seconds = sorted(self.run_seconds.copy())
        del self.waits[: len(waits)]
        del self.run_seconds[: len(run_seconds)]
        return _wait_histogram(waits), _run_histogram(run_seconds)


def _wait_histogram(waits: list[int]) -> list[float]:
    counts = [0] * len(BUCKET_BOUNDS_MS)
    totals_ms = [0] * len(BUCKET_BOUNDS_MS)
    for wait_ms, count in zip(waits[::2], waits[1::2], strict=True):
        bucket = bisect_left(BUCKET_BOUNDS_MS, wait_ms)
        counts[bucket] += count
        totals_ms[bucket] += wait_ms * count
    histogram: list[float] = []
    for total_ms, count in zip(totals_ms, counts, strict=True):
        if count:
            histogram += (round(total_ms / count, 3), count)
    return histogram


def _run_histogram(sorted_seconds: list[float]) -> list[float]:
    bucket_ends = [bisect_right(sorted_seconds, bound_ms / 1000) for bound_ms in BUCKET_BOUNDS_MS]
    histogram: list[float] = []
    for start, end in pairwise([0, *bucket_ends]):
        if count := end - start:
            total_ms = 1000 * sum(sorted_seconds[start:end])
            histogram += (round(total_ms / count, 3), count)
    return histogram
