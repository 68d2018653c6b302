"""Runs a queue's jobs to the end in a real worker, without waiting for delays or a rate."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context

from qctl.connection import blocking
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NotFound, QctlError, keeping
from qctl.storage.summary import summary
from qctl.worker.log import Event
from qctl.worker.worker import AnyQueue, Handler, Worker, store_of

_ENDS = frozenset({"acked", "retrying", "failed", "snoozed", "released", "lost", "cancelled"})


def run_jobs(
    queue: AnyQueue, handler: Handler, *, max_jobs: int = 10_000, then: str | None = None
) -> list[Event]:
    """Run jobs one at a time until none is pending or delayed, and return how each attempt ended.

    Whenever only delayed messages are left, the earliest becomes due. Messages that are still
    there after `max_jobs` are an error, since a job may snooze or publish for ever.
    """
    # In a thread, the worker leaves Ctrl-C and the other signals to the tests.
    with closing(_Run(queue, handler, max_jobs, then)) as run, ThreadPoolExecutor() as pool:
        try:
            with suppress(NotFound):  # nothing was ever published
                pool.submit(copy_context().run, run.worker.run).result()
        finally:
            run.worker.stop()
        return run.ends()


async def run_jobs_async(
    queue: AnyQueue, handler: Handler, *, max_jobs: int = 10_000, then: str | None = None
) -> list[Event]:
    """`run_jobs`, with an `async def` handler's tasks in the running loop."""
    with closing(_Run(queue, handler, max_jobs, then)) as run:
        with suppress(NotFound):
            await run.worker.run_async()
        return run.ends()


class _Run:
    def __init__(self, queue: AnyQueue, handler: Handler, max_jobs: int, then: str | None) -> None:
        self.worker = Worker(
            queue,
            handler,
            until_empty=True,
            grace=0,
            max_jobs=max_jobs,
            then=then,
            on_event=self._hear,
        )
        self._store = Store(Transport(store_of(queue).transport.settings), queue.name)
        counts = blocking.run(summary(self._store))
        if held := counts.claimed - counts.expired - counts.unleased:
            self.close()
            raise QctlError(f"{queue.name} has {held:,} under a lease", "Settle those first.")
        self._ends: list[Event] = []
        self._why_stopped = f"{max_jobs:,} jobs have run"

    def _hear(self, event: Event) -> None:
        name = event["event"]
        if name in _ENDS:
            self._ends.append(event)
        is_limited = event.get("limit") in ("max-running", "maxmemory")
        if name in ("paused", "outage") or is_limited:  # for ever
            self._why_stopped = event.get("error", f"it is {name}")
            self.worker.stop()
        elif name != "started":
            blocking.run(self._store.write("skip_delay"))
            self.worker._supervisor.look_now()

    def ends(self) -> list[Event]:
        counts = blocking.run(summary(self._store))
        if left := counts.pending - counts.behind + counts.delayed:
            with keeping(self._ends):
                raise QctlError(f"{counts.queue} still has {left:,} to run: {self._why_stopped}")
        return self._ends

    def close(self) -> None:
        self._store.transport.close()
