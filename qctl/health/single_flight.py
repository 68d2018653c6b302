"""Lets concurrent threads share one call of a slow function."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")

_SLOW_CALL_SECONDS = 0.25


class SingleFlight(Generic[T]):
    """Runs `function` in a background thread, at most one call at a time.

    Callers of `get` that overlap share the result of one call. After a slow call, later callers
    also reuse its result, for `reuse_factor` times as long as the call took.
    """

    def __init__(self, function: Callable[[], T], reuse_factor: float = 0) -> None:
        self._function = function
        self._reuse_factor = reuse_factor
        self._lock = threading.Lock()
        self._latest_call: Future[T] | None = None
        self._last_success: Future[T] | None = None  # None again after a call has failed
        self._reuse_until = 0.0

    def get(self, max_wait: float | None = None) -> T:
        """Return the function's result, or raise its exception.

        After `max_wait` seconds, return the previous result instead. If there is no previous
        result, keep waiting.
        """
        with self._lock:
            call = self._latest_call
            if call is None or (call.done() and time.monotonic() > self._reuse_until):
                call = self._latest_call = Future()
                threading.Thread(target=self._run, args=[call], daemon=True).start()
            previous = self._last_success
        if previous is None:
            return call.result()
        try:
            return call.result(max_wait)
        except TimeoutError:
            return previous.result()

    def _run(self, call: Future[T]) -> None:
        started = time.monotonic()
        try:
            result = self._function()
        except BaseException as error:
            self._last_success = None
            call.set_exception(error)
            return
        duration = time.monotonic() - started
        if duration > _SLOW_CALL_SECONDS:
            self._reuse_until = started + duration * (1 + self._reuse_factor)
        else:
            self._reuse_until = started
        self._last_success = call
        call.set_result(result)
