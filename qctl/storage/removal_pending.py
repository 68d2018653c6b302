"""The pending messages of a removal. Nothing stored says when one came into the list, so they
are noted first, and only those are deleted."""

from collections.abc import Awaitable, Callable

from qctl.connection.store import Store
from qctl.format import checks
from qctl.format.entry import Entry
from qctl.storage import lookup, walks
from qctl.storage.compact_set import Seen
from qctl.storage.filters import EVERYTHING, Filter
from qctl.storage.pending_walk import PendingWalk, Stored, entries_of

Delete = Callable[[list[Entry]], Awaitable[list[int]]]  # gives 1 or 0 for each


class Noted:
    def __init__(self, store: Store, wanted: Filter, in_order: bool) -> None:
        self.count = 0
        # Deleting is cheap only near an end of the list, and the latest messages are at its back.
        self._is_backwards = wanted.since is not None and not in_order
        self.is_walking_backwards = False
        self._store = store
        self._wanted = wanted
        self._envelopes = Seen()

    async def note(self, started_ms: int) -> None:
        walk = PendingWalk(self._store)
        async for page in walk.pages():
            if self._wanted != EVERYTHING or not walk.is_unbroken:
                entries = self._wanted.sift(entries_of(page))
                if not walk.is_unbroken:  # arrivals may have taken the places of those consumed
                    now = await self._store.now()
                    entries = [e for e in entries if not started_ms < _published(e) <= now]
                page = [(entry.handle, entry.envelope) for entry in entries]
            self.count += sum(self._envelopes.add(data) for _, data in page)

    async def delete(self, delete: Delete) -> None:
        self.is_walking_backwards = self._is_backwards
        await self._delete(delete)
        self.is_walking_backwards = False

    async def _delete(self, delete: Delete) -> None:
        while self.count:
            walk = PendingWalk(self._store, backwards=self._is_backwards, repeats=True)
            has_missed = False
            async for page in walk.pages():
                chosen = [stored for stored in page if self._envelopes.take(stored[1])]
                deleted = await self._delete_page(chosen, walk.length, delete)
                walk.has_removed(deleted)
                has_missed |= deleted < len(chosen)
                if not self.count:
                    return
            if not has_missed:
                return
            await walk.look()
            # Those that were missed were consumed, unless someone else's removal has hidden them.
            if not walk.met_removals:
                return

    async def _delete_page(self, page: list[Stored], length: int, delete: Delete) -> int:
        distance = min(page[0][0], length - page[-1][0]) if page else 0
        # Each script compares all entries up to its page, so deep in the list few scripts are best.
        size = checks.BATCH_COUNT if distance > walks.DEEP else lookup.SHORT_BATCH
        parts = [page[first : first + size] for first in range(0, len(page) or 1, size)]
        deleted = 0
        for part in reversed(parts) if self._is_backwards else parts:
            nearer = 0 if self._is_backwards else deleted
            gone = await delete(entries_of((depth - nearer, data) for depth, data in part))
            for (_, data), flag in zip(part, gone, strict=True):
                if not flag:
                    self._envelopes.add(data)
            deleted, self.count = deleted + sum(gone), self.count - sum(gone)
        return deleted


def _published(entry: Entry) -> float:
    time = entry.message.published_at
    return time.timestamp() * 1000 if time else 0
