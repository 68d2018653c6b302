"""A worker's log: its events, its handlers' tracebacks and its jobs' stderr.

Other threads only add entries to a backlog. The log thread writes them, so only that thread ever
blocks on the reader, which is the `on_event` callback, a `logging` handler or stderr.

A slow reader loses nothing: jobs' output and new claims wait until the backlog shrinks. A reader
that has stalled delays nothing: entries that do not fit are dropped, and a "dropped" event counts
them.
"""

import logging
import math
import select
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any

from qctl.models import ProgressCallback
from qctl.text import write_all
from qctl.worker.job import Job
from qctl.worker.threads import Wakeup

LogEvent = dict[str, Any]
_Entry = Callable[[], object]  # the log thread calls an entry to write it

MAX_CHUNK_BYTES = 16384  # for one call of `WorkerLog.job_stderr`

_STALLED_AFTER_SECONDS = 2.0  # the reader has stalled once a single write takes this long
_BATCH_ABOVE_RATE = 100  # entries a second, above which the log thread writes in batches
_BATCH_PAUSE_SECONDS = 0.02
_STDERR = 2
# The backlog lengths at which a stalled reader loses chunks of stderr, and events.
_MAX_CHUNKS = 256
_MAX_EVENTS = 10_000
# `logging` gets these events at the level INFO, and all others at WARNING.
_ROUTINE_EVENTS = frozenset(
    {"ready", "started", "acked", "released", "snoozed", "limited", "recycled"}
    | {"fired", "stopping", "stopped"}
)

_logger = logging.getLogger("qctl.worker")


class WorkerLog:
    """Any thread may add to the log. Events that concern the whole worker name the first queue."""

    def __init__(
        self,
        on_event: Callable[[LogEvent], object] | None,
        on_progress: ProgressCallback | None,
        queues: Sequence[str],
    ) -> None:
        self.has_callback = on_event is not None
        self.wants_progress = on_progress is not None
        self._on_progress = on_progress
        self._progress_by_queue: dict[int, tuple[int, int]] = {}  # finished, and remaining
        self._on_event = on_event
        self._is_flushed_often = False  # once `flush` is in use, batching would delay every job
        self._default_queue = queues[0]
        self._queue_count = len(queues)
        self._backlog: SimpleQueue[_Entry | None] = SimpleQueue()  # None ends the log thread
        self._writing_since = math.inf
        self._dropped = 0
        self._dropped_lock = threading.Lock()  # guards `_dropped`
        self._thread_ended = threading.Event()

    def wants_routine_events(self) -> bool:
        """False if nothing reads "started" and "acked", so that callers can skip making them."""
        return self.has_callback or _logger.isEnabledFor(logging.INFO)

    def event(self, name: str, queue: str = "", **fields: object) -> None:
        queue = queue or self._default_queue
        event = {"time": time.time(), "event": name, "queue": queue, **fields}
        self._enqueue(partial(self._write_event, event), _MAX_EVENTS)

    def about(self, job: Job, name: str, **fields: object) -> None:
        """Log an event about a job, with the job's id, attempt and ordering key."""
        if job.key is not None:
            fields = {"key": job.key, **fields}
        self.event(name, job.queue, id=job.id, attempt=job.attempt, **fields)

    def traceback(self, heading: str, error: BaseException) -> None:
        self._enqueue(partial(self._write_to_logger, logging.ERROR, heading, error), _MAX_EVENTS)

    def progress(self, queue_index: int, finished: int, remaining: int) -> None:
        """Report how many of a queue's messages this worker has finished, and how many remain."""
        self._enqueue(partial(self._write_progress, queue_index, finished, remaining), _MAX_EVENTS)

    def is_stderr_backlog_full(self) -> bool:
        """Whether more of the jobs' stderr has to wait for a slow reader."""
        return self._backlog.qsize() >= _MAX_CHUNKS and not self._is_stalled()

    def job_stderr(self, data: bytes, must_not_wait: Callable[[], bool]) -> None:
        """Copy a chunk of a job's stderr to the worker's stderr.

        Waits while the backlog is full. Drops the chunk if `must_not_wait` returns True meanwhile.
        """
        while self.is_stderr_backlog_full():
            if must_not_wait():
                self._count_dropped()
                return
            time.sleep(0.002)
        self.add_stderr(data)

    def add_stderr(self, data: bytes) -> None:
        """Like `job_stderr`, but never waits. The caller checks `is_stderr_backlog_full`."""
        self._enqueue(partial(self._write_to_stderr, data), _MAX_CHUNKS)

    def flush(self) -> None:
        """Wait until all entries so far are written, unless the reader has stalled."""
        self._is_flushed_often = True
        if not self._is_stalled():
            flushed = Wakeup()
            self._backlog.put(flushed.notify)
            flushed.wait(_STALLED_AFTER_SECONDS)

    def is_lagging(self) -> bool:
        """Whether a slow reader is so far behind that the worker should not claim."""
        return self._backlog.qsize() >= _MAX_EVENTS // 2 and not self._is_stalled()

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._writing_since > _STALLED_AFTER_SECONDS

    def _enqueue(self, entry: _Entry, max_backlog: int) -> None:
        if self._backlog.qsize() < max_backlog or not self._is_stalled():
            self._backlog.put(entry)
        else:
            self._count_dropped()

    def _count_dropped(self) -> None:
        with self._dropped_lock:
            self._dropped += 1

    def write_loop(self) -> None:
        """The log thread. Writes the entries in order, until `close`."""
        current_second = 0
        entries_this_second = 0
        try:
            while entry := self._backlog.get():
                now = self._writing_since = time.monotonic()
                entry()
                self._writing_since = math.inf
                if self._dropped:
                    with self._dropped_lock:
                        count = self._dropped
                        self._dropped = 0
                    self.event("dropped", count=count)
                if int(now) != current_second:
                    current_second = int(now)
                    entries_this_second = 0
                entries_this_second += 1
                is_busy = entries_this_second > _BATCH_ABOVE_RATE
                if is_busy and self._backlog.empty() and not self._is_flushed_often:
                    # Waking for each entry would cost `qctl work` a seventh of its throughput.
                    time.sleep(_BATCH_PAUSE_SECONDS)
        finally:
            self._thread_ended.set()

    def _write_event(self, event: LogEvent) -> None:
        seconds, fraction = divmod(event["time"], 1)
        event["time"] = f"{_format_whole_seconds(seconds)}.{int(fraction * 1000):03d}Z"
        if self._on_event is None:
            level = logging.INFO if event["event"] in _ROUTINE_EVENTS else logging.WARNING
            self._write_to_logger(level, event)
            return
        try:
            self._on_event(event)
        except Exception as error:
            self._write_to_logger(logging.ERROR, "on_event failed", error)

    def _write_progress(self, queue_index: int, finished: int, remaining: int) -> None:
        assert self._on_progress
        self._progress_by_queue[queue_index] = finished, remaining
        if len(self._progress_by_queue) < self._queue_count:
            return
        finished, remaining = map(sum, zip(*self._progress_by_queue.values(), strict=True))
        try:
            self._on_progress(finished, finished + remaining)
        except Exception as error:
            self._write_to_logger(logging.ERROR, "on_progress failed", error)

    def _write_to_logger(
        self, level: int, message: object, error: BaseException | None = None
    ) -> None:
        if _logger.hasHandlers():
            _logger.log(level, "%s", message, exc_info=error)
        elif level >= logging.WARNING and _logger.isEnabledFor(level):
            # Do what `logging.lastResort` does, but without its lock. Python takes that lock when
            # it exits, so a write to a stalled stderr would keep the process from exiting.
            text = f"{message}\n"
            if error:
                text += "".join(traceback.format_exception(error))
            self._write_to_stderr(text.encode(errors="replace"))

    def _write_to_stderr(self, data: bytes) -> None:
        with suppress(OSError):
            # Write in small pieces, so that a slow reader is not mistaken for a stalled reader.
            for start in range(0, len(data), select.PIPE_BUF):
                write_all(_STDERR, data[start : start + select.PIPE_BUF])
                self._writing_since = time.monotonic()

    def close(self, must_hurry: Callable[[], bool]) -> None:
        """Wait until the backlog is written, or until the reader has stalled.

        If `must_hurry` returns True, wait no longer than `_STALLED_AFTER_SECONDS` in all.
        """
        # The log thread adds the final None itself, so that None follows a last "dropped" event.
        self._backlog.put(partial(self._backlog.put, None))
        deadline = time.monotonic() + _STALLED_AFTER_SECONDS
        while not (self._thread_ended.wait(0.05) or self._is_stalled()):
            if must_hurry() and time.monotonic() > deadline:
                return


@lru_cache(maxsize=1)
def _format_whole_seconds(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
