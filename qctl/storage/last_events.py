"""Finds out what became of messages that are no longer in the queue."""

from collections.abc import Set

from qctl.connection.store import Store
from qctl.storage import index_records, journal
from qctl.storage.filters import Filter


async def read_last_events(store: Store, ids: Set[str]) -> dict[str, tuple[str, str]]:
    """For each id with no live message, return its final state or last event, and a detail.

    After a move, the detail is the target queue. Ids about which nothing is known are left out.

    The index has no final state for a message that was published without an id, or that ended in
    format 1 or 2. For those ids this function searches the journal.
    """
    id_list = list(ids)
    records = dict(zip(id_list, await index_records.read_records(store, id_list), strict=True))
    found = {
        id: (record.final_state, record.detail)
        for id, record in records.items()
        if record.final_state
    }
    unknown = {id for id, record in records.items() if not (record.final_state or record.locations)}
    if unknown:
        async for event in journal.JournalReader(store, Filter(unknown)).events():
            # An event from before the publish is about an earlier message with the same id.
            event_ms = round(event.time.timestamp() * 1000)
            if event.id and event_ms >= records[event.id].published_ms:
                found[event.id] = event.event, (event.reason or "").removeprefix("to ")
    return found
