"""Starts a worker's threads, stops overdue jobs, and brings it all to an orderly end."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError
from qctl.ops import settle
from qctl.worker import upkeep
from qctl.worker.job import Job, Runner
from qctl.worker.shift import Event, Rules, Shift
from qctl.worker.slot import Slot

_KILL_AFTER = 2.0  # between asking a job to stop and killing it
_SETTLE_AFTER = 0.7  # more, for a killed job to be reaped and released


class Supervisor:
    """Its thread neither talks to Redis nor logs while jobs run, so nothing can hold it up."""

    def __init__(
        self,
        store: Store,
        new_runner: Callable[[], Runner],
        rules: Rules,
        on_event: Callable[[Event], None],
    ) -> None:
        self._shift = Shift(store, rules, on_event)
        self._slots = [Slot(self._shift, new_runner()) for _ in range(rules.concurrency)]
        self._stops = 0
        self._error: BaseException | None = None
        self._asked: dict[Job, float] = {}  # when each was asked to stop

    def stop(self) -> None:
        """Safe in a signal handler: it takes no lock."""
        self._stops += 1
        self._shift.nudges.put(None)

    def run(self) -> None:
        shift, rules = self._shift, self._shift.rules
        if shift.over.is_set():
            raise InvalidInput("a worker runs only once")
        with self._signals():
            shift.log("ready", concurrency=rules.concurrency, lease=rules.lease)
            try:
                self._start(partial(upkeep.heartbeat, shift))
                self._start(partial(upkeep.sweep, shift))
                self._watch({slot: self._start(slot.serve) for slot in self._slots})
            finally:
                shift.stopping.set()
                shift.over.set()
                self._abandon()
        if self._error:
            raise self._error
        shift.log("stopped")

    @contextmanager
    def _signals(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
        before = {number: signal.signal(number, lambda *_: self.stop()) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _start(self, work: Callable[[], None]) -> threading.Event:
        """Run `work` in a thread. The event is set when it has ended."""
        ended = threading.Event()

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                if not self._shift.over.is_set():
                    self._error = self._error or error
            finally:
                ended.set()
                self._shift.nudges.put(None)

        threading.Thread(target=guarded, name="qctl-worker", daemon=True).start()
        return ended

    def _watch(self, slots: dict[Slot, threading.Event]) -> None:
        shift, cut_off = self._shift, math.inf
        while True:
            now = time.monotonic()
            if (self._stops or self._error) and cut_off == math.inf:
                shift.stopping.set()
                cut_off = now + shift.rules.grace
                announced = self._start(partial(shift.log, "stopping", running=len(shift.held)))
                announced.wait(0.1)
            if self._stops > 1:
                cut_off = min(cut_off, now)
            stopping = shift.stopping.is_set()
            if all(ended.is_set() or (stopping and s.is_idle) for s, ended in slots.items()):
                return
            if now > cut_off + _KILL_AFTER + _SETTLE_AFTER:
                return
            self._enforce(now, is_cut_off=now >= cut_off)
            with suppress(Empty):
                shift.nudges.get(timeout=0.05 if shift.held or stopping else 0.25)

    def _enforce(self, now: float, is_cut_off: bool) -> None:
        timeout = self._shift.rules.job_timeout or math.inf
        asked = {}
        for slot in self._slots:
            if not (job := slot.running):
                continue
            if not job.cancelled and (is_cut_off or now - job._started > timeout):
                job._cancellation = "shutdown" if is_cut_off else "timeout"
            if job in self._asked:
                asked[job] = self._asked[job]
                if now - asked[job] > _KILL_AFTER:
                    slot.runner.stop(job, hard=True)
                if now - asked[job] > _KILL_AFTER + _SETTLE_AFTER and not is_cut_off:
                    self._let_go(job)
            elif job.cancelled and slot.runner.stop(job, hard=False):
                asked[job] = now
        self._asked = asked

    def _let_go(self, job: Job) -> None:
        """Stop renewing a job that cannot be stopped, so that its message can run elsewhere."""
        if self._shift.held.pop(job._receipt, None):
            reason = "would not stop; returns with its lease"
            fields = {"id": job.id, "attempt": job.attempt, "reason": reason}
            self._start(partial(self._shift.log, "unsettled", **fields))

    def _abandon(self) -> None:
        """Release jobs that would not stop, and name results that Redis never took."""
        shift = self._shift
        stuck = [job for s in self._slots if (job := s.running) and job._receipt in shift.held]
        for slot in self._slots:
            slot.runner.close()
        with suppress(QctlError):
            store = shift.with_timeouts(shift.store, 1.0)
            statuses = blocking.run(
                settle.release(store, [job._receipt for job in stuck], front=True)
            )
            for job, status in zip(stuck, statuses, strict=True):
                shift.held.pop(job._receipt, None)
                shift.log(status.value, id=job.id, attempt=job.attempt, reason="would not stop")
        for job in list(shift.held.values()):
            shift.log("unsettled", id=job.id, attempt=job.attempt, reason="returns with its lease")
