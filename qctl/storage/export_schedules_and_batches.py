"""Writes the schedules and batches of a whole queue to an export or a backup."""

from collections.abc import Sequence

from qctl.connection.store import Store
from qctl.format.entry import Entry
from qctl.format.export_file import ExportWriter
from qctl.format.index_record import IndexRecord
from qctl.storage import batches, index_records, schedules
from qctl.storage.batches import BatchRecord


async def write_schedules(store: Store, writer: ExportWriter) -> int:
    """Returns how many schedules were left out, because they are lost or damaged."""
    broken_count = 0
    async for page in schedules.all_pages(store):
        for name, record, *_ in page.schedules:
            members = record and await schedules.read_members(store, name)
            if record and members:
                await store.transport.offload(writer.write_schedule, name, record, members)
            elif not record:
                broken_count += 1
    return broken_count


async def write_batches(store: Store, writer: ExportWriter) -> list[BatchRecord]:
    """Call this before writing any message. Returns the closed batches, for `write_closings`.

    Every unfinished batch is written as open, so that it cannot complete during an import.
    """
    records = await batches.read_all_records(store)
    for record in records:
        state = "complete" if record["state"] == "complete" else "open"
        await store.transport.offload(writer.write_batch, record | {"state": state})
    # A frozen batch is left over from an interrupted purge.
    return [
        record | {"state": "closed"}
        for record in records
        if record.get("frozen_state", record["state"]) == "closed"
    ]


async def write_closings(store: Store, writer: ExportWriter, closed: list[BatchRecord]) -> int:
    """Call this after the ids. Writes the closed batches again, which closes them in an import.

    If jobs have added messages to a batch meanwhile, the file may lack those messages. Such a batch
    stays open in the file. Returns the number of such batches.
    """
    if not closed:
        return 0
    totals = {each["number"]: each["total"] for each in await batches.read_all_records(store)}
    unchanged = [record for record in closed if totals.get(record["number"]) == record["total"]]
    for record in unchanged:
        await store.transport.offload(writer.write_batch, record)
    return len(closed) - len(unchanged)


async def with_batch_members(
    store: Store, writer: ExportWriter, entries: Sequence[Entry]
) -> list[Entry]:
    """Give the entries their index records, if the file has batches that they may belong to."""
    if not writer.batch_names:
        return list(entries)
    records = await index_records.read_records(store, [each.message.id or "" for each in entries])
    return with_index_records(entries, records)


def with_index_records(entries: Sequence[Entry], records: Sequence[IndexRecord]) -> list[Entry]:
    return [
        entry._replace(index_record=record) for entry, record in zip(entries, records, strict=True)
    ]
