"""Rules that compare the answers of `wait`, `status`, `cancel` and `export` with the history."""

import bisect
import math
from collections import Counter

from tests.chaos.workload import BULK, KEYED


def _cancelled_at(queue_history, id):
    """Return when the operator learned that the message was cancelled, or infinity if never."""
    answered = [each for each in queue_history.commands_for(id, "cancel") if each.answer]
    times = (each.ended for each in answered if id in each.answer.get("statuses", ()))
    return min(times, default=math.inf)


def cancels_are_final(history, faults):
    queue_history = history.queues[KEYED]
    for id in queue_history.commands:
        cancelled = _cancelled_at(queue_history, id)
        for delivery in queue_history.deliveries.get(id, ()) if cancelled < math.inf else ():
            is_late = delivery.time > cancelled and not faults.may_have_undone(delivery)
            if is_late or (delivery.verb == "ack" and delivery.is_settled):
                yield "ran after its cancel", id


def wait_and_status_are_correct(history, faults):
    """Reads during a failover are not checked, because a failover can undo what a read has seen."""
    for read in (*history.calls["wait"], *history.calls["status"]):
        is_checked = read.answer and not faults.failovers.overlaps(read.began, read.ended)
        if is_checked and not _is_correct(history.queues[KEYED], read):
            yield "wait or status was wrong", (read.request, read.answer)


def _is_correct(queue_history, read):
    id, state = read.request["id"], read.answer["state"]
    deliveries = [
        each
        for each in queue_history.deliveries.get(id, ())
        if each.settle_requested_at < read.ended
    ]

    def was_commanded(operation):
        return any(
            command.began < read.ended for command in queue_history.commands_for(id, operation)
        )

    match state:
        case "done":
            return any(
                delivery.may_be_acked and delivery.receipt == read.answer["result"]
                for delivery in deliveries
            )
        case "cancelled" | "moved":
            return was_commanded("cancel" if state == "cancelled" else "move")
        case "unknown" | "gone":
            return queue_history.accepted.get(id, math.inf) > read.began
        case "failed" if not any(each.verb in ("reject", "retry") for each in deliveries):
            return False
    acks = (each.settled_at for each in deliveries if each.verb == "ack")
    return min(*acks, _cancelled_at(queue_history, id), math.inf) > read.began


def exports_are_complete(history, faults):
    """An export has exactly one copy of each message that was in the queue throughout."""
    for name in (BULK, KEYED):
        queue_history = history.queues[name]
        exports = [
            (each, Counter(each.answer["ids"]))
            for each in history.calls["export"]
            if each.answer and each.request["queue"] == name
            if not faults.failovers.overlaps(each.began, each.ended)
        ]
        starts = [each.began for each, _ in exports]
        for id, accepted in queue_history.accepted.items():
            first = bisect.bisect(starts, accepted)
            if first == len(starts):
                continue
            present_until = _earliest_removal(queue_history, id)
            for export, counts in exports[first : bisect.bisect(starts, present_until)]:
                if export.ended < present_until and counts[id] != 1:
                    yield "not once in an export", (name, id, export.began, counts[id])


def _earliest_removal(queue_history, id):
    """Return the time until which the message was certainly in its queue, in any state."""
    removals = (
        command
        for name in ("cancel", "move", "purge")
        for command in queue_history.commands_for(id, name)
    )
    acks = (each.time for each in queue_history.deliveries.get(id, ()) if each.may_be_acked)
    return min([*acks, *(command.began for command in removals)], default=0)
