"""Measures for how long an event loop was blocked, and by which job.

A job's timeout leaves out the time for which something else has blocked the loop. A timer in the
loop finds that time: it is how late the timer runs, less what the job's own tasks have used.
"""

import asyncio
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job

_TICK = 0.01  # seconds between runs of the timer. A lateness below this is no block
_LOG_AFTER = 1.0  # seconds for which a job may block the loop before it is named


class _Step(NamedTuple):
    """A task's run from one await to the next."""

    job: Job
    began: float


class LoopClock:
    """The loop's thread calls `start` and `timed`. The supervisor's thread calls the rest."""

    def __init__(self, dispatcher: Dispatcher, loop: asyncio.AbstractEventLoop) -> None:
        self._dispatcher = dispatcher
        self._loop = loop
        self._timeout = dispatcher.rules.job_timeout
        self._log_after = min(_LOG_AFTER, (self._timeout or _LOG_AFTER * 2) / 2)
        self._is_ticking = False
        self._tick_due = 0.0
        self._used: dict[Job, float] = {}  # the seconds of each job's steps since the last tick
        self._step: _Step | None = None  # that is running now
        self._logged: _Step | None = None
        self._logging = threading.Lock()

    def start(self) -> None:
        """Jobs are about to run. The timer runs only while there are jobs that can time out."""
        if self._timeout and not self._is_ticking:
            self._tick()

    def _tick(self) -> None:
        now, running = monotonic(), self._dispatcher.running
        if now - self._tick_due > _TICK:
            for job in running.copy():
                job._excused += self.held_up(job, now)
        self._used, self._tick_due = {}, now + _TICK
        self._is_ticking = bool(running) and not self._dispatcher.threads.over.is_set()
        if self._is_ticking:
            self._loop.call_later(_TICK, self._tick)

    def timed(self, job: Job, resume: Callable[..., Any], *arguments: Any) -> Any:
        """Run one step of one of the job's tasks."""
        if self._step:  # an eager task, within a step of its parent
            return resume(*arguments)
        step = self._step = _Step(job, monotonic())
        try:
            return resume(*arguments)
        finally:
            self._step, seconds = None, monotonic() - step.began
            if self._is_ticking:
                self._used[job] = self._used.get(job, 0) + seconds
            if seconds > self._log_after:
                self._log(step, seconds)

    def blocked_for(self, job: Job, now: float) -> float:
        """For how long the loop has been blocked while this job was there, up to now."""
        late = now - max(self._tick_due, job._started)
        return late if late > _TICK else 0

    def held_up(self, job: Job, now: float) -> float:
        """The part of `blocked_for` that is not the job's own doing."""
        # In this order, a step that ends meanwhile is never counted twice.
        blocked, own, step = self.blocked_for(job, now), self._used.get(job, 0), self._step
        if step and step.job is job:
            own += now - step.began
        return max(0, blocked - own)

    def name_the_blocker(self) -> None:
        """Log the job whose step is blocking the loop now, since that step may never end."""
        if (step := self._step) and (seconds := monotonic() - step.began) > self._log_after:
            self._log(step, seconds)

    def _log(self, step: _Step, seconds: float) -> None:
        with self._logging:
            if step is not self._logged:
                self._logged, reason = step, "it blocks the event loop"
                self._dispatcher.log.about(
                    step.job, "stalling", seconds=round(seconds, 3), reason=reason
                )
