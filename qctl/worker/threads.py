"""What a worker's threads have in common: how they start, wake and end."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue


class Bell:
    """Wakes one thread. Ringing takes no lock, so it is safe in a signal handler."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float | None = None) -> None:
        with suppress(Empty):
            self._rings.get(timeout=seconds and min(max(seconds, 0), threading.TIMEOUT_MAX))


class Threads:
    """A failure in any of them ends the worker, and is kept in `error`."""

    def __init__(self) -> None:
        self.is_stopping = False  # claim no more
        self.stopping_since = math.inf
        self.over = threading.Event()  # settle and renew no more
        self.supervisor = Bell()
        self.error: BaseException | None = None

    def start(self, work: Callable[..., object], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                self.fail(error)

        thread = threading.Thread(target=guarded, name="qctl-worker", daemon=True)
        thread.start()
        return thread

    def stop(self) -> None:
        self.stopping_since = min(self.stopping_since, time.monotonic())
        self.is_stopping = True
        self.supervisor.ring()

    def fail(self, error: BaseException) -> None:
        if not self.over.is_set():
            self.error = self.error or error
            self.stop()


def jittered(tries: int, longest: float) -> float:
    span: float = min(longest, 0.025 * 2 ** min(tries, 20))
    return random.uniform(span / 2, span)
