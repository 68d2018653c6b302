"""Computes recent rates and durations from samples of a queue's counters. This does no I/O.

While a queue is active, lua/lib/stats/sample_counters.lua copies its counters every ten seconds. A
rate is the difference between the current counters and such a sample.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Counters by name, and the time in ms under "at". A sample that a claim has taken also has the
# "backlog" and the buckets of the histograms. The parameter `now` has the current values of all.
CounterSample = Mapping[str, int]

# The upper bound of each histogram bucket. lua/lib/stats/record_durations.lua has the same bounds.
BUCKET_BOUNDS_MS = (
    5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000,
    60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000, 14_400_000, math.inf,
)  # fmt: skip
ARRIVAL_COUNTERS = ("published", "imported", "arrived", "retried")
DEPARTURE_COUNTERS = ("acked", "failed", "quarantined")

_SAMPLE_INTERVAL_MS = 10_000
_SHORT_WINDOW_MS = 60_000
_LONG_WINDOW_MS = 300_000
# With fewer messages in the long window, the short window would have too few for a useful rate.
_BUSY_MESSAGE_COUNT = 50


class Rates(NamedTuple):
    in_per_second: float | None = None
    out_per_second: float | None = None
    clears_in_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Durations:
    """The percentiles cover recent messages. The bucket `counts` and the sum cover all time."""

    median_seconds: float | None
    p95_seconds: float | None
    counts: tuple[int, ...]
    sum_seconds: float


def _increase(names: Sequence[str], old: CounterSample, new: CounterSample) -> int:
    """How much the sum of these counters has grown from `old` to `new`."""
    return sum(new.get(name, 0) - old.get(name, 0) for name in names)


def usable_samples(samples: Sequence[CounterSample], now: CounterSample) -> list[CounterSample]:
    """Sort samples oldest first. Drop those taken before the clock or a counter was set back."""
    kept = (
        sample
        for sample in samples
        if "at" in sample
        and all(now.get(name, 0) >= then for name, then in sample.items() if name != "backlog")
    )
    return sorted(kept, key=lambda sample: (sample["at"], "backlog" in sample))


def rates(samples: Sequence[CounterSample], now: CounterSample) -> Rates:
    """The rates over the last minute, or over the last five minutes on a quiet queue."""
    if not samples:
        return Rates()
    start, recent = _window(samples, now, _LONG_WINDOW_MS - _SAMPLE_INTERVAL_MS)
    if (
        recent
        and _increase((*ARRIVAL_COUNTERS, *DEPARTURE_COUNTERS), recent[0], now)
        >= _BUSY_MESSAGE_COUNT
    ):
        start, recent = _window(samples, now, _SHORT_WINDOW_MS)
    first = recent[0] if recent else now
    seconds = max(1, (now["at"] - start) / 1000)
    arrivals = _increase(ARRIVAL_COUNTERS, first, now)
    if with_backlog := [sample for sample in recent if "backlog" in sample]:
        # Other producers update no counters, so infer their arrivals from the backlog's growth.
        growth = now["backlog"] - with_backlog[0]["backlog"]
        inferred = growth + _increase(DEPARTURE_COUNTERS, with_backlog[0], now) if growth > 0 else 0
        arrivals = max(arrivals, inferred)
    return Rates(
        in_per_second=round(arrivals / seconds, 3),
        out_per_second=round(_increase(DEPARTURE_COUNTERS, first, now) / seconds, 3),
        clears_in_seconds=_time_to_clear(with_backlog, now),
    )


def _window(
    samples: Sequence[CounterSample], now: CounterSample, length_ms: int
) -> tuple[int, list[CounterSample]]:
    """Return the start time of a window that ends now, and the samples in that window.

    The first change of a counter in each interval takes a sample. So no counter has changed between
    the window's start and its first sample.
    """
    rounded_start = (now["at"] - length_ms) // _SAMPLE_INTERVAL_MS * _SAMPLE_INTERVAL_MS
    start = max(rounded_start, samples[0]["at"])
    return start, [sample for sample in samples if sample["at"] >= start]


def _time_to_clear(with_backlog: Sequence[CounterSample], now: CounterSample) -> float | None:
    """Seconds until the backlog is empty, at its pace since its peak. None if it has not shrunk."""
    if not with_backlog or not now["backlog"]:
        return None
    old_enough = (
        sample for sample in with_backlog if sample["at"] <= now["at"] - _SAMPLE_INTERVAL_MS
    )
    peak = max(old_enough, key=lambda sample: sample["backlog"], default=with_backlog[0])
    up_to_peak = [sample["backlog"] for sample in with_backlog if sample["at"] <= peak["at"]]
    if up_to_peak != sorted(up_to_peak):
        # The backlog goes up and down, as when messages arrive in chunks. Its latest fall is then
        # not a trend, so measure from the start of the window.
        peak = with_backlog[0]
    shrunk = peak["backlog"] - now["backlog"]
    seconds = (now["at"] - peak["at"]) / 1000
    return round(now["backlog"] * seconds / shrunk, 1) if shrunk > 0 else None


def durations(kind: str, samples: Sequence[CounterSample], now: CounterSample) -> Durations:
    """`kind` is "wait" or "run". The percentiles cover the latest five minutes with any data."""
    names = [f"{kind}:{number}" for number in range(1, len(BUCKET_BOUNDS_MS) + 1)]
    earlier = [
        sample for sample in samples if "backlog" in sample and _increase(names, sample, now) > 0
    ]
    baseline = next(
        (sample for sample in earlier if sample["at"] >= earlier[-1]["at"] - _LONG_WINDOW_MS), {}
    )
    buckets = [
        (_increase([name], baseline, now), _increase([f"{name}:ms"], baseline, now))
        for name in names
    ]
    return Durations(
        median_seconds=_percentile(buckets, 0.5),
        p95_seconds=_percentile(buckets, 0.95),
        counts=tuple(now.get(name, 0) for name in names),
        sum_seconds=sum(now.get(f"{name}:ms", 0) for name in names) / 1000,
    )


def _percentile(buckets: Sequence[tuple[int, int]], share: float) -> float | None:
    """The mean in seconds of the bucket with this percentile. A bucket is (count, total ms)."""
    rank = share * sum(count for count, _ in buckets)
    for count, total_ms in buckets:
        rank -= count
        if count and rank <= 0:
            return round(total_ms / count / 1000, 3)
    return None
