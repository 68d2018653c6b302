"""The journals of several queues as one, in order of time."""

import heapq
import time
from collections.abc import AsyncIterator, Callable, Sequence

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Unavailable
from qctl.ops import discover
from qctl.storage.filters import Filter
from qctl.storage.journal import Event, Reader

_PAUSE = 0.2  # seconds between looks
_SCAN_EVERY = 2.0
_REST = 4  # times the length of a look or a scan, if that is longer


class Log:
    """With no names, it reads every queue that matches.

    With `on_problem`, a queue that cannot be read ends nothing, and is told of once.
    """

    def __init__(
        self,
        transport: Transport,
        names: Sequence[str],
        match: str | None,
        wanted: Filter,
        on_problem: Callable[[QctlError], object] | None,
    ) -> None:
        self._transport = transport
        self._names = names
        self._match = match
        self._wanted = wanted
        self._on_problem = on_problem
        self._readers: dict[str, Reader] = {}
        self._problems: dict[str, QctlError] = {}  # of this look, by cause
        self._told: set[str] = set()
        self._scan_at = 0.0

    async def events(self, follow: bool) -> AsyncIterator[Event]:
        self._wanted = await self._wanted.anchored(Store(self._transport, [*self._names, "-"][0]))
        while True:
            if is_scanning := time.monotonic() >= self._scan_at:
                await self._find_queues()
            began = time.monotonic()
            async for event in self._merged():
                yield event
            # Only a scan meets a dead shard, so only then can a problem count as over.
            self._told = set(self._problems) | (set() if is_scanning else self._told)
            self._problems = {}
            if not follow:
                return
            await self._transport.sleep(max(_PAUSE, min(2, _REST * (time.monotonic() - began))))

    async def _find_queues(self) -> None:
        began, names = time.monotonic(), self._names
        try:
            if not names:
                found = await discover.names(self._transport)
                names, down, *_ = discover.matching(found, self._match)
                if down:
                    raise down
        except QctlError as error:
            self._met(error)
        for name in names:
            try:
                if name not in self._readers:
                    self._readers[name] = Reader(Store(self._transport, name), self._wanted)
            except QctlError as error:
                self._met(error, name)
        self._scan_at = time.monotonic() + max(_SCAN_EVERY, _REST * (time.monotonic() - began))

    async def _merged(self) -> AsyncIterator[Event]:
        heap: list[tuple[object, str, Event, AsyncIterator[Event]]] = []

        async def advance(name: str, events: AsyncIterator[Event]) -> None:
            try:
                if event := await anext(events, None):
                    heapq.heappush(heap, (event.time, name, event, events))
            except QctlError as error:
                self._met(error, name)

        for name, reader in self._readers.items():
            await advance(name, reader.events())
            is_out = any(isinstance(error, Unavailable) for error in self._problems.values())
            if is_out and not self._transport.is_known_cluster:
                break  # each would wait for the same server
        while heap:
            _, name, event, events = heapq.heappop(heap)
            yield event
            await advance(name, events)

    def _met(self, error: QctlError, queue: str = "") -> None:
        if not self._on_problem or (isinstance(error, InvalidInput) and not queue):
            raise error
        if queue and not isinstance(error, Unavailable):
            error.cause = f"{queue}: {error.cause}"
        if error.cause not in self._told and error.cause not in self._problems:
            self._on_problem(error)
        self._problems[error.cause] = error
