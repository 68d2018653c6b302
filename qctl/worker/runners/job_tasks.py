"""Keeps the tasks that a job starts from harming the other jobs of an event loop.

asyncio lets the SystemExit of any task end the whole loop, and does not say which task blocks it.
So the coroutine of each task of a job is wrapped, by a task factory.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from typing import Any

from qctl.worker.job import Job
from qctl.worker.runners.handler_outcome import Judge
from qctl.worker.runners.loop_clock import LoopClock


class TaskExited(Exception):
    """Stands in for the SystemExit of a task that a job has started."""


class JobTasks:
    """The tasks of one job."""

    __slots__ = ("_clock", "_judge", "exited", "job", "unfinished")

    def __init__(self, job: Job, clock: LoopClock, judge: Judge) -> None:
        self.job, self._clock, self._judge = job, clock, judge
        self.exited: TaskExited | None = None
        self.unfinished: set[asyncio.Future[Any]] = set()  # kept only if the job has a key

    def adopt(self) -> None:
        """The tasks that the current task starts belong to this job."""
        _CURRENT.set(self)

    def wrapped(self, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        return _Wrapped(self, coroutine)

    def step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._clock.timed(self.job, resume, *arguments)
        except SystemExit as error:
            self._judge.end_if_forked(error)
            self.exited = TaskExited(f"a task called sys.exit({error.code!r})")
            raise self.exited from error


_CURRENT = ContextVar[JobTasks | None]("qctl_job_tasks", default=None)


class TaskFactory:
    """All the workers of a loop share one. Tasks that belong to no job are left as they are."""

    def __init__(self, previous: Callable[..., Any] | None) -> None:
        self._previous = previous
        self._workers = 0

    @classmethod
    def install(cls, loop: asyncio.AbstractEventLoop) -> "TaskFactory":
        current = loop.get_task_factory()
        factory = current if isinstance(current, cls) else cls(current)
        factory._workers += 1
        loop.set_task_factory(factory)
        return factory

    def uninstall(self, loop: asyncio.AbstractEventLoop) -> None:
        """It has to stay while another worker uses it, or a later factory wraps it."""
        self._workers -= 1
        if not self._workers and loop.get_task_factory() is self:
            loop.set_task_factory(self._previous)

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        tasks = _CURRENT.get()
        if tasks and isinstance(coroutine, Coroutine) and not isinstance(coroutine, _Wrapped):
            coroutine = tasks.wrapped(coroutine)
        if self._previous:
            task = self._previous(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if tasks and tasks.job.key is not None:
            tasks.unfinished.add(task)
            task.add_done_callback(tasks.unfinished.discard)
        return task


class _Wrapped(Coroutine[Any, Any, Any]):
    """Unlike an `async def`, it passes on even a cancellation that comes before the first step."""

    __slots__ = ("_coroutine", "_tasks")

    def __init__(self, tasks: JobTasks, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._tasks, self._coroutine = tasks, coroutine

    def send(self, value: Any) -> Any:
        return self._tasks.step(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._tasks.step(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Any:
        """Debuggers and anyio read `cr_frame` and its like."""
        return getattr(self._coroutine, name)
