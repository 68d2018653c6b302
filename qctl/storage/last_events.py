"""How messages have ended."""

from collections.abc import Set

from qctl.connection.store import Store
from qctl.storage import index_records, journal
from qctl.storage.filters import Filter


async def of(store: Store, ids: Set[str]) -> dict[str, tuple[str, str]]:
    """For each id, its ending or last event, and the queue that a move has taken it to.

    The journal knows what no record does: the end of a message that was published without an id,
    and an end in format 1 or 2.
    """
    listed = list(ids)
    known = dict(zip(listed, await index_records.of(store, listed), strict=True))
    found = {id: (record.ending, record.detail) for id, record in known.items() if record.ending}
    if others := {id for id, record in known.items() if not (record.ending or record.places)}:
        async for event in journal.Reader(store, Filter(others)).events():
            if event.id and event.time.timestamp() * 1000 >= known[event.id].published_ms - 0.5:
                found[event.id] = event.event, (event.reason or "").removeprefix("to ")
    return found
