"""Tracks whether one queue's server is unavailable, from the failures of several threads."""

import threading
import time

from qctl.errors import OutcomeUnknown, QctlError, Refused, Unavailable
from qctl.worker.log import WorkerLog
from qctl.worker.threads import backoff_seconds

OUTAGE_ERRORS = (Unavailable, OutcomeUnknown, Refused)  # a worker tries again after these
MAX_RECONNECT_SECONDS = 1.0  # the longest pause between tries


class OutageTracker:
    """Logs one "outage" event when calls begin to fail, and one "recovered" event afterwards.

    An activity is a kind of call: "dispatch", "renew" or "sweep". The outage lasts until every
    activity that has failed has succeeded again.
    """

    def __init__(self, log: WorkerLog, queue: str, heartbeat: float) -> None:
        self.has_dispatched = False  # whether any dispatch has succeeded yet
        self._log = log
        self._queue = queue
        self._max_pause = min(MAX_RECONNECT_SECONDS, heartbeat)
        self._lock = threading.Lock()  # guards changes to `_failures` and `_changed_at`
        self._failures: dict[str, int] = {}  # consecutive failures of each failing activity
        self._changed_at = 0.0  # when the last outage began or ended

    @property
    def is_healthy(self) -> bool:
        return self.has_dispatched and not self._failures

    def record_failure(self, activity: str, error: QctlError, sent_at: float) -> float:
        """Record a failed call, and return the seconds to wait before the next try.

        Raises a `Refused` that comes before the first successful dispatch, because that is a
        mistake in the configuration, such as a wrong password.
        """
        if isinstance(error, Refused) and not self.has_dispatched:
            raise error
        with self._lock:
            if not self._failures:
                if sent_at < self._changed_at:  # the call belongs to an outage that is over
                    return backoff_seconds(1, self._max_pause)
                self._changed_at = time.monotonic()
                self._log.event("outage", self._queue, error=error.cause)
            failures = self._failures[activity] = self._failures.get(activity, 0) + 1
        return backoff_seconds(failures, self._max_pause)

    def record_success(self, activity: str) -> None:
        if activity not in self._failures:
            return
        with self._lock:
            del self._failures[activity]
            if not self._failures:
                began_at = self._changed_at
                self._changed_at = time.monotonic()
                seconds = round(self._changed_at - began_at, 3)
                self._log.event("recovered", self._queue, seconds=seconds)
