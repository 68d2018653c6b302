"""Nothing is lost, nothing is doubled, and every delivery but the first has its cause.

Like those of the modules beside it, each rule yields pairs of what is broken and a case.
"""

import itertools
import math

from tests.chaos import terms
from tests.chaos.terms import BULK, LEASE

_PARKING = ("reject", "quarantine")


def publishes_once(history, faults):
    yield from (("enqueued twice", id) for id in history.enqueued_again)
    yield from (("done twice in silence", case) for case in history.unprompted_repeats)
    for name, track in history.tracks.items():
        unsent = track.deliveries.keys() - track.sent.keys()
        yield from (("never published", (name, id)) for id in unsent)


def loses_nothing(history, faults):
    for name, track in history.tracks.items():
        for id in track.accepted:
            is_done = any(delivery.may_be_acked for delivery in track.deliveries.get(id, ()))
            if not (is_done or any(_may_cancel(id, c) for c in track.commanded(id, "cancel"))):
                yield "lost", (name, id)


def _may_cancel(id, command):
    return not command.answer or id in command.answer.get("statuses", ())


def keeps_delays(history, faults):
    track = history.tracks[BULK]
    for id, sent in track.sent.items():
        delay = terms.delay_of(terms.number_of(id) // terms.BATCH[BULK])
        is_judged = delay and id in track.deliveries and not track.commanded(id, "hurry")
        if is_judged and track.deliveries[id][0].time < sent + delay - 0.002:
            yield "ran before its time", id


def fences(history, faults):
    for name, track in history.tracks.items():
        for id, deliveries in track.deliveries.items():
            for earlier, later in itertools.combinations(deliveries, 2):
                if not earlier.is_settled or faults.may_have_undone(later):
                    continue
                if earlier.asked_at > later.time:
                    yield "stale receipt honoured", (name, id)
                elif earlier.verb == "ack":
                    yield "delivered after its ack", (name, id)


def repeats(history, faults):
    """The cause of each claim that was never settled, or None if it has none, with the case."""
    for name, track in history.tracks.items():
        for id, deliveries in track.deliveries.items():
            if len(deliveries) > 1 or deliveries[0].attempt > 1:
                for earlier, later in itertools.pairwise([None, *deliveries]):
                    for cause in _causes(track, earlier, later, faults):
                        yield cause or None, (name, id, later.receipt)


def _causes(track, earlier, later, faults):
    since = earlier.time if earlier else track.sent.get(later.id, later.time)
    undone = faults.failovers.meet(since, later.time) and "claim undone by a failover"
    commands = {
        each.ask["operation"]
        for each in track.commands.get(later.id, ())
        if each.began <= later.time and since <= each.ended
    }
    expected = _next_attempts(earlier) | ({1} if "retry" in commands else set())
    if later.attempt < min(expected, default=math.inf):
        yield undone
    elif unseen := max(0, later.attempt - max(expected)):
        is_early = undone or faults.any_forced.meet(since, later.time)
        is_blind = faults.unanswered_claims[track].meet(
            since, later.time - (0 if is_early else LEASE)
        )
        yield from [is_blind and "claim never answered"] * unseen
    elif earlier and not earlier.is_settled and not _may_be_given_back(earlier):
        is_aside = "quarantine" in commands and "set aside by an operator"
        yield is_aside or _why_unsettled(earlier, later.time, faults) or undone


def _may_be_given_back(delivery):
    return delivery.is_in_doubt and delivery.verb != "ack"


def _next_attempts(earlier):
    """What the next delivery can be, unless an operator retries the message."""
    if not earlier:
        return {1}
    reclaimed = set() if earlier.is_settled else {earlier.attempt + 1}
    if not (earlier.is_settled or earlier.is_in_doubt) or earlier.verb in (*_PARKING, "ack"):
        return reclaimed
    return reclaimed | {earlier.attempt + (earlier.verb == "retry")}


def _why_unsettled(delivery, redelivered, faults):
    held = delivery.time, redelivered
    if faults.forced[delivery.pid].meet(*held):
        return "taken back by an operator"
    if redelivered < delivery.time + LEASE - 0.001:
        return None
    if faults.freezes[delivery.pid].meet(*held):
        return "holder frozen"
    has_heard = delivery.verb and not delivery.is_in_doubt
    if not has_heard and faults.killed.get(delivery.pid, math.inf) < redelivered:
        return "holder killed"
    needed_until = max(delivery.time + LEASE, min(delivery.asked_at, redelivered))
    return faults.outages.meet(delivery.time, needed_until) and "outage"
