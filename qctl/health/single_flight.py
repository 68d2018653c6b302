"""Lets threads that want the same slow answer at the same time wait for one."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")

_SLOW = 0.25  # seconds


class Shared(Generic[T]):
    """An answer that was slow to get also serves for `rest` times as long."""

    def __init__(self, work: Callable[[], T], rest: float = 0) -> None:
        self._work = work
        self._rest = rest
        self._lock = threading.Lock()
        self._latest: Future[T] | None = None
        self._done: Future[T] | None = None
        self._good_until = 0.0

    def get(self, patience: float | None = None) -> T:
        """After `patience` seconds, an earlier answer will do, if there is one."""
        with self._lock:
            if not self._latest or (self._latest.done() and time.monotonic() > self._good_until):
                self._latest = Future()
                threading.Thread(target=self._run, args=[self._latest], daemon=True).start()
            latest, earlier = self._latest, self._done
        try:
            return latest.result(patience if earlier else None)
        except TimeoutError:
            return (earlier or latest).result()

    def _run(self, future: Future[T]) -> None:
        began = time.monotonic()
        try:
            result = self._work()
        except BaseException as error:
            self._done = None
            future.set_exception(error)
            return
        took = time.monotonic() - began
        self._good_until, self._done = began + took * (1 + self._rest) * (took > _SLOW), future
        future.set_result(result)
