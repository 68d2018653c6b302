"""Shares a worker's slots between its queues, and keeps the slots filled.

A dispatch is one run of lua/dispatch.lua on one queue. It settles the queue's ended jobs, and
claims messages for the queue's share of the free slots. A queue has at most one dispatch in
progress. Jobs that end meanwhile are settled together in the next dispatch, so batching needs no
timer.
"""

import math
import sys
import threading
from collections.abc import Callable, Sequence
from time import monotonic

from qctl.connection.store import Store
from qctl.format import checks
from qctl.ops import claim
from qctl.ops.claim import ClaimReply
from qctl.worker.consumer import EndedJob, QueueConsumer
from qctl.worker.job import NEVER_STARTED, Job, JobOutcome
from qctl.worker.log import WorkerLog
from qctl.worker.options import WorkerOptions
from qctl.worker.outage import OUTAGE_ERRORS
from qctl.worker.threads import WorkerThreads, backoff_seconds

# A dispatch that has taken this long no longer reserves slots, so the other queues can use them.
_SLOW_DISPATCH_SECONDS = 1.0
# The pause after a job could not be started begins two doublings higher than other backoffs.
_START_BACKOFF_DOUBLINGS = 2
_MAX_START_BACKOFF_SECONDS = 5.0
# If a claim stops for one of these reasons (see lua/claim.lua), the queue may have more messages.
_STOPS_WITH_MORE_MESSAGES = (b"enough", b"bound", b"isolated", b"igbinary")


def start_backoff_seconds(failed_starts: int) -> float:
    """Return the pause after a job or a child could not be started this many times in a row."""
    return backoff_seconds(failed_starts + _START_BACKOFF_DOUBLINGS, _MAX_START_BACKOFF_SECONDS)


class Dispatcher:
    """Decides which queue claims how many messages, and when. Any thread may call its methods."""

    # The supervisor sets these two before it starts the threads that dispatch.
    start_jobs: Callable[[list[Job]], None]  # `Runner.start`
    on_queue_absent: Callable[[QueueConsumer], None]

    def __init__(
        self,
        stores: Sequence[Store],
        options: WorkerOptions,
        log: WorkerLog,
        threads: WorkerThreads,
    ) -> None:
        self.options = options
        self.log = log
        self.threads = threads
        self.consumers = [
            QueueConsumer(index, store, options, log) for index, store in enumerate(stores)
        ]
        # The lock guards changes to the attributes below, and to the group of attributes that
        # `QueueConsumer` marks. It is never kept during a call to Redis.
        self._lock = threading.Lock()
        self.running: set[Job] = set()  # the jobs that occupy a slot
        self.abandoned: set[Job] = set()  # jobs that would not stop, and have lost their slots
        self.is_drained = False  # under `until_empty`, no queue has work left
        # Set by a runner that cannot use every slot at the moment, as while a child is starting.
        self.usable_slots = options.concurrency
        self._turn_order = self.consumers.copy()  # who gets free slots first
        self._jobs_left = options.max_jobs or sys.maxsize
        # When a job kills its worker, all of that worker's jobs are retried together. To find out
        # which job is at fault, the last attempt of each is isolated: it is claimed alone, and a
        # worker runs only one isolated job at a time. `_isolated` is that job, or the consumer
        # whose dispatch in progress may claim it.
        self._isolated: Job | QueueConsumer | None = None
        self._failed_starts = 0  # consecutive jobs that could not be started
        self._no_claims_until = 0.0  # the end of the backoff after a failed start

    def begin_job(self, job: Job) -> JobOutcome | None:
        """Mark a job as started. A runner calls this just before it runs the job.

        Returns None if the job may run. Otherwise returns the outcome to pass to `finish_job`.
        """
        if job._cancellation == "timeout":
            return NEVER_STARTED
        if job._cancellation or self.threads.is_stopping:
            return JobOutcome(job._cancellation or "shutdown")
        job._started_at = monotonic()
        job._excluded_seconds = 0
        job._has_started = True
        if self.log.wants_routine_events():
            self.log.about(job, "started")
        return None

    def finish_job(self, job: Job, outcome: JobOutcome, *, abandon: bool = False) -> bool:
        """Free a job's slot, and queue its outcome for the next dispatch.

        This starts no dispatch, so call `request_dispatch` or `dispatch` next. Returns False, and
        ignores `outcome`, if the job has already been finished or abandoned.
        """
        now = monotonic()
        consumer = self.consumers[job._consumer_index]
        with self._lock:
            if job not in self.running:
                if not abandon:
                    self.abandoned.discard(job)
                return False
            self.running.remove(job)
            if abandon:
                self.abandoned.add(job)
            consumer.ended_jobs.append((job, outcome, now - job._started_at))
            # The job may have published to any queue, which matters to these two options. And any
            # queue may have a last attempt that was waiting for the isolated job to end.
            if self.options.in_order or self.options.until_empty or job is self._isolated:
                for each in self.consumers:
                    each.claim_hints += 1
            else:
                consumer.claim_hints += 1
            if job is self._isolated:
                self._isolated = None
            if outcome.kind in ("unstarted", "interrupted", "outage"):
                self._jobs_left += 1  # the message is released, and does not count for `max_jobs`
            if outcome.kind == "unstarted":
                self._failed_starts += 1
                self._no_claims_until = now + start_backoff_seconds(self._failed_starts)
            else:
                self._failed_starts = 0
        return True

    def wake(self, consumer: QueueConsumer) -> None:
        """Record that the consumer's queue may have a new message, and dispatch in this thread."""
        with self._lock:
            consumer.claim_hints += 1
            consumer.was_woken = True
        self.dispatch(consumer)

    def request_dispatch(self) -> None:
        """Wake the dispatch thread of each queue that may have work to do. Never blocks."""
        may_claim = len(self.running) < self.usable_slots and not self.threads.is_stopping
        for consumer in self.consumers:
            if consumer.slots_requested is None and (
                consumer.ended_jobs or consumer.was_woken or (may_claim and consumer.claim_hints)
            ):
                consumer.dispatch_wakeup.notify()

    def is_done(self) -> bool:
        """Whether the worker will claim no more, and has settled all its claims."""
        if not self._has_stopped_claiming():  # the usual answer, which needs no lock
            return False
        with self._lock:
            is_busy = any(
                consumer.claimed_jobs or consumer.slots_requested is not None
                for consumer in self.consumers
            )
            return self._has_stopped_claiming() and not is_busy

    def _has_stopped_claiming(self) -> bool:
        return self.threads.is_stopping or self.is_drained or self._jobs_left <= 0

    def dispatch_loop(self, consumer: QueueConsumer) -> None:
        """A queue's dispatch thread. Dispatches when woken, and at `consumer.next_poll_at`."""
        while not self.threads.ended.is_set():
            if consumer.next_poll_at <= monotonic():
                with self._lock:
                    consumer.next_poll_at = math.inf
                    consumer.claim_hints += 1
                    if consumer.is_on_limit_timer:
                        # If this worker has no free slot, another worker must take over the timer.
                        consumer.was_woken = True
            self.dispatch(consumer)
            consumer.dispatch_wakeup.wait(consumer.next_poll_at - monotonic())

    def dispatch(self, consumer: QueueConsumer) -> None:
        """Run one dispatch in this thread, if one is needed and none is in progress."""
        sent_at = monotonic()
        with self._lock:
            if consumer.slots_requested is not None:
                return
            if consumer.last_dispatch_failed and consumer.next_poll_at < math.inf:
                return  # the pause before the next try is not over
            claim_count = self._slots_for(consumer, sent_at)
            if not (
                claim_count
                or consumer.ended_jobs
                or consumer.was_woken
                or consumer.last_dispatch_failed
            ):
                return
            if self.threads.is_stopping and not consumer.ended_jobs:
                consumer.was_woken = False
                return
            unsettled = consumer.ended_jobs[: checks.CHUNK_COUNT]
            consumer.ended_jobs = consumer.ended_jobs[checks.CHUNK_COUNT :]
            consumer.slots_requested = claim_count
            consumer.dispatch_sent_at = sent_at
            consumer.was_woken = False
            hints_used = consumer.claim_hints
            may_isolate = (
                claim_count != 0 and consumer.front_needs_isolation and self._isolated is None
            )
            if may_isolate:
                self._isolated = consumer

        jobs: list[Job] = []
        taken: ClaimReply | None = None  # stays None if the dispatch fails
        retry_pause = 0.0
        try:
            unsettled, taken = consumer.settle_and_claim(unsettled, claim_count, may_isolate)
            jobs = consumer.register_claims(taken, sent_at)
            claim.raise_if_igbinary(taken)
            consumer.outage.has_dispatched = True
            consumer.outage.record_success("dispatch")
            if taken.stop_reason == b"absent":
                consumer.queue_exists = False
                self.on_queue_absent(consumer)
            elif claim_count:
                consumer.queue_exists = True
        except OUTAGE_ERRORS as error:
            taken = None
            retry_pause = consumer.outage.record_failure("dispatch", error, sent_at)
        finally:
            with self._lock:
                # A script that leaves settlements undone has not tried to claim.
                claim_reply = taken if claim_count and not unsettled else None
                jobs = self._assign_slots(consumer, jobs)
                self._record_claim_reply(consumer, jobs, claim_reply, hints_used)
                consumer.ended_jobs[:0] = unsettled
                consumer.slots_requested = None
                consumer.last_dispatch_failed = taken is None
                if taken is None:
                    consumer.next_poll_at = monotonic() + retry_pause

        if jobs:
            self.start_jobs(jobs)
        elif self.is_done():
            self.threads.supervisor_wakeup.notify()
        if taken is None or taken.due_in_ms > 0:
            consumer.dispatch_wakeup.notify()  # so that `dispatch_loop` sees the new `next_poll_at`
        self.request_dispatch()

    # The methods below are called with the lock acquired.

    def _slots_for(self, consumer: QueueConsumer, now: float) -> int:
        """Return how many messages the consumer may claim now, and use up its turn."""
        if self.threads.is_stopping or self.is_drained or now < self._no_claims_until:
            return 0
        # Settle without claiming. If this script is resent or waits for replicas, new claims in it
        # could be lost or late.
        if consumer.ended_jobs and (
            consumer.last_dispatch_failed or consumer.store.transport.durability
        ):
            return 0
        if not consumer.claim_hints or self.log.is_lagging():
            return 0
        free_slots = self._free_slots(self.usable_slots)
        if free_slots <= 0:
            return 0
        if consumer.last_dispatch_failed:  # if this reply is lost too, only one claim is lost
            return min(free_slots, 1)
        if len(self.consumers) == 1:
            return free_slots

        responsive = [
            each
            for each in self._turn_order
            if not each.last_dispatch_failed
            and (
                each.slots_requested is None or now - each.dispatch_sent_at < _SLOW_DISPATCH_SECONDS
            )
        ]
        free_slots -= sum(each.slots_requested or 0 for each in responsive)
        competing = [each for each in responsive if each.claim_hints]
        if free_slots <= 0 or competing[0] is not consumer:
            return 0
        if self.options.in_order:
            return free_slots
        self._turn_order.remove(consumer)
        self._turn_order.append(consumer)
        return math.ceil(free_slots / len(competing))

    def _free_slots(self, slots: int) -> int:
        """Return how many more jobs may start now, within `slots` and `max_jobs`."""
        free_slots = slots - len(self.running)
        return free_slots if free_slots < self._jobs_left else self._jobs_left  # quicker than min()

    def _assign_slots(self, consumer: QueueConsumer, jobs: list[Job]) -> list[Job]:
        """Give slots to newly claimed jobs, and return those jobs. The others are released."""
        options = self.options
        free_slots = self._free_slots(options.concurrency)
        release_cause = "no free slot"  # the reply was so late that other queues took the slots
        max_reply_seconds = options.lease - options.heartbeat - options.outage_margin
        if self.threads.is_stopping:
            free_slots = 0
            release_cause = "shutdown"
        elif monotonic() - consumer.dispatch_sent_at > max_reply_seconds and any(
            map(options.stops_in_outage, jobs)
        ):
            # So little of the lease is left that a job could be stopped before its first renewal.
            free_slots = 0
            release_cause = "outage"
        if len(jobs) > free_slots:
            release = JobOutcome("shutdown", release_cause)
            released: list[EndedJob] = [(job, release, 0) for job in jobs[free_slots:]]
            # Each release goes to the front of the queue, so reversing keeps the messages in order.
            consumer.ended_jobs += reversed(released)
            jobs = jobs[:free_slots]
        self.running.update(jobs)
        self._jobs_left -= len(jobs)
        return jobs

    def _record_claim_reply(
        self, consumer: QueueConsumer, jobs: list[Job], taken: ClaimReply | None, hints_used: int
    ) -> None:
        """Update the consumer from why its claim stopped. `taken` is None if no claim was tried.

        The script stops with "isolated" if it claimed a message to run in isolation, and with
        "must-isolate" if it left such a message at the front of the queue.
        """
        if self._isolated is consumer:
            self._isolated = (
                jobs[0] if jobs and taken and taken.stop_reason == b"isolated" else None
            )
        consumer.front_needs_isolation = taken is not None and taken.stop_reason == b"must-isolate"
        if taken is None or taken.stop_reason in _STOPS_WITH_MORE_MESSAGES:
            return
        if consumer.front_needs_isolation and self._isolated is None:
            return  # the next dispatch can claim that message
        consumer.claim_hints -= hints_used
        consumer.schedule_next_poll(taken)
        consumer.listen_wakeup.notify()
        if self.options.until_empty and all(
            each.is_drained and not each.claim_hints for each in self.consumers
        ):
            self.is_drained = True
