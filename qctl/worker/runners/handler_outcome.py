"""Turns a handler's return value or exception into the outcome of its job."""

import asyncio
import concurrent.futures
import inspect
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextvars import Context
from typing import Any, NoReturn

from qctl import tracing
from qctl.errors import PermanentFailure
from qctl.format import checks
from qctl.redaction import redacted_tail
from qctl.worker.job import PLAIN_SUCCESS, REASON_TAIL_BYTES, Job, JobOutcome, Snooze

_LAZY_TYPES = (Generator, AsyncGenerator, map, filter)  # these do their work only when iterated
_FUTURE_TYPES = (concurrent.futures.Future, asyncio.Future)
_PLAIN_TYPES = frozenset({bool, bytes, float, int, str, type(None)})


def require_finished(result: object, depth: int = 2) -> None:
    """Raise if a handler's result, or an item in it, is unfinished work or a failed future.

    Acking such a job would lose its work. `depth` is how many levels of containers are searched.
    """
    if type(result) in _PLAIN_TYPES:
        return
    if isinstance(result, list | tuple | set | dict):
        if depth:
            items = (*result.keys(), *result.values()) if isinstance(result, dict) else result
            for item in items:
                require_finished(item, depth - 1)
    elif isinstance(result, _FUTURE_TYPES) and result.done():
        require_finished(result.result(), depth)
    elif _is_unfinished(result):
        if inspect.iscoroutine(result):
            result.close()  # avoids the warning that it was never awaited
        raise TypeError(
            f"the handler returned an unfinished {type(result).__name__}, so its work is not "
            "done. Finish it before returning; to await it, make the handler an async def. "
            "If the handler has a decorator, the wrapper must be an async def too"
        )


def _is_unfinished(value: Any) -> bool:
    if isinstance(value, (*_LAZY_TYPES, *_FUTURE_TYPES)) or inspect.isawaitable(value):
        return True
    if isinstance(value, threading.Thread):
        return value.is_alive() or value.ident is None  # running, or never started
    if isinstance(value, subprocess.Popen):
        return value.poll() is None
    if isinstance(value, asyncio.subprocess.Process):
        return value.returncode is None
    # No need to import multiprocessing: unless it is loaded, `value` cannot be one of its objects.
    pool = sys.modules.get("multiprocessing.pool")
    process = sys.modules.get("multiprocessing.process")
    if pool and isinstance(value, pool.ApplyResult):
        if not value.ready():
            return True
        value.get()  # raises if the work has failed
    if process and isinstance(value, process.BaseProcess):
        return value.exitcode is None
    return bool(pool and isinstance(value, pool.IMapIterator))


class OutcomeClassifier:
    """Decides the outcomes of function and coroutine handlers."""

    def __init__(
        self, log_traceback: Callable[[str, BaseException], None], next_queue: str | None
    ) -> None:
        self._log_traceback = log_traceback
        self._next_queue = next_queue
        self._worker_pid = os.getpid()

    def run_function(
        self, handler: Callable[[Job], object], job: Job, context: Context
    ) -> JobOutcome:
        """Call a plain function in a copy of `context`, and return the job's outcome."""
        context = context.copy()
        try:
            if job.traceparent:
                context.run(tracing.continue_trace, job.traceparent)
            result = context.run(handler, job)
            if result is not None:
                require_finished(result)
        except BaseException as error:
            return self.classify(job, error)
        return self.classify(job, None, result)

    def classify(self, job: Job, error: BaseException | None, value: object = None) -> JobOutcome:
        """Return the outcome of a handler that raised `error`, or else returned `value`."""
        self.exit_if_forked(error)
        # Only a handler that has seen its cancellation can have cut its work short because of it.
        if job._seen_cancellation:
            return JobOutcome(job._cancellation or job._seen_cancellation)
        if error is None:
            if value is None and job._next_messages is None and not job._is_tracked:
                return PLAIN_SUCCESS
            return job._success_outcome(value, self._next_queue)
        errors = list(_flatten_group(error))
        snoozes = [each.seconds for each in errors if isinstance(each, Snooze)]
        permanent_failures = [str(each) for each in errors if isinstance(each, PermanentFailure)]
        if len(snoozes) == len(errors):
            return JobOutcome("snooze", delay=max(snoozes))
        cancellation = job._cancellation
        if cancellation and not permanent_failures:  # a shutdown may have caused the exception
            return JobOutcome(cancellation)
        has_unexpected_errors = len(snoozes) + len(permanent_failures) < len(errors)
        if has_unexpected_errors:
            heading = f"the handler failed on {job.id!r} of {job.queue!r}, attempt {job.attempt}"
            self._log_traceback(heading, error)
        if permanent_failures:
            return JobOutcome("fail", "permanent failure", "; ".join(permanent_failures))
        return JobOutcome("retry", f"exception {type(error).__name__}", traceback_tail(error))

    def exit_if_forked(self, error: BaseException | None) -> None:
        """End this process if it is a child that the handler forked.

        Such a child returns from the handler just as its parent does, but only the parent may
        settle the message.
        """
        if os.getpid() != self._worker_pid:
            _exit_forked_child(error)


def traceback_tail(error: BaseException) -> str:
    """Return the end of the traceback, for a reason.

    A long exception message is shortened first, so that the exception's type and the start of its
    message are kept.
    """
    *frames, message = traceback.format_exception(error)
    short_message = checks.encode_reason(message, REASON_TAIL_BYTES // 2)
    whole = "".join(frames).encode(errors="replace") + short_message
    return redacted_tail(whole, REASON_TAIL_BYTES).strip()


def _flatten_group(error: BaseException) -> Iterator[BaseException]:
    """Yield the exceptions in a group at any depth, or `error` itself if it is not a group."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _flatten_group(each)
    else:
        yield error


def _exit_forked_child(error: BaseException | None) -> NoReturn:
    """Exit with the code of a program that ended in this way, but run no exit handlers."""
    exit_code = 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            exit_code = error.code or 0
        elif error is None:
            exit_code = 0
        else:
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(exit_code)
