"""Serves jobs in a child whose handler is an `async def`. Each job is a task."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

from qctl.worker.children.python import messages
from qctl.worker.children.python.channel import Channel, ChildJob, exit_on_error
from qctl.worker.children.python.event_loop import JobTrackingLoop
from qctl.worker.job import Cancellation, Job, JobOutcome
from qctl.worker.runners.handler_outcome import OutcomeClassifier, require_finished, traceback_tail
from qctl.worker.runners.job_tasks import JobTasks, TaskFactory

_LEFTOVER_CHECK_SECONDS = 0.01


class CoroutineServer:
    def __init__(
        self,
        channel: Channel,
        handler: Callable[[Job], Awaitable[object]],
        classifier: OutcomeClassifier,
        start: messages.Start,
        loop: JobTrackingLoop,
    ) -> None:
        self._channel = channel
        self._handler = handler
        self._classifier = classifier
        self._abandon_after = start.abandon_after
        self._loop = loop
        self._running: dict[int, tuple[ChildJob, asyncio.Task[None]]] = {}  # by job number

    async def serve(self) -> None:
        """Run jobs until the end of the worker's requests."""
        TaskFactory.install(self._loop)
        reader = asyncio.StreamReader(limit=sys.maxsize // 2)
        protocol = asyncio.StreamReaderProtocol(reader)
        await self._loop.connect_read_pipe(lambda: protocol, self._channel.requests)
        async for line in reader:
            request = messages.decode(line)
            if request[0] == messages.RUN:
                self._start(self._channel.new_job(request))
            else:
                self._stop(*request[1:])

    def _start(self, job: ChildJob) -> None:
        tasks = JobTasks(job, self._loop.marker.run_step, self._classifier)
        task = self._loop.create_task(tasks.wrap(self._serve_job(job, tasks)))
        if not task.done():  # an eager task factory may have run the task already
            self._running[job.number] = job, task

    def _stop(self, job_number: int, cancellation: Cancellation) -> None:
        if job_number in self._running:
            job, task = self._running[job_number]
            job._cancellation = job._seen_cancellation = cancellation
            if job._has_started:  # otherwise the cancel would keep the job from answering
                task.cancel()
        self._channel.send(messages.STOP_RECEIVED)

    async def _serve_job(self, job: ChildJob, tasks: JobTasks) -> None:
        with exit_on_error():
            job._has_started = True
            if job._cancellation:
                outcome = JobOutcome(job._cancellation)
            else:
                outcome = await self._run_job(job, tasks)
            self._running.pop(job.number, None)
            self._channel.send_outcome(job, outcome)

    async def _run_job(self, job: ChildJob, tasks: JobTasks) -> JobOutcome:
        tasks.make_current()
        error: BaseException | None = None
        result = None
        try:
            result = await self._handler(job)
            if result is not None:
                require_finished(result)
        except BaseException as raised:
            error = raised
        outcome = self._classifier.classify(job, error or tasks.exit_error, result)
        if error and outcome.kind == "timeout":
            outcome = outcome._replace(detail=traceback_tail(error))
        if tasks.unfinished and outcome.kind != "done":
            outcome = await tasks.wait_for_unfinished(outcome, self._abandon_after)
        # A job that was stopped has not ended while its thread or subprocess runs. If that does not
        # end soon, the worker kills this child's whole session.
        while job._cancellation and self._loop.has_work_of(job):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(_LEFTOVER_CHECK_SECONDS)
        return outcome
