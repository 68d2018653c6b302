"""`export` and `purge` for the utopia-* states. A file has each message in qctl's nearest state."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import BinaryIO

from qctl.connection.store import Store
from qctl.errors import InvalidInput, attach_partial
from qctl.foreign.server import ForeignServer
from qctl.foreign.utopia import listing, move_envelopes, state
from qctl.foreign.utopia.move import Mover
from qctl.format import export_file
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry
from qctl.models import FilePath, ProgressCallback
from qctl.ops.export import Exported
from qctl.ops.purge import Purged
from qctl.storage import backup as backups
from qctl.storage.exporting import export_source, open_writer
from qctl.storage.filters import Filter


def _to_file_entries(entries: Sequence[Entry]) -> list[Entry]:
    """Convert entries to qctl's own states. A pid whose body is gone is left out."""
    converted = []
    for entry in entries:
        if not entry.size:
            continue
        nearest_state = listing.NEAREST_STATE[entry.message.state]
        reason = None
        if nearest_state in DEAD_LETTER_STREAMS:  # a dead letter needs a reason
            reason = entry.message.reason or f"it was in {entry.message.state}"
        message = replace(entry.message, state=nearest_state, reason=reason, owner=None)
        converted.append(entry._replace(message=message))
    return converted


async def export(
    store: Store,
    target: FilePath | BinaryIO,
    list_name: str,
    message_filter: Filter,
    several: bool,
    on_progress: ProgressCallback | None,
) -> Exported:
    """With `several`, the file also receives the exports of other queues."""
    offload = store.transport.offload
    source = await export_source(store, several)
    counts_before = await state.read_counts(store, ForeignServer(store.transport))
    without_body = 0
    with open_writer(target, several) as write:
        file = await offload(export_file.ExportWriter, write, "export", source)
        async for page in listing.pages(store, list_name, message_filter):
            entries = _to_file_entries(page)
            await offload(file.write_messages, entries)
            without_body += len(page) - len(entries)
            if on_progress:
                on_progress(file.count, counts_before.states[list_name])
        has_changed = (
            await state.read_counts(store, ForeignServer(store.transport)) != counts_before
        )
        await offload(file.write_end, has_changed)
    return Exported(file.count, ids=0, moved=has_changed, inconsistent=without_body, moving=0)


class UtopiaPurge:
    """Purges one of Utopia's lists, except for jobs with a heartbeat and unexpired reservations."""

    def __init__(
        self,
        store: Store,
        list_name: str,
        message_filter: Filter,
        on_progress: ProgressCallback | None,
    ) -> None:
        self._store = store
        self._list_name = list_name
        self._has_envelopes = list_name in listing.ENVELOPE_LISTS
        self._filter = message_filter
        self._on_progress = on_progress
        self._mover = Mover(store, list_name, purge=True)
        self._removed_envelopes: Counter[bytes] = Counter()  # by the key of their list

    async def run(
        self,
        backup_path: str | None,
        several: bool,
        dry_run: bool,
        confirm: Callable[[int], bool] | None,
    ) -> Purged:
        """`confirm` is called with the number of messages to purge, and can refuse."""
        total = await self._read_length()
        selected = await self._select()
        if dry_run:
            return Purged(len(selected), remaining=max(0, total - len(selected)))
        if confirm and not confirm(len(selected)):
            raise InvalidInput("not confirmed, so nothing was deleted")
        result = Purged(purged=0, remaining=total)
        missing_ids = set(self._filter.ids)
        with attach_partial(result):
            opening = (
                nullcontext()
                if backup_path is None
                else backups.create(backup_path, self._store, several)
            )
            async with opening as backup:
                async for chunk in self._chunks(selected):
                    deleted = await self._back_up_and_delete(chunk, backup)
                    result.purged += len(deleted)
                    result.remaining -= len(deleted)
                    missing_ids -= {entry.message.id for entry in deleted}
                    if self._on_progress:
                        self._on_progress(result.purged, len(selected))
        remaining = await self._read_length()
        return Purged(result.purged, remaining=remaining, missing=sorted(missing_ids))

    async def _read_length(self) -> int:
        counts = await state.read_counts(self._store, ForeignServer(self._store.transport))
        return counts.states[self._list_name]

    async def _select(self) -> list[Entry]:
        """To save memory, the bodies of pids are dropped here. `_chunks` reads them again."""
        selected: list[Entry] = []
        async for page in listing.pages(self._store, self._list_name, self._filter):
            if self._has_envelopes:
                selected += (entry for entry in page if entry.handle.ms_left <= 0)
            else:
                selected += (
                    entry._replace(envelope=b"")
                    for entry in page
                    if not (entry.handle.heartbeat_ms or entry.handle.has_wrong_type)
                )
        return selected

    async def _chunks(self, selected: list[Entry]) -> AsyncIterator[list[Entry]]:
        if self._has_envelopes:
            for chunk in move_envelopes.chunks(selected):
                yield chunk
        else:
            jobs = (entry.handle for entry in selected)
            async for chunk in listing.read_entries(self._store, f"utopia-{self._list_name}", jobs):
                yield chunk

    async def _back_up_and_delete(
        self, chunk: list[Entry], backup: backups.Backup | None
    ) -> list[Entry]:
        """Returns the entries that were deleted."""
        deleted: list[Entry] = []

        async def delete() -> list[int]:
            """Returns what `Backup.guard` expects: 1 or 0 for each entry in the backup."""
            flags = []
            for entry, outcome in zip(chunk, await self._delete(chunk), strict=True):
                is_deleted = outcome not in ("live", "raced")
                if is_deleted:
                    deleted.append(entry)
                if entry.size:
                    flags.append(int(is_deleted))
            return flags

        if backup:
            await backup.save_and_delete(_to_file_entries(chunk), delete)
        else:
            await delete()
        return deleted

    async def _delete(self, chunk: list[Entry]) -> list[str]:
        """Returns the outcome of each entry."""
        if not self._has_envelopes:
            return await self._mover.move([entry.handle for entry in chunk])
        list_key = chunk[0].handle.key
        removed_before = self._removed_envelopes[list_key]
        outcomes = await move_envelopes.move(self._store, chunk, "purged", removed_before)
        self._removed_envelopes[list_key] += len(outcomes) - outcomes.count("live")
        return outcomes
