"""Writes a queue out, changing nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from qctl.connection.store import Store, text
from qctl.errors import InvalidInput
from qctl.files import private_opener
from qctl.format import archive, checks
from qctl.format.entry import Entry
from qctl.models import Path, Progress, State
from qctl.ops import outbox, outcome, records, walks
from qctl.ops.config import config
from qctl.ops.filters import EVERYTHING, Filter
from qctl.ops.summary import summary
from qctl.ops.whole_walk import WholeWalk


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
        file = await offload(archive.Writer, write, "export", source)
        if is_whole:
            await offload(file.policy, await stored_policy(store))
            # First, or a message that is moved out meanwhile could be in the file twice.
            in_outbox = await _write_outbox(store, file)
            # Also first, so that the file has the live messages of each token that it has.
            await _write_arrived(store, file, source.now_ms)
        async for page in walk.pages():
            page = await outcome.marked(store, wanted.sift(page))
            await offload(file.messages, filter(is_whole_entry, page))
            if on_progress:
                on_progress(file.count, total)
        if is_whole:
            async for found in records.published(store, source.now_ms):
                await offload(file.ids, found)
                ids += len(found)
        await offload(file.end, not walk.is_sure)
    moving = 0 if is_whole else counts.moving
    return Exported(file.count, ids, not walk.is_sure, counts.inconsistent, moving, in_outbox)


async def _write_outbox(store: Store, file: archive.Writer) -> int:
    count = 0
    for batch in await outbox.all_batches(store):
        if reply := await store.read("inspect.outbox", batch.token):
            packed, ids = reply[0], list(map(text, reply[1]))
            await store.transport.offload(file.outbox, batch.token, batch.to, ids, packed)
            count += len(ids)
    return count


async def _write_arrived(store: Store, file: archive.Writer, now_ms: int) -> None:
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


async def source_of(store: Store, several: bool) -> archive.Source:
    return archive.Source(store.namespace, store.name, await store.now(), several)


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
