"""Finds and frees stranded ordering keys.

A key is stranded when another client, such as a PHP worker, has taken its head (its first message).
qctl never sees that message end, so the key's later messages would wait for ever.
"""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.format import checks, order_entry
from qctl.storage import lookup
from qctl.storage.summary import read_summary

# A queue with up to this many runnable, delayed and claimed messages is searched even if its counts
# show no stranded key.
SMALL_QUEUE_SIZE = 2000

_HEADS_PER_PAGE = 300


async def free(store: Store, heads: Sequence[bytes]) -> int:
    """Start the next message after each of these order entries. Returns how many keys it freed."""
    handled = freed = 0
    while handled < len(heads):
        chunk = heads[handled : handled + checks.CHUNK_COUNT]
        chunk_handled, chunk_freed = await store.write("free_keys", "stranded", *chunk)
        handled += chunk_handled
        freed += chunk_freed
    return freed


async def search_if_worthwhile(store: Store) -> list[bytes] | None:
    """Like `search_for_stranded`, but return None for a large queue with no sign of such a key."""
    counts = await read_summary(store)
    if (
        counts.runnable + counts.delayed + counts.claimed > SMALL_QUEUE_SIZE
        and not counts.stranded_keys
    ):
        return None
    return await search_for_stranded(store)


async def search_for_stranded(store: Store) -> list[bytes]:
    """Return the order entries of the heads whose message is not in the queue."""
    heads: dict[tuple[str | None, str | None], bytes] = {}  # by ordering key and id
    cursor = b""
    while cursor is not None:
        _, cursor, _, stored_heads = await store.read(
            "inspect.order_entries", "heads", _HEADS_PER_PAGE, cursor, 0, ""
        )
        for stored in stored_heads:
            head = order_entry.parse(stored)
            heads[head.key, head.id] = stored
    async for page in lookup.pages(store, {id for _, id in heads if id}, with_envelopes=False):
        for entry in page:
            # A successor, or a dead letter that its key has skipped, only shares the head's id.
            is_skipped_dead_letter = entry.message.entry and not entry.order_entry
            if not (is_skipped_dead_letter or entry.message.behind):
                heads.pop((entry.message.key, entry.message.id), None)
    return list(heads.values())
