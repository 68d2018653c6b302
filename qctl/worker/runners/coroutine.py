"""Runs the jobs of an `async def` handler as tasks of an event loop."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from time import monotonic

from qctl.errors import Wedged
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, JobOutcome
from qctl.worker.runners import Runner
from qctl.worker.runners.handler_outcome import OutcomeClassifier, require_finished
from qctl.worker.runners.job_tasks import JobTasks, TaskFactory
from qctl.worker.runners.loop_clock import LoopClock


class CoroutineRunner(Runner):
    """Uses the caller's `loop`. If that is None, the runner runs its own loop in a new thread.

    The methods of `Runner` are called from other threads, and pass their work to the loop's thread.
    Only that thread changes `_tasks`, so no lock is needed.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        handler: Callable[[Job], Awaitable[object]],
        loop: asyncio.AbstractEventLoop | None,
        context: contextvars.Context,
    ) -> None:
        self._dispatcher = dispatcher
        self._handler = handler
        self._context = context
        next_queue = dispatcher.options.next_queue
        self._classifier = OutcomeClassifier(dispatcher.log.traceback, next_queue)
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._is_dispatch_scheduled = False
        self._closed = asyncio.Event()  # ends the runner's own loop
        self._loop_thread = None
        if loop is None:
            started: Future[asyncio.AbstractEventLoop] = Future()
            self._loop_thread = dispatcher.threads.start(self._run_own_loop, started)
            loop = started.result()
        self._loop = loop
        self._clock = LoopClock(dispatcher, loop)
        self._task_factory: TaskFactory | None = None

    def _run_own_loop(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        with closing(asyncio.Runner()) as runner:
            try:
                started.set_result(runner.get_loop())
                runner.run(self._closed.wait())
            except BaseException as error:
                # If the worker raised a SystemExit, the program could exit with code 0.
                if isinstance(error, SystemExit):
                    error = Wedged("a callback called sys.exit, which has ended the event loop")
                # Begin the shutdown before closing the loop cancels the other jobs, so that
                # those jobs are released and not retried.
                self._dispatcher.threads.fail(error)
                if not started.done():
                    started.set_exception(error)

    def start(self, jobs: list[Job]) -> None:
        self._loop.call_soon_threadsafe(self._create_tasks, jobs, context=self._context)

    def _create_tasks(self, jobs: list[Job]) -> None:
        self._clock.start()
        self._task_factory = self._task_factory or TaskFactory.install(self._loop)
        for job in jobs:
            tasks = JobTasks(job, self._clock.run_step, self._classifier)
            task = self._loop.create_task(tasks.wrap(self._run_job(job, tasks)))
            if not task.done():  # an eager task factory may have run it already
                self._tasks[job] = task

    async def _run_job(self, job: Job, tasks: JobTasks) -> None:
        if not_run := self._dispatcher.begin_job(job):
            self._finish(job, not_run)
            return
        tasks.make_current()
        error: BaseException | None = None
        result = None
        try:
            result = await self._handler(job)
            if result is not None:
                require_finished(result)
        except (KeyboardInterrupt, GeneratorExit) as fatal:
            self._finish(job, self._classifier.classify(job, fatal))
            raise
        except BaseException as raised:
            error = raised
        self._classifier.exit_if_forked(error)
        task = self._tasks.get(job)
        if not job._cancellation and task and task.cancelling():
            # Something other than the worker has cancelled this task. If the loop is closing, it
            # has also cancelled `run_async`. Yield once, so that `run_async` can stop the worker.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            if self._dispatcher.threads.is_stopping:
                job._cancellation = job._seen_cancellation = "shutdown"
        outcome = self._classifier.classify(job, error or tasks.exit_error, result)
        if tasks.unfinished and outcome.kind != "done":
            outcome = await tasks.wait_for_unfinished(
                outcome, self._dispatcher.options.abandon_after
            )
        self._finish(job, outcome)

    def _finish(self, job: Job, outcome: JobOutcome) -> None:
        self._tasks.pop(job, None)
        self._dispatcher.finish_job(job, outcome)
        if not (self._is_dispatch_scheduled or self._loop.is_closed()):
            # Deferred, so that jobs that end in one iteration of the loop share a dispatch.
            self._is_dispatch_scheduled = True
            self._loop.call_soon(self._request_dispatch)

    def _request_dispatch(self) -> None:
        self._is_dispatch_scheduled = False
        self._dispatcher.request_dispatch()

    def stop(self, job: Job, force: bool) -> bool:
        if not force:
            self._call_in_loop(self._cancel, job)
        return True

    def _cancel(self, job: Job) -> None:
        task = self._tasks.get(job)
        # A job that has not started needs no cancelling, because `begin_job` will refuse it.
        # Reading `job.cancelled` also records that the cancellation has reached the job.
        if task and job._has_started and job.cancelled:
            task.cancel()

    def seconds_run(self, job: Job, now: float) -> float:
        # A tick of the clock moves the blocked time into `_excluded_seconds`. Read the blocked time
        # first, because in the other order a tick in between would make that time disappear.
        blocked = self._clock.seconds_blocked_by_others(job, now)
        return now - job._started_at - job._excluded_seconds - blocked

    def tick(self) -> None:
        """Log a job that blocks the loop, and end the worker if the loop stays blocked."""
        self._clock.log_if_blocked()
        options = self._dispatcher.options
        threads = self._dispatcher.threads
        now = monotonic()
        if options.job_timeout and not threads.is_stopping:
            # The blocking job is abandoned after its timeout and one `abandon_after`. The loop then
            # gets another `abandon_after` in which to recover.
            limit = options.job_timeout + 2 * options.abandon_after
            jobs = self._dispatcher.running.copy()
            if any(self._clock.seconds_blocked(job, now) > limit for job in jobs):
                cause = f"the event loop has been blocked for {limit:g}s"
                threads.fail(Wedged(cause, "Run blocking calls with asyncio.to_thread."))

    def abandon(self, job: Job) -> None:
        self._call_in_loop(self._cancel, job)

    def close(self) -> None:
        if self._task_factory:
            self._call_in_loop(self._task_factory.uninstall, self._loop)
        if self._loop_thread:
            self._call_in_loop(self._closed.set)
            # A task that is left has not reacted to its cancellation, so wait only briefly.
            self._loop_thread.join(0.1 if self._tasks else 2)

    def _call_in_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback, *arguments)
