"""A worker's state for one queue, and the call that settles and claims on that queue."""

import math
import threading
from collections import Counter
from contextlib import suppress
from time import monotonic

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.errors import NotFound, QctlError
from qctl.format import checks, hand_on
from qctl.format.result import NO_RESULT
from qctl.models import Status
from qctl.ops import claim
from qctl.ops.claim import Claimer, ClaimReply
from qctl.ops.dispatch import MAX_SETTLEMENTS, MemoryCheck, Settlement, dispatch
from qctl.storage import outbox
from qctl.storage.remaining import RemainingWork, count_remaining_work
from qctl.worker.job import PLAIN_SUCCESS, Job, JobOutcome
from qctl.worker.log import WorkerLog
from qctl.worker.options import WorkerOptions
from qctl.worker.outage import OutageTracker
from qctl.worker.schedule_firer import ScheduleFirer
from qctl.worker.threads import Wakeup
from qctl.worker.timings import Timings

EndedJob = tuple[Job, JobOutcome, float]  # the float is the job's run time in seconds

# How long the transport retries a call. A longer failure is an outage, which the worker handles.
TRANSPORT_RETRY_SECONDS = 0.1

FINAL_EVENTS = ("acked", "failed", "cancelled")  # after these, a message does not run again

_LOG_LIMIT_EVERY_SECONDS = 600
_PROGRESS_EVERY_SECONDS = 1.0
_ACKED = Status.ACKED  # looking up an enum's member is too slow for the hot path
_REJECTED = (Status.FAILED, Status.RETRYING)
# The kinds of outcome that release the message. Releasing a lost claim only confirms the loss.
_RELEASING_KINDS = ("shutdown", "unstarted", "interrupted", "outage", "lost")
# `Status.ALREADY` does not say how the claim was settled. For these kinds, the outcome does.
_EVENT_IF_ALREADY_SETTLED = {"done": "acked", "fail": "failed"}


class QueueConsumer:
    """The worker's claims on one queue, and the state that the queue's threads share.

    The `Dispatcher` decides when to call `settle_and_claim`, and lets only one thread at a time
    do so. All times are monotonic.
    """

    def __init__(self, index: int, store: Store, options: WorkerOptions, log: WorkerLog) -> None:
        self.index = index  # into `Dispatcher.consumers`
        self.name = store.name
        self.store = store.with_timeouts(TRANSPORT_RETRY_SECONDS, store.transport.timeout)
        self.outage = OutageTracker(log, store.name, options.heartbeat)
        self.schedule_firer = ScheduleFirer(self.store, log)
        # By receipt, from claim to settlement. Only a dispatch changes it. Other threads copy it.
        self.claimed_jobs: dict[str, Job] = {}
        self.last_settled_at: float | None = None
        self.timings = Timings()
        self.queue_exists = False  # according to the last claim
        self.not_found_error: NotFound | None = None  # set if the queue was found not to exist
        self.remaining_at_start: RemainingWork | None = (
            None  # read before a finite run's first claim
        )

        self.dispatch_wakeup = Wakeup()  # for `Dispatcher.dispatch_loop`
        self.listen_wakeup = Wakeup()  # for `background_loops.listen_loop`
        self.forwarder_wakeup = Wakeup()  # for `OutboxForwarder.run`

        # Shared with the `OutboxForwarder`.
        self.needs_forwarding = False  # the outbox may contain transfers that are new
        self.full_next_queues: set[str] = set()  # next queues whose server is at maxmemory
        # For each next queue, how many handed-on messages it has quarantined as conflicts.
        self.hand_on_conflicts: Counter[str] = Counter()

        # `Dispatcher._lock` guards changes to the attributes of this group.
        self.ended_jobs: list[EndedJob] = []  # waiting to be settled
        # Counts the signs that a claim may succeed, such as a wake-up or a job that has ended. The
        # worker claims only while the count is above 0. A claim that finds no more messages
        # subtracts only the hints from before it was sent, so a later hint is never lost.
        self.claim_hints = 1
        # A publish wakes only one worker. After a wake-up, this worker must dispatch even with no
        # free slot, so that the script can pass the wake-up on to another worker. With
        # `on_progress`, this starts as true, so that every queue reports its size at once.
        self.was_woken = log.wants_progress
        # How many slots the dispatch in progress may fill. None if no dispatch is in progress.
        self.slots_requested: int | None = None
        self.dispatch_sent_at = 0.0
        self.last_dispatch_failed = False
        # When to dispatch without a wake-up: a delayed message is due, a limit may allow more
        # claims, or a failed dispatch is to be tried again.
        self.next_poll_at = math.inf
        self.front_needs_isolation = False  # the next message is on its last attempt
        self.is_drained = False  # no message can become claimable without an operator
        self.limited_until = 0.0  # above 0 if a limit stopped the last claim
        self.is_on_limit_timer = False  # waits for `next_poll_at`, and not for a wake-up

        self._claimer = Claimer(self.store, options.lease, owner=None)
        # Whether a dispatch counts the outbox as outstanding work. The outbox's Redis key slows
        # down every dispatch, so this stays off until the rest of the queue is empty.
        self._includes_outbox = False
        self._until_empty = options.until_empty
        self._is_finite = options.is_finite
        self._hands_on = options.next_queue is not None  # or a handler has called `Job.then`
        self._event_counts: Counter[str] = Counter()
        self._event_counts_lock = threading.Lock()  # the sweep thread counts events too
        self._log = log
        self._unchecked_next_queue = options.next_queue
        self._limit_logged_at = -math.inf
        self._is_paused = False
        self._progress_due_at = 0.0

    def count_event(self, event: str, count: int = 1) -> None:
        """Add to the counts from which the worker's totals are made."""
        with self._event_counts_lock:
            self._event_counts[event] += count

    def event_counts(self) -> Counter[str]:
        with self._event_counts_lock:
            return self._event_counts.copy()

    def settle_and_claim(
        self, ended_jobs: list[EndedJob], claim_count: int, may_isolate: bool
    ) -> tuple[list[EndedJob], ClaimReply]:
        """Run lua/dispatch.lua once, to settle `ended_jobs` and claim up to `claim_count` messages.

        Only with `may_isolate` does the script claim a message that has to run in isolation.
        Returns the ended jobs that did not fit in this script, and the reply to the claim.
        """
        if self._unchecked_next_queue:
            self._check_can_hand_on(self._unchecked_next_queue)
        if self._is_finite and self.remaining_at_start is None:
            self.schedule_firer.fire_due()  # or the run could end before it sees a due tick
            self.remaining_at_start = blocking.run(count_remaining_work(self.store))
        if self._log.wants_progress and monotonic() >= self._progress_due_at:
            self._log_progress()

        plain_acks: list[str] = []
        settlements: list[Settlement] = []
        transfer_options = b""  # shared by the hand-ons of this dispatch
        for job, outcome, _ in ended_jobs:
            if outcome is PLAIN_SUCCESS:
                plain_acks.append(job._receipt)
                continue
            if outcome.next_messages and not transfer_options:
                transfer_options = hand_on.nonce_and_durability(self.store.transport.durability)
            settlements.append(_to_settlement(job, outcome, transfer_options))
        has_hand_ons = False
        if settlements:
            fitting = _count_fitting(settlements)
            if fitting < len(settlements):
                settlements = settlements[:fitting]
                claim_count = 0
            # The script returns the statuses of the plain acks first.
            ended_jobs = sorted(ended_jobs, key=_needs_own_settlement)
            has_hand_ons = any(next_messages for *_, next_messages in settlements)
        if has_hand_ons:
            self._hands_on = True

        # Jobs that hand on add data, so the script claims none while a server is at maxmemory.
        memory_check: MemoryCheck = ""
        if self._hands_on:
            memory_check = "full" if self.full_next_queues else "check"
        operation = dispatch(
            self._claimer,
            plain_acks,
            settlements,
            claim_count,
            not may_isolate,
            self._includes_outbox,
            memory_check,
        )
        try:
            statuses, taken, has_completion = blocking.run(operation)
        finally:
            if has_hand_ons:  # even after an error, since the script may have run
                self.wake_forwarder()

        if has_completion:
            self.wake_forwarder()
        if statuses:
            self.last_settled_at = self.dispatch_sent_at
            self.count_event("acked", statuses.count(_ACKED))
        logs_acks = self._log.wants_routine_events()
        run_seconds = self.timings.run_seconds
        self.timings.waits.extend(taken.wait_times)
        for position, status in enumerate(statuses):
            job, outcome, seconds = ended_jobs[position]
            del self.claimed_jobs[job._receipt]
            if status is _ACKED or status in _REJECTED:
                run_seconds.append(seconds)
            if logs_acks or status is not _ACKED:
                self._log_settlement(job, outcome, seconds, status)
        is_paused = taken.stop_reason == b"paused"
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self._log.event("paused" if is_paused else "resumed", self.name)
        return ended_jobs[len(statuses) :], taken

    def _log_progress(self) -> None:
        """Called between two dispatches, so that the counts agree with the events so far."""
        self._progress_due_at = monotonic() + _PROGRESS_EVERY_SECONDS
        remaining = blocking.run(count_remaining_work(self.store)).messages
        counts = self.event_counts()
        self._log.progress(self.index, sum(counts[event] for event in FINAL_EVENTS), remaining)

    def _check_can_hand_on(self, next_queue: str) -> None:
        """Raise if Redis would refuse a hand-on, so that no job runs only to lose its output."""
        blocking.run(outbox.check_access(self.store))
        next_queue_exists = blocking.run(
            outbox.check_access(Store(self.store.transport, next_queue))
        )
        if not next_queue_exists and self.index == 0:  # log it once, not for every consumer
            self._log.event("absent", next_queue, reason="the first hand-on will create this queue")
        self.check_memory_of(next_queue)
        self._unchecked_next_queue = None

    def check_memory_of(self, next_queue: str) -> None:
        """Update `full_next_queues`. While that set is not empty, this consumer claims nothing."""
        if blocking.run(outbox.has_room(Store(self.store.transport, next_queue))):
            self.full_next_queues.discard(next_queue)
        elif next_queue not in self.full_next_queues:
            self.full_next_queues.add(next_queue)
            self.forwarder_wakeup.notify()  # the forwarder polls until the server has room again

    def wake_forwarder(self) -> None:
        """Make the `OutboxForwarder` forward this queue's outbox. Returns at once."""
        self.needs_forwarding = True
        self.forwarder_wakeup.notify()

    def schedule_next_poll(self, taken: ClaimReply) -> None:
        """Decide when to claim again, after a claim that took every message that it could.

        Under a rate limit, a worker sets a timer for the next free turn. If another worker takes
        that turn first, this worker drops its timer and waits for a wake-up. Each claim wakes one
        such worker, so only a few workers compete for a turn, however large the fleet is.
        """
        self.is_drained = taken.outstanding == 0 and self._includes_outbox
        if taken.outstanding == 0 and self._until_empty and not self._includes_outbox:
            self._includes_outbox = True
            self.claim_hints += 1  # dispatch once more, to count the outbox too

        now = monotonic()
        is_limited = taken.stop_reason in claim.LIMIT_STOP_REASONS
        if is_limited and now > self._limit_logged_at + _LOG_LIMIT_EVERY_SECONDS:
            self._limit_logged_at = now
            self._log.event("limited", self.name, limit=taken.stop_reason.decode())

        timer_has_expired = self.is_on_limit_timer and now >= self.limited_until
        lost_its_turn = timer_has_expired and taken.stop_reason == b"rate" and not taken.messages
        due_at = now + taken.due_in_ms / 1000
        self.is_on_limit_timer = is_limited and not lost_its_turn
        self.limited_until = due_at if is_limited else 0
        if self.is_on_limit_timer:
            self.next_poll_at = min(due_at, now + claim.MAX_LIMITED_SLEEP_SECONDS)
        elif taken.due_in_ms > 0 and not is_limited:  # a delayed message becomes due
            self.next_poll_at = due_at
        else:
            self.next_poll_at = math.inf

    def register_claims(self, taken: ClaimReply, sent_at: float) -> list[Job]:
        """Make a job for each new claim, and add it to `claimed_jobs` so that it is renewed.

        Also quarantines the claimed messages that turned out to be unreadable.
        """
        jobs = []
        for receipt, attempt, envelope in taken.messages:
            job = Job.__new__(Job)._initialize(
                self.name, envelope, attempt, receipt, self.index, sent_at, taken.deadline_ms
            )
            self.claimed_jobs[receipt] = job
            jobs.append(job)
        for tracked_receipt in taken.tracked_receipts:
            if tracked_job := self.claimed_jobs.get(tracked_receipt.decode()):
                tracked_job._is_tracked = True
        if count := taken.quarantined:
            with suppress(QctlError):  # the messages then come back when their leases expire
                blocking.run(claim.quarantine_unreadable(self.store, taken))
                self.count_event("quarantined", count)
                self._log.event("quarantined", self.name, count=count, reason="unreadable")
        return jobs

    def _log_settlement(
        self, job: Job, outcome: JobOutcome, seconds: float, status: Status
    ) -> None:
        """Log a settlement, and count it unless `settle_and_claim` has counted it as acked."""
        event = status.value
        if status is Status.ALREADY:  # the settlement was resent, after its reply was lost
            event = _EVENT_IF_ALREADY_SETTLED.get(outcome.kind, event)
        if outcome.kind == "snooze" and event not in ("lost", "cancelled"):
            event = "snoozed"

        fields: dict[str, object] = {"seconds": round(seconds, 3)}
        if event == "snoozed":
            fields["delay"] = outcome.delay
        elif event == "acked":
            if outcome.next_messages:
                fields["handed_on"] = len(outcome.next_messages)
        elif event != "cancelled":
            fields["reason"] = outcome.cause or outcome.kind
        self._log.about(job, event, **fields)

        if event == "already" and outcome.kind in _RELEASING_KINDS:
            self.count_event("released")
        elif status is not _ACKED:
            self.count_event(event)


def _needs_own_settlement(ended_job: EndedJob) -> bool:
    _, outcome, _ = ended_job
    return outcome is not PLAIN_SUCCESS


def _count_fitting(settlements: list[Settlement]) -> int:
    """Return how many settlements fit in one script, which is at least one.

    Results and handed-on messages can be large, so bytes are limited as well as the count.
    """
    count = 0
    total_bytes = 0
    for _, _, detail, next_messages in settlements[:MAX_SETTLEMENTS]:
        total_bytes += len(next_messages)
        if isinstance(detail, bytes):
            total_bytes += len(detail)
        if total_bytes > checks.CHUNK_BYTES:
            break
        count += 1
    return max(1, count)


def _to_settlement(job: Job, outcome: JobOutcome, transfer_options: bytes) -> Settlement:
    """Return the four arguments with which lua/dispatch.lua settles the job's claim."""
    kind = outcome.kind
    if kind == "done":  # for an ack, the verb is the kind of result
        verb, result = outcome.result or NO_RESULT
        next_messages = b""
        if outcome.next_messages:
            next_messages = outcome.next_messages.pack(transfer_options)
        return verb, job._receipt, result, next_messages
    if kind == "snooze":
        return "snooze", job._receipt, checks.milliseconds("snooze", outcome.delay), b""
    if kind in _RELEASING_KINDS:
        return "release", job._receipt, 0, b""
    cause = outcome.cause or kind
    reason = checks.encode_reason(f"{cause}: {outcome.detail}" if outcome.detail else cause)
    if kind == "fail":
        return "reject", job._receipt, reason, b""
    return "retry", job._receipt, reason, b""
