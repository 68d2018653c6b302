"""Runs jobs that are calls of a plain function."""

from collections.abc import Callable
from contextvars import Context

from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, JobOutcome
from qctl.worker.runners.handler_outcome import OutcomeClassifier
from qctl.worker.runners.threaded import ThreadedRunner


class FunctionRunner(ThreadedRunner):
    """Each job runs in its own copy of `context`."""

    def __init__(
        self, dispatcher: Dispatcher, handler: Callable[[Job], object], context: Context
    ) -> None:
        super().__init__(dispatcher)
        self._context = context
        self._handler = handler
        next_queue = dispatcher.options.next_queue
        self._classifier = OutcomeClassifier(dispatcher.log.traceback, next_queue)
        # With one slot, an `on_event` callback that stops the worker does so before the next job.
        self._flushes_log = dispatcher.options.concurrency == 1 and dispatcher.log.has_callback

    def run_job(self, job: Job) -> JobOutcome:
        if self._flushes_log:
            self._dispatcher.log.flush()
        if not_run := self._dispatcher.begin_job(job):
            return not_run
        return self._classifier.run_function(self._handler, job, self._context)

    def stop(self, job: Job, force: bool) -> bool:
        """A thread cannot be stopped from outside. The handler has to check `job.cancelled`."""
        return True
