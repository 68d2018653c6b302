"""Writes a queue out, changing nothing."""

from dataclasses import dataclass
from typing import BinaryIO

from qctl.connection.store import Store, text
from qctl.format import checks, export_file
from qctl.models import Path, Progress, State
from qctl.storage import index_records, outbox, outcomes, walks
from qctl.storage.complete_walk import WholeWalk
from qctl.storage.exporting import is_whole_entry, source_of, stored_policy, writing
from qctl.storage.filters import EVERYTHING, Filter
from qctl.storage.summary import summary


@dataclass(frozen=True, slots=True)
class Exported:
    """With `moved`, other clients may have moved messages meanwhile, so a message may be missing.

    `inconsistent` entries were left out. `outbox` counts the messages on their way to another queue
    that the file has, and `moving` those that it lacks, since only a part of the queue was chosen.
    """

    messages: int
    ids: int
    moved: bool
    inconsistent: int
    moving: int
    outbox: int = 0


async def export(
    store: Store,
    target: Path | BinaryIO,
    state: State | None,
    wanted: Filter,
    several: bool,
    on_progress: Progress | None,
) -> Exported:
    offload, is_whole = store.transport.offload, state is None and wanted == EVERYTHING
    source, counts = await source_of(store, several), await summary(store)
    wanted, walk = await wanted.anchored(store), WholeWalk(store, state)
    total = sum(getattr(counts, each) for each in ([state] if state else walks.FLOW))
    ids = in_outbox = 0
    with writing(target, several) as write:
        file = await offload(export_file.Writer, write, "export", source)
        if is_whole:
            await offload(file.policy, await stored_policy(store))
            # First, or a message that is moved out meanwhile could be in the file twice.
            in_outbox = await _write_outbox(store, file)
            # Also first, so that the file has the live messages of each token that it has.
            await _write_arrived(store, file, source.now_ms)
        async for page in walk.pages():
            page = await outcomes.marked(store, wanted.sift(page))
            await offload(file.messages, filter(is_whole_entry, page))
            if on_progress:
                on_progress(file.count, total)
        if is_whole:
            async for found in index_records.published(store, source.now_ms):
                await offload(file.ids, found)
                ids += len(found)
        await offload(file.end, not walk.is_sure)
    moving = 0 if is_whole else counts.moving
    return Exported(file.count, ids, not walk.is_sure, counts.inconsistent, moving, in_outbox)


async def _write_outbox(store: Store, file: export_file.Writer) -> int:
    count = 0
    for batch in await outbox.all_batches(store):
        if reply := await store.read("inspect.outbox", batch.token):
            packed, ids = reply[0], list(map(text, reply[1]))
            await store.transport.offload(file.outbox, batch.token, batch.to, ids, packed)
            count += len(ids)
    return count


async def _write_arrived(store: Store, file: export_file.Writer, now_ms: int) -> None:
    """With these tokens, an imported queue refuses a batch that another export still has."""
    cursor = b"0"
    while True:
        command = ("ZSCAN", store.keys.part("arrived"), cursor, "COUNT", checks.BATCH_COUNT // 2)
        cursor, flat = await store.ask(*command)
        pairs = zip(flat[::2], map(float, flat[1::2]), strict=True)
        tokens = {text(t): int(min(at, now_ms)) for t, at in pairs}
        if tokens:
            await store.transport.offload(file.arrived, tokens)
        if cursor == b"0":
            return
