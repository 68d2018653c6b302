"""Judges a history against the faults that were injected."""

import itertools
import math
from collections import Counter, defaultdict

from tests.chaos.actors import LEASE

# Only these let Redis forget a claim, which is not waited for as a publish or an ack is.
FAILOVERS = ("cluster crash", "cluster failover", "sentinel crash", "sentinel failover")
# These can keep a healthy client from Redis for a lease. The rest explain no repeat by themselves.
OUTAGES = (*FAILOVERS, "restart", "migration", "delayed replies")
_REPLICA_LAG = 0.5


def _overlaps(spans, began, ended):
    return any(span[0] <= ended and began <= span[1] for span in spans)


class Checker:
    """`violations` maps each broken rule to what broke it. `repeats` counts repeats by cause."""

    def __init__(self, history, faults, summary):
        self.violations = defaultdict(list)
        self.repeats = Counter()
        self._killed = {f.pid: f.ended for f in faults if f.kind in ("kill", "end")}
        self._stops = defaultdict(list)
        for fault in faults:
            if fault.kind == "stop":
                self._stops[fault.pid].append((fault.began, fault.ended))
        self._failovers = [(f.began - _REPLICA_LAG, f.ended) for f in faults if f.kind in FAILOVERS]
        self._outages = [(f.began, f.ended) for f in faults if f.kind in OUTAGES]
        self._blind = [
            (began, min(ended, self._killed.get(pid, math.inf) + 0.1))
            for began, ended, pid in history.unanswered_claims
        ]
        for pid in history.workers:  # a worker does not note its claims beforehand
            killed = self._killed.get(pid, math.inf)
            self._blind += [(killed - 0.5, killed + 0.1), *self._stops[pid]]

        self._flag("enqueued twice", *history.enqueued_again)
        self._flag("done twice in silence", *history.unprompted_repeats)
        self._flag("never published", *(history.deliveries.keys() - history.first_sent.keys()))
        for id, sent in history.first_sent.items():
            deliveries = sorted(history.deliveries.get(id, ()), key=lambda d: d.receipt)
            if id in history.accepted and not any(
                d.status in ("acked", "maybe") for d in deliveries
            ):
                self._flag("lost", id)
            if deliveries and (len(deliveries) > 1 or deliveries[0].attempt > 1):
                self._repeated(id, sent, deliveries)
        self._totals(history, summary)

    def _flag(self, rule, *cases):
        if cases:
            self.violations[rule] += cases

    def _repeated(self, id, sent, deliveries):
        for earlier, later in itertools.combinations(deliveries, 2):
            was_undone = later.status != "acked" and _overlaps(
                self._failovers, later.time, later.time
            )
            if earlier.status == "acked" and not was_undone:
                is_stale = later.attempt > earlier.attempt
                self._flag("stale receipt honoured" if is_stale else "enqueued twice", id)
                return
        for earlier, later in itertools.pairwise([None, *deliveries]):
            since, spent = (earlier.time, earlier.attempt) if earlier else (sent, 0)
            if unseen := max(0, later.attempt - spent - 1):
                is_blind = _overlaps(self._blind, since, later.time - LEASE)
                self._explain(id, is_blind and "claim never answered", unseen)
            if earlier and later.attempt <= spent:
                if _overlaps(self._failovers, since, later.time):
                    self._explain(id, "claim undone by a failover")
                else:
                    self._flag("enqueued twice", id)
            elif earlier:
                self._explain(id, self._why_unsettled(earlier, later.time))

    def _why_unsettled(self, delivery, redelivered):
        if redelivered < delivery.time + LEASE - 0.001:
            return (
                _overlaps(self._failovers, delivery.time, redelivered)
                and "claim undone by a failover"
            )
        if _overlaps(self._stops[delivery.pid], delivery.time, redelivered):
            return "holder frozen"
        if delivery.status != "lost" and self._killed.get(delivery.pid, math.inf) < redelivered:
            return "holder killed"
        return _overlaps(self._outages, delivery.time, delivery.time + LEASE) and "outage"

    def _explain(self, id, cause, count=1):
        if cause:
            self.repeats[cause] += count
        else:
            self._flag("unexplained repeat", id)

    def _totals(self, history, summary):
        """The server's own account has to agree: it ends empty, with one ack a publish."""
        published, acked = summary.counters["published"], summary.counters["acked"]
        left = summary.pending + summary.delayed + summary.claimed
        if left + summary.failed + summary.quarantined:
            self._flag("left behind", summary)
        if not len(history.accepted) <= published == acked <= len(history.first_sent):
            counts = f"{len(history.accepted)} accepted, {published} published, {acked} acked"
            self._flag("counters disagree", counts)
