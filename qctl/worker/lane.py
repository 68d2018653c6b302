"""One queue of a worker: the claims held on it, and the script that settles and makes them."""

import math
from contextlib import suppress
from itertools import accumulate
from time import monotonic

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.errors import QctlError
from qctl.format import checks
from qctl.format.result import NO_RESULT
from qctl.models import Status
from qctl.ops import claim, outbox
from qctl.ops.claim import Claimer, Taken
from qctl.ops.dispatch import MOST_SETTLEMENTS, Settlement, dispatch
from qctl.worker.job import DONE, Job, Outcome
from qctl.worker.log import Log
from qctl.worker.outage import Outage
from qctl.worker.rules import Rules
from qctl.worker.threads import Bell

Ended = tuple[Job, Outcome, float]  # with the seconds that it took

PATIENCE = 0.1  # of the transport; beyond it, a failure is an outage, and the worker's business
_TELL_LIMIT_EVERY = 600  # seconds
_ACKED = Status.ACKED  # an enum's member is slow to look up


class Lane:
    def __init__(self, place: int, store: Store, rules: Rules, log: Log) -> None:
        self.place = place
        self.name = store.name
        self.store = store.with_timeouts(PATIENCE, store.transport.timeout)
        self.outage = Outage(log, store.name, rules.heartbeat)
        self.held: dict[str, Job] = {}  # by receipt, from claim to settlement
        self.settled_at: float | None = None
        self.bell = Bell()  # of the thread that dispatches for it
        self.emptied = Bell()  # of the thread that waits for its messages
        self.outgoing = Bell()  # of the thread that delivers its outbox
        self.has_outbox = False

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
        self._until_empty = rules.until_empty
        self._log = log
        self._unprobed = rules.then
        self._limit_told_at = -math.inf
        self._is_paused = False

    def dispatch(self, ended: list[Ended], count: int, holding: bool) -> tuple[list[Ended], Taken]:
        """Settle, and claim up to `count`. Returns those that are left to settle."""
        if self._unprobed:
            self._probe(self._unprobed)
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
        call = dispatch(self._claimer, acks, settlements, count, holding, self._counts_outbox)
        try:
            statuses, taken = blocking.run(call)
        finally:
            if settlements and any(packed for *_, packed in settlements):
                self.deliver()
        if statuses:
            self.settled_at = self.asked_at
        is_heard = self._log.wants_routine()
        for at, status in enumerate(statuses):
            job, outcome, seconds = ended[at]
            del self.held[job._receipt]
            if is_heard or status is not _ACKED:
                self._log_settlement(job, outcome, seconds, status)
        if (taken.stop == b"paused") != self._is_paused:
            self._is_paused = not self._is_paused
            self._log.event("paused" if self._is_paused else "resumed", self.name)
        return ended[len(statuses) :], taken

    def _probe(self, then: str) -> None:
        """No job may run whose output would be refused."""
        blocking.run(outbox.probe(self.store, "hand-on"))
        if not blocking.run(outbox.probe(Store(self.store.transport, then))) and not self.place:
            self._log.event("absent", then, reason="the first hand-on will create this queue")
        self._unprobed = None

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
                count = taken.quarantined
                self._log.event("quarantined", self.name, count=count, reason="unreadable")
        return jobs

    def _log_settlement(self, job: Job, outcome: Outcome, seconds: float, status: Status) -> None:
        kind, seconds = outcome.kind, round(seconds, 3)
        if status is Status.ALREADY:  # a repeat, after a reply was lost
            status = {"done": Status.ACKED, "fail": Status.FAILED}.get(kind, status)
        if status is Status.ACKED:
            next = {"handed_on": len(outcome.next)} if outcome.next else {}
            self._log.about(job, "acked", seconds=seconds, **next)
        elif status is Status.CANCELLED:
            self._log.about(job, "cancelled", seconds=seconds)
        elif kind == "snooze" and status is not Status.LOST:
            self._log.about(job, "snoozed", seconds=seconds, delay=outcome.delay)
        else:
            self._log.about(job, status.value, seconds=seconds, reason=outcome.cause or kind)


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
    # Releasing a lost claim changes nothing, and so confirms the loss.
    if kind in ("shutdown", "unstarted", "outage", "lost"):
        return "release", job._receipt, 0, b""
    reason = checks.reason(f"{cause}: {outcome.detail}" if outcome.detail else cause)
    return "reject" if kind == "fail" else "retry", job._receipt, reason, b""
