"""Writes a queue out, changing nothing."""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.files import private_opener
from qctl.format import archive, checks
from qctl.format.entry import Entry
from qctl.models import Path, Progress, State
from qctl.ops import outcome, walks
from qctl.ops.config import config
from qctl.ops.filters import EVERYTHING, Filter
from qctl.ops.summary import summary

# The way messages flow, so that one that moves meanwhile is more likely met twice than missed.
FLOW = (State.DELAYED, State.PENDING, State.CLAIMED, State.FAILED, State.QUARANTINED)


@dataclass(frozen=True, slots=True)
class Exported:
    """With `moved`, a message that moved may be missing or there twice.

    `inconsistent` entries were left out, and so were those that are `moving` to another queue.
    """

    messages: int
    ids: int
    moved: bool
    inconsistent: int
    moving: int


async def export(
    store: Store,
    target: Path | BinaryIO,
    state: State | None,
    wanted: Filter,
    several: bool,
    on_progress: Progress | None,
) -> Exported:
    states, offload = [state] if state else FLOW, store.transport.offload
    is_whole = state is None and wanted == EVERYTHING
    before, source = await _marks(store), await source_of(store, several)
    counts = await summary(store)
    total, ids = sum(getattr(counts, each) for each in states), 0
    with writing(target, several) as write:
        file = await offload(archive.Writer, write, "export", source)
        if is_whole:
            await offload(file.policy, await stored_policy(store))
        async for page in walks.in_order(store, states, wanted, envelopes=True):
            page = await outcome.marked(store, page) if source.has_features else page
            await offload(file.messages, filter(is_whole_entry, page))
            if on_progress:
                on_progress(file.count, total)
        if is_whole:
            async for records in id_records(store, source.now_ms):
                await offload(file.ids, records)
                ids += len(records)
        moved = await _marks(store) != before
        await offload(file.end, moved)
    return Exported(file.count, ids, moved, counts.inconsistent, counts.moving)


async def source_of(store: Store, several: bool) -> archive.Source:
    version, skips = await store.ask(
        "HMGET", store.keys.part("meta"), "version", "skip_key_failures"
    )
    has_features = version == b"2" or skips == b"1"
    return archive.Source(store.namespace, store.name, await store.now(), has_features, several)


@contextmanager
def writing(target: Path | BinaryIO, appends: bool) -> Iterator[Callable[[bytes], object]]:
    if isinstance(target, str | os.PathLike):
        try:
            with open(target, "ab" if appends else "wb", opener=private_opener) as file:
                yield file.write
        except OSError as error:
            raise InvalidInput(f"cannot write {os.fspath(target)}: {error.strerror}") from None
    else:
        yield checks.binary_file(target, "write").write


def is_whole_entry(entry: Entry) -> bool:
    """False for a claim or a delayed message whose envelope is gone."""
    return bool(entry.size) or not (entry.message.receipt or entry.message.due_at)


async def stored_policy(store: Store) -> dict[str, object]:
    """The settings that were set. Defaults are not among them."""
    values = await store.ask("HMGET", store.keys.part("meta"), *archive.POLICY_FIELDS)
    found = zip(archive.POLICY_FIELDS, values, strict=True)
    policy: dict[str, object] = {name: int(value) for name, value in found if value is not None}
    stored_thresholds = (await config(store)).thresholds
    return policy | ({"thresholds": stored_thresholds} if stored_thresholds else {})


async def id_records(store: Store, until_ms: int) -> AsyncIterator[list[tuple[bytes, bytes]]]:
    """Pages of ids and their records. A later id would stand for a message that is not there."""
    cursor = b"0"
    while True:
        command = ("HSCAN", store.keys.part("ids"), cursor, "COUNT", checks.BATCH_COUNT // 2)
        cursor, flat = await store.ask(*command)
        records = zip(flat[::2], flat[1::2], strict=True)
        yield [(id, record) for id, record in records if outcome.published_ms(record) <= until_ms]
        if cursor == b"0":
            return


async def _marks(store: Store) -> object:
    """Differs after any move. The list's two ends show those of PHP, which counts nothing here."""
    counts = await summary(store)
    ends = await store.transport.each([("LINDEX", store.keys.pending, end) for end in (0, -1)])
    return [getattr(counts, state) for state in FLOW], counts.counters, ends
