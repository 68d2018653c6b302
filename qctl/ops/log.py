"""Reads the journals of one or more queues, merged in order of time."""

import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Unavailable
from qctl.format import checks
from qctl.models import TimeOrAge
from qctl.ops import discover
from qctl.storage.filters import Filter, build_filter
from qctl.storage.journal import JournalEvent, JournalReader

# With `follow`, the pause after a poll or a scan is this many times as long as that step took,
# within the bounds below. So a slow server is asked less often.
_PAUSE_FACTOR = 4
_MIN_POLL_PAUSE_SECONDS = 0.2
_MAX_POLL_PAUSE_SECONDS = 2.0
_MIN_SCAN_PAUSE_SECONDS = 2.0


def log(
    transport: Transport,
    names: Sequence[str],
    *,
    match: str | None = None,
    ids: Iterable[str] | None,
    since: TimeOrAge | None,
    follow: bool,
    on_problem: Callable[[QctlError], object] | None = None,
) -> AsyncIterator[JournalEvent]:
    """Read the named queues. With no names, read all queues, or those that `match` selects.

    Not a generator, so that bad arguments raise at the call instead of at the first event.
    """
    checks.flags(follow=follow)
    checks.callbacks(on_problem=on_problem)
    selection = build_filter({"since": since}, ids=ids)
    return _MergedJournals(transport, names, match, selection, on_problem).events(follow)


class _MergedJournals:
    """With `on_problem`, an unreadable queue is skipped, and reported once until it recovers."""

    def __init__(
        self,
        transport: Transport,
        names: Sequence[str],
        match: str | None,
        selection: Filter,
        on_problem: Callable[[QctlError], object] | None,
    ) -> None:
        self._transport = transport
        self._names = names
        self._match = match
        self._selection = selection
        self._on_problem = on_problem
        self._readers: dict[str, JournalReader] = {}
        self._current_problems: dict[str, QctlError] = {}  # the errors of this poll, by cause
        self._reported_causes: set[str] = set()  # from earlier polls
        self._next_scan_at = 0.0

    async def events(self, follow: bool) -> AsyncIterator[JournalEvent]:
        # The store is used only to read a server's clock, so any queue name will do.
        any_store = Store(self._transport, self._names[0] if self._names else "-")
        self._selection = await self._selection.resolve(any_store)
        while True:
            is_scan_due = time.monotonic() >= self._next_scan_at
            if is_scan_due:
                await self._add_readers()
            poll_began = time.monotonic()
            async for event in self._poll():
                yield event
            if not follow:
                return
            # Only a scan notices a dead shard. So an earlier problem counts as over only if it
            # did not recur in a round that had a scan.
            if is_scan_due:
                self._reported_causes.clear()
            self._reported_causes.update(self._current_problems)
            self._current_problems = {}
            pause = min(_MAX_POLL_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - poll_began))
            await self._transport.sleep(max(_MIN_POLL_PAUSE_SECONDS, pause))

    async def _add_readers(self) -> None:
        """Add a reader for each queue that has none yet. With no names, scan for the queues."""
        began = time.monotonic()
        names = self._names
        try:
            if not names:
                found = discover.filter_by_glob(
                    await discover.find_queues(self._transport), self._match
                )
                names = found.names
                if found.shard_error:
                    raise found.shard_error
        except QctlError as error:
            self._report_or_raise(error)
        for name in names:
            try:
                if name not in self._readers:
                    self._readers[name] = JournalReader(
                        Store(self._transport, name), self._selection
                    )
            except QctlError as error:
                self._report_or_raise(error, name)
        pause = max(_MIN_SCAN_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - began))
        self._next_scan_at = time.monotonic() + pause

    async def _poll(self) -> AsyncIterator[JournalEvent]:
        """Yield the new events of all queues, oldest first."""
        # For each queue: the time of its next event, its name, that event, and its later events.
        heap: list[tuple[object, str, JournalEvent, AsyncIterator[JournalEvent]]] = []

        async def push_next_event(name: str, events: AsyncIterator[JournalEvent]) -> None:
            try:
                if event := await anext(events, None):
                    heapq.heappush(heap, (event.time, name, event, events))
            except QctlError as error:
                self._report_or_raise(error, name)

        for name, reader in self._readers.items():
            await push_next_event(name, reader.events())
            is_outage = any(isinstance(e, Unavailable) for e in self._current_problems.values())
            if is_outage and not self._transport.is_known_cluster:
                break  # every other queue would wait for the same server
        while heap:
            _, name, event, events = heapq.heappop(heap)
            yield event
            await push_next_event(name, events)

    def _report_or_raise(self, error: QctlError, queue: str = "") -> None:
        is_bad_argument = isinstance(error, InvalidInput) and not queue
        if is_bad_argument or not self._on_problem:
            raise error
        if queue and not isinstance(error, Unavailable):
            error.cause = f"{queue}: {error.cause}"
        if error.cause not in self._reported_causes and error.cause not in self._current_problems:
            self._on_problem(error)
        self._current_problems[error.cause] = error
