"""One thread that claims a message, runs it and settles it, over and over."""

import time
from contextlib import suppress

from qctl.connection import blocking
from qctl.models import Status
from qctl.ops import settle
from qctl.ops.claim import Claimer, Taken
from qctl.worker.job import Job, Outcome, Runner
from qctl.worker.shift import GaveUp, Shift, jittered

_SIGNAL_LAG = 0.5  # a service manager may signal a job just before its worker
_LONGEST_START_BACKOFF = 5.0
_LOOK_AGAIN = 0.2  # while another slot has a last attempt, and the next message is one too


class Slot:
    def __init__(self, shift: Shift, runner: Runner) -> None:
        self.runner = runner
        self.running: Job | None = None
        self.is_idle = False  # it holds no claim and can get none without seeing `stopping`
        self._shift = shift
        self._next: Job | None = None
        self._has_last_attempt = False
        self._claimer = Claimer(shift.store, shift.rules.lease, None)

    def serve(self) -> None:
        shift, taken, failed_starts = self._shift, None, 0
        may_start = shift.may_start_another()
        with suppress(GaveUp):
            while may_start:
                job, self._next = self._next or self._await_job(taken), None
                outcome = self._run(job)
                if outcome.kind != "unstarted":
                    may_start, failed_starts = shift.may_start_another(), 0
                taken = self._settle(job, outcome, claim_next=may_start)
                shift.held.pop(job._receipt, None)
                if self._has_last_attempt:
                    self._has_last_attempt = False
                    shift.last_attempt.release()
                if outcome.kind == "unstarted":
                    failed_starts += 1
                    shift.stopping.wait(jittered(failed_starts + 2, _LONGEST_START_BACKOFF))

    def _await_job(self, taken: Taken | None) -> Job:
        shift = self._shift
        while self._next is None:
            if taken is None or taken.more or taken.stop == b"igbinary":
                taken = self._take()
                continue
            self._rest(taken)
            with shift.turn:
                while not (taken := self._take()).claims and not taken.more:
                    self._rest(taken)
                    shift.persist(
                        lambda: blocking.run(self._claimer.wait(taken)),  # noqa
                        shift.stopping,
                    )
        return self._next

    def _rest(self, taken: Taken) -> None:
        if self._shift.rules.until_empty and not taken.outstanding:
            self._shift.stopping.set()
        self.is_idle = True
        if self._shift.stopping.is_set():
            raise GaveUp

    def _take(self) -> Taken:
        shift = self._shift
        taken = self._ask(holding=True)
        if taken.claims or taken.stop not in (b"alone", b"igbinary"):
            return taken
        if shift.last_attempt.acquire(timeout=_LOOK_AGAIN):
            try:
                taken = self._ask(holding=False)
                self._has_last_attempt = bool(taken.claims) and taken.stop == b"alone"
            finally:
                if not self._has_last_attempt:
                    shift.last_attempt.release()
        return taken

    def _ask(self, holding: bool) -> Taken:
        shift = self._shift
        self.is_idle = False
        if shift.stopping.is_set():
            raise GaveUp

        def take() -> Taken:
            return self._hold(blocking.run(self._claimer.take(1, holding)))

        taken = shift.persist(take, shift.stopping)
        shift.has_claimed |= taken.stop != b"igbinary"
        shift.note_pause(taken.stop == b"paused")
        return taken

    def _hold(self, taken: Taken) -> Taken:
        """Put a claim under the heartbeat before anything is logged: logging can block."""
        for claim in taken.claims:
            self._next = self._shift.held[claim.receipt] = Job(claim)
        if taken.quarantined:
            self._shift.log("quarantined", count=taken.quarantined, reason="unreadable")
        return taken

    def _run(self, job: Job) -> Outcome:
        shift = self._shift
        if shift.stopping.is_set():
            return Outcome("shutdown")
        shift.log("started", id=job.id, attempt=job.attempt)
        if job._cancellation:
            return Outcome(job._cancellation)
        job._started = time.monotonic()
        self.running = job
        outcome = self.runner.run(job)
        self.running = None
        if outcome.kind == "interrupted":
            return outcome._replace(
                kind="shutdown" if shift.stopping.wait(_SIGNAL_LAG) else "retry"
            )
        return outcome

    def _settle(self, job: Job, outcome: Outcome, claim_next: bool) -> Taken | None:
        shift, kind = self._shift, outcome.kind
        seconds = round(time.monotonic() - job._started, 3)
        cause = outcome.cause if kind in ("retry", "fail", "unstarted") else kind
        along = kind == "done" and claim_next and not shift.store.transport.durability

        def send() -> tuple[Status, Taken | None]:
            nonlocal along
            if along and not shift.stopping.is_set():
                along = False  # a repeat is the ack alone
                status, taken = blocking.run(self._claimer.ack_and_take(job._receipt))
                return status, self._hold(taken)
            return self._send(job, outcome, cause), None

        status, taken = (Status.LOST, None) if kind == "lost" else shift.persist(send, shift.over)
        if status is Status.ALREADY:  # a repeat, after a reply was lost
            status = {"done": Status.ACKED, "fail": Status.FAILED}.get(kind, status)
        if status is Status.ACKED:
            shift.log("acked", id=job.id, attempt=job.attempt, seconds=seconds)
        else:
            shift.log(status.value, id=job.id, attempt=job.attempt, seconds=seconds, reason=cause)
        return taken

    def _send(self, job: Job, outcome: Outcome, cause: str) -> Status:
        store, receipts = self._shift.store, [job._receipt]
        if outcome.kind == "done":
            return blocking.run(settle.ack(store, receipts))[0]
        if outcome.kind in ("shutdown", "unstarted"):
            return blocking.run(settle.release(store, receipts, front=True))[0]
        reason = f"{cause}: {outcome.detail}" if outcome.detail else cause
        return blocking.run(settle.reject(store, receipts, reason, retry=outcome.kind != "fail"))[0]
