"""Reads the records of the index."""

from collections.abc import AsyncIterator, Sequence

from qctl.connection.store import Store
from qctl.format import checks, record
from qctl.format.record import Record


async def of(store: Store, ids: Sequence[str]) -> list[Record]:
    """An id that is unknown has an empty record."""
    found: list[Record] = []
    for first in range(0, len(ids), checks.BATCH_COUNT):
        fields = [id.encode(errors="replace") for id in ids[first : first + checks.BATCH_COUNT]]
        found += map(record.parse, await store.ask("HMGET", store.keys.part("ids"), *fields))
    return found


async def pages(store: Store) -> AsyncIterator[list[tuple[bytes, Record]]]:
    """Every id that has a record throughout, with that record. An id may come more than once."""
    cursor = b"0"
    while True:
        command = ("HSCAN", store.keys.part("ids"), cursor, "COUNT", checks.BATCH_COUNT // 2)
        cursor, flat = await store.ask(*command)
        pairs = zip(flat[::2], flat[1::2], strict=True)
        yield [(id, record.parse(r)) for id, r in pairs if not id.startswith(record.OWN_FIELD)]
        if cursor == b"0":
            return


async def published(store: Store, until_ms: int) -> AsyncIterator[list[tuple[bytes, Record]]]:
    """The ids published by then. A later id would stand for a message that is not there."""
    async for page in pages(store):
        yield [(id, each) for id, each in page if each.head and each.published_ms <= until_ms]
