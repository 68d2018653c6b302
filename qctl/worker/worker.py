"""`Worker`, the public API of this package."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

from qctl import aio
from qctl.blocking import Queue
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput
from qctl.format import checks, hand_on
from qctl.models import Duration, ProgressCallback
from qctl.worker import signals
from qctl.worker.children.options import ChildOptions, memory_in_bytes
from qctl.worker.children.python import target
from qctl.worker.choose_runner import Handler, choose_runner
from qctl.worker.log import WorkerLog
from qctl.worker.options import WorkerOptions
from qctl.worker.supervisor import Supervisor
from qctl.worker.totals import Totals

AnyQueue = Queue | aio.Queue


class Worker:
    """Runs `handler` for each message, `concurrency` at a time, renewing the leases.

    A function runs in a thread, and an `async def` runs as a task. If the handler returns, the
    message is acked. Raising `PermanentFailure` fails the message, raising `Snooze` delays it, and
    any other exception retries it. A handler that is a list of words is a command, and is run as
    by `qctl work`.

    With `processes`, a function runs in that many long-lived child processes, where a timeout can
    always stop it. A handler that is a name, "package.module:function", always runs in children,
    as under `qctl work --call`. With `persistent`, a command is a long-lived child too.

    Args:
        concurrency: How many jobs run at a time. The default is `processes`, or else 1.
        then: The queue to which each job's return value or stdout is handed on.
        setup: A function or its name. Each child calls it once, before it imports the handler.
        recycle_after: Replace a child after this many jobs.
        max_memory: Replace a child that uses more memory than this: bytes, or text such as "512M".
        reload: Replace the children when a source file changes.
        on_event: Gets each event as a dict. Without it, events go to the logger `qctl.worker`.
        on_progress: Gets the number of finished messages, and that number plus the messages left.
    """

    def __init__(
        self,
        queue: AnyQueue,
        handler: Handler,
        *,
        concurrency: int | None = None,
        lease: Duration = 30,
        heartbeat: Duration | None = None,
        job_timeout: Duration | None = None,
        grace: Duration = 25,
        max_jobs: int | None = None,
        until_empty: bool = False,
        also: Iterable[AnyQueue | str] = (),
        in_order: bool = False,
        snooze: Duration | None = None,
        on_outage: Literal["continue", "stop"] | None = None,
        then: str | None = None,
        persistent: bool = False,
        processes: int | None = None,
        setup: target.FunctionOrName | None = None,
        recycle_after: int | None = None,
        max_memory: int | str | None = None,
        reload: bool = False,
        on_event: Callable[[dict[str, Any]], object] | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        checks.callbacks(on_event=on_event, on_progress=on_progress)
        children = ChildOptions(processes, recycle_after, memory_in_bytes(max_memory), reload)
        lease = checks.seconds("lease", lease, allow_zero=False)
        if heartbeat is None:
            heartbeat = lease / 3
        else:
            heartbeat = checks.seconds("heartbeat", heartbeat, allow_zero=False)
        if job_timeout is not None:
            job_timeout = checks.seconds("job timeout", job_timeout, allow_zero=False)
        options = WorkerOptions(
            concurrency=(processes or 1) if concurrency is None else concurrency,
            lease=lease,
            heartbeat=heartbeat,
            job_timeout=job_timeout,
            grace=checks.seconds("grace", grace),
            max_jobs=max_jobs,
            until_empty=until_empty,
            in_order=in_order,
            on_outage=on_outage,
            next_queue=then,
        )
        self._runner = choose_runner(
            handler, children, persistent=persistent, setup=setup, snooze=snooze
        )
        if processes and processes > options.concurrency:
            raise InvalidInput(
                f"{processes} processes need a concurrency of at least {processes}",
                "The concurrency counts the slots of all processes together.",
            )
        # The blocking transport that this worker made, and must close, for each asyncio transport.
        self._own_transports: dict[Transport, Transport] = {}
        stores = self._blocking_stores(queue, also)
        if then is not None:
            for store in stores:
                hand_on.check_next_queue(store.name, then)
        log = WorkerLog(on_event, on_progress, [store.name for store in stores])
        self._supervisor = Supervisor(stores, options, log)

    def _blocking_stores(self, queue: AnyQueue, also: Iterable[AnyQueue | str]) -> list[Store]:
        """Return a store for each distinct queue, in the order given.

        The worker's threads need blocking connections, even for a queue from `qctl.aio`.
        """
        main_store = store_of(queue)
        others = [also] if isinstance(also, str) or not isinstance(also, Iterable) else also
        stores: dict[tuple[str, bytes], Store] = {}
        for each in (queue, *others):
            store = Store(main_store.transport, each) if isinstance(each, str) else store_of(each)
            transport = store.transport.as_blocking()
            if transport is not store.transport:
                transport = self._own_transports.setdefault(store.transport, transport)
            identity = transport.settings.url, store.keys.pending
            stores.setdefault(identity, Store(transport, store.name))
        return list(stores.values())

    def run(self) -> Totals:
        """Work until stopped. In the main thread, the signals of `qctl work` apply.

        A failed message raises no error, so check `ok` on the returned totals. Under
        `until_empty` or `max_jobs`, a queue that does not exist raises `NotFound`.
        """
        return self._run(None, contextvars.copy_context())

    async def run_async(self) -> Totals:
        """Like `run`, but the tasks of an `async def` handler run in the current event loop.

        The worker installs no signal handlers. If this call is cancelled, it calls `stop`, and
        raises `CancelledError` once the worker has ended.
        """
        loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        future: Future[Totals] = Future()

        def supervise() -> None:
            try:
                future.set_result(self._run(loop, context))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=supervise, name="qctl-supervisor", daemon=True).start()
        ended = asyncio.wrap_future(future)
        cancellation = None
        while not ended.done():
            try:
                await asyncio.wait([ended])
            except asyncio.CancelledError as error:
                # anyio cancels again at every await, and a second `stop` would skip the grace.
                if cancellation is None:
                    self.stop()
                cancellation = error
        totals = ended.result()
        if cancellation:
            raise cancellation
        return totals

    def stop(self) -> None:
        """Claim no more, and let jobs finish within the grace. A second call skips the grace."""
        self._supervisor.stop()

    def _run(self, loop: asyncio.AbstractEventLoop | None, context: contextvars.Context) -> Totals:
        if target.is_importing:
            raise InvalidInput(
                "the module runs a worker while it is being imported",
                'Put the code that runs the worker under if __name__ == "__main__".',
            )
        context.run(signals.IN_A_JOB.set, True)
        make_runner = partial(self._runner.make, loop, context)
        try:
            return self._supervisor.run(make_runner, self._runner.has_processes)
        finally:
            for transport in self._own_transports.values():
                transport.close()


def store_of(queue: AnyQueue) -> Store:
    """Return the `Store` inside a blocking or an asyncio queue, which the public API hides."""
    if not isinstance(queue, Queue | aio.Queue):
        raise InvalidInput("a worker takes a Queue", "Get it from connect().queue(NAME).")
    async_queue = queue._source if isinstance(queue, Queue) else queue
    return async_queue._store
