"""Exports and purges what PHP workers hold. A file has each message in the nearest own state."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import BinaryIO

from qctl.connection.store import Store
from qctl.errors import InvalidInput, keeping
from qctl.foreign.server import Server
from qctl.foreign.utopia import listing, move_envelopes, state
from qctl.foreign.utopia.move import Mover
from qctl.format import export_file
from qctl.format.entry import STREAMS, Entry
from qctl.models import Path, Progress
from qctl.ops.export import Exported
from qctl.ops.purge import Purged
from qctl.storage import backup as backups
from qctl.storage.exporting import source_of, writing
from qctl.storage.filters import Filter


def _for_a_file(entries: Sequence[Entry]) -> list[Entry]:
    """A pid whose body is gone has nothing to save."""
    saved = []
    for entry in entries:
        message, like = entry.message, listing.LIKE[entry.message.state]
        reason = (message.reason or f"it was in {message.state}") if like in STREAMS else None
        message = replace(message, state=like, reason=reason, owner=None)
        saved += [entry._replace(message=message)] if entry.size else []
    return saved


async def _length(store: Store, name: str) -> int:
    return (await state.count(store, Server(store.transport), None)).states[name]


async def export(
    store: Store,
    target: Path | BinaryIO,
    name: str,
    wanted: Filter,
    several: bool,
    on_progress: Progress | None,
) -> Exported:
    offload, source = store.transport.offload, await source_of(store, several)
    before, missing = await state.count(store, Server(store.transport), None), 0
    with writing(target, several) as write:
        file = await offload(export_file.Writer, write, "export", source)
        async for page in listing.pages(store, name, wanted):
            await offload(file.messages, saved := _for_a_file(page))
            missing += len(page) - len(saved)
            if on_progress:
                on_progress(file.count, before.states[name])
        moved = await state.count(store, Server(store.transport), None) != before
        await offload(file.end, moved)
    return Exported(file.count, 0, moved, missing, 0)


class Purge:
    """Never takes a job with a heartbeat, nor a reservation that still runs."""

    def __init__(self, store: Store, name: str, wanted: Filter, on_progress: Progress | None):
        self._store = store
        self._name = name
        self._wanted = wanted
        self._on_progress = on_progress
        self._mover = Mover(store, name, purges=True)
        self._removed: Counter[bytes] = Counter()  # by list

    async def run(
        self, path: str | None, several: bool, dry_run: bool, confirm: Callable[[int], bool] | None
    ) -> Purged:
        total, chosen = await _length(self._store, self._name), await self._choose()
        if dry_run:
            return Purged(len(chosen), max(0, total - len(chosen)))
        if confirm and not confirm(len(chosen)):
            raise InvalidInput("not confirmed, so nothing was deleted")
        result, unmet = Purged(0, total), set(self._wanted.ids)
        with keeping(result):
            file = nullcontext() if path is None else backups.create(path, self._store, several)
            async with file as backup:
                async for batch in self._batches(chosen):
                    for entry, is_gone in zip(batch, await self._take(batch, backup), strict=True):
                        result.purged += is_gone
                        result.remaining -= is_gone
                        unmet -= {entry.message.id} if is_gone else set()
                    if self._on_progress:
                        self._on_progress(result.purged, len(chosen))
        return Purged(result.purged, await _length(self._store, self._name), missing=sorted(unmet))

    async def _choose(self) -> list[Entry]:
        """Of a list of pids, it keeps no bodies."""
        chosen: list[Entry] = []
        async for page in listing.pages(self._store, self._name, self._wanted):
            if self._name in listing.OF_ENVELOPES:
                chosen += (entry for entry in page if entry.handle.left <= 0)
            else:
                free = (e for e in page if not (e.handle.heartbeat or e.handle.is_broken))
                chosen += (entry._replace(envelope=b"") for entry in free)
        return chosen

    async def _batches(self, chosen: list[Entry]) -> AsyncIterator[list[Entry]]:
        if self._name in listing.OF_ENVELOPES:
            for batch in move_envelopes.batches(chosen):
                yield batch
        else:
            jobs = (entry.handle for entry in chosen)
            async for batch in listing.described(self._store, f"utopia-{self._name}", jobs):
                yield batch

    async def _take(self, batch: list[Entry], backup: backups.Backup | None) -> list[int]:
        gone: list[int] = []

        async def delete() -> list[int]:
            gone.extend(await self._delete(batch))
            return [flag for entry, flag in zip(batch, gone, strict=True) if entry.size]

        await (backup.guard(_for_a_file(batch), delete) if backup else delete())
        return gone

    async def _delete(self, batch: list[Entry]) -> list[int]:
        if self._name in listing.OF_ENVELOPES:
            source = batch[0].handle.key
            done = await move_envelopes.outcomes(
                self._store, batch, "purged", self._removed[source]
            )
            self._removed[source] += len(done) - done.count("live")
        else:
            done = await self._mover.outcomes([entry.handle for entry in batch])
        return [int(outcome not in ("live", "raced")) for outcome in done]
