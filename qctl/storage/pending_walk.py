"""Reads the pending list page by page, while other clients push and pop at both of its ends.

The problem: a position in a Redis list changes with every push and pop, so a position is no good
as a cursor. Nor can the walk simply skip envelopes that it has seen, because two messages may have
the same bytes.

The approach: the unread part of the list is a *window*, which is described by its size and by an
*anchor*, the envelope at its back end. For each page, lua/inspect/pending.lua finds the anchor
again and counts from there.

    front (consumers pop here)                               back (producers push here)
    | already read | window of unread entries, anchor last | published later |

Pushes and pops never move an unread entry out of the window. Messages that are published later land
behind the anchor, so the walk ends even under constant publishing.

A removal from the middle of the window lets an entry that was already read slide into the window.
The script reports such removals, and only then does the walk drop envelopes that it has seen.

An entry's *depth* is its distance from the front of the list.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Set

from qctl.connection.store import Store, pairs_of
from qctl.format import checks
from qctl.format.entry import Entry, entry_from_envelope
from qctl.models import State
from qctl.storage.compact_set import CompactMultiset
from qctl.storage.filters import script_filter_arguments

PendingItem = tuple[int, bytes]  # a depth and an envelope

_FIRST_PAGE_SIZE = 64  # small, because most listings show only a few messages
_NO_WINDOW = -1  # as the window's size, this makes the script start with the whole list


def page_sizes() -> Iterator[int]:
    """Endless page sizes, which double up to the limit of one script."""
    size = _FIRST_PAGE_SIZE
    while True:
        yield size
        size = min(2 * size, checks.CHUNK_COUNT)


def pending_entries(page: Iterable[PendingItem]) -> list[Entry]:
    return [entry_from_envelope(State.PENDING, depth, data) for depth, data in page]


class PendingWalk:
    """Yields exactly once each entry that stays in the pending list during the walk.

    With `allow_repeats` it yields each such entry at least once, and does not have to remember
    them. With `backwards` it starts at the back of the list. `ids` lets the script leave out other
    messages, but the caller must still filter the pages.
    """

    def __init__(
        self,
        store: Store,
        ids: Set[str] = frozenset(),
        backwards: bool = False,
        allow_repeats: bool = False,
    ) -> None:
        self.list_length = 0  # as of the latest page
        self.is_contiguous = True  # whether each page began where the previous page had ended
        self.saw_removals = False  # whether anyone else has removed entries from the middle
        self._store = store
        self._ids = script_filter_arguments(ids)
        self._backwards = backwards
        self._window_size = _NO_WINDOW
        self._anchor = b""
        self._entries_behind_anchor = 0  # where the script starts its search for the anchor
        self._expected_prefix: bytes | None = None  # the first bytes of the next entry to read
        self._removal_count: int | None = None  # the queue's total, as of the latest page
        self._possible_repeats = 0  # how many of the next entries may have been read before
        self._seen = None if allow_repeats else CompactMultiset()

    async def check_for_removals(self) -> None:
        """Update `saw_removals`, without reading any entry."""
        await self._read_page(0)

    def note_own_removals(self, count: int) -> None:
        """Record that the caller has removed `count` entries of the latest page."""
        self._removal_count = (self._removal_count or 0) + count
        if self._backwards:
            self._entries_behind_anchor -= count

    async def pages(self) -> AsyncIterator[list[PendingItem]]:
        """Yield the pages. Within a page, the entries are front first, even in a backward walk."""
        sizes = page_sizes()
        while self._window_size != 0:
            yield await self._read_page(next(sizes))

    async def _read_page(self, count: int) -> list[PendingItem]:
        is_restart = self._window_size == _NO_WINDOW and self.saw_removals
        step = -1 if self._backwards else 1
        window = self._window_size, self._anchor, self._entries_behind_anchor
        removal_count, *reply = await self._store.read(
            "inspect.pending", count, step, *window, *self._ids
        )
        removed = 0 if self._removal_count is None else abs(removal_count - self._removal_count)
        self._removal_count = removal_count
        if removed:
            self.saw_removals = True
        if not reply:
            # The anchor is gone. If it may have been removed, the walk starts over. Otherwise a
            # consumer has taken it, and so has taken the whole window.
            self._window_size = _NO_WINDOW if removed else 0
            self.is_contiguous = False
            return []

        length, front_depth, size, read_count, first_prefix, next_prefix, new_anchor, flat = reply
        self.list_length = length
        self._store.on_read(read_count)
        if is_restart:
            self._possible_repeats = size
        elif self._expected_prefix not in (None, first_prefix):
            self.is_contiguous = False
            # If entries remain in front of the window, consumers cannot explain the shift. Another
            # client may have removed entries, which no counter shows, so check the whole page.
            uncounted = read_count if front_depth > 0 else 0
            self._possible_repeats = max(self._possible_repeats + removed, uncounted)

        start_depth = front_depth + size - 1 if self._backwards else front_depth
        page = self._without_repeats(pairs_of(flat), start_depth)
        self._possible_repeats = max(0, self._possible_repeats - read_count)
        self._expected_prefix = next_prefix
        self._window_size = size - read_count
        if new_anchor is not None:
            self._anchor = new_anchor
        # A backward walk shrinks the window from the back, so its anchor moves with each page.
        up_to_anchor = self._window_size if self._backwards else size
        self._entries_behind_anchor = length - front_depth - up_to_anchor
        return page[::step]

    def _without_repeats(self, page: list[PendingItem], start_depth: int) -> list[PendingItem]:
        """Remember each envelope, and drop a known envelope if it is among the possible repeats."""
        if self._seen is None:
            return page
        return [
            (depth, data)
            for depth, data in page
            if self._seen.add(data, if_absent=abs(depth - start_depth) < self._possible_repeats)
        ]
