"""The public face of the worker."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal

from qctl import aio
from qctl.blocking import Queue
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput
from qctl.format import checks, hand_on
from qctl.models import Duration
from qctl.worker import signals
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job
from qctl.worker.log import Log
from qctl.worker.options import Rules
from qctl.worker.runners import Runner
from qctl.worker.runners.command import Commands
from qctl.worker.runners.coroutine import Coroutines
from qctl.worker.runners.function import Functions
from qctl.worker.runners.program import Program
from qctl.worker.supervisor import Supervisor
from qctl.worker.totals import Totals

AnyQueue = Queue | aio.Queue
Handler = Callable[[Job], object] | Sequence[str | os.PathLike[str]]


class Worker:
    """Runs `handler` for each message, `concurrency` at a time, renewing the leases.

    A function runs in a thread and an `async def` as a task. Returning acks the message,
    `PermanentFailure` fails it, `Snooze` puts it off, and any other exception retries it. A list
    of words is a command, run as `qctl work` does. With `then`, what a job returns or prints is
    handed on to that queue. Events go to `on_event` as dicts, or else to the logger `qctl.worker`.
    """

    def __init__(
        self,
        queue: AnyQueue,
        handler: Handler,
        *,
        concurrency: int = 1,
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
        on_event: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        checks.callbacks(on_event=on_event)
        seconds = partial(checks.seconds, zero=False)
        lease = seconds("lease", lease)
        rules = Rules(
            concurrency,
            lease,
            lease / 3 if heartbeat is None else seconds("heartbeat", heartbeat),
            None if job_timeout is None else seconds("job timeout", job_timeout),
            checks.seconds("grace", grace),
            max_jobs,
            until_empty,
            in_order,
            on_outage,
            then,
        )
        self._handler = _checked(handler, snooze)
        self._own_transports: dict[Transport, Transport] = {}
        stores = self._stores(queue, also)
        if then is not None:
            for store in stores:
                hand_on.check_next(store.name, then)
        self._supervisor = Supervisor(stores, rules, Log(on_event, stores[0].name))

    def _stores(self, queue: AnyQueue, also: Iterable[AnyQueue | str]) -> list[Store]:
        """The worker's threads need blocking connections, even for a queue of qctl.aio."""
        first = store_of(queue)
        others = [also] if isinstance(also, str) or not isinstance(also, Iterable) else also
        stores: dict[tuple[str, bytes], Store] = {}
        for each in (queue, *others):
            store = Store(first.transport, each) if isinstance(each, str) else store_of(each)
            if (transport := store.transport.blocking()) is not store.transport:
                transport = self._own_transports.setdefault(store.transport, transport)
            identity = transport.settings.url, store.keys.pending
            stores.setdefault(identity, Store(transport, store.name))
        return list(stores.values())

    def run(self) -> Totals:
        """Work until stopped. In the main thread, the signals of `qctl work` apply.

        A failed message raises nothing: look at `ok` of the totals. Under `until_empty` or
        `max_jobs`, a queue that does not exist raises `NotFound`.
        """
        return self._run(None, contextvars.copy_context())

    async def run_async(self) -> Totals:
        """`run`, with an `async def` handler's tasks in the running loop.

        Signals are left to the program. Cancelling this calls `stop`, and waits for the end.
        """
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        outcome: Future[Totals] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._run(loop, context))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, name="qctl-supervisor", daemon=True).start()
        ended, cancellation = asyncio.wrap_future(outcome), None
        while not ended.done():
            try:
                await asyncio.wait([ended])
            except asyncio.CancelledError as error:
                if cancellation is None:  # anyio cancels again at every await, until it has ended
                    self.stop()
                cancellation = error
        totals = ended.result()
        if cancellation:
            raise cancellation
        return totals

    def stop(self) -> None:
        """Claim no more, and let jobs finish within the grace. A second call skips the wait."""
        self._supervisor.stop()

    def _run(self, loop: asyncio.AbstractEventLoop | None, context: contextvars.Context) -> Totals:
        handler = self._handler
        context.run(signals.IN_A_JOB.set, True)

        def new_runner(dispatcher: Dispatcher) -> Runner:
            if isinstance(handler, Program):
                return Commands(dispatcher, handler)
            if _is(inspect.iscoroutinefunction, handler):
                return Coroutines(dispatcher, handler, loop, context)
            return Functions(dispatcher, handler, context)

        try:
            return self._supervisor.run(new_runner, has_processes=isinstance(handler, Program))
        finally:
            for transport in self._own_transports.values():
                transport.close()


def store_of(queue: AnyQueue) -> Store:
    if not isinstance(queue, Queue | aio.Queue):
        raise InvalidInput("a worker takes a Queue", "Get it from connect().queue(NAME).")
    return (queue._source if isinstance(queue, Queue) else queue)._store


def _is(kind: Callable[[object], bool], handler: object) -> bool:
    """Also of an object's `__call__`, and through `partial`."""
    while isinstance(handler, partial):
        handler = handler.func
    return kind(handler) or kind(type(handler).__call__)


def _checked(handler: Handler, snooze: Duration | None) -> Callable[[Job], Any] | Program:
    if isinstance(handler, list | tuple) and handler:
        words = [checks.path("command's words", word) for word in handler]
        return Program(words, None if snooze is None else checks.offset("snooze", snooze) / 1000)
    lazy = inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not callable(handler) or any(_is(kind, handler) for kind in lazy):
        raise InvalidInput(
            "the handler must be a function, an async function or a command as a list of words, "
            "and no generator"
        )
    if snooze is not None:
        raise InvalidInput("snooze is for a command", "A handler raises qctl.Snooze.")
    return handler
