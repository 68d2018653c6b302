"""Collects how long a worker's jobs have waited and run, until its next report records that.

Recording in every dispatch would cost a worker with one slot over 6% of its speed.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise

from qctl.storage.samples import BOUNDS


class Timings:
    """One thread adds to the two lists, and another takes from their start."""

    def __init__(self) -> None:
        self.waits: list[int] = []  # flat: a wait in ms, and how many messages had it
        self.runs: list[float] = []  # seconds

    def take(self) -> tuple[list[float], list[float]]:
        """The waits and the run times, each as a flat list of a mean in ms and a count."""
        waits, runs = self.waits[:], sorted(self.runs[:])
        del self.waits[: len(waits)], self.runs[: len(runs)]
        counts, sums = [0] * len(BOUNDS), [0] * len(BOUNDS)
        for ms, count in zip(waits[::2], waits[1::2], strict=True):
            counts[bucket := bisect_left(BOUNDS, ms)] += count
            sums[bucket] += ms * count
        ends = [0, *(bisect_right(runs, bound / 1000) for bound in BOUNDS)]
        of_runs = [(1000 * sum(runs[a:b]), b - a) for a, b in pairwise(ends)]
        return _means(zip(sums, counts, strict=True)), _means(of_runs)


def _means(buckets: Iterable[tuple[float, int]]) -> list[float]:
    return [each for total, count in buckets if count for each in (round(total / count, 3), count)]
