"""One queue of a worker: the claims held on it, and the script that settles and makes them."""

import math
import threading
from collections import Counter
from contextlib import suppress
from itertools import accumulate
from time import monotonic

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.errors import NotFound, QctlError
from qctl.format import checks
from qctl.format.result import NO_RESULT
from qctl.models import Status
from qctl.ops import claim
from qctl.ops.claim import Claimer, Taken
from qctl.ops.dispatch import MOST_SETTLEMENTS, Room, Settlement, dispatch
from qctl.storage import outbox
from qctl.storage.remaining import Remaining, remaining
from qctl.worker.job import DONE, Job, Outcome
from qctl.worker.log import Log
from qctl.worker.options import Rules
from qctl.worker.outage import Outage
from qctl.worker.threads import Bell
from qctl.worker.timings import Timings

Ended = tuple[Job, Outcome, float]  # with the seconds that it took

PATIENCE = 0.1  # of the transport; beyond it, a failure is an outage, and the worker's business
_TELL_LIMIT_EVERY = 600  # seconds
_ACKED = Status.ACKED  # an enum's member is slow to look up
_REJECTED = (Status.FAILED, Status.RETRYING)
# Outcomes that give the message back. Releasing a lost claim only confirms the loss.
_RELEASED = ("shutdown", "unstarted", "outage", "lost")


class Lane:
    def __init__(self, place: int, store: Store, rules: Rules, log: Log) -> None:
        self.place = place
        self.name = store.name
        self.store = store.with_timeouts(PATIENCE, store.transport.timeout)
        self.outage = Outage(log, store.name, rules.heartbeat)
        self.held: dict[str, Job] = {}  # by receipt, from claim to settlement
        self.settled_at: float | None = None
        self.timings = Timings()
        self.bell = Bell()  # of the thread that dispatches for it
        self.emptied = Bell()  # of the thread that waits for its messages
        self.outgoing = Bell()  # of the thread that delivers its outbox
        self.has_outbox = False
        self.exists = False  # as far as its last claim has seen
        self.absence: NotFound | None = None  # set if it was found not to exist
        self.at_start: Remaining | None = None  # read before the first claim of a finite run
        self.full_queues: set[str] = set()  # next queues whose server is at maxmemory
        self.conflicts: Counter[str] = Counter()  # hand-ons that each next queue has quarantined

        # The dispatcher's lock covers these.
        self.ended: list[Ended] = []  # and not yet settled
        self.hunger = 1  # reasons to think that it has messages, since a claim last found none
        self.was_woken = False  # it has taken a wake-up, and must use it or pass it on
        self.asking: int | None = None  # the slots that a script under way may fill
        self.asked_at = 0.0
        self.has_failed = False  # its last script did
        self.look_at = math.inf  # when a delayed message is due, or a failed script's next try
        self.has_suspect = False  # at its front: a last attempt that has to be isolated
        self.is_finished = False  # nothing can come up without an operator's help
        self.limited_until = 0.0  # if a limit has stopped its last claim
        self.is_timing = False  # it sleeps until then, and waits for no wake-up

        self._claimer = Claimer(self.store, rules.lease, None)
        self._counts_outbox = False  # its key costs every script time, so not before it matters
        self._until_empty, self._is_finite = rules.until_empty, rules.is_finite
        self._hands_on = rules.then is not None
        self._counts: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._log = log
        self._unprobed = rules.then
        self._limit_told_at = -math.inf
        self._is_paused = False

    def count(self, event: str, more: int = 1) -> None:
        """Add to the worker's totals."""
        with self._counting:
            self._counts[event] += more

    def counts(self) -> Counter[str]:
        with self._counting:
            return self._counts.copy()

    def dispatch(self, ended: list[Ended], count: int, holding: bool) -> tuple[list[Ended], Taken]:
        """Settle, and claim up to `count`. Returns those that are left to settle."""
        if self._unprobed:
            self._probe(self._unprobed)
        if self._is_finite and self.at_start is None:
            self.at_start = blocking.run(remaining(self.store))
        acks: list[str] = []
        settlements: list[Settlement] = []
        for job, outcome, _ in ended:
            if outcome is DONE:
                acks.append(job._receipt)
            else:
                settlements.append(_settlement(job, outcome, self.store))
        if settlements:
            if (fitting := _fitting(settlements)) < len(settlements):
                settlements, count = settlements[:fitting], 0
            ended = sorted(ended, key=lambda each: each[1] is not DONE)  # as the statuses come
        has_next = bool(settlements) and any(packed for *_, packed in settlements)
        self._hands_on |= has_next
        room: Room = "" if not self._hands_on else "full" if self.full_queues else "check"
        call = dispatch(self._claimer, acks, settlements, count, holding, self._counts_outbox, room)
        try:
            statuses, taken = blocking.run(call)
        finally:
            if has_next:
                self.deliver()
        if statuses:
            self.settled_at = self.asked_at
            self.count("acked", statuses.count(_ACKED))
        is_heard, run_times = self._log.wants_routine(), self.timings.runs
        self.timings.waits.extend(taken.waits)
        for at, status in enumerate(statuses):
            job, outcome, seconds = ended[at]
            del self.held[job._receipt]
            if status is _ACKED or status in _REJECTED:
                run_times.append(seconds)
            if is_heard or status is not _ACKED:
                self._note_settlement(job, outcome, seconds, status)
        if (taken.stop == b"paused") != self._is_paused:
            self._is_paused = not self._is_paused
            self._log.event("paused" if self._is_paused else "resumed", self.name)
        return ended[len(statuses) :], taken

    def _probe(self, then: str) -> None:
        """No job may run whose output would be refused."""
        blocking.run(outbox.probe(self.store))
        if not blocking.run(outbox.probe(Store(self.store.transport, then))) and not self.place:
            self._log.event("absent", then, reason="the first hand-on will create this queue")
        self.look_for_room(then)
        self._unprobed = None

    def look_for_room(self, next_queue: str) -> None:
        """No job is claimed while the server of a queue that jobs hand on to is full."""
        if blocking.run(outbox.has_room(Store(self.store.transport, next_queue))):
            self.full_queues.discard(next_queue)
        elif next_queue not in self.full_queues:
            self.full_queues.add(next_queue)
            self.outgoing.ring()  # that thread looks again

    def rest(self, taken: Taken) -> None:
        """A claim has taken all that it could. Decide when to look again.

        Under a rate, a worker that woke in time and found its turn taken stops timing. Each claim
        wakes one such, so a turn has few contenders, however large the fleet.
        """
        self.is_finished = taken.outstanding == 0 and self._counts_outbox
        if taken.outstanding == 0 and self._until_empty and not self._counts_outbox:
            self._counts_outbox, self.hunger = True, self.hunger + 1
        now, is_limited = monotonic(), taken.stop in claim.LIMITS
        if is_limited and now > self._limit_told_at + _TELL_LIMIT_EVERY:
            self._limit_told_at = now
            self._log.event("limited", self.name, limit=taken.stop.decode())
        was_beaten = taken.stop == b"rate" and not taken.messages and self.is_timing
        self.is_timing = is_limited and not (was_beaten and now >= self.limited_until)
        self.limited_until = now + taken.due_in / 1000 if is_limited else 0
        if self.is_timing:
            self.look_at = min(self.limited_until, now + claim.LONGEST_LIMITED)
        else:
            is_due = taken.due_in > 0 and not is_limited
            self.look_at = now + taken.due_in / 1000 if is_due else math.inf

    def deliver(self) -> None:
        self.has_outbox = True
        self.outgoing.ring()

    def hold(self, taken: Taken, sent: float) -> list[Job]:
        """Put new claims under the heartbeat."""
        jobs = []
        for receipt, attempt, (id, _, _, _, payload, key) in taken.messages:
            job = Job.__new__(Job)._set(self.name, id, attempt, payload, receipt, self.place, sent)
            job.key = key
            self.held[receipt] = job
            jobs.append(job)
        for receipt_bytes in taken.tracked:
            if tracked := self.held.get(receipt_bytes.decode()):
                tracked._is_tracked = True
        if taken.quarantined:
            with suppress(QctlError):  # they then come back with their leases
                blocking.run(claim.set_aside_unreadable(self.store, taken))
                self.count("quarantined", count := taken.quarantined)
                self._log.event("quarantined", self.name, count=count, reason="unreadable")
        return jobs

    def _note_settlement(self, job: Job, outcome: Outcome, seconds: float, status: Status) -> None:
        """Log it, and count it unless `dispatch` has counted it as acked."""
        kind, event = outcome.kind, status.value
        if status is Status.ALREADY:  # a repeat, after a reply was lost
            event = {"done": "acked", "fail": "failed"}.get(kind, event)
        if kind == "snooze" and event not in ("lost", "cancelled"):
            event = "snoozed"
        fields: dict[str, object] = {"seconds": round(seconds, 3)}
        if event == "snoozed":
            fields["delay"] = outcome.delay
        elif event == "acked":
            fields |= {"handed_on": len(outcome.next)} if outcome.next else {}
        elif event != "cancelled":
            fields["reason"] = outcome.cause or kind
        self._log.about(job, event, **fields)
        if status is not _ACKED:
            self.count("released" if event == "already" and kind in _RELEASED else event)


def _fitting(settlements: list[Settlement]) -> int:
    """How many one script takes. Results and what is handed on can be large."""
    sizes = accumulate(
        len(packed) + (len(detail) if isinstance(detail, bytes) else 0)
        for _, _, detail, packed in settlements[:MOST_SETTLEMENTS]
    )
    return max(1, sum(size <= checks.BATCH_BYTES for size in sizes))


def _settlement(job: Job, outcome: Outcome, store: Store) -> Settlement:
    if outcome.kind == "done":
        verb, result = outcome.result or NO_RESULT
        packed = outcome.next.packed(store.transport.durability) if outcome.next else b""
        return verb, job._receipt, result, packed
    kind, cause = outcome.kind, outcome.cause or outcome.kind
    if kind == "snooze":
        return "snooze", job._receipt, checks.milliseconds("snooze", outcome.delay), b""
    if kind in _RELEASED:
        return "release", job._receipt, 0, b""
    reason = checks.reason(f"{cause}: {outcome.detail}" if outcome.detail else cause)
    return "reject" if kind == "fail" else "retry", job._receipt, reason, b""
