"""The faults that were injected, and what each can explain."""

import bisect
import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

# Only these let Redis forget a claim, which is not waited for as a publish or an ack is.
FAILOVERS = ("cluster crash", "cluster failover", "sentinel crash", "sentinel failover")
# These can keep a healthy client from Redis for a lease. The rest explain no repeat by themselves.
OUTAGES = (*FAILOVERS, "restart", "migration", "delayed replies")
_REPLICA_LAG = 0.5


class Fault(NamedTuple):
    kind: str
    began: float
    ended: float
    pid: int = 0  # of the client that it hit


class Spans:
    def __init__(self, spans=()):
        ordered = sorted(spans)
        self._starts = [began for began, _ in ordered]
        self._reaches = list(itertools.accumulate((ended for _, ended in ordered), max))

    def meet(self, began, ended):
        count = bisect.bisect_right(self._starts, ended)
        return count > 0 and self._reaches[count - 1] >= began


def spans_by(triples):
    """Of triples of a name and a span, the spans of each name."""
    found = defaultdict(list)
    for name, *span in triples:
        found[name].append(span)
    return defaultdict(Spans, {name: Spans(spans) for name, spans in found.items()})


class Faults:
    def __init__(self, faults, history):
        self.counts = Counter(fault.kind for fault in faults if fault.kind != "end")
        self.killed = history.crashes | {
            f.pid: f.began for f in faults if f.kind in ("kill", "end")
        }
        self.freezes = spans_by((f.pid, f.began, f.ended) for f in faults if f.kind == "freeze")
        self.outages = Spans((f.began, f.ended) for f in faults if f.kind in OUTAGES)
        self.failovers = Spans(
            (f.began - _REPLICA_LAG, f.ended) for f in faults if f.kind in FAILOVERS
        )
        forced = history.exchanges["force"]
        self.forced = spans_by((each.ask["holder"], each.began, each.ended) for each in forced)
        self.any_forced = Spans((each.began, each.ended) for each in forced)
        self.unanswered_claims = spans_by(
            (history.track_of(each.ask["queue"]), each.began, each.ended)
            for each in history.unanswered_claims
        )

    def may_have_undone(self, delivery):
        """A primary that was being replaced made this claim, and nothing confirmed it."""
        return not delivery.is_settled and self.failovers.meet(delivery.time, delivery.time)
