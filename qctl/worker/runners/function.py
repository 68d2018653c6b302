"""Jobs that are calls of a function."""

from collections.abc import Callable
from contextvars import Context

from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, Outcome
from qctl.worker.runners.handler_outcome import Judge, require_finished
from qctl.worker.runners.threaded import Threaded


class Functions(Threaded):
    """Each job runs in its own copy of `context`."""

    def __init__(
        self, dispatcher: Dispatcher, handler: Callable[[Job], object], context: Context
    ) -> None:
        super().__init__(dispatcher)
        self._context = context
        self._handler = handler
        self._judge = Judge(dispatcher.log, dispatcher.rules.then)
        # So that a listener which stops the worker does so before the next job.
        self._keeps_step = dispatcher.rules.concurrency == 1 and dispatcher.log.has_listener

    def perform(self, job: Job) -> Outcome:
        if self._keeps_step:
            self._dispatcher.log.catch_up()
        if refusal := self._dispatcher.begin(job):
            return refusal
        try:
            if (result := self._context.copy().run(self._handler, job)) is not None:
                require_finished(result)
        except BaseException as error:
            return self._judge.outcome(job, error)
        return self._judge.outcome(job, None, result)

    def stop(self, job: Job, hard: bool) -> bool:
        """A thread cannot be stopped. The handler sees `job.cancelled`."""
        return True
