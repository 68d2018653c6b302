"""Reads the messages that wait behind their key. lua/lib/ordering/order_entries.lua keeps them."""

from collections import deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from qctl.connection.store import Store, text
from qctl.format import order_entry
from qctl.format.entry import Entry, waiting
from qctl.models import State, moment
from qctl.storage.filters import Filter, for_script
from qctl.storage.pending_walk import page_sizes


async def pages(store: Store, wanted: Filter, until_ms: int = 0) -> AsyncIterator[list[Entry]]:
    """Key by key, each in order, and without later ones. The filter must be anchored."""
    began, after, sizes = until_ms and until_ms * 1000 + 999, b"", page_sizes()
    choice = (wanted.key or "").encode(), *for_script(wanted.ids)
    while after is not None:
        began, after, read, rows = await store.read(
            "inspect.order_entries", "followers", next(sizes), after, began, *choice
        )
        if read:
            store.on_read(read)
            yield wanted.sift([entry(*row) for row in rows])


def entry(ticket: bytes, data: bytes, ahead: bytes) -> Entry:
    key, due_ms, _, _ = order_entry.parse(ticket)
    found = waiting(State.PENDING, ticket, data, moment(due_ms))
    message = replace(found.message, key=key, behind=True)
    return found._replace(message=message, ticket=ticket, ahead=text(ahead))


class InOrder:
    """Puts a follower that was quarantined, and is met among those, back among its key's."""

    def __init__(self) -> None:
        self._parked: list[Entry] = []

    def without_followers(self, page: Iterable[Entry]) -> list[Entry]:
        others: list[Entry] = []
        for each in page:
            (self._parked if each.message.behind else others).append(each)
        return others

    async def merged(self, found: AsyncIterator[list[Entry]] | None) -> AsyncIterator[list[Entry]]:
        """Each page is of one state."""
        parked = deque(sorted(self._parked, key=lambda each: each.ticket))
        while found and (page := await anext(found, None)) is not None:
            first = 0
            for at, follower in enumerate(page):
                while parked and parked[0].ticket < follower.ticket:
                    yield page[first:at]
                    yield [parked.popleft()]
                    first = at
            yield page[first:]
        for each in parked:
            yield [each]
