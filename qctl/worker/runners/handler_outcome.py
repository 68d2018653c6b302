"""What the way in which a handler ended means for its message."""

import asyncio
import concurrent.futures
import inspect
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any, NoReturn

from qctl.errors import PermanentFailure
from qctl.format import checks
from qctl.redaction import redacted_tail
from qctl.worker.job import DONE, TAIL_BYTES, Job, Outcome, Snooze
from qctl.worker.log import Log

_LAZY = (Generator, AsyncGenerator, map, filter)
_FUTURES = (concurrent.futures.Future, asyncio.Future)
_PLAIN = frozenset({bool, bytes, float, int, str, type(None)})


def require_finished(result: object, depth: int = 2) -> None:
    """Raise if a handler's result, or an item in it, is unfinished work or a failed future."""
    if type(result) in _PLAIN:
        return
    if isinstance(result, list | tuple | set | dict):
        items = (*result, *result.values()) if isinstance(result, dict) else result
        for item in items if depth else ():
            require_finished(item, depth - 1)
    elif isinstance(result, _FUTURES) and result.done():
        require_finished(result.result(), depth)
    elif _is_unfinished(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError(
            f"the handler returned an unfinished {type(result).__name__}, so its work is not "
            "done. Finish it before returning; to await it, make the handler an async def"
        )


def _is_unfinished(value: Any) -> bool:
    if isinstance(value, (*_LAZY, *_FUTURES)) or inspect.isawaitable(value):
        return True
    if isinstance(value, threading.Thread):
        return value.is_alive() or value.ident is None
    if isinstance(value, subprocess.Popen):
        return value.poll() is None
    if isinstance(value, asyncio.subprocess.Process):
        return value.returncode is None
    # Nothing can be one of the rest unless its module is loaded.
    pool, process = (sys.modules.get(f"multiprocessing.{name}") for name in ("pool", "process"))
    if pool and isinstance(value, pool.ApplyResult):
        if not value.ready():
            return True
        value.get()
    if process and isinstance(value, process.BaseProcess):
        return value.exitcode is None
    return bool(pool and isinstance(value, pool.IMapIterator))


class Judge:
    def __init__(self, log: Log, then: str | None) -> None:
        self._log = log
        self._then = then
        self._pid = os.getpid()

    def outcome(self, job: Job, error: BaseException | None, value: object = None) -> Outcome:
        self.end_if_forked(error)
        # A handler that never learnt of its cancellation has not cut its work short.
        if job._seen_cancellation:
            return Outcome(job._cancellation or job._seen_cancellation)
        if error is None:
            is_plain = value is None and job._next is None and not job._is_tracked
            return DONE if is_plain else job._done(value, self._then)
        errors = list(_leaves(error))
        snoozes = [each.seconds for each in errors if isinstance(each, Snooze)]
        failures = [str(each) for each in errors if isinstance(each, PermanentFailure)]
        if len(snoozes) == len(errors):
            return Outcome("snooze", delay=max(snoozes))
        if (cause := job._cancellation) and not failures:  # a shutdown may have broken the handler
            return Outcome(cause)
        if len(snoozes) + len(failures) < len(errors):
            self._log.traceback(job, error)
        if failures:
            return Outcome("fail", "permanent failure", "; ".join(failures))
        detail = _end_of_traceback(error)
        return Outcome("retry", f"exception {type(error).__name__}", detail)

    def end_if_forked(self, error: BaseException | None) -> None:
        if os.getpid() != self._pid:
            _leave_forked_child(error)


def _end_of_traceback(error: BaseException) -> str:
    """The text of an exception is cut at its end, so that its type and its first lines are kept."""
    *frames, last = traceback.format_exception(error)
    start = checks.reason(last, TAIL_BYTES // 2)
    return redacted_tail("".join(frames).encode(errors="replace") + start, TAIL_BYTES).strip()


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions in a group, such as that of a TaskGroup, at any depth."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _leave_forked_child(error: BaseException | None) -> NoReturn:
    """It has come back from the handler as its parent will. Only the parent may settle."""
    code = 1
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            code = error.code or 0
        elif error is None:
            code = 0
        else:
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
