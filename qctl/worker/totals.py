"""What a run of a worker has done, and what it has left undone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from qctl.connection import blocking
from qctl.errors import QctlError, keeping
from qctl.storage.remaining import remaining
from qctl.worker.background_loops import find_absence
from qctl.worker.consumer import PATIENCE, Lane
from qctl.worker.log import Log
from qctl.worker.options import Rules

_JOB_ENDS = ("acked", "retrying", "failed", "snoozed", "cancelled", "lost", "already")


@dataclass(frozen=True, slots=True)
class Totals:
    """How a worker's jobs ended, over all its queues.

    The fields from `remaining` on are known only under `until_empty` or `max_jobs`. `remaining`
    counts the messages that are pending, delayed, claimed or in the outbox. `unleased` counts the
    claims without a lease that `until_empty` could not wait for. With `stopped_early`, `stop` or
    the `signal` ended the run while it had work left.
    """

    acked: int = 0
    retried: int = 0
    failed: int = 0
    quarantined: int = 0
    released: int = 0
    snoozed: int = 0
    cancelled: int = 0
    lost: int = 0
    remaining: int | None = None
    blocked_keys: int = 0
    unleased: int = 0
    stopped_early: bool = False
    signal: int | None = None

    @property
    def ok(self) -> bool:
        """False after a failure, a quarantine, a blocked key, an unleased claim or early stop."""
        faults = self.failed, self.quarantined, self.blocked_keys, self.unleased, self.stopped_early
        return not any(faults)


def of_jobs(lanes: Sequence[Lane], signal: int | None) -> Totals:
    """The totals that the worker knows without asking Redis."""
    counts = sum((lane.counts() for lane in lanes), Counter[str]())
    return Totals(
        acked=counts["acked"],
        retried=counts["retrying"] + counts["already"],
        failed=counts["failed"],
        quarantined=counts["quarantined"] + sum(lane.conflicts.total() for lane in lanes),
        released=counts["released"],
        snoozed=counts["snoozed"],
        cancelled=counts["cancelled"],
        lost=counts["lost"],
        signal=signal,
    )


def confirmed(
    totals: Totals, lanes: Sequence[Lane], rules: Rules, was_stopped: bool, log: Log
) -> Totals:
    """Add what the queues say at the end of a run under `until_empty` or `max_jobs`.

    Raises `NotFound` for a queue that does not exist, and the error of a queue that cannot be read.
    """
    jobs = sum(lane.counts()[name] for lane in lanes for name in _JOB_ENDS)
    has_reached_max_jobs = rules.max_jobs is not None and jobs >= rules.max_jobs
    is_cut_short = was_stopped and not has_reached_max_jobs
    failed = quarantined = messages = blocked_keys = unleased = 0
    absence, conflicts = None, sum((lane.conflicts for lane in lanes), Counter[str]())
    for lane in lanes:
        timeout = lane.store.transport.timeout
        patience = (PATIENCE, 1.0) if was_stopped else (timeout, timeout)
        try:
            end = blocking.run(remaining(lane.store.with_timeouts(*patience)))
        except QctlError as error:
            if is_cut_short:
                return replace(totals, stopped_early=True)
            error.cause = f"cannot tell what is left in {lane.name}: {error.cause}"
            with keeping(totals):
                raise
        own, start = lane.counts(), lane.at_start or end
        # An empty queue is no success if another worker or a sweep has failed a message meanwhile.
        # And after a lost reply, only the queue knows whether a retry was the last.
        if rules.until_empty or own["already"]:
            failed += max(0, end.ever_failed - start.ever_failed - own["failed"])
            ever = end.ever_quarantined - start.ever_quarantined
            quarantined += max(0, ever - own["quarantined"] - conflicts[lane.name])
        if end.blocked_keys:
            log.event("blocked", lane.name, count=end.blocked_keys)
        messages += end.messages
        blocked_keys += end.blocked_keys
        unleased += end.unleased
        absence = absence or (None if end.exists else lane.absence or find_absence(lane))
    totals = replace(
        totals,
        failed=totals.failed + failed,
        quarantined=totals.quarantined + quarantined,
        remaining=messages,
        blocked_keys=blocked_keys,
        unleased=unleased if rules.until_empty and not has_reached_max_jobs else 0,
        stopped_early=is_cut_short and messages > 0,
    )
    if absence:
        with keeping(totals):
            raise absence
    return totals
