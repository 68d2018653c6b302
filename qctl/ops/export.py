"""Writes a queue out, changing nothing."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from qctl.connection.store import Store
from qctl.connection.transport import Call
from qctl.format import archive, checks
from qctl.models import State
from qctl.ops import listing
from qctl.ops.summary import summary

# The way messages flow, so that one that moves meanwhile is more likely met twice than missed.
FLOW = (State.DELAYED, State.PENDING, State.CLAIMED, State.FAILED, State.QUARANTINED)


class Exported(NamedTuple):
    messages: int
    ids: int
    moved: bool
    inconsistent: int


def export(
    store: Store,
    write: Callable[[bytes], None],
    state: State | None,
    wanted: listing.Filter,
    on_progress: Callable[[int, int], None],
) -> Exported:
    states = [state] if state else FLOW
    is_whole = state is None and wanted == listing.EVERYTHING
    before, started, counts = _marks(store), store.now(), summary(store)
    total = sum(getattr(counts, each) for each in states)
    file = archive.Writer(write, store, "export")
    if is_whole:
        file.policy(stored_policy(store))
    for each in states:
        for page in listing.pages(store, each, wanted, envelopes=True):
            file.messages(entry for entry in page if is_whole_entry(entry))
            on_progress(file.count, total)
    ids = 0
    for records in id_records(store, started) if is_whole else ():
        file.ids(records)
        ids += len(records)
    moved = _marks(store) != before
    file.end(moved)
    return Exported(file.count, ids, moved, counts.inconsistent)


def is_whole_entry(entry: listing.Entry) -> bool:
    """False for a claim or a delayed message whose envelope is gone."""
    return bool(entry.size) or not (entry.message.receipt or entry.message.due_at)


def stored_policy(store: Store) -> dict[str, int]:
    """The settings that were set. Defaults are not among them."""
    command = ("HMGET", store.keys.part("meta"), *archive.POLICY_FIELDS)
    values = store.transport.run(Call(command, store.keys.slot))
    found = zip(archive.POLICY_FIELDS, values, strict=True)
    return {name: int(value) for name, value in found if value is not None}


def id_records(store: Store, until_ms: int) -> Iterator[list[tuple[bytes, bytes]]]:
    """Pages of ids and their records. A later id would stand for a message that is not there."""
    cursor = b"0"
    while True:
        command = ("HSCAN", store.keys.part("ids"), cursor, "COUNT", checks.BATCH_COUNT // 2)
        cursor, flat = store.transport.run(Call(command, store.keys.slot))
        records = zip(flat[::2], flat[1::2], strict=True)
        yield [(id, record) for id, record in records if _published(record) <= until_ms]
        if cursor == b"0":
            return


def _published(record: bytes) -> int:
    time = record.rpartition(b" ")[2]
    return int(time) if time.isdigit() else 0


def _marks(store: Store) -> object:
    """Differs after any move. The list's two ends show those of PHP, which counts nothing here."""
    counts = summary(store)
    ends = store.transport.each([("LINDEX", store.keys.pending, end) for end in (0, -1)])
    return [getattr(counts, state) for state in FLOW], counts.counters, ends
