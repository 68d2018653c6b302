"""Reads the records of the index."""

from collections.abc import AsyncIterator, Sequence

from qctl.connection.store import Store
from qctl.format import checks, index_record
from qctl.format.index_record import Record


async def of(store: Store, ids: Sequence[str]) -> list[Record]:
    """An id that is unknown has an empty record."""
    found: list[Record] = []
    for first in range(0, len(ids), checks.BATCH_COUNT):
        fields = [id.encode(errors="replace") for id in ids[first : first + checks.BATCH_COUNT]]
        found += map(index_record.parse, await store.ask("HMGET", store.keys.part("ids"), *fields))
    return found


async def live(store: Store) -> AsyncIterator[list[tuple[bytes, Record]]]:
    """Every id that has a live message throughout, with its record. An id may come twice."""
    cursor = b"0"
    while True:
        cursor, flat = await store.read("inspect.live_ids", cursor)
        yield list(zip(flat[::2], map(index_record.parse, flat[1::2]), strict=True))
        if cursor == b"0":
            return


async def published(store: Store, until_ms: int) -> AsyncIterator[list[tuple[bytes, Record]]]:
    """The ids published by then. A later id would stand for a message that is not there."""
    cursor = b"0"
    while True:
        command = ("HSCAN", store.keys.part("ids"), cursor, "COUNT", checks.BATCH_COUNT // 2)
        cursor, flat = await store.ask(*command)
        yield [
            (id, each)
            for id, each in zip(flat[::2], map(index_record.parse, flat[1::2]), strict=True)
            if each.head
            and each.published_ms <= until_ms
            and not id.startswith(index_record.OWN_FIELD)
        ]
        if cursor == b"0":
            return
