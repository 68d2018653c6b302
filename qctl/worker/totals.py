"""What a run of a worker has done, and what it has left undone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from qctl.connection import blocking
from qctl.errors import QctlError, attach_partial
from qctl.storage.remaining import RemainingWork, count_remaining_work
from qctl.worker.background_loops import missing_queue_error
from qctl.worker.consumer import TRANSPORT_RETRY_SECONDS, QueueConsumer
from qctl.worker.log import WorkerLog
from qctl.worker.options import WorkerOptions

# The events that count toward `max_jobs`.
_JOB_END_EVENTS = ("acked", "retrying", "failed", "snoozed", "cancelled", "lost", "already")


@dataclass(frozen=True, slots=True)
class Totals:
    """How a worker's jobs ended, over all its queues.

    `signal` is the number of the signal that stopped the worker, if any. These four fields are set
    only under `until_empty` or `max_jobs`:

    - `remaining` counts the messages that are pending, delayed, claimed or in the outbox.
    - `blocked_keys` counts the ordering keys that are blocked.
    - `unleased` counts the claims without a lease, which `until_empty` cannot wait for.
    - `stopped_early` is true if `Worker.stop` or a signal ended the run while work was left.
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
        return not (
            self.failed
            or self.quarantined
            or self.blocked_keys
            or self.unleased
            or self.stopped_early
        )


def local_totals(consumers: Sequence[QueueConsumer], signal: int | None) -> Totals:
    """Return the totals that the worker has counted itself, without asking Redis."""
    counts = sum((consumer.event_counts() for consumer in consumers), Counter[str]())
    conflicts = sum(consumer.hand_on_conflicts.total() for consumer in consumers)
    return Totals(
        acked=counts["acked"],
        retried=counts["retrying"] + counts["already"],
        failed=counts["failed"],
        quarantined=counts["quarantined"] + conflicts,
        released=counts["released"],
        snoozed=counts["snoozed"],
        cancelled=counts["cancelled"],
        lost=counts["lost"],
        signal=signal,
    )


def add_queue_state(
    totals: Totals,
    consumers: Sequence[QueueConsumer],
    options: WorkerOptions,
    was_stopped: bool,
    log: WorkerLog,
) -> Totals:
    """Read the queues at the end of a finite run, and return `totals` with their state added.

    Raises `NotFound` if a queue does not exist, and the error of a queue that cannot be read. Both
    have the totals so far as their `partial`.
    """
    jobs_ended = sum(
        consumer.event_counts()[event] for consumer in consumers for event in _JOB_END_EVENTS
    )
    has_reached_max_jobs = options.max_jobs is not None and jobs_ended >= options.max_jobs
    was_interrupted = was_stopped and not has_reached_max_jobs
    conflicts = sum((consumer.hand_on_conflicts for consumer in consumers), Counter[str]())
    uncounted_failed = uncounted_quarantined = messages = blocked_keys = unleased = 0
    not_found_error = None
    for consumer in consumers:
        try:
            at_end = _read_remaining(consumer, must_hurry=was_stopped)
        except QctlError as error:
            if was_interrupted:
                return replace(totals, stopped_early=True)
            error.cause = f"cannot tell what is left in {consumer.name}: {error.cause}"
            with attach_partial(totals):
                raise
        own_counts = consumer.event_counts()
        at_start = consumer.remaining_at_start or at_end
        # Add the dead letters that this worker has not counted. Under `until_empty`, the run is not
        # a success if another worker or a sweep failed a message meanwhile. And after a lost reply
        # ("already"), only the queue's counters show whether a retry was the last attempt.
        if options.until_empty or own_counts["already"]:
            failed = at_end.ever_failed - at_start.ever_failed
            uncounted_failed += max(0, failed - own_counts["failed"])
            quarantined = at_end.ever_quarantined - at_start.ever_quarantined
            own_quarantined = own_counts["quarantined"] + conflicts[consumer.name]
            uncounted_quarantined += max(0, quarantined - own_quarantined)
        if at_end.blocked_keys:
            log.event("blocked", consumer.name, count=at_end.blocked_keys)
        messages += at_end.messages
        blocked_keys += at_end.blocked_keys
        unleased += at_end.unleased
        if not not_found_error and not at_end.exists:
            not_found_error = consumer.not_found_error or missing_queue_error(consumer)
    totals = replace(
        totals,
        failed=totals.failed + uncounted_failed,
        quarantined=totals.quarantined + uncounted_quarantined,
        remaining=messages,
        blocked_keys=blocked_keys,
        unleased=unleased if options.until_empty and not has_reached_max_jobs else 0,
        stopped_early=was_interrupted and messages > 0,
    )
    if not_found_error:
        with attach_partial(totals):
            raise not_found_error
    return totals


def _read_remaining(consumer: QueueConsumer, must_hurry: bool) -> RemainingWork:
    if must_hurry:
        retry_for = TRANSPORT_RETRY_SECONDS
        timeout = 1.0
    else:
        retry_for = timeout = consumer.store.transport.timeout
    return blocking.run(count_remaining_work(consumer.store.with_timeouts(retry_for, timeout)))
