"""Deletes messages, each page only once a backup holds it."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.store import Store
from qctl.errors import keeping
from qctl.format.entry import Entry, part_of
from qctl.models import Progress, State
from qctl.storage import backup as backups
from qctl.storage import exporting, index_records, outbox, outcomes, walks
from qctl.storage.filters import EVERYTHING, Filter
from qctl.storage.removal import Removal


@dataclass
class Purged:
    """`remaining` are all that are left in the chosen states. `missing` ids were not found."""

    purged: int = 0
    remaining: int = 0
    ids_forgotten: int = 0
    missing: list[str] = field(default_factory=list)
    unblocked_keys: int = 0


class Purge(Removal):
    _event = "purged"
    _effect = "writes"
    _repeat = "Repeating is safe. Keep the backup: its last page may or may not have been deleted."

    def __init__(
        self,
        store: Store,
        state: State | None,
        wanted: Filter,
        forget_ids: bool,
        on_progress: Progress | None,
    ) -> None:
        super().__init__(store, [state] if state else walks.FLOW, wanted, on_progress)
        self._is_whole = state is None and wanted == EVERYTHING
        self._forget_ids = bool(forget_ids)
        self._backup: backups.Backup | None = None

    async def preview(self) -> Purged:
        count, known = await self._how_many(), self._before.ids
        ids = known if self._is_whole else min(count, known)
        return Purged(count, max(0, self._total - count), ids if self._forget_ids else 0)

    async def run(self, path: str | None, several: bool = False) -> Purged:
        try:
            file = nullcontext() if path is None else backups.create(path, self._store, several)
            async with file as self._backup:
                return await self._run(self._backup)
        except BaseException:
            with keeping(Purged(self._count, self._total - self._count, self._forgotten)):
                raise

    async def _run(self, backup: backups.Backup | None) -> Purged:
        self._needs_envelopes = backup is not None
        if backup and self._is_whole:
            backup.policy(await exporting.stored_policy(self._store))
        await self._take_all()
        remaining = await self._remaining()
        # A message that is left must keep its id, or a repeated publish would double it.
        forget = self._forget_ids and not remaining
        if self._is_whole and (backup or forget):
            await self._finish_ids(backup, forget)
        if self._is_whole and self._before.moving:  # they are another queue's, and in no backup
            await outbox.relay(self._store)
        return Purged(self._count, remaining, self._forgotten, sorted(self._unmet), self._unblocked)

    async def _remove(self, entries: list[Entry]) -> list[int]:
        delete = partial(super()._remove, entries)
        if not self._backup:
            return await delete()
        ids = [entry.message.id or "" for entry in entries]
        found = zip(ids, await index_records.of(self._store, ids), strict=True)
        known = [(id.encode(), record) for id, record in found if record.head]
        is_earlier = part_of(entries[0]) == "pending" and self._pending.is_walking_backwards
        entries = await outcomes.marked(self._store, entries)
        return await self._backup.guard(entries, delete, known, is_earlier)

    async def _finish_ids(self, backup: backups.Backup | None, forget: bool) -> None:
        """The ids of messages that were already done."""
        async for page in index_records.published(self._store, self._started):
            if backup:
                backup.ids(page)
                await backup.sync()
            if forget and page:
                ids = (id for id, _ in page)
                self._forgotten += await self._store.write("forget_ids", *ids, repeat=self._repeat)
