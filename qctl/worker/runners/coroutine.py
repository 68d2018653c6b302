"""Jobs that are tasks of an event loop."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from time import monotonic

from qctl.errors import Wedged
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, Outcome
from qctl.worker.runners import Runner
from qctl.worker.runners.handler_outcome import Judge, require_finished
from qctl.worker.runners.job_tasks import JobTasks, TaskFactory
from qctl.worker.runners.loop_clock import LoopClock


class Coroutines(Runner):
    """With no loop given, it runs one in a thread."""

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
        self._judge = Judge(dispatcher.log, dispatcher.rules.then)
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._will_prompt = False
        self._closed = asyncio.Event()
        self._thread = None
        if loop is None:
            started: Future[asyncio.AbstractEventLoop] = Future()
            self._thread = dispatcher.threads.start(self._run_own_loop, started)
            loop = started.result()
        self._loop = loop
        self._clock = LoopClock(dispatcher, loop)
        self._factory: TaskFactory | None = None

    def _run_own_loop(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        with closing(asyncio.Runner()) as runner:
            try:
                started.set_result(runner.get_loop())
                runner.run(self._closed.wait())
            except BaseException as error:
                if isinstance(error, SystemExit):  # raised again, it could end a program with 0
                    error = Wedged("a callback called sys.exit, which has ended the event loop")
                self._dispatcher.threads.fail(error)  # first, so that the other jobs are released
                if not started.done():
                    started.set_exception(error)

    def start(self, jobs: list[Job]) -> None:
        self._loop.call_soon_threadsafe(self._create_tasks, jobs, context=self._context)

    def _create_tasks(self, jobs: list[Job]) -> None:
        self._clock.start()
        self._factory = self._factory or TaskFactory.install(self._loop)
        for job in jobs:
            tasks = JobTasks(job, self._clock, self._judge)
            task = self._loop.create_task(tasks.wrapped(self._perform(job, tasks)))
            if not task.done():  # an eager task factory may have run it already
                self._tasks[job] = task

    async def _perform(self, job: Job, tasks: JobTasks) -> None:
        if outcome := self._dispatcher.begin(job):
            self._finish(job, outcome)
            return
        tasks.adopt()
        error: BaseException | None = None
        result = None
        try:
            if (result := await self._handler(job)) is not None:
                require_finished(result)
        except (KeyboardInterrupt, GeneratorExit) as fatal:
            self._finish(job, self._judge.outcome(job, fatal))
            raise
        except BaseException as raised:
            error = raised
        self._judge.end_if_forked(error)
        task = self._tasks.get(job)
        if not job._cancellation and task and task.cancelling():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # a closing loop cancels the worker in the same turn
            if self._dispatcher.threads.is_stopping:
                job._cancellation = job._seen_cancellation = "shutdown"
        outcome = self._judge.outcome(job, error or tasks.exited, result)
        if tasks.unfinished and outcome.kind != "done":
            outcome = await self._after_its_tasks(tasks, outcome)
        self._finish(job, outcome)

    async def _after_its_tasks(self, tasks: JobTasks, outcome: Outcome) -> Outcome:
        """A job with a key is not retried beside its own tasks, as those of a failed `gather`."""
        give_up = monotonic() + self._dispatcher.rules.abandon_after
        while tasks.unfinished and (seconds := give_up - monotonic()) > 0:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(tasks.unfinished.copy(), timeout=seconds)
        if tasks.unfinished and outcome.kind != "fail":
            detail = f"its tasks are still running. {outcome.detail}".strip()
            return Outcome("fail", outcome.cause or outcome.kind, detail)
        return outcome

    def _finish(self, job: Job, outcome: Outcome) -> None:
        self._tasks.pop(job, None)
        self._dispatcher.finish(job, outcome)
        if not (self._will_prompt or self._loop.is_closed()):
            self._will_prompt = True  # jobs that end in one turn of the loop share a script
            self._loop.call_soon(self._prompt)

    def _prompt(self) -> None:
        self._will_prompt = False
        self._dispatcher.prompt()

    def stop(self, job: Job, hard: bool) -> bool:
        if not hard:
            self._soon(self._cancel, job)
        return True

    def _cancel(self, job: Job) -> None:
        task = self._tasks.get(job)
        if task and job._has_begun and job.cancelled:  # a job that has not begun never will
            task.cancel()

    def seconds_run(self, job: Job, now: float) -> float:
        held_up = self._clock.held_up(job, now)  # first, or a tick in between would hide it
        return now - job._started - job._excused - held_up

    def keep_up(self) -> None:
        self._clock.name_the_blocker()
        rules, threads, now = self._dispatcher.rules, self._dispatcher.threads, monotonic()
        if rules.job_timeout and not threads.is_stopping:
            # The job that blocks the loop is abandoned halfway through this time.
            longest = rules.job_timeout + 2 * rules.abandon_after
            jobs = self._dispatcher.running.copy()
            if any(self._clock.blocked_for(job, now) > longest for job in jobs):
                cause = f"the event loop has been blocked for {longest:g}s"
                threads.fail(Wedged(cause, "Run blocking calls with asyncio.to_thread."))

    def abandon(self, job: Job) -> None:
        self._soon(self._cancel, job)

    def close(self) -> None:
        if self._factory:
            self._soon(self._factory.uninstall, self._loop)
        if self._thread:
            self._soon(self._closed.set)
            self._thread.join(0.1 if self._tasks else 2)

    def _soon(self, callback: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback, *arguments)
