"""Deletes messages a page at a time, each page only once a backup holds it."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.format import checks
from qctl.format.entry import STREAMS, Entry
from qctl.models import Progress, State
from qctl.ops import backup as backups
from qctl.ops import export, listing
from qctl.ops.summary import summary

# Entries to delete, and for pending ones the depth and the length of the stretch they lie in
# (0 for anywhere).
Page = tuple[list[Entry], int, int]

_REPEAT = "Repeating is safe. Keep the backup: its last page may or may not have been deleted."


@dataclass
class Purged:
    """`remaining` are all that are left in the chosen states."""

    purged: int = 0
    remaining: int = 0
    ids_forgotten: int = 0


class Purge:
    """Covers what was there when it began, so it ends under live publishing."""

    def __init__(
        self, store: Store, state: State | None, wanted: listing.Filter, forget_ids: bool
    ) -> None:
        self.result = Purged()
        self._store = store
        self._states = [state] if state else export.FLOW
        self._is_whole = state is None and wanted == listing.EVERYTHING
        self._wanted = wanted
        self._forget_ids = forget_ids

    async def begin(self) -> None:
        self._wanted = await self._wanted.anchored(self._store)
        self._started = await self._store.now()
        counts = await summary(self._store)
        self._counts = {state: getattr(counts, state) for state in self._states}
        self._ids = counts.ids
        self._newest = {state: await self._newest_in(state) for state in self._states}
        self.result.remaining = sum(self._counts.values())

    async def _newest_in(self, state: State) -> int:
        """The latest arrival that is covered. Other machines' clocks may have run ahead."""
        if state is State.PENDING:
            last = (await listing.pending_page(self._store, max(0, self._counts[state] - 1), 1))[2]
            return max([self._started, *map(_arrival, last)])
        if state in STREAMS:
            last, _ = await self._store.read("inspect.parked", STREAMS[state], 0, "-", "+", 0)
            return int(last.partition(b"-")[0])
        return self._started

    def _covers(self, state: State, entry: Entry) -> bool:
        return _arrival(entry) <= self._newest[state] and export.is_whole_entry(entry)

    async def preview(self) -> Purged:
        count = total = self.result.remaining
        if self._wanted != listing.EVERYTHING:
            count = 0
            for state in self._states:
                async for page in listing.pages(self._store, state, self._wanted):
                    count += len(page)
        ids = self._ids if self._is_whole else min(count, self._ids)
        return Purged(count, max(0, total - count), ids if self._forget_ids else 0)

    async def run(self, path: str | None, on_progress: Progress | None) -> None:
        total = self.result.remaining
        async with nullcontext() if path is None else backups.create(path, self._store) as backup:
            if backup and self._is_whole:
                backup.policy(await export.stored_policy(self._store))
            for state in self._counts:
                async for page in self._pages(state, envelopes=backup is not None):
                    if page[0]:
                        await self._purge(state, page, backup)
                    if on_progress:
                        on_progress(self.result.purged, total)
            counts = await summary(self._store)
            self.result.remaining = sum(getattr(counts, state) for state in self._counts)
            # A message that is left must keep its id, or a repeated publish would double it.
            forget = self._forget_ids and not self.result.remaining
            if self._is_whole and (backup or forget):
                await self._finish_ids(backup, forget)

    async def _pages(self, state: State, envelopes: bool) -> AsyncIterator[Page]:
        left = self._counts[state]
        if state is State.PENDING and not self._wanted.ids:
            async for stretch in self._pending_pages(left):
                yield stretch
            return
        async for page in listing.pages(self._store, state, self._wanted, envelopes):
            chosen = [entry for entry in page if self._covers(state, entry)][:left]
            yield chosen, 0, 0
            left -= len(chosen)
            if left <= 0:
                return

    async def _pending_pages(self, left: int) -> AsyncIterator[Page]:
        depth = 0
        while left > 0:
            read, _, page = await listing.pending_page(
                self._store, depth, min(left, checks.BATCH_COUNT)
            )
            if not read:
                return
            chosen = [
                entry
                for entry in page
                if self._covers(State.PENDING, entry) and self._wanted.matches(entry.message)
            ]
            yield chosen, depth, read
            left, depth = left - read, depth + read - len(chosen)

    async def _purge(self, state: State, page: Page, backup: backups.Backup | None) -> None:
        entries, depth, length = page
        ids = [(entry.message.id or "").encode() for entry in entries]
        arguments: list[Argument] = []
        for entry, id in zip(entries, ids, strict=True):
            handle = entry.envelope if state is State.PENDING else entry.handle
            arguments += (handle, id if self._forget_ids else b"")
        part = "claimed" if entries[0].message.receipt else STREAMS.get(state, state.value)
        delete = partial(self._delete, part, depth, length, arguments)
        if backup is None:
            gone = await delete()
        else:
            records = await self._store.ask("HMGET", self._store.keys.part("ids"), *ids)
            gone = await backup.guard(
                entries, delete, [r for r in zip(ids, records, strict=True) if r[1]]
            )
        self.result.purged += sum(gone)
        self.result.remaining -= sum(gone)

    async def _delete(
        self, part: str, depth: int, length: int, arguments: list[Argument]
    ) -> list[int]:
        gone, forgotten = await self._store.write(
            "purge", part, depth, length, *arguments, repeat=_REPEAT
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
