"""Rules that no message is lost or duplicated, and that every repeated delivery has a cause."""

import itertools
import math

from tests.chaos import workload
from tests.chaos.workload import BULK, LEASE

_DEAD_LETTER_VERBS = ("reject", "quarantine")


def nothing_is_enqueued_twice(history, faults):
    yield from (("enqueued twice", id) for id in history.enqueued_again)
    yield from (("request silently repeated", case) for case in history.unexpected_repeats)
    for name, queue_history in history.queues.items():
        unsent = queue_history.deliveries.keys() - queue_history.sent.keys()
        yield from (("never published", (name, id)) for id in unsent)


def nothing_is_lost(history, faults):
    for name, queue_history in history.queues.items():
        for id in queue_history.accepted:
            is_done = any(
                delivery.may_be_acked for delivery in queue_history.deliveries.get(id, ())
            )
            if not (
                is_done
                or any(
                    _may_cancel(id, command) for command in queue_history.commands_for(id, "cancel")
                )
            ):
                yield "lost", (name, id)


def _may_cancel(id, command):
    return not command.answer or id in command.answer.get("statuses", ())


def delays_are_kept(history, faults):
    queue_history = history.queues[BULK]
    for id, sent in queue_history.sent.items():
        delay = workload.delay_of(workload.number_of(id) // workload.CHUNK_SIZE[BULK])
        is_checked = (
            delay
            and id in queue_history.deliveries
            and not queue_history.commands_for(id, "skip_delay")
        )
        if is_checked and queue_history.deliveries[id][0].time < sent + delay - 0.002:
            yield "ran before its time", id


def stale_receipts_are_refused(history, faults):
    """A receipt fails once its message is claimed again. An acked message never returns."""
    for name, queue_history in history.queues.items():
        for id, deliveries in queue_history.deliveries.items():
            for earlier, later in itertools.combinations(deliveries, 2):
                if not earlier.is_settled or faults.may_have_undone(later):
                    continue
                if earlier.settle_requested_at > later.time:
                    yield "stale receipt honoured", (name, id)
                elif earlier.verb == "ack":
                    yield "delivered after its ack", (name, id)


def repeats(history, faults):
    """Yield (cause, case) for each unplanned redelivery. A cause of None means unexplained."""
    for name, queue_history in history.queues.items():
        for id, deliveries in queue_history.deliveries.items():
            if len(deliveries) > 1 or deliveries[0].attempt > 1:
                for earlier, later in itertools.pairwise([None, *deliveries]):
                    for cause in _causes(queue_history, earlier, later, faults):
                        yield cause or None, (name, id, later.receipt)


def _causes(queue_history, earlier, later, faults):
    """Yield a cause for each unplanned step from the `earlier` delivery to the `later` one.

    `earlier` is None if `later` is the first known delivery. A false value means that no fault
    explains the step.
    """
    since = earlier.time if earlier else queue_history.sent.get(later.id, later.time)
    undone = faults.failovers.overlaps(since, later.time) and "claim undone by a failover"
    commands = {
        each.request["operation"]
        for each in queue_history.commands.get(later.id, ())
        if each.began <= later.time and since <= each.ended
    }
    expected = _next_attempts(earlier) | ({1} if "retry" in commands else set())
    if later.attempt < min(expected, default=math.inf):
        yield undone
    elif unseen_attempts := max(0, later.attempt - max(expected)):
        may_be_reclaimed_early = undone or faults.all_forced_reclaims.overlaps(since, later.time)
        has_unanswered_claim = faults.unanswered_claims[queue_history].overlaps(
            since, later.time - (0 if may_be_reclaimed_early else LEASE)
        )
        for _ in range(unseen_attempts):
            yield "claim never answered" if has_unanswered_claim else None
    elif earlier and not earlier.is_settled and not _may_be_given_back(earlier):
        if "quarantine" in commands:
            yield "quarantined by an operator"
        else:
            yield _why_unsettled(earlier, later.time, faults) or undone


def _may_be_given_back(delivery):
    """Whether a settlement other than an ack may have run, although its answer never came."""
    return delivery.is_in_doubt and delivery.verb != "ack"


def _next_attempts(earlier):
    """Return the attempt numbers that the next delivery can have, unless an operator retries."""
    if not earlier:
        return {1}
    reclaimed = set() if earlier.is_settled else {earlier.attempt + 1}
    if not (earlier.is_settled or earlier.is_in_doubt) or earlier.verb in (
        *_DEAD_LETTER_VERBS,
        "ack",
    ):
        return reclaimed
    if earlier.verb == "retry":
        return reclaimed | {earlier.attempt + 1}
    return reclaimed | {earlier.attempt}  # a release or a snooze spends no attempt


def _why_unsettled(delivery, redelivered, faults):
    """Return the fault that kept the owner from settling in time, or a false value if none did."""
    held = delivery.time, redelivered
    if faults.forced_reclaims[delivery.pid].overlaps(*held):
        return "reclaimed by an operator"
    if redelivered < delivery.time + LEASE - 0.001:
        return None
    if faults.freezes[delivery.pid].overlaps(*held):
        return "owner frozen"
    if faults.upgrades[delivery.pid].overlaps(*held):
        return "owner had an old release"
    got_answer = delivery.verb and not delivery.is_in_doubt
    if not got_answer and faults.killed_at.get(delivery.pid, math.inf) < redelivered:
        return "owner killed"
    needed_until = max(delivery.time + LEASE, min(delivery.settle_requested_at, redelivered))
    return faults.outages.overlaps(delivery.time, needed_until) and "outage"
