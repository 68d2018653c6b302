"""What `wait`, `status`, `cancel` and `export` have said, beside what happened."""

import bisect
import math
from collections import Counter

from tests.chaos.terms import BULK, KEYED


def _cancelled_at(track, id):
    """When the operator heard that it was."""
    answered = [each for each in track.commanded(id, "cancel") if each.answer]
    times = (each.ended for each in answered if id in each.answer.get("statuses", ()))
    return min(times, default=math.inf)


def cancels_are_final(history, faults):
    track = history.tracks[KEYED]
    for id in track.commands:
        cancelled = _cancelled_at(track, id)
        for delivery in track.deliveries.get(id, ()) if cancelled < math.inf else ():
            is_late = delivery.time > cancelled and not faults.may_have_undone(delivery)
            if is_late or (delivery.verb == "ack" and delivery.is_settled):
                yield "ran after its cancel", id


def stories_are_true(history, faults):
    """A failover can undo what a read has shown, so the reads beside one are not judged."""
    for look in (*history.exchanges["wait"], *history.exchanges["status"]):
        is_judged = look.answer and not faults.failovers.meet(look.began, look.ended)
        if is_judged and not _is_true(history.tracks[KEYED], look):
            yield "wait or status was wrong", (look.ask, look.answer)


def _is_true(track, look):
    id, state = look.ask["id"], look.answer["state"]
    deliveries = [each for each in track.deliveries.get(id, ()) if each.asked_at < look.ended]

    def was_given(operation):
        return any(command.began < look.ended for command in track.commanded(id, operation))

    match state:
        case "done":
            return any(d.may_be_acked and d.receipt == look.answer["result"] for d in deliveries)
        case "cancelled" | "moved":
            return was_given("cancel" if state == "cancelled" else "move")
        case "unknown" | "gone":
            return track.accepted.get(id, math.inf) > look.began
        case "failed" if not any(each.verb in ("reject", "retry") for each in deliveries):
            return False
    acks = (each.settled_at for each in deliveries if each.verb == "ack")
    return min(*acks, _cancelled_at(track, id), math.inf) > look.began


def exports_are_whole(history, faults):
    for name in (BULK, KEYED):
        track = history.tracks[name]
        exports = [
            (each, Counter(each.answer["ids"]))
            for each in history.exchanges["export"]
            if each.answer and each.ask["queue"] == name
            if not faults.failovers.meet(each.began, each.ended)
        ]
        starts = [each.began for each, _ in exports]
        for id, accepted in track.accepted.items():
            first = bisect.bisect(starts, accepted)
            if first == len(starts):
                continue
            lives_until = _first_chance_to_end(track, id)
            for export, counts in exports[first : bisect.bisect(starts, lives_until)]:
                if export.ended < lives_until and counts[id] != 1:
                    yield "not once in an export", (name, id, export.began, counts[id])


def _first_chance_to_end(track, id):
    """Until then, the message is sure to have been in its queue, in whichever state."""
    removals = (c for name in ("cancel", "move", "purge") for c in track.commanded(id, name))
    acks = (each.time for each in track.deliveries.get(id, ()) if each.may_be_acked)
    return min([*acks, *(command.began for command in removals)], default=0)
