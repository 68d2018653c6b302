"""Rules that compare what the jobs recorded with what their workers told Redis."""

import math

from tests.chaos.workload import NEXT

_ORPHAN_KILLER_LAG = 1.5  # seconds in which the processes of a dead worker's jobs have to end


def acks_follow_success(history, faults):
    for receipt, delivery in history.by_receipt.items():
        if delivery.by_worker and delivery.verb == "ack":
            success = history.successes.get(receipt)
            if (
                not success
                or success["pid"] != delivery.pid
                or success["time"] > delivery.settle_requested_at
            ):
                yield "acked without success", receipt


def processes_end_with_their_job(history, faults):
    for receipt, seen in history.last_alive.items():
        delivery = history.by_receipt[receipt]
        orphaned = faults.killed_at.get(delivery.pid, math.inf)
        if seen > min(delivery.settle_requested_at, orphaned + _ORPHAN_KILLER_LAG):
            yield "a process outlived its job", receipt


def hands_on_what_was_acked(history, faults):
    """A job's output is its receipt, so a payload in NEXT names the run that handed it on."""
    for receipt, success in history.successes.items():
        delivery = history.by_receipt[receipt]
        if delivery.queue == NEXT:
            source = history.by_receipt.get(success["payload"])
            if not (source and source.id == delivery.id and source.may_be_acked):
                yield "handed on without its ack", delivery.id
