"""Deletes messages a page at a time, each page only once a backup holds it."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.format.entry import STREAMS, Entry
from qctl.models import Progress, State
from qctl.ops import backup as backups
from qctl.ops import export, search, walks
from qctl.ops.filters import EVERYTHING, Filter
from qctl.ops.purge_pending import Noted
from qctl.ops.summary import summary

_REPEAT = "Repeating is safe. Keep the backup: its last page may or may not have been deleted."


@dataclass
class Purged:
    """`remaining` are all that are left in the chosen states. `missing` ids were not found."""

    purged: int = 0
    remaining: int = 0
    ids_forgotten: int = 0
    missing: list[str] = field(default_factory=list)


class Purge:
    """Covers what was there when it began, so it ends under live publishing."""

    def __init__(self, store: Store, state: State | None, wanted: Filter, forget_ids: bool) -> None:
        self.result = Purged()
        self._store = store
        self._states = [state] if state else export.FLOW
        self._is_whole = state is None and wanted == EVERYTHING
        self._wanted = wanted
        self._forget_ids = bool(forget_ids)
        self._chases = state is None and bool(wanted.ids)
        self._unmet = set(wanted.ids)
        self._backup: backups.Backup | None = None
        self._on_progress: Progress | None = None

    async def begin(self, is_dry: bool) -> None:
        self._wanted = await self._wanted.anchored(self._store)
        self._started = await self._store.now()
        counts = await summary(self._store)
        self._counts = {state: getattr(counts, state) for state in self._states}
        self._ids = counts.ids
        self._newest = {state: await self._newest_in(state) for state in self._states}
        self.result.remaining = self._total = sum(self._counts.values())
        self._pending = Noted(self._store, self._wanted)
        if State.PENDING in self._states and not (is_dry and self._wanted == EVERYTHING):
            await self._pending.note(self._started)

    async def _newest_in(self, state: State) -> int:
        """The latest arrival that is covered. Another server's clock may have run ahead."""
        if state not in STREAMS:
            return self._started
        last, *_ = await self._store.read("inspect.parked", STREAMS[state], 0, "-", "+", 0)
        return int(last.partition(b"-")[0])

    async def preview(self) -> Purged:
        count = self._total
        if self._chases:
            count = len(self._wanted.sift(await search.find(self._store, self._wanted.ids, False)))
        elif self._wanted != EVERYTHING:
            count = self._pending.count
            for state in set(self._states) - {State.PENDING}:
                async for page in walks.pages(self._store, state, self._wanted):
                    count += len(page)
        ids = self._ids if self._is_whole else min(count, self._ids)
        return Purged(count, max(0, self._total - count), ids if self._forget_ids else 0)

    async def run(self, path: str | None, on_progress: Progress | None) -> None:
        self._on_progress = on_progress
        async with nullcontext() if path is None else backups.create(path, self._store) as backup:
            self._backup = backup
            if backup and self._is_whole:
                backup.policy(await export.stored_policy(self._store))
            for state in self._states:
                is_pending = state is State.PENDING
                await (self._pending.delete(self._purge) if is_pending else self._other(state))
            if self._chases and self._unmet:
                await search.chase(self._store, self._unmet, self._catch, backup is not None)
            self.result.missing = sorted(self._unmet)
            counts = await summary(self._store)
            self.result.remaining = sum(getattr(counts, state) for state in self._states)
            # A message that is left must keep its id, or a repeated publish would double it.
            forget = self._forget_ids and not self.result.remaining
            if self._is_whole and (backup or forget):
                await self._finish_ids(backup, forget)

    async def _other(self, state: State) -> None:
        left = self._counts[state]
        async for page in walks.pages(self._store, state, self._wanted, self._backup is not None):
            # Tokens, receipts and entry ids all begin with the time.
            stamps = (entry.handle.partition(b"-")[0][:13] for entry in page)
            covered = [
                entry
                for entry, stamp in zip(page, stamps, strict=True)
                if export.is_whole_entry(entry)
                and not (stamp.isdigit() and int(stamp) > self._newest[state])
            ]
            left -= sum(await self._purge(covered[:left]))
            if not left:
                return

    async def _catch(self, entry: Entry) -> bool | None:
        """Take a message that is wanted by its id, and has changed its state meanwhile."""
        if not (self._wanted.matches(entry.message) and export.is_whole_entry(entry)):
            return None
        return await self._purge([entry]) == [1]

    async def _purge(self, entries: list[Entry]) -> list[int]:
        """They are of one state. Returns 1 for each that it deleted, and 0 for one that is gone."""
        gone = await self._save_and_delete(entries) if entries else []
        self._unmet -= {e.message.id for e, flag in zip(entries, gone, strict=True) if flag}
        self.result.purged += sum(gone)
        self.result.remaining -= sum(gone)
        if self._on_progress:
            self._on_progress(self.result.purged, self._total)
        return gone

    async def _save_and_delete(self, entries: list[Entry]) -> list[int]:
        first, last, state = entries[0], entries[-1], State(entries[0].message.state)
        is_pending = state is State.PENDING
        ids = [(entry.message.id or "").encode() for entry in entries]
        arguments: list[Argument] = []
        for entry, id in zip(entries, ids, strict=True):
            arguments += (entry.envelope if is_pending else entry.handle, id * self._forget_ids)
        part = "claimed" if first.message.receipt else STREAMS.get(state, state.value)
        near, far = (first.handle, last.handle) if is_pending else (0, 0)
        delete = partial(self._delete, part, near, far, arguments)
        if not self._backup:
            return await delete()
        records = await self._store.ask("HMGET", self._store.keys.part("ids"), *ids)
        known = [pair for pair in zip(ids, records, strict=True) if pair[1]]
        is_earlier = is_pending and self._pending.is_backwards
        return await self._backup.guard(entries, delete, known, is_earlier)

    async def _delete(
        self, part: str, first: int, last: int, arguments: list[Argument]
    ) -> list[int]:
        gone, forgotten = await self._store.write(
            "purge", part, first, last, *arguments, repeat=_REPEAT
        )
        self.result.ids_forgotten += forgotten
        return list(gone)

    async def _finish_ids(self, backup: backups.Backup | None, forget: bool) -> None:
        """The ids of messages that were already done."""
        async for records in export.id_records(self._store, self._started):
            if backup:
                backup.ids(records)
                await backup.sync()
            if forget and records:
                await self._delete("ids", 0, 0, [x for id, _ in records for x in (id, id)])
