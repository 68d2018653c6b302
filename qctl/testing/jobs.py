"""Runs all of a queue's jobs in a real worker, without waiting for delays or a rate limit."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NotFound, QctlError, attach_partial
from qctl.storage.summary import read_summary
from qctl.worker.choose_runner import Handler
from qctl.worker.log import LogEvent
from qctl.worker.worker import AnyQueue, Worker, store_of

_END_EVENTS = frozenset({"acked", "retrying", "failed", "snoozed", "released", "lost", "cancelled"})


def run_jobs(
    queue: AnyQueue, handler: Handler, *, max_jobs: int = 10_000, then: str | None = None
) -> list[LogEvent]:
    """Run jobs one at a time until none is pending or delayed, and return each job's last event.

    Whenever only delayed messages are left, the earliest is made due. A job could snooze or publish
    for ever, so the run ends after `max_jobs` jobs, and raises `QctlError` if messages are left.
    """
    # Outside the main thread, the worker installs no signal handlers, so Ctrl-C stops the tests.
    with closing(_TestRun(queue, handler, max_jobs, then)) as run, ThreadPoolExecutor() as pool:
        try:
            with suppress(NotFound):  # nothing was ever published
                pool.submit(copy_context().run, run.worker.run).result()
        finally:
            run.worker.stop()
        return run.end_events()


async def run_jobs_async(
    queue: AnyQueue, handler: Handler, *, max_jobs: int = 10_000, then: str | None = None
) -> list[LogEvent]:
    """Like `run_jobs`, but the tasks of an `async def` handler run in the current event loop."""
    with closing(_TestRun(queue, handler, max_jobs, then)) as run:
        with suppress(NotFound):
            await run.worker.run_async()
        return run.end_events()


class _TestRun:
    """A worker, and the `on_event` callback that collects its events and skips its waits."""

    def __init__(self, queue: AnyQueue, handler: Handler, max_jobs: int, then: str | None) -> None:
        self.worker = Worker(
            queue,
            handler,
            until_empty=True,
            grace=0,
            max_jobs=max_jobs,
            then=then,
            on_event=self._on_event,
        )
        self._store = Store(Transport(store_of(queue).transport.settings), queue.name)
        counts = blocking.run(read_summary(self._store))
        if leased := counts.claimed - counts.expired - counts.unleased:
            self.close()
            raise QctlError(
                f"{queue.name} has claimed messages: {leased:,} under a lease",
                "Settle those claims first, or the run would wait for their leases to expire.",
            )
        self._end_events: list[LogEvent] = []
        self._stop_reason = f"{max_jobs:,} jobs have run"

    def _on_event(self, event: LogEvent) -> None:
        name = event["event"]
        if name in _END_EVENTS:
            self._end_events.append(event)
        # The worker would wait for ever in these cases. A rate limit can be skipped instead.
        is_limited = event.get("limit") in ("max-running", "maxmemory")
        if name in ("paused", "outage") or is_limited:
            self._stop_reason = event.get("error", f"it is {name}")
            self.worker.stop()
        elif name != "started":
            blocking.run(self._store.write("skip_delay"))
            self.worker._supervisor.recheck_limits()

    def end_events(self) -> list[LogEvent]:
        """Return the event that ended each job. Raises if messages are left that could run."""
        counts = blocking.run(read_summary(self._store))
        # Successors that are left are waiting for a blocked ordering key, so they cannot run.
        if left := counts.pending - counts.behind + counts.delayed:
            with attach_partial(self._end_events):
                raise QctlError(f"{counts.queue} still has {left:,} to run: {self._stop_reason}")
        return self._end_events

    def close(self) -> None:
        self._store.transport.close()
