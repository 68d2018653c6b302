"""The threads that listen for messages, renew leases and sweep. Each queue has one of each.

A short-lived fourth thread reports a queue that does not exist.
"""

import time
from contextlib import suppress

from qctl.connection import blocking
from qctl.connection.store import decode_text
from qctl.errors import NotFound, QctlError
from qctl.foreign.utopia import state as utopia
from qctl.models import SWEEP_BATCH, Status
from qctl.ops import not_found
from qctl.ops.renew import renew
from qctl.storage.sweep import SweepResult, sweep
from qctl.storage.wait_for_pending import wait
from qctl.worker.consumer import TRANSPORT_RETRY_SECONDS, QueueConsumer
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.log import WorkerLog
from qctl.worker.outage import MAX_RECONNECT_SECONDS, OUTAGE_ERRORS
from qctl.worker.schedule_firer import LOOKAHEAD_SECONDS

NAME_SEARCH_SECONDS = 1.0  # the time limit for finding names similar to that of a missing queue

# After an outage, every lease may have expired. This pause lets living workers renew theirs first.
_PAUSE_AFTER_OUTAGE_SECONDS = 3 * MAX_RECONNECT_SECONDS
_MAINTENANCE_PAUSE_SECONDS = 0.02  # between sweeps, while there is maintenance left to do
_MAX_SWEEP_INTERVAL_SECONDS = 1.0
_MIN_SLOW_SWEEP_SECONDS = 0.25  # a quicker sweep is never taken as a sign of an outage
# Special values of a sweep's cutoff, which is otherwise the server's time in ms.
_CUTOFF_NOW = 0
_CUTOFF_RECLAIM_NOTHING = 1


def listen_loop(dispatcher: Dispatcher, consumer: QueueConsumer) -> None:
    """Wait in Redis for new messages, but only while the queue has nothing to claim."""
    threads = dispatcher.threads
    while not threads.is_stopping:
        if consumer.claim_hints or consumer.is_on_limit_timer:
            consumer.listen_wakeup.wait()
            continue
        try:
            if blocking.run(wait(consumer.store, poll_pending=not consumer.limited_until)):
                consumer.schedule_firer.wakeup.notify()
        except OUTAGE_ERRORS:  # if this is an outage, the dispatch that follows will report it
            threads.ended.wait(2 * TRANSPORT_RETRY_SECONDS)
        dispatcher.wake(consumer)


def renew_leases(consumer: QueueConsumer, timeout: float) -> None:
    """Renew the consumer's claims, and cancel the jobs whose claims are gone."""
    sent_at = time.monotonic()
    jobs = list(consumer.claimed_jobs.copy().values())
    store = consumer.store.with_timeouts(TRANSPORT_RETRY_SECONDS, timeout)
    statuses = blocking.run(renew(store, [job._receipt for job in jobs]))
    for job, status in zip(jobs, statuses, strict=True):
        if status is Status.RENEWED:
            job._renewed_at = sent_at
        else:  # the claim was lost or cancelled. The job's settlement will report which
            job._cancellation = "lost"


def heartbeat_loop(dispatcher: Dispatcher, consumer: QueueConsumer) -> None:
    """Renew the consumer's claims at every heartbeat, and sooner after a failure."""
    interval = dispatcher.options.heartbeat
    timeout = max(interval, 1.0)  # short, so that a dead connection does not use up the lease
    due_at = time.monotonic() + interval
    while not dispatcher.threads.ended.wait(due_at - time.monotonic()):
        sent_at = time.monotonic()
        try:
            renew_leases(consumer, timeout)
        except OUTAGE_ERRORS as error:
            due_at = time.monotonic() + consumer.outage.record_failure("renew", error, sent_at)
        else:
            consumer.outage.record_success("renew")
            due_at = sent_at + interval


def sweep_loop(dispatcher: Dispatcher, consumer: QueueConsumer) -> None:
    """Reclaim the expired claims of dead workers, and do the queue's maintenance.

    Each sweep reclaims only the leases that had expired by the time of the previous sweep. So a
    sweep that Redis runs late, after a freeze or a restart, cannot reclaim a lease that expired
    only because no worker could reach Redis to renew it.
    """
    threads = dispatcher.threads
    interval = min(_MAX_SWEEP_INTERVAL_SECONDS, dispatcher.options.lease / 3)
    cutoff = _CUTOFF_NOW
    pause = 0.0
    previous_sweep_failed = False
    while not (threads.ended.wait(pause) or threads.is_stopping):
        sent_at = time.monotonic()
        try:
            swept = blocking.run(sweep(consumer.store, SWEEP_BATCH, cutoff))
        except OUTAGE_ERRORS as error:
            pause = consumer.outage.record_failure("sweep", error, sent_at)
            if cutoff == _CUTOFF_NOW:  # only the very first try may use the present time
                cutoff = _CUTOFF_RECLAIM_NOTHING
            previous_sweep_failed = True
            continue
        consumer.outage.record_success("sweep")
        _log_sweep(swept, consumer, dispatcher.log)
        if swept.has_outbox:
            consumer.wake_forwarder()
        if 0 < swept.next_tick_at < swept.now + 1000 * LOOKAHEAD_SECONDS:
            consumer.schedule_firer.wakeup.notify()

        was_slow = time.monotonic() - sent_at > max(interval, _MIN_SLOW_SWEEP_SECONDS)
        if previous_sweep_failed or was_slow:
            pause = _PAUSE_AFTER_OUTAGE_SECONDS
        elif swept.remaining:
            pause = 0
        elif swept.has_maintenance:
            pause = min(interval, _MAINTENANCE_PAUSE_SECONDS)
        else:
            pause = interval
        cutoff = swept.cutoff if swept.remaining else swept.now
        previous_sweep_failed = False
    # No more sweeps follow, so a failed last sweep must not keep an outage from ending.
    consumer.outage.record_success("sweep")


def _log_sweep(swept: SweepResult, consumer: QueueConsumer, log: WorkerLog) -> None:
    if swept.requeued:
        log.event("reclaimed", consumer.name, count=len(swept.requeued))
    if swept.repaired:
        log.event("repaired", consumer.name, count=swept.repaired)
    consumer.count_event("quarantined", len(swept.quarantined))
    for id in swept.quarantined:
        log.event(
            "quarantined", consumer.name, id=decode_text(id), reason="out of attempts, or broken"
        )
    if swept.freed_keys:
        log.event("stranded", consumer.name, count=swept.freed_keys)


def missing_queue_error(consumer: QueueConsumer) -> NotFound | None:
    """Return the error for a queue that has no Redis keys. The error suggests similar names.

    Returns None if PHP workers have used the queue, because such a queue is only empty.
    """
    store = consumer.store.with_timeouts(TRANSPORT_RETRY_SECONDS, NAME_SEARCH_SECONDS)
    with suppress(QctlError):
        if blocking.run(utopia.was_used(store)):
            return None
    with suppress(QctlError):
        return blocking.run(
            not_found.error_with_suggestions(store.transport, consumer.name, NAME_SEARCH_SECONDS)
        )
    return not_found.no_such_queue(store.namespace, consumer.name)


def report_missing_queue(dispatcher: Dispatcher, consumer: QueueConsumer) -> None:
    """Log that the consumer's queue does not exist.

    A service then waits for the queue to appear. A finite run fails if none of its queues exists.
    """
    error = missing_queue_error(consumer)
    if not error:
        return
    consumer.not_found_error = error
    reason = f"namespace {consumer.store.namespace} has no such queue yet. {error.hint}"
    dispatcher.log.event("absent", consumer.name, reason=reason.rstrip(" ."))
    if dispatcher.options.is_finite and all(
        each.not_found_error and not each.queue_exists for each in dispatcher.consumers
    ):
        dispatcher.threads.fail(error)
