"""The injected faults, indexed by time, so that a rule can ask which fault explains an event."""

import bisect
import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

# Only these faults can make Redis forget a claim. Unlike a publish or an ack, a claim does not wait
# for the replicas.
FAILOVERS = ("cluster crash", "cluster failover", "sentinel crash", "sentinel failover")
# These faults can cut a healthy client off from Redis for a whole lease. No other server fault is
# enough to explain a repeated delivery.
OUTAGES = (*FAILOVERS, "restart", "migration", "delayed replies")
_FREEZES = ("freeze", "stopped worker")
_REPLICA_LAG = 0.5


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float
    pid: int = 0  # of the affected actor, or 0 if the fault records none


class Intervals:
    """A set of time intervals, each a pair of a start and an end."""

    def __init__(self, intervals=()):
        ordered = sorted(intervals)
        self._starts = [began for began, _ in ordered]
        self._latest_ends = list(itertools.accumulate((ended for _, ended in ordered), max))

    def overlaps(self, began, ended):
        count = bisect.bisect_right(self._starts, ended)
        return count > 0 and self._latest_ends[count - 1] >= began


def intervals_by_key(triples):
    """Group triples of (key, start, end) into an Intervals for each key."""
    found = defaultdict(list)
    for key, *interval in triples:
        found[key].append(interval)
    return defaultdict(Intervals, {key: Intervals(intervals) for key, intervals in found.items()})


class Faults:
    def __init__(self, faults, history):
        self.counts = Counter(
            fault.kind for fault in faults if fault.kind not in ("end", "upgrade")
        )
        self.killed_at = history.crashes | {
            fault.pid: fault.began for fault in faults if fault.kind in ("kill", "end")
        }
        # For an actor of an old release: from when its queue may refuse it, until its end.
        self.upgrades = intervals_by_key(
            (fault.pid, fault.began, fault.ended) for fault in faults if fault.kind == "upgrade"
        )
        self.freezes = intervals_by_key(
            (fault.pid, fault.began, fault.ended) for fault in faults if fault.kind in _FREEZES
        )
        self.outages = Intervals(
            (fault.began, fault.ended) for fault in faults if fault.kind in OUTAGES
        )
        self.failovers = Intervals(
            (fault.began - _REPLICA_LAG, fault.ended) for fault in faults if fault.kind in FAILOVERS
        )
        forced_reclaims = history.calls["force_reclaim"]
        self.forced_reclaims = intervals_by_key(
            (each.request["owner"], each.began, each.ended) for each in forced_reclaims
        )
        self.all_forced_reclaims = Intervals((each.began, each.ended) for each in forced_reclaims)
        self.unanswered_claims = intervals_by_key(
            (history.queue_history_of(each.request["queue"]), each.began, each.ended)
            for each in history.unanswered_claims
        )

    def may_have_undone(self, delivery):
        """Whether a failover may have undone this claim: made during one, and never settled."""
        return not delivery.is_settled and self.failovers.overlaps(delivery.time, delivery.time)
