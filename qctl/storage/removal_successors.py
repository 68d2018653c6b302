"""The part of a removal that tracks successors.

While a removal runs, a worker can finish the first message of an ordering key. The next message of
that key then *starts*: it moves from the successors to a state that the removal may already have
walked. So the removal records the selected successors first, and later searches for those that
have started.
"""

from collections.abc import AsyncIterator, Sequence

from qctl.connection.store import Store
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry
from qctl.models import State
from qctl.storage import successors, walks
from qctl.storage.compact_set import CompactMultiset
from qctl.storage.filters import Filter
from qctl.storage.summary import read_summary

# The counters of the events that can start a successor.
_KEY_ADVANCE_COUNTERS = ("acked", "failed", "quarantined")
_MAX_SEARCHES = 5


class SuccessorSnapshot:
    """The successors that a removal has selected. `count` is how many there were at its start."""

    def __init__(self, store: Store, message_filter: Filter) -> None:
        self.count = 0
        self._store = store
        self._filter = message_filter
        self._keys_and_ids = CompactMultiset()
        self._advance_count = 0

    async def capture(self, started_ms: int) -> None:
        """Walk the successors, and record those that match the filter."""
        self._advance_count = await self._read_advance_count()
        async for page in successors.pages(self._store, self._filter, started_ms):
            for entry in page:
                self._keys_and_ids.add(_key_and_id(entry))
            self.count += len(page)

    async def started_pages(
        self, states: Sequence[State], with_envelopes: bool
    ) -> AsyncIterator[list[Entry]]:
        """Yield the recorded successors that have started, and are now in one of these states.

        Dead letters are not searched. The search is repeated while workers finish more messages.
        """
        if not self.count:
            return
        for _ in range(_MAX_SEARCHES):
            previous_count = self._advance_count
            self._advance_count = await self._read_advance_count()
            if self._advance_count == previous_count:
                return
            for state in states:
                if state not in DEAD_LETTER_STREAMS:
                    for page in await self._find_started(state, with_envelopes):
                        yield page

    async def _find_started(self, state: State, with_envelopes: bool) -> list[list[Entry]]:
        found = []
        async for page in walks.pages(
            self._store, state, self._filter, with_envelopes, with_successors=False
        ):
            if started := [entry for entry in page if _key_and_id(entry) in self._keys_and_ids]:
                found.append(started)
        return found

    async def _read_advance_count(self) -> int:
        counters = (await read_summary(self._store)).counters
        return sum(counters[name] or 0 for name in _KEY_ADVANCE_COUNTERS)


def _key_and_id(entry: Entry) -> bytes:
    return f"{entry.message.key or ''}\t{entry.message.id}".encode()
