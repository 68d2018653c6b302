"""Whether one queue's server is away, as several threads find it."""

import threading
import time

from qctl.errors import OutcomeUnknown, QctlError, Refused, Unavailable
from qctl.worker.log import Log
from qctl.worker.threads import jittered

FAILURES = (Unavailable, OutcomeUnknown, Refused)
LONGEST_RECONNECT = 1.0


class Outage:
    """It lasts until every activity that met it is through, and is logged once."""

    def __init__(self, log: Log, queue: str, heartbeat: float) -> None:
        self.has_claimed = False
        self.tries: dict[str, int] = {}  # of each activity that is failing
        self._log = log
        self._queue = queue
        self._longest_pause = min(LONGEST_RECONNECT, heartbeat)
        self._lock = threading.Lock()
        self._changed = 0.0  # when the last outage began or ended

    @property
    def is_well(self) -> bool:
        return self.has_claimed and not self.tries

    def failed(self, activity: str, error: QctlError, sent: float) -> float:
        """Returns the seconds to wait before the next try.

        A refusal before the first claim is raised: it is a mistake in the set-up.
        """
        if isinstance(error, Refused) and not self.has_claimed:
            raise error
        with self._lock:
            if not self.tries:
                if sent < self._changed:  # a straggler from an outage that is over
                    return jittered(1, self._longest_pause)
                self._changed = time.monotonic()
                self._log.event("outage", self._queue, error=error.cause)
            tries = self.tries[activity] = self.tries.get(activity, 0) + 1
        return jittered(tries, self._longest_pause)

    def passed(self, activity: str) -> None:
        if activity not in self.tries:
            return
        with self._lock:
            del self.tries[activity]
            if not self.tries:
                began, self._changed = self._changed, time.monotonic()
                self._log.event("recovered", self._queue, seconds=round(self._changed - began, 3))
