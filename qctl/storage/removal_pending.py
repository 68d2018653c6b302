"""The part of a removal that handles the pending list.

A removal covers only the messages that existed when it began, but the list does not store when an
entry was pushed. So a first walk records a hash of each selected envelope, and a second walk
removes only the envelopes that were recorded.
"""

from collections.abc import Awaitable, Callable

from qctl.connection.store import Store
from qctl.format import checks
from qctl.format.entry import Entry
from qctl.storage import lookup
from qctl.storage.compact_set import CompactMultiset
from qctl.storage.filters import MATCH_ALL, Filter
from qctl.storage.pending_walk import PendingItem, PendingWalk, pending_entries

# Removes one chunk of entries, and returns 1 for each entry that it removed and 0 for each other.
RemoveChunk = Callable[[list[Entry]], Awaitable[list[int]]]


class PendingSnapshot:
    """The selected entries of the pending list. `count` is how many are not removed yet."""

    def __init__(self, store: Store, message_filter: Filter, in_queue_order: bool) -> None:
        self.count = 0
        self.is_walking_backwards = False  # true while `remove_all` works from the back
        self._store = store
        self._filter = message_filter
        self._envelopes = CompactMultiset()
        # Removing is cheap only near an end of the list. `--since` selects the latest messages,
        # which are at the back.
        self._removes_from_back = message_filter.since is not None and not in_queue_order

    async def capture(self, started_ms: int) -> None:
        """Walk the list, and record the entries that match the filter."""
        walk = PendingWalk(self._store)
        async for page in walk.pages():
            if self._filter == MATCH_ALL and walk.is_contiguous:
                envelopes = [data for _, data in page]  # no need to parse them
            else:
                entries = await self._filter.select(self._store, pending_entries(page))
                if not walk.is_contiguous:
                    # New messages may have entered the window in place of consumed ones.
                    now = await self._store.now_ms()
                    entries = [
                        entry for entry in entries if not started_ms < entry.published_ms <= now
                    ]
                envelopes = [entry.envelope for entry in entries]
            for data in envelopes:
                self._envelopes.add(data)
            self.count += len(envelopes)

    async def remove_all(self, remove_chunk: RemoveChunk) -> None:
        """Remove the recorded entries that are still in the list."""
        self.is_walking_backwards = self._removes_from_back
        needs_walk = self.count > 0
        while needs_walk:
            needs_walk = await self._walk_and_remove(remove_chunk)
        self.is_walking_backwards = False

    async def _walk_and_remove(self, remove_chunk: RemoveChunk) -> bool:
        """Walk the list once. Returns whether another walk could remove more."""
        walk = PendingWalk(self._store, backwards=self._removes_from_back, allow_repeats=True)
        has_missed = False
        async for page in walk.pages():
            selected = [(depth, data) for depth, data in page if self._envelopes.remove_one(data)]
            removed_count = await self._remove_page(selected, walk.list_length, remove_chunk)
            walk.note_own_removals(removed_count)
            if not self.count:
                return False
            if removed_count < len(selected):
                has_missed = True
        if not has_missed:
            return False
        # The script did not find some entries. Usually consumers have taken those. But if someone
        # else has removed entries meanwhile, the missed entries may only have shifted.
        await walk.check_for_removals()
        return walk.saw_removals

    async def _remove_page(
        self, page: list[PendingItem], list_length: int, remove_chunk: RemoveChunk
    ) -> int:
        """Remove a page in chunks, and return how many entries were removed."""
        chunks = _split_into_chunks(page, list_length)
        removed_count = 0
        for chunk in reversed(chunks) if self._removes_from_back else chunks:
            # Each entry that was removed in front of this chunk has reduced the chunk's depths.
            shift = 0 if self._removes_from_back else removed_count
            entries = pending_entries((depth - shift, data) for depth, data in chunk)
            flags = await remove_chunk(entries)
            for (_, data), was_removed in zip(chunk, flags, strict=True):
                if was_removed:
                    removed_count += 1
                    self.count -= 1
                else:
                    self._envelopes.add(data)  # for the next walk
        return removed_count


def _split_into_chunks(page: list[PendingItem], list_length: int) -> list[list[PendingItem]]:
    if not page:
        return [[]]  # so that the removal still reports its progress
    first_depth, _ = page[0]
    last_depth, _ = page[-1]
    is_deep = min(first_depth, list_length - last_depth) > lookup.DEEP_IN_PENDING
    size = checks.CHUNK_COUNT if is_deep else lookup.SMALL_CHUNK_COUNT
    return [page[start : start + size] for start in range(0, len(page), size)]
