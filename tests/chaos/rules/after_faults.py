"""Rules about what the monitor saw after each fault: the index, and the verdict of `check`."""

import bisect
import itertools
import math
from collections import Counter

from tests.chaos.workload import CANARY, MAX_AGE, QUEUES

_CERTAINLY_TOO_OLD = MAX_AGE + 1.1  # an envelope has the time of its publish in whole seconds
_SHORTEST_FAILOVER = 1.2  # a look that takes longer may have reached the new primary


def index_agrees(history, faults):
    for check in history.index_checks:
        for problem in check["problems"]:
            yield "the index disagrees", (check["queue"], check["time"], problem)
    last_checks = {check["queue"]: check for check in history.index_checks}
    for queue in QUEUES:
        if not last_checks[queue]["is_complete"]:
            yield "the migration did not end", queue
    yield from (("a finding reports a loss", text) for text in history.reported_losses)


def verdicts_are_right(history, faults):
    for check, state in _judge_checks(history, faults):
        is_ok = check.answer["status"] == "ok"
        if state == "recovered" and not is_ok:
            yield "not OK after recovery", (check.began, check.answer["problems"])
        elif state.startswith("stopped") and is_ok:
            yield f"OK with a {state}", check.began


def count_checks(history, faults):
    """Count the looks from which these rules could conclude anything."""
    counts = Counter(
        f"verdict, {state}" for _, state in _judge_checks(history, faults) if state != "unclear"
    )
    counts.update(
        "index" if check["is_complete"] else "index, not migrated yet"
        for check in history.index_checks
    )
    return counts


def _judge_checks(history, faults):
    """Yield each check with the true state of its queue, as the other actors' records show it.

    The state is "stopped server", "stopped worker", "recovered" or "unclear".
    """
    canary = history.queues[CANARY]
    ids = sorted(canary.accepted, key=canary.accepted.get)
    accepted_times = [canary.accepted[id] for id in ids]
    # For each message, the latest such time of that message and of all earlier messages.
    unclaimed_until = _running_maximum(_unclaimed_until(canary.deliveries.get(id)) for id in ids)
    acked_by = _running_maximum(_acked_by(canary.deliveries.get(id, ())) for id in ids)
    for check in history.calls["check"]:
        old_count = bisect.bisect(accepted_times, check.began - _CERTAINLY_TOO_OLD)
        state = "unclear"
        if check.request["is_stopped"]:
            if check.ended - check.began < _SHORTEST_FAILOVER:
                state = "stopped server"
        elif acked_by[bisect.bisect(accepted_times, check.began)] < check.began:
            state = "recovered"
        elif unclaimed_until[old_count] > check.ended:
            state = "stopped worker"
        yield check, state


def _running_maximum(times):
    return list(itertools.accumulate(times, max, initial=0))


def _unclaimed_until(deliveries):
    """Return when a message was first claimed, or 0 if the reply to that claim was lost."""
    return deliveries[0].time if deliveries and deliveries[0].attempt == 1 else 0


def _acked_by(deliveries):
    return min((each.settled_at for each in deliveries if each.verb == "ack"), default=math.inf)
