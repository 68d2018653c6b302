"""Order and limits, by the server's time of each claim."""

import itertools
import math
from collections import defaultdict

from tests.chaos import terms
from tests.chaos.terms import BURST, KEYED, LEASE, MAX_RUNNING, NEXT, RATE

_LATENESS = 0.020  # that a rate makes up for


def _lasting(track, faults):
    """The claims that no failover can have undone, by time."""
    found = itertools.chain.from_iterable(track.deliveries.values())
    return sorted(itertools.filterfalse(faults.may_have_undone, found), key=lambda d: d.time)


def keys_run_in_order(history, faults):
    """Order is a queue's own, so NEXT has that of each queue that hands on to it."""
    sources = {
        id: delivery.queue
        for id, deliveries in history.tracks[KEYED].deliveries.items()
        for delivery in deliveries
        if delivery.may_be_acked
    }
    for name in (KEYED, NEXT):
        track, lines = history.tracks[name], defaultdict(list)
        for delivery in _lasting(track, faults):
            source = name == NEXT and sources.get(delivery.id)
            lines[delivery.queue, source, terms.key_of(delivery.id)].append(delivery)
        for first, second in itertools.chain.from_iterable(map(itertools.pairwise, lines.values())):
            is_overtaken = terms.number_of(second.id) < terms.number_of(first.id)
            if is_overtaken or (first.id != second.id and second.time < _let_go(track, first.id)):
                yield "out of order", (first.queue, first.id, second.id)


def _let_go(track, id):
    """The earliest time at which a message can have left its key."""
    acks = (delivery.asked_at for delivery in track.deliveries[id] if delivery.may_be_acked)
    removals = (command.began for command in track.commanded(id, "cancel", "move"))
    return min(*acks, *removals, math.inf, math.inf)


def max_running_holds(history, faults):
    """It counts a claim for as long as it is sure to be open."""
    track, open_until = history.tracks[KEYED], []
    for delivery in (each for each in _lasting(track, faults) if each.queue == KEYED):
        time = delivery.time
        commands = track.commanded(delivery.id, "cancel", "quarantine")
        ends = [command.began for command in commands if command.ended > time]
        ends += [time] if faults.forced[delivery.pid].meet(time, time + LEASE) else []
        open_until = [end for end in open_until if end > time]
        if len(open_until) >= MAX_RUNNING:
            yield "over max-running", delivery.receipt
        open_until.append(min(delivery.asked_at, time + LEASE - 0.001, *ends))


def rate_holds(history, faults):
    used_until = 0
    for delivery in _lasting(history.tracks[NEXT], faults):
        used_until = max(used_until, delivery.time) + 1 / RATE
        if used_until > delivery.time + BURST / RATE + _LATENESS:
            yield "over the rate", delivery.receipt
