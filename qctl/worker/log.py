"""A worker's log. Only its own thread ever waits for the listener or for stderr.

A reader that is merely slow loses nothing: jobs' output and new claims wait for it. One that has
stalled holds up nothing: what does not fit is dropped, and counted in an event of its own.
"""

import logging
import math
import select
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any

from qctl.text import write_all
from qctl.worker.job import Job
from qctl.worker.threads import Bell

Event = dict[str, Any]

CHUNK = 16384  # the most bytes of one `output`

_STALLED_AFTER = 2.0  # seconds in one write
_FLOOD = 100  # entries a second
_MOST_CHUNKS = 256
_MOST_EVENTS = 10_000
_ROUTINE = frozenset(
    {"ready", "started", "acked", "released", "snoozed", "limited", "stopping", "stopped"}
)

_logger = logging.getLogger("qctl.worker")


class Log:
    def __init__(self, on_event: Callable[[Event], object] | None, queue: str) -> None:
        """`queue` is named in events that concern the whole worker."""
        self.has_listener = on_event is not None
        self._on_event = on_event
        self._is_waited_for = False
        self._queue = queue
        self._backlog: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._busy_since = math.inf
        self._dropped = 0
        self._dropping = threading.Lock()
        self._has_ended = threading.Event()

    def wants_routine(self) -> bool:
        """The events of each job are not worth making for nobody."""
        return self.has_listener or _logger.isEnabledFor(logging.INFO)

    def event(self, name: str, queue: str = "", **fields: object) -> None:
        event = {"time": time.time(), "event": name, "queue": queue or self._queue, **fields}
        self._put(partial(self._tell, event), _MOST_EVENTS)

    def about(self, job: Job, name: str, **fields: object) -> None:
        if job.key is not None:
            fields = {"key": job.key, **fields}
        self.event(name, job.queue, id=job.id, attempt=job.attempt, **fields)

    def traceback(self, job: Job, error: BaseException) -> None:
        text = f"the handler failed on {job.id!r} of {job.queue!r}, attempt {job.attempt}"
        self._put(partial(self._to_logger, logging.ERROR, text, error), _MOST_EVENTS)

    def output(self, data: bytes, is_urgent: Callable[[], bool]) -> None:
        """Pass on a job's stderr. This waits for room, unless the job has to end."""
        while self._backlog.qsize() >= _MOST_CHUNKS and not self._is_stalled():
            if is_urgent():
                self._drop()
                return
            time.sleep(0.002)
        self._put(partial(self._to_stderr, data), _MOST_CHUNKS)

    def catch_up(self) -> None:
        """Wait until all events so far are heard, unless the listener has stalled."""
        self._is_waited_for = True
        if not self._is_stalled():
            heard = Bell()
            self._backlog.put(heard.ring)
            heard.wait(_STALLED_AFTER)

    def is_behind(self) -> bool:
        return self._backlog.qsize() >= _MOST_EVENTS // 2 and not self._is_stalled()

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._busy_since > _STALLED_AFTER

    def _put(self, entry: Callable[[], object], most: int) -> None:
        if self._backlog.qsize() < most or not self._is_stalled():
            self._backlog.put(entry)
        else:
            self._drop()

    def _drop(self) -> None:
        with self._dropping:
            self._dropped += 1

    def serve(self) -> None:
        second, entries = 0, 0
        try:
            while entry := self._backlog.get():
                now = self._busy_since = time.monotonic()
                entry()
                self._busy_since = math.inf
                if self._dropped:
                    with self._dropping:
                        count, self._dropped = self._dropped, 0
                    self.event("dropped", count=count)
                second, entries = int(now), entries + 1 if int(now) == second else 1
                if entries > _FLOOD and self._backlog.empty() and not self._is_waited_for:
                    time.sleep(0.02)  # waking for each entry would cost a seventh of `work`'s rate
        finally:
            self._has_ended.set()

    def _tell(self, event: Event) -> None:
        seconds, fraction = divmod(event["time"], 1)
        event["time"] = f"{_to_the_second(seconds)}.{int(fraction * 1000):03d}Z"
        if self._on_event is None:
            level = logging.INFO if event["event"] in _ROUTINE else logging.WARNING
            self._to_logger(level, event)
            return
        try:
            self._on_event(event)
        except Exception as error:
            self._to_logger(logging.ERROR, "on_event failed", error)

    def _to_logger(self, level: int, said: object, error: BaseException | None = None) -> None:
        if _logger.hasHandlers():
            _logger.log(level, "%s", said, exc_info=error)
        elif level >= logging.WARNING and _logger.isEnabledFor(level):
            # As logging would, but without a lock that Python needs in order to exit.
            lines = [f"{said}\n", *(traceback.format_exception(error) if error else ())]
            self._to_stderr("".join(lines).encode(errors="replace"))

    def _to_stderr(self, data: bytes) -> None:
        with suppress(OSError):
            for at in range(0, len(data), select.PIPE_BUF):  # so that a slow reader shows progress
                write_all(2, data[at : at + select.PIPE_BUF])
                self._busy_since = time.monotonic()

    def close(self, must_end: Callable[[], bool]) -> None:
        """Wait for the rest to be written, unless the reader has stalled or the worker must end."""
        self._backlog.put(partial(self._backlog.put, None))  # after a last "dropped"
        give_up = time.monotonic() + _STALLED_AFTER
        while not (self._has_ended.wait(0.05) or self._is_stalled()):
            if must_end() and time.monotonic() > give_up:
                return


@lru_cache(maxsize=1)
def _to_the_second(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
