"""What the threads of one worker share."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

from qctl.connection.store import Store
from qctl.errors import InvalidInput, OutcomeUnknown, QctlError, Refused, Unavailable
from qctl.format import checks
from qctl.worker.job import Job

T = TypeVar("T")
Event = dict[str, Any]

LONGEST_RECONNECT = 1.0
_PATIENCE = 0.1  # of the transport; beyond it, a failure is an outage, and the worker's business


@dataclass(frozen=True)
class Rules:
    concurrency: int
    lease: float
    heartbeat: float | None
    job_timeout: float | None
    grace: float
    max_jobs: int | None
    until_empty: bool

    def __post_init__(self) -> None:
        checks.whole("concurrency", self.concurrency, checks.BATCH_COUNT)
        checks.milliseconds("lease", self.lease, zero=False)
        checks.milliseconds("heartbeat", self.beat, zero=False)
        checks.milliseconds("grace", self.grace)
        if self.job_timeout is not None:
            checks.milliseconds("job timeout", self.job_timeout, zero=False)
        if self.max_jobs is not None:
            checks.whole("max-jobs", self.max_jobs)
        if self.beat >= self.lease:
            raise InvalidInput(
                "the heartbeat must be shorter than the lease", "A third of it is the default."
            )

    @property
    def beat(self) -> float:
        return self.lease / 3 if self.heartbeat is None else self.heartbeat


class GaveUp(Exception):
    """The worker is ending, so this call is not tried again."""


def jittered(tries: int, longest: float) -> float:
    span: float = min(longest, 0.025 * 2 ** min(tries, 20))
    return random.uniform(span / 2, span)


class Shift:
    def __init__(self, store: Store, rules: Rules, on_event: Callable[[Event], None]) -> None:
        self.rules = rules
        self.store = self.with_timeouts(store, store.transport.timeout)
        self.held: dict[str, Job] = {}  # by receipt, from claim to settlement
        self.stopping = threading.Event()  # claim no more
        self.over = threading.Event()  # settle and renew no more
        self.turn = threading.Lock()  # one idle slot watches the queue, and the rest wait for it
        # Held while a last attempt runs. Jobs that died together come back together, and only
        # apart can the one that kills the worker be told from the others.
        self.last_attempt = threading.Lock()
        self.nudges: SimpleQueue[None] = SimpleQueue()  # wake the supervisor; safe in a signal
        self.has_claimed = False
        self._on_event = on_event
        self._lock = threading.Lock()
        self._is_paused = False
        self._jobs_left = rules.max_jobs
        self._failing: set[int] = set()
        self._changed = 0.0  # when the last outage began or ended

    @staticmethod
    def with_timeouts(store: Store, timeout: float) -> Store:
        return store.with_timeouts(_PATIENCE, timeout)

    def log(self, event: str, **fields: object) -> None:
        self._on_event({"event": event, "queue": self.store.name, **fields})

    def note_pause(self, is_paused: bool) -> None:
        with self._lock:
            has_changed, self._is_paused = is_paused != self._is_paused, is_paused
        if has_changed:
            self.log("paused" if is_paused else "resumed")

    def may_start_another(self) -> bool:
        if self._jobs_left is None:
            return True
        with self._lock:
            self._jobs_left -= 1
            return self._jobs_left >= 0

    def persist(self, call: Callable[[], T], until: threading.Event) -> T:
        """Repeat a call until it works. An outage lasts until every thread that met it is through.

        A refusal before the first claim is raised: it is a mistake in the set-up.
        """
        tries = 0
        while True:
            started = time.monotonic()
            try:
                result = call()
            except (Unavailable, OutcomeUnknown, Refused) as error:
                if isinstance(error, Refused) and not self.has_claimed:
                    raise
                self._note_failure(error, started)
                tries += 1
                if until.wait(jittered(tries, min(LONGEST_RECONNECT, self.rules.beat))):
                    self._note_success(quietly=True)
                    raise GaveUp from None
            else:
                if tries:
                    self._note_success()
                return result

    def _note_failure(self, error: QctlError, started: float) -> None:
        with self._lock:
            if not self._failing and started < self._changed:
                return  # a straggler from an outage that is over
            is_new = not self._failing
            self._failing.add(threading.get_ident())
            self._changed = time.monotonic() if is_new else self._changed
        if is_new:
            self.log("outage", error=error.cause)

    def _note_success(self, quietly: bool = False) -> None:
        with self._lock:
            if threading.get_ident() not in self._failing:
                return
            self._failing.remove(threading.get_ident())
            if self._failing:
                return
            began, self._changed = self._changed, time.monotonic()
        if not quietly:
            self.log("recovered", seconds=round(self._changed - began, 3))
