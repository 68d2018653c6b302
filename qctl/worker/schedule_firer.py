"""Fires the schedules of one of a worker's queues, each at its due time."""

import math
import time

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.errors import OutcomeUnknown, Refused, Unavailable
from qctl.worker.log import WorkerLog
from qctl.worker.threads import Wakeup, WorkerThreads

# The thread watches the clock only for a tick that is due within this time. Sweeps run more often
# than that, and wake the thread. So a far tick, or a queue without schedules, costs no extra call.
LOOKAHEAD_SECONDS = 2.0

_PAUSE_AFTER_FAILURE_SECONDS = 0.5
_LOG_PROBLEMS_EVERY_SECONDS = 60


class ScheduleFirer:
    def __init__(self, store: Store, log: WorkerLog) -> None:
        self.wakeup = Wakeup()
        self._store = store
        self._log = log
        self._next_problem_log_at = 0.0

    def run(self, threads: WorkerThreads) -> None:
        """The firer's thread. Returns when the worker begins to stop."""
        due_in_seconds = math.inf
        while True:
            self.wakeup.wait(due_in_seconds if due_in_seconds < LOOKAHEAD_SECONDS else None)
            if threads.is_stopping:
                return
            try:
                due_in_seconds = self.fire_due()
            except (Unavailable, OutcomeUnknown):  # the other threads report an outage
                due_in_seconds = _PAUSE_AFTER_FAILURE_SECONDS

    def fire_due(self) -> float:
        """Fire the schedules that are due, and return the seconds until the next tick.

        A refusal, as by a full server, is only logged, so that the worker still runs its jobs.
        """
        from qctl.ops import fire

        queue = self._store.name
        try:
            fired = blocking.run(fire.fire_due(self._store))
        except Refused as error:
            fired = fire.Fired(problems=[error.cause])
        if fired.published:
            self._log.event("fired", queue, count=fired.published)
        if fired.skipped:
            self._log.event("skipped", queue, count=fired.skipped)
        if fired.problems and time.monotonic() >= self._next_problem_log_at:
            self._next_problem_log_at = time.monotonic() + _LOG_PROBLEMS_EVERY_SECONDS
            self._log.event("unfired", queue, error=fired.problems[0])
        return fired.due_in_seconds
