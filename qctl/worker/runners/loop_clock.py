"""Measures for how long an event loop was blocked, and by which job.

A job's timeout excludes the time for which other code blocked the loop. A timer in the loop
measures that time: it is how late the timer runs, minus the time that the job's own tasks used.
"""

import asyncio
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job

_TICK_SECONDS = 0.01  # between runs of the timer. A smaller delay does not count as blocking
_LOG_AFTER_SECONDS = 1.0  # a job that blocks the loop for longer is logged as "stalling"


class _Step(NamedTuple):
    """The run of one of a job's tasks from one `await` to the next."""

    job: Job
    began_at: float


class LoopClock:
    """The loop's thread calls `start` and `run_step`. The supervisor's thread calls the rest.

    Only the loop's thread changes the measurements, so they need no lock.
    """

    def __init__(self, dispatcher: Dispatcher, loop: asyncio.AbstractEventLoop) -> None:
        self._dispatcher = dispatcher
        self._loop = loop
        self._job_timeout = dispatcher.options.job_timeout
        self._log_after = _LOG_AFTER_SECONDS
        if self._job_timeout:
            self._log_after = min(_LOG_AFTER_SECONDS, self._job_timeout / 2)
        self._is_ticking = False
        self._tick_due_at = 0.0
        self._step_seconds: dict[Job, float] = {}  # used by each job's steps since the last tick
        self._current_step: _Step | None = None
        self._logged_step: _Step | None = None
        self._logged_step_lock = threading.Lock()  # so that only one of the threads logs a step

    def start(self) -> None:
        """Call this before jobs start. The timer runs only while there are jobs with a timeout."""
        if self._job_timeout and not self._is_ticking:
            self._tick()

    def _tick(self) -> None:
        now = monotonic()
        running = self._dispatcher.running
        if now - self._tick_due_at > _TICK_SECONDS:
            for job in running.copy():
                job._excluded_seconds += self.seconds_blocked_by_others(job, now)
        self._step_seconds = {}
        self._tick_due_at = now + _TICK_SECONDS
        self._is_ticking = bool(running) and not self._dispatcher.threads.ended.is_set()
        if self._is_ticking:
            self._loop.call_later(_TICK_SECONDS, self._tick)

    def run_step(self, job: Job, resume: Callable[..., Any], *arguments: Any) -> Any:
        """Run and time one step of one of the job's tasks. `resume` is `send` or `throw`."""
        if self._current_step:  # an eager task, which runs inside a step of its parent
            return resume(*arguments)
        step = self._current_step = _Step(job, monotonic())
        try:
            return resume(*arguments)
        finally:
            seconds = monotonic() - step.began_at
            self._current_step = None
            if self._is_ticking:
                self._step_seconds[job] = self._step_seconds.get(job, 0) + seconds
            if seconds > self._log_after:
                self._log_once(step, seconds)

    def seconds_blocked(self, job: Job, now: float) -> float:
        """Return how overdue the timer is, counting only the time since the job started."""
        overdue = now - max(self._tick_due_at, job._started_at)
        return overdue if overdue > _TICK_SECONDS else 0

    def seconds_blocked_by_others(self, job: Job, now: float) -> float:
        """Return the part of `seconds_blocked` that the job's own tasks did not cause."""
        # Read in this order, so that a step that ends meanwhile is never counted twice.
        blocked = self.seconds_blocked(job, now)
        own_seconds = self._step_seconds.get(job, 0)
        step = self._current_step
        if step and step.job is job:
            own_seconds += now - step.began_at
        return max(0, blocked - own_seconds)

    def log_if_blocked(self) -> None:
        """Log the job whose step is blocking the loop right now, since the step may never end."""
        if step := self._current_step:
            seconds = monotonic() - step.began_at
            if seconds > self._log_after:
                self._log_once(step, seconds)

    def _log_once(self, step: _Step, seconds: float) -> None:
        job = step.job
        log = self._dispatcher.log
        with self._logged_step_lock:
            if step is not self._logged_step:
                self._logged_step = step
                reason = "it blocks the event loop"
                log.about(job, "stalling", seconds=round(seconds, 3), reason=reason)
