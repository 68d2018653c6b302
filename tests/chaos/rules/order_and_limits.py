"""Rules about ordering keys, max-running and the rate. They use the server's time of each claim."""

import itertools
import math
from collections import defaultdict

from tests.chaos import workload
from tests.chaos.workload import BURST, KEYED, LEASE, MAX_RUNNING, NEXT, RATE

_LATENESS = 0.020  # the seconds of lateness that the rate limit credits (lib/settings/limits.lua)


def _durable_claims(queue_history, faults):
    """Return the claims that no failover can have undone, sorted by time."""
    found = itertools.chain.from_iterable(queue_history.deliveries.values())
    return sorted(
        itertools.filterfalse(faults.may_have_undone, found), key=lambda delivery: delivery.time
    )


def keys_run_in_order(history, faults):
    """Order holds only within a queue, so NEXT is checked separately for each source queue."""
    sources = {
        id: delivery.queue
        for id, deliveries in history.queues[KEYED].deliveries.items()
        for delivery in deliveries
        if delivery.may_be_acked
    }
    for name in (KEYED, NEXT):
        queue_history, claims_by_key = history.queues[name], defaultdict(list)
        for delivery in _durable_claims(queue_history, faults):
            source = name == NEXT and sources.get(delivery.id)
            claims_by_key[delivery.queue, source, workload.key_of(delivery.id)].append(delivery)
        for first, second in itertools.chain.from_iterable(
            map(itertools.pairwise, claims_by_key.values())
        ):
            is_overtaken = workload.number_of(second.id) < workload.number_of(first.id)
            if is_overtaken or (
                first.id != second.id
                and second.time < _earliest_key_release(queue_history, first.id)
            ):
                yield "out of order", (first.queue, first.id, second.id)


def _earliest_key_release(queue_history, id):
    """Return the earliest time at which the next message of this ordering key may start."""
    acks = (
        delivery.settle_requested_at
        for delivery in queue_history.deliveries[id]
        if delivery.may_be_acked
    )
    removals = (command.began for command in queue_history.commands_for(id, "cancel", "move"))
    return min([*acks, *removals], default=math.inf)


def max_running_holds(history, faults):
    """A claim counts as running only for as long as it was certainly open."""
    queue_history, open_until = history.queues[KEYED], []
    for delivery in (
        each for each in _durable_claims(queue_history, faults) if each.queue == KEYED
    ):
        time = delivery.time
        commands = queue_history.commands_for(delivery.id, "cancel", "quarantine")
        end_times = [command.began for command in commands if command.ended > time]
        if faults.forced_reclaims[delivery.pid].overlaps(time, time + LEASE):
            end_times.append(time)
        open_until = [end for end in open_until if end > time]
        if len(open_until) >= MAX_RUNNING:
            yield "over max-running", delivery.receipt
        open_until.append(min(delivery.settle_requested_at, time + LEASE - 0.001, *end_times))


def rate_holds(history, faults):
    used_until = 0
    for delivery in _durable_claims(history.queues[NEXT], faults):
        used_until = max(used_until, delivery.time) + 1 / RATE
        if used_until > delivery.time + BURST / RATE + _LATENESS:
            yield "over the rate", delivery.receipt
