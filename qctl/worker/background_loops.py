"""What a worker does for each queue beside dispatching, each in a thread of its own."""

import time
from contextlib import suppress

from qctl.connection import blocking
from qctl.connection.store import text
from qctl.errors import NotFound, QctlError
from qctl.foreign.utopia import state as utopia
from qctl.models import SWEEP_BATCH, Status
from qctl.ops import not_found
from qctl.ops.renew import renew as renew_leases
from qctl.storage.sweep import sweep as sweep_once
from qctl.storage.wait_for_pending import wait
from qctl.worker.consumer import PATIENCE, Lane
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.outage import FAILURES, LONGEST_RECONNECT

# After an outage every lease may look expired. This gives living workers time to renew.
_TRUCE = 3 * LONGEST_RECONNECT
_PRUNING_PAUSE = 0.02  # seconds between sweeps, while they have upkeep left
SEARCH_SECONDS = 1.0  # for the near names of a queue that does not exist


def listen(dispatcher: Dispatcher, lane: Lane) -> None:
    """Wait for messages, but only while the queue is known to have none to give."""
    threads = dispatcher.threads
    while not threads.is_stopping:
        if lane.hunger or lane.is_timing:
            lane.emptied.wait()
            continue
        try:
            blocking.run(wait(lane.store, polls=not lane.limited_until))
        except FAILURES:  # the claim that follows tells if it is an outage
            threads.over.wait(2 * PATIENCE)
        dispatcher.wake(lane)


def renew(lane: Lane, timeout: float) -> None:
    sent, jobs = time.monotonic(), list(lane.held.copy().values())
    store = lane.store.with_timeouts(PATIENCE, timeout)
    statuses = blocking.run(renew_leases(store, [job._receipt for job in jobs]))
    for job, status in zip(jobs, statuses, strict=True):
        if status is Status.RENEWED:
            job._renewed = sent
        else:  # a cancelled claim is gone too. Its settlement will tell which it was
            job._cancellation = "lost"


def heartbeat(dispatcher: Dispatcher, lane: Lane) -> None:
    beat = dispatcher.rules.heartbeat
    due = time.monotonic() + beat
    while not dispatcher.threads.over.wait(due - time.monotonic()):
        sent = time.monotonic()
        try:
            renew(lane, max(beat, 1.0))  # a dead link must not cost the lease
        except FAILURES as error:
            due = time.monotonic() + lane.outage.failed("renew", error, sent)
        else:
            lane.outage.passed("renew")
            due = sent + beat


def sweep(dispatcher: Dispatcher, lane: Lane) -> None:
    """Reclaim the leases of the dead. Each sweep takes only what had expired by the one before.

    So one that Redis runs late, after a freeze or a restart, cannot take a lease that expired
    only because nobody could renew it.
    """
    threads, log = dispatcher.threads, dispatcher.log
    interval = min(1.0, dispatcher.rules.lease / 3)
    cutoff, pause, has_failed = 0, 0.0, False
    while not (threads.over.wait(pause) or threads.is_stopping):
        sent = time.monotonic()
        try:
            done = blocking.run(sweep_once(lane.store, SWEEP_BATCH, cutoff))
        except FAILURES as error:
            # With no sweep before it, only a first try may judge by the present time.
            cutoff, pause, has_failed = cutoff or 1, lane.outage.failed("sweep", error, sent), True
            continue
        lane.outage.passed("sweep")
        if done.requeued:
            log.event("reclaimed", lane.name, count=len(done.requeued))
        if done.repaired:
            log.event("repaired", lane.name, count=done.repaired)
        lane.count("quarantined", len(done.quarantined))
        for id in done.quarantined:
            log.event("quarantined", lane.name, id=text(id), reason="out of attempts, or broken")
        if done.freed_keys:
            log.event("stranded", lane.name, count=done.freed_keys)
        if done.has_outbox:
            lane.deliver()
        was_held_up = has_failed or time.monotonic() - sent > max(interval, 0.25)
        cutoff, has_failed = done.cutoff if done.remaining else done.now, False
        pause = min(interval, _PRUNING_PAUSE) if done.has_upkeep else interval
        pause = _TRUCE if was_held_up else 0 if done.remaining else pause
    lane.outage.passed("sweep")  # it tries no more, and must not keep an outage from ending


def find_absence(lane: Lane) -> NotFound | None:
    """The error for a queue that has no key, with near names. None if PHP workers use the queue."""
    store = lane.store.with_timeouts(PATIENCE, SEARCH_SECONDS)
    with suppress(QctlError):
        if blocking.run(utopia.was_used(store)):
            return None
    with suppress(QctlError):
        return blocking.run(not_found.error(store.transport, lane.name, SEARCH_SECONDS))
    return not_found.not_found(store.namespace, lane.name)


def report_absence(dispatcher: Dispatcher, lane: Lane) -> None:
    """A service waits for its queue to appear. A finite run ends if none of its queues exists."""
    if not (error := find_absence(lane)):
        return
    lane.absence = error
    reason = f"namespace {lane.store.namespace} has no such queue yet. {error.hint}".rstrip(" .")
    dispatcher.log.event("absent", lane.name, reason=reason)
    if dispatcher.rules.is_finite and all(e.absence and not e.exists for e in dispatcher.lanes):
        dispatcher.threads.fail(error)
