"""Finds ordering keys that have stopped, and lets those go on whose head is gone."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.format import checks, order_entry
from qctl.storage import lookup
from qctl.storage.summary import summary

SHORT = 2000  # messages: such a queue is searched even if its counts add up


async def free(store: Store, heads: Sequence[bytes]) -> int:
    """Returns how many keys went on."""
    handled = freed = 0
    while handled < len(heads):
        batch = heads[handled : handled + checks.BATCH_COUNT]
        count, more = await store.write("free_keys", "stranded", *batch)
        handled, freed = handled + count, freed + more
    return freed


async def stranded(store: Store) -> list[bytes] | None:
    """The tickets of heads that another client has taken. None if it cannot tell cheaply."""
    counts = await summary(store)
    if counts.runnable + counts.delayed + counts.claimed > SHORT and not counts.stranded_keys:
        return None
    return await search_for_stranded(store)


async def search_for_stranded(store: Store) -> list[bytes]:
    """As `stranded`, however long the queue is."""
    heads: dict[tuple[str | None, str | None], bytes] = {}
    after = b""
    while after is not None:
        _, after, _, page = await store.read("inspect.order_entries", "heads", 300, after, 0, "")
        heads |= {
            (ticket.key, ticket.id): raw for raw in page for ticket in [order_entry.parse(raw)]
        }
    async for page in lookup.pages(store, {id for _, id in heads if id}, envelopes=False):
        for entry in page:
            is_skipped = entry.message.entry and not entry.ticket
            if not (is_skipped or entry.message.behind):
                heads.pop((entry.message.key, entry.message.id), None)
    return list(heads.values())
