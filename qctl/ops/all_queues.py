"""Reads the same from every queue of a namespace."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import QctlError, Unavailable
from qctl.foreign.utopia import state as utopia
from qctl.format.entry import Message
from qctl.models import Progress
from qctl.ops import discover, inspect, not_found
from qctl.storage import worker_reports
from qctl.storage.filters import Filter


class Queues(NamedTuple):
    """With `on_problem`, a queue or a shard that cannot be read ends nothing."""

    transport: Transport
    match: str | None
    on_problem: Callable[[QctlError], object] | None

    async def names(self, with_workers: bool = False) -> list[str]:
        found = await discover.names(self.transport, with_workers=with_workers)
        names, down, *_ = discover.matching(found, self.match)
        if down:
            self._met(down)
        elif self.match and not names:
            raise not_found.unmatched(self.transport, self.match)
        return names

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except QctlError as error:
            if type(error) is Unavailable:  # the next queue would wait as long
                raise
            error.cause = f"{name}: {error.cause}"
            self._met(error)

    def _met(self, error: QctlError) -> None:
        if not self.on_problem:
            raise error
        self.on_problem(error)


async def messages(
    queues: Queues, state: str | None, wanted: Filter, payloads: bool, on_progress: Progress | None
) -> AsyncIterator[tuple[str, Message]]:
    watched = Store(queues.transport, "-").watched(on_progress)
    inspect.messages(watched, state, wanted, payloads)  # refuses a wrong state, and reads nothing
    for name in await queues.names():
        with queues.reading(name):
            store = Store(queues.transport, name)
            store.on_read = watched.on_read
            stock = None if state else await utopia.stock(store)
            for each in [state, *(f"utopia-{held}" for held in (stock.states if stock else ()))]:
                async for message in inspect.messages(store, each, wanted, payloads):
                    yield name, message


async def reports(queues: Queues) -> list[worker_reports.Report]:
    found: list[worker_reports.Report] = []
    for name in await queues.names(with_workers=True):
        with queues.reading(name):
            found += await worker_reports.reports(Store(queues.transport, name))
    return found
