"""How a worker's threads start, wake each other and end."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

_BACKOFF_BASE_SECONDS = 0.025
_MAX_DOUBLINGS = 20


class Wakeup:
    """Wakes one waiting thread. If no thread is waiting, the next `wait` returns at once.

    Unlike `threading.Event.set`, `notify` takes no lock, so it is safe in a signal handler.
    """

    def __init__(self) -> None:
        self._notifications: SimpleQueue[None] = SimpleQueue()

    def notify(self) -> None:
        if self._notifications.empty():
            self._notifications.put(None)

    def wait(self, seconds: float | None = None) -> None:
        """Wait for `notify`, for at most `seconds`, which may be negative or infinite."""
        if seconds is not None:
            seconds = min(max(seconds, 0), threading.TIMEOUT_MAX)
        with suppress(Empty):
            self._notifications.get(timeout=seconds)


class WorkerThreads:
    """Starts a worker's threads, and has the shutdown state that they share.

    A shutdown has two stages. Once `is_stopping` is true, the worker claims no more messages, but
    still renews and settles its claims. Once `ended` is set, it stops doing that too.

    An exception in any thread begins a shutdown. The first exception is kept in `error`.
    """

    def __init__(self) -> None:
        self.is_stopping = False
        self.stopping_since = math.inf  # monotonic time
        self.ended = threading.Event()
        self.supervisor_wakeup = Wakeup()
        self.error: BaseException | None = None

    def start(self, target: Callable[..., object], *arguments: object) -> threading.Thread:
        def run_guarded() -> None:
            try:
                target(*arguments)
            except BaseException as error:
                self.fail(error)

        thread = threading.Thread(target=run_guarded, name="qctl-worker", daemon=True)
        thread.start()
        return thread

    def stop(self) -> None:
        """Begin the shutdown."""
        self.stopping_since = min(self.stopping_since, time.monotonic())
        self.is_stopping = True
        self.supervisor_wakeup.notify()

    def fail(self, error: BaseException) -> None:
        """Begin the shutdown, and make the worker raise `error`. Ignored once `ended` is set."""
        if not self.ended.is_set():
            self.error = self.error or error
            self.stop()


def backoff_seconds(failures: int, max_seconds: float) -> float:
    """Return a random pause whose range doubles with each failure, up to `max_seconds`."""
    limit: float = min(max_seconds, _BACKOFF_BASE_SECONDS * 2 ** min(failures, _MAX_DOUBLINGS))
    return random.uniform(limit / 2, limit)
