"""Keeps the tasks that a job starts from harming the other jobs of an event loop.

asyncio lets the SystemExit of any task end the whole loop, and does not say which task blocks it.
So the coroutine of each task of a job is wrapped, by a task factory.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any

from qctl.worker.job import Job
from qctl.worker.runners.judge import Judge
from qctl.worker.runners.loop_clock import LoopClock

_OWNER = ContextVar[tuple["JobTasks", Job] | None]("qctl_job", default=None)


class TaskExited(Exception):
    """Stands in for the SystemExit of a task that a job has started."""


class JobTasks:
    """The task factory of one worker. Tasks that are not its jobs' are left as they are."""

    def __init__(self, loop: asyncio.AbstractEventLoop, clock: LoopClock, judge: Judge) -> None:
        self._loop, self._clock, self._judge = loop, clock, judge
        self._previous: Callable[..., Any] | None = None

    def install(self) -> None:
        self._previous = self._loop.get_task_factory()
        self._loop.set_task_factory(self)

    def uninstall(self) -> None:
        """Under a factory that was set later, this one stays, and only passes tasks on."""
        if self._loop.get_task_factory() is self:
            self._loop.set_task_factory(self._previous)

    def adopt(self, job: Job) -> None:
        """The tasks that the current task starts belong to this job."""
        _OWNER.set((self, job))

    def wrapped(self, job: Job, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        return _Wrapped(self, job, coroutine)

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        owner = _OWNER.get()
        if owner and owner[0] is self and isinstance(coroutine, Coroutine):
            coroutine = self.wrapped(owner[1], coroutine)
        if self._previous:
            return self._previous(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)

    def step(self, job: Job, resume: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._clock.timed(job, resume, *arguments)
        except SystemExit as error:
            self._judge.end_if_forked(error)
            raise TaskExited(f"a task called sys.exit({error.code!r})") from error


class _Wrapped(Coroutine[Any, Any, Any]):
    """Unlike an `async def`, it passes on even a cancellation that comes before the first step."""

    __slots__ = ("_coroutine", "_job", "_tasks")

    def __init__(self, tasks: JobTasks, job: Job, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._tasks, self._job, self._coroutine = tasks, job, coroutine

    def send(self, value: Any) -> Any:
        return self._tasks.step(self._job, self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._tasks.step(self._job, self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Any:
        """Debuggers and anyio read `cr_frame` and its like."""
        return getattr(self._coroutine, name)
