"""The event loop of a child."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from qctl.worker.children.python.step_marker import StepMarker
from qctl.worker.job import Job
from qctl.worker.runners.job_tasks import CURRENT_JOB_TASKS


class JobTrackingLoop(asyncio.SelectorEventLoop):
    """Knows each job's subprocesses, and each job's code in threads, as with `asyncio.to_thread`.

    Cancelling a task stops neither.
    """

    def __init__(self, marker: StepMarker) -> None:
        super().__init__()
        self.marker = marker
        self._jobs_in_threads: list[Job] = []  # once for each thread
        self._lock = threading.Lock()  # guards changes to `_jobs_in_threads`
        self._subprocesses: dict[asyncio.SubprocessTransport, Job] = {}

    def has_work_of(self, job: Job) -> bool:
        self._forget_ended_subprocesses()
        return job in self._jobs_in_threads or job in self._subprocesses.values()

    def run_in_executor(  # type: ignore[override]
        self, executor: Executor | None, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        tasks = CURRENT_JOB_TASKS.get()
        if tasks is None or not (executor is None or isinstance(executor, ThreadPoolExecutor)):
            return super().run_in_executor(executor, func, *args)
        return super().run_in_executor(executor, self._run_in_thread, tasks.job, func, args)

    def _run_in_thread(self, job: Job, function: Callable[..., Any], arguments: Any) -> Any:
        with self._lock:
            self._jobs_in_threads.append(job)
            self.marker.set_thread_count(len(self._jobs_in_threads))
        try:
            return function(*arguments)
        finally:
            with self._lock:
                self._jobs_in_threads.remove(job)
                self.marker.set_thread_count(len(self._jobs_in_threads))

    async def subprocess_exec(self, *arguments: Any, **options: Any) -> Any:
        return self._track(*await super().subprocess_exec(*arguments, **options))

    async def subprocess_shell(self, *arguments: Any, **options: Any) -> Any:
        return self._track(*await super().subprocess_shell(*arguments, **options))

    def _track(self, transport: asyncio.SubprocessTransport, protocol: Any) -> Any:
        self._forget_ended_subprocesses()
        if tasks := CURRENT_JOB_TASKS.get():
            self._subprocesses[transport] = tasks.job
        return transport, protocol

    def _forget_ended_subprocesses(self) -> None:
        for transport in list(self._subprocesses):
            if transport.get_returncode() is not None:
                del self._subprocesses[transport]
