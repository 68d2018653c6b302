"""A worker whose jobs are calls of a Python function."""

import inspect
import logging
import traceback
from collections.abc import Callable
from typing import Any

from qctl.errors import InvalidInput, PermanentFailure
from qctl.queue import Queue
from qctl.worker.job import DONE, TAIL_BYTES, Job, Outcome
from qctl.worker.shift import Event, Rules
from qctl.worker.supervisor import Supervisor

_logger = logging.getLogger("qctl.worker")
_ROUTINE = frozenset({"ready", "started", "acked", "released", "stopping", "stopped"})


class Worker:
    """Calls `handler(job)` for each message, in `concurrency` threads, renewing the leases.

    Returning acks the message, `PermanentFailure` fails it, and any other exception retries it.
    Events go to `on_event` as dicts, or else to the logger `qctl.worker`.
    """

    def __init__(
        self,
        queue: Queue,
        handler: Callable[[Job], object],
        *,
        concurrency: int = 1,
        lease: float = 30,
        heartbeat: float | None = None,
        job_timeout: float | None = None,
        grace: float = 25,
        max_jobs: int | None = None,
        until_empty: bool = False,
        on_event: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        if not isinstance(queue, Queue):
            raise InvalidInput("a worker takes a Queue", "Get it from connect().queue(NAME).")
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if not callable(handler) or any(is_lazy(handler) for is_lazy in lazy):
            raise InvalidInput("the handler must be a plain function, not async and no generator")
        rules = Rules(concurrency, lease, heartbeat, job_timeout, grace, max_jobs, until_empty)
        listener = _shielded(on_event) if on_event else _log
        self._supervisor = Supervisor(
            queue._source._store, lambda: _Calls(handler), rules, listener
        )

    def run(self) -> None:
        """Work until stopped. In the main thread, SIGTERM and SIGINT call `stop`."""
        self._supervisor.run()

    def stop(self) -> None:
        """Claim no more, and let jobs finish within the grace. A second call skips the wait."""
        self._supervisor.stop()


class _Calls:
    def __init__(self, handler: Callable[[Job], object]) -> None:
        self._handler = handler

    def run(self, job: Job) -> Outcome:
        outcome = DONE
        try:
            result = self._handler(job)
            if result is not None and inspect.isawaitable(result):
                raise TypeError("the handler returned an awaitable, which nothing would run")
        except PermanentFailure as failure:
            outcome = Outcome("fail", "permanent failure", str(failure))
        except BaseException as error:
            tail = traceback.format_exc().encode(errors="replace")[-TAIL_BYTES:]
            detail = tail.decode(errors="ignore").strip()
            outcome = Outcome("retry", f"exception {type(error).__name__}", detail)
        return Outcome(job._cancellation) if job._cancellation else outcome

    def stop(self, job: Job, hard: bool) -> bool:
        """A thread cannot be stopped. The handler sees `job.cancelled`."""
        return True

    def close(self) -> None:
        """Holds nothing."""


def _log(event: Event) -> None:
    _logger.log(logging.INFO if event["event"] in _ROUTINE else logging.WARNING, "%s", event)


def _shielded(on_event: Callable[[Event], None]) -> Callable[[Event], None]:
    def listener(event: Event) -> None:
        try:
            on_event(event)
        except Exception:
            _logger.exception("on_event failed")

    return listener
