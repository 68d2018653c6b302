"""Works out recent rates and durations from the samples of lua/lib/stats/sample_counters.lua. Does no I/O."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# A sample has its time under "at", counters, and for a claim "backlog" and the histograms.
Sample = Mapping[str, int]

# The upper bound of each bucket in ms. lua/lib/stats/record_durations.lua has the same bounds.
BOUNDS = (
    *(5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000),
    *(60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000, 14_400_000, math.inf),
)
ARRIVALS = ("published", "imported", "arrived", "retried")
DEPARTURES = ("acked", "failed", "quarantined")

_STEP_MS = 10_000  # between samples
_SHORT_MS, _LONG_MS = 60_000, 300_000
_FEW = 50  # messages in the long window. The short window would have too few to give a rate


class Rates(NamedTuple):
    in_per_second: float | None = None
    out_per_second: float | None = None
    clears_in_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Durations:
    """The percentiles are recent. The `counts` of each bucket and the sum are for all time."""

    median_seconds: float | None
    p95_seconds: float | None
    counts: tuple[int, ...]
    sum_seconds: float


def _change(names: Sequence[str], old: Sample, new: Sample) -> int:
    return sum(new.get(name, 0) - old.get(name, 0) for name in names)


def usable(samples: Sequence[Sample], now: Sample) -> list[Sample]:
    """Oldest first. A sample is of no use if the clock or a counter has been set back since."""
    kept = (
        sample
        for sample in samples
        if "at" in sample
        and all(now.get(name, 0) >= then for name, then in sample.items() if name != "backlog")
    )
    return sorted(kept, key=lambda sample: (sample["at"], "backlog" in sample))


def rates(samples: Sequence[Sample], now: Sample) -> Rates:
    """Over the last minute, or over the last five on a quiet queue."""
    if not samples:
        return Rates()
    start, recent = _window(samples, now, _LONG_MS - _STEP_MS)
    if recent and _change((*ARRIVALS, *DEPARTURES), recent[0], now) >= _FEW:
        start, recent = _window(samples, now, _SHORT_MS)
    first, seconds = recent[0] if recent else now, max(1, (now["at"] - start) / 1000)
    arrivals = _change(ARRIVALS, first, now)
    if claims := [sample for sample in recent if "backlog" in sample]:
        # Other producers count nothing, but their messages add to the backlog.
        growth = now["backlog"] - claims[0]["backlog"]
        arrivals = max(arrivals, growth + _change(DEPARTURES, claims[0], now) if growth > 0 else 0)
    return Rates(
        round(arrivals / seconds, 3),
        round(_change(DEPARTURES, first, now) / seconds, 3),
        _time_to_clear(claims, now),
    )


def _window(samples: Sequence[Sample], now: Sample, length: int) -> tuple[int, list[Sample]]:
    """The window's start and its samples. Nothing was counted between that start and the first."""
    start = max((now["at"] - length) // _STEP_MS * _STEP_MS, samples[0]["at"])
    return start, [sample for sample in samples if sample["at"] >= start]


def _time_to_clear(claims: Sequence[Sample], now: Sample) -> float | None:
    """At the pace at which the backlog has shrunk since its peak. None if it has not shrunk."""
    if not claims or not now["backlog"]:
        return None
    old_enough = (sample for sample in claims if sample["at"] <= now["at"] - _STEP_MS)
    peak = max(old_enough, key=lambda sample: sample["backlog"], default=claims[0])
    rise = [sample["backlog"] for sample in claims if sample["at"] <= peak["at"]]
    if rise != sorted(rise):  # messages come in batches, so one fall is no trend
        peak = claims[0]
    shrunk, seconds = peak["backlog"] - now["backlog"], (now["at"] - peak["at"]) / 1000
    return round(now["backlog"] * seconds / shrunk, 1) if shrunk > 0 else None


def durations(kind: str, samples: Sequence[Sample], now: Sample) -> Durations:
    """`kind` is "wait" or "run". The percentiles are of the latest five minutes that had any."""
    names = [f"{kind}:{number}" for number in range(1, len(BOUNDS) + 1)]
    earlier = [each for each in samples if "backlog" in each and _change(names, each, now) > 0]
    start = next((each for each in earlier if each["at"] >= earlier[-1]["at"] - _LONG_MS), {})
    buckets = [(_change([n], start, now), _change([f"{n}:ms"], start, now)) for n in names]
    return Durations(
        _percentile(buckets, 0.5),
        _percentile(buckets, 0.95),
        tuple(now.get(name, 0) for name in names),
        sum(now.get(f"{name}:ms", 0) for name in names) / 1000,
    )


def _percentile(buckets: Sequence[tuple[int, int]], share: float) -> float | None:
    """The mean of the bucket in which the percentile lies. Each bucket is a count and a sum."""
    rank = share * sum(count for count, _ in buckets)
    for count, total_ms in buckets:
        if count and (rank := rank - count) <= 0:
            return round(total_ms / count / 1000, 3)
    return None
