"""Keeps the tasks that a job starts from harming the other jobs of an event loop.

In asyncio, a SystemExit in any task ends the whole loop, and nothing reports which task is blocking
the loop. So a task factory wraps the coroutine of each task that a job starts. The wrapper catches
SystemExit, and times each step of the task. All of this runs in the loop's thread.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any

from qctl import tracing
from qctl.worker.job import Job, JobOutcome
from qctl.worker.runners.handler_outcome import OutcomeClassifier

# Runs one step of one of a job's tasks. The arguments are the job, the coroutine's `send` or
# `throw`, and that method's arguments.
StepRunner = Callable[..., Any]


class TaskExited(Exception):
    """Raised in place of a SystemExit in a task that a job has started."""


class JobTasks:
    """The tasks of one job."""

    __slots__ = ("_classifier", "_run_step", "exit_error", "job", "unfinished")

    def __init__(self, job: Job, run_step: StepRunner, classifier: OutcomeClassifier) -> None:
        self.job = job
        self._run_step = run_step
        self._classifier = classifier
        self.exit_error: TaskExited | None = None  # set if any of the tasks called sys.exit
        # The tasks that are not done. They are tracked only if the job has an ordering key.
        self.unfinished: set[asyncio.Future[Any]] = set()

    def make_current(self) -> None:
        """From now on, the tasks that the current task starts belong to this job and its trace."""
        CURRENT_JOB_TASKS.set(self)
        if self.job.traceparent:
            tracing.continue_trace(self.job.traceparent)

    async def wait_for_unfinished(self, outcome: JobOutcome, seconds: float) -> JobOutcome:
        """Wait for the tasks that the job has left running, such as the rest of a failed `gather`.

        A job with an ordering key must not overlap with its own retry. So if the tasks do not end
        within `seconds`, the returned outcome is a permanent failure.
        """
        deadline = monotonic() + seconds
        while self.unfinished and (seconds_left := deadline - monotonic()) > 0:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(self.unfinished.copy(), timeout=seconds_left)
        if self.unfinished and outcome.kind != "fail":
            detail = f"its tasks are still running. {outcome.detail}".strip()
            return JobOutcome("fail", outcome.cause or outcome.kind, detail)
        return outcome

    def wrap(self, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        return _WrappedCoroutine(self, coroutine)

    def run_step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._run_step(self.job, resume, *arguments)
        except SystemExit as error:
            self._classifier.exit_if_forked(error)
            self.exit_error = TaskExited(f"a task called sys.exit({error.code!r})")
            raise self.exit_error from error


CURRENT_JOB_TASKS = ContextVar[JobTasks | None]("qctl_job_tasks", default=None)


class TaskFactory:
    """A loop's task factory, which wraps the tasks of jobs and leaves all other tasks unchanged.

    All workers that use the same loop share one factory.
    """

    def __init__(self, previous_factory: Callable[..., Any] | None) -> None:
        self._previous_factory = previous_factory
        self._worker_count = 0

    @classmethod
    def install(cls, loop: asyncio.AbstractEventLoop) -> "TaskFactory":
        current = loop.get_task_factory()
        factory = current if isinstance(current, cls) else cls(current)
        factory._worker_count += 1
        loop.set_task_factory(factory)
        return factory

    def uninstall(self, loop: asyncio.AbstractEventLoop) -> None:
        """Restore the previous factory, unless this factory is still needed.

        It is needed while another worker uses it, and if a factory installed later calls it.
        """
        self._worker_count -= 1
        if not self._worker_count and loop.get_task_factory() is self:
            loop.set_task_factory(self._previous_factory)

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        tasks = CURRENT_JOB_TASKS.get()
        if (
            tasks
            and isinstance(coroutine, Coroutine)
            and not isinstance(coroutine, _WrappedCoroutine)
        ):
            coroutine = tasks.wrap(coroutine)
        if self._previous_factory:
            task = self._previous_factory(loop, coroutine, **options)
        else:
            task = asyncio.Task(coroutine, loop=loop, **options)
        if tasks and tasks.job.key is not None:
            tasks.unfinished.add(task)
            task.add_done_callback(tasks.unfinished.discard)
        return task


class _WrappedCoroutine(Coroutine[Any, Any, Any]):
    """A coroutine that runs each step of another coroutine through `JobTasks.run_step`.

    An `async def` wrapper will not do. It would not forward a cancellation that comes before the
    first step.
    """

    __slots__ = ("_coroutine", "_tasks")

    def __init__(self, tasks: JobTasks, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._tasks = tasks
        self._coroutine = coroutine

    def send(self, value: Any) -> Any:
        return self._tasks.run_step(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._tasks.run_step(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Any:
        """Debuggers and anyio read attributes of the coroutine, such as `cr_frame`."""
        return getattr(self._coroutine, name)
