"""Reads successors: the messages that wait for an earlier message of their ordering key.

Their envelopes are in the Redis hash `followers`. lua/lib/ordering/order_entries.lua describes it.
"""

from collections import deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from qctl.connection.store import Store, decode_text
from qctl.format import order_entry
from qctl.format.entry import Entry, entry_from_envelope
from qctl.models import State, datetime_from_ms
from qctl.storage.filters import Filter, script_filter_arguments
from qctl.storage.pending_walk import page_sizes


async def pages(
    store: Store, message_filter: Filter, until_ms: int = 0
) -> AsyncIterator[list[Entry]]:
    """Yield the successors that match, key by key, and in order within each ordering key.

    Successors that are published after `until_ms`, or by default after the start of the walk, are
    left out. The filter's times must be absolute.
    """
    until_microseconds = until_ms * 1000 + 999 if until_ms else 0
    key = (message_filter.key or "").encode()
    ids = script_filter_arguments(message_filter.ids)
    cursor = b""
    sizes = page_sizes()
    while cursor is not None:
        until_microseconds, cursor, read_count, rows = await store.read(
            "inspect.order_entries", "followers", next(sizes), cursor, until_microseconds, key, *ids
        )
        if read_count:
            store.on_read(read_count)
            yield await message_filter.select(store, [successor_entry(*row) for row in rows])


def successor_entry(stored_order_entry: bytes, data: bytes, predecessor_id: bytes) -> Entry:
    """Build an entry from a successor's row. lua/lib/states/pages.lua describes the row."""
    key, due_ms, _, _ = order_entry.parse(stored_order_entry)
    entry = entry_from_envelope(State.PENDING, stored_order_entry, data, datetime_from_ms(due_ms))
    return Entry(
        replace(entry.message, key=key, behind=True),
        entry.handle,
        entry.envelope,
        entry.size,
        entry.readable,
        order_entry=stored_order_entry,
        predecessor_id=decode_text(predecessor_id),
    )


class KeyOrderMerger:
    """Restores the order of an ordering key in which a successor has been quarantined.

    Such a successor keeps its turn, but a walk finds it among the dead letters. Pass the pages of
    each state through `defer_successors`, and then the pages of the successors through `merge`.
    """

    def __init__(self) -> None:
        self._deferred: list[Entry] = []

    def defer_successors(self, page: Iterable[Entry]) -> list[Entry]:
        """Save the page's successors for `merge`, and return its other entries."""
        others: list[Entry] = []
        for entry in page:
            if entry.message.behind:
                self._deferred.append(entry)
            else:
                others.append(entry)
        return others

    async def merge(
        self, successor_pages: AsyncIterator[list[Entry]] | None
    ) -> AsyncIterator[list[Entry]]:
        """Yield these pages, with each deferred entry inserted at its turn.

        A deferred entry gets a page of its own, so that no page mixes states.
        """
        deferred = deque(sorted(self._deferred, key=lambda entry: entry.order_entry))
        if successor_pages is not None:
            async for page in successor_pages:
                start = 0
                for index, successor in enumerate(page):
                    while deferred and deferred[0].order_entry < successor.order_entry:
                        yield page[start:index]
                        yield [deferred.popleft()]
                        start = index
                yield page[start:]
        for entry in deferred:
            yield [entry]
