"""Reads records from the index, which is the Redis hash `ids`."""

from collections.abc import AsyncIterator, Sequence

from qctl.connection.store import Store, pairs_of
from qctl.format import checks, index_record
from qctl.format.index_record import IndexRecord


async def read_records(store: Store, ids: Sequence[str]) -> list[IndexRecord]:
    """Return one record for each id, in order. An unknown id has an empty record."""
    records: list[IndexRecord] = []
    for start in range(0, len(ids), checks.CHUNK_COUNT):
        fields = [id.encode(errors="replace") for id in ids[start : start + checks.CHUNK_COUNT]]
        stored = await store.run_command("HMGET", store.keys.part("ids"), *fields)
        records += map(index_record.parse, stored)
    return records


async def live_pages(store: Store) -> AsyncIterator[list[tuple[bytes, IndexRecord]]]:
    """Yield every id that has a live message throughout the scan. An id may appear twice.

    A script does the scan, so that the records of ended messages never leave the server.
    """
    cursor = b"0"
    while True:
        cursor, flat = await store.read("inspect.live_ids", cursor)
        yield [(id, index_record.parse(stored)) for id, stored in pairs_of(flat)]
        if cursor == b"0":
            return


async def published_pages(
    store: Store, until_ms: int
) -> AsyncIterator[list[tuple[bytes, IndexRecord]]]:
    """Yield the ids that were published up to `until_ms`, live or ended, with their records.

    An export passes its start time. It must not have a later id, since it may lack that message.
    """
    async for page in store.scan("HSCAN", "ids", count=checks.CHUNK_COUNT // 2):
        records = ((id, index_record.parse(stored)) for id, stored in page)
        yield [
            (id, record)
            for id, record in records
            if record.publish_info
            and record.published_ms <= until_ms
            and not id.startswith(index_record.INTERNAL_FIELD_PREFIX)
        ]
