"""Walks the pending list while others push and pop at both of its ends.

An index from either end goes stale between two pages. So what is left to read is a window: so many
entries that end at a mark, which is the last of them. Pushes and pops cannot move an unread entry
out of that window. A removal from the middle can let a read one in, and only then are envelopes
compared with those that were read, since two messages may have the same bytes.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Set
from typing import Any

from qctl.connection.store import Store
from qctl.format import checks
from qctl.format.entry import Entry, waiting
from qctl.models import State
from qctl.storage.compact_set import Seen
from qctl.storage.filters import for_script

Stored = tuple[int, bytes]  # a depth and an envelope

_FIRST_PAGE = 64  # most listings are short


def page_sizes() -> Iterator[int]:
    size = _FIRST_PAGE
    while True:
        yield size
        size = min(2 * size, checks.BATCH_COUNT)


def paired(flat: list[Any]) -> list[Stored]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def entries_of(page: Iterable[Stored]) -> list[Entry]:
    return [waiting(State.PENDING, depth, data) for depth, data in page]


class PendingWalk:
    """Meets each entry that stands still: once or, with `repeats`, at least once.

    Later publishes cannot keep it going.
    """

    def __init__(
        self,
        store: Store,
        ids: Set[str] = frozenset(),
        backwards: bool = False,
        repeats: bool = False,
    ) -> None:
        self.length = 0
        self.is_unbroken = True  # each page began where the last had ended
        self.met_removals = False
        self._store = store
        self._ids = for_script(ids)
        self._step = -1 if backwards else 1
        self._size = -1  # of the window; -1 before there is one
        self._mark = b""
        self._behind = 0  # entries behind the mark
        self._next: bytes | None = None  # the head of the entry that should come next
        self._removals: int | None = None
        self._doubtful = 0  # how many of the coming entries may have been read before
        self._seen = None if repeats else Seen()

    async def look(self) -> None:
        """Read no entry, but learn of removals."""
        await self._read(0)

    def has_removed(self, count: int) -> None:
        """The caller has removed some of the last page."""
        self._removals = (self._removals or 0) + count
        self._behind -= count if self._step == -1 else 0

    async def pages(self) -> AsyncIterator[list[Stored]]:
        """Each page is in the list's order, front first."""
        sizes = page_sizes()
        while self._size:
            yield await self._read(next(sizes))

    async def _read(self, count: int) -> list[Stored]:
        is_restart = self._size < 0 and self.met_removals
        window = self._step, self._size, self._mark, self._behind
        removals, *reply = await self._store.read("inspect.pending", count, *window, *self._ids)
        removed = 0 if self._removals is None else abs(removals - self._removals)
        self._removals, self.met_removals = removals, self.met_removals or removed > 0
        if not reply:  # consumed, and so were all before it; or removed, and the walk starts over
            self._size, self.is_unbroken = -1 if removed else 0, False
            return []
        self.length, first, size, read, head, following, mark, flat = reply
        self._store.on_read(read)
        if is_restart:
            self._doubtful = size
        elif self._next not in (None, head):
            self.is_unbroken = False
            by_hand = read if first else 0  # such a removal is not counted
            self._doubtful = max(self._doubtful + removed, by_hand)

        page, start = paired(flat), first if self._step == 1 else first + size - 1
        if seen := self._seen:
            page = [(d, e) for d, e in page if seen.add(e, once=abs(d - start) < self._doubtful)]
        self._doubtful = max(0, self._doubtful - read)
        self._size, self._next = size - read, following
        self._mark = self._mark if mark is None else mark
        self._behind = self.length - first - (size if self._step == 1 else self._size)
        return page[:: self._step]
