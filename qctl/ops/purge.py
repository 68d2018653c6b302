"""Deletes messages a page at a time, each page only once a backup holds it."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.format.entry import STREAMS, Entry, waiting
from qctl.models import Progress, State
from qctl.ops import backup as backups
from qctl.ops import export, search, walks
from qctl.ops.filters import EVERYTHING, Filter
from qctl.ops.pending import PendingWalk
from qctl.ops.summary import summary

_REPEAT = "Repeating is safe. Keep the backup: its last page may or may not have been deleted."
# Redis walks to each entry that it deletes from a list. This many steps take it about 10 ms.
_STEPS_A_SCRIPT = 20_000_000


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
        self._forget_ids = forget_ids
        self._chases = state is None and bool(wanted.ids)
        self._unmet = set(wanted.ids)
        self._backup: backups.Backup | None = None
        self._on_progress: Progress | None = None

    async def begin(self) -> None:
        self._wanted = await self._wanted.anchored(self._store)
        self._started = await self._store.now()
        self._walk = self._new_walk()
        await self._walk.look()
        counts = await summary(self._store)
        self._left = {state: getattr(counts, state) for state in self._states}
        self._ids = counts.ids
        self._newest = {state: await self._newest_in(state) for state in self._states}
        self.result.remaining = self._total = sum(self._left.values())
        if State.PENDING in self._left:
            self._left[State.PENDING] = self._walk.length

    def _new_walk(self) -> PendingWalk:
        """Deleting is cheap only near an end of the list, and the latest are at its back."""
        return PendingWalk(self._store, self._wanted.ids, backwards=self._is_backwards)

    @property
    def _is_backwards(self) -> bool:
        return self._wanted.since is not None

    async def _newest_in(self, state: State) -> int:
        """The latest arrival that is covered. Other machines' clocks may have run ahead."""
        if state is State.PENDING:
            return max(self._started, _arrival(waiting(state, 0, self._walk.mark)))
        if state in STREAMS:
            last, *_ = await self._store.read("inspect.parked", STREAMS[state], 0, "-", "+", 0)
            return int(last.partition(b"-")[0])
        return self._started

    async def preview(self) -> Purged:
        count = self._total
        if self._chases:
            count = len(self._wanted.sift(await search.find(self._store, self._wanted.ids, False)))
        elif self._wanted != EVERYTHING:
            count = 0
            for state in self._states:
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
                await (self._pending() if state is State.PENDING else self._other(state))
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
        async for page in walks.pages(self._store, state, self._wanted, self._backup is not None):
            covered = [e for e in page if _arrival(e) <= self._newest[state]]
            await self._purge(state, list(filter(export.is_whole_entry, covered)))
            if not self._left[state]:
                return

    async def _pending(self) -> None:
        walk, newest = self._walk, self._newest[State.PENDING]
        while True:
            has_missed = False
            async for page in walk.pages():
                chosen = self._wanted.sift(page)
                if any(_arrival(entry) > newest for entry in chosen):
                    # A time that has not come yet is a fast clock's, and says nothing of arrival.
                    now = await self._store.now() if walk is self._walk and walk.is_unbroken else 0
                    chosen = [e for e in chosen if _arrival(e) <= newest or 0 < now < _arrival(e)]
                purged = await self._purge_stretch(chosen, walk.length)
                walk.has_removed(purged)
                has_missed |= purged < len(chosen)
            if has_missed:  # consumed, unless a removal by someone else has hidden them
                await walk.look()
            if not (has_missed and walk.met_removals and self._left[State.PENDING]):
                return
            walk = self._new_walk()

    async def _purge_stretch(self, entries: list[Entry], length: int) -> int:
        distance = min(entries[0].handle, length - entries[-1].handle) if entries else 0
        size = max(20, _STEPS_A_SCRIPT // max(1, distance))
        parts = [entries[first : first + size] for first in range(0, len(entries) or 1, size)]
        purged = 0
        for part in reversed(parts) if self._is_backwards else parts:
            purged += await self._purge(State.PENDING, part, 0 if self._is_backwards else purged)
        return purged

    async def _catch(self, entry: Entry) -> bool | None:
        """Take a message that is wanted by its id, and has changed its state meanwhile."""
        if not (self._wanted.matches(entry.message) and export.is_whole_entry(entry)):
            return None
        state = State(entry.message.state)
        self._left[state] += 1
        return bool(await self._purge(state, [entry]))

    async def _purge(self, state: State, entries: list[Entry], nearer: int = 0) -> int:
        """Returns how many were deleted. Pending ones have come `nearer` since they were read."""
        entries, gone = entries[: self._left[state]], []
        if entries:
            ids = [(entry.message.id or "").encode() for entry in entries]
            arguments: list[Argument] = []
            for entry, id in zip(entries, ids, strict=True):
                handle = entry.envelope if state is State.PENDING else entry.handle
                arguments += (handle, id if self._forget_ids else b"")
            part = "claimed" if entries[0].message.receipt else STREAMS.get(state, state.value)
            first, last = (
                e.handle if state is State.PENDING else 0 for e in (entries[0], entries[-1])
            )
            delete = partial(self._delete, part, last - nearer, last - first + 1, arguments)
            if self._backup:
                records = await self._store.ask("HMGET", self._store.keys.part("ids"), *ids)
                known = [pair for pair in zip(ids, records, strict=True) if pair[1]]
                is_early = state is State.PENDING and self._is_backwards
                gone = await self._backup.guard(entries, delete, known, is_early)
            else:
                gone = await delete()
        self._unmet -= {e.message.id for e, flag in zip(entries, gone, strict=True) if flag}
        self._left[state] -= sum(gone)
        self.result.purged += sum(gone)
        self.result.remaining -= sum(gone)
        if self._on_progress:
            self._on_progress(self.result.purged, self._total)
        return sum(gone)

    async def _delete(
        self, part: str, depth: int, span: int, arguments: list[Argument]
    ) -> list[int]:
        gone, forgotten = await self._store.write(
            "purge", part, depth, span, *arguments, repeat=_REPEAT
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


def _arrival(entry: Entry) -> int:
    """When it came into its state (pending: was published), in milliseconds. 0 if unknown."""
    if entry.message.state == State.PENDING:
        published = entry.message.published_at
        return int(published.timestamp() * 1000) if published else 0
    stamp = entry.handle[:13]  # tokens, receipts and entry ids all begin with the time
    return int(stamp) if stamp.isdigit() else 0
