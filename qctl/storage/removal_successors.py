"""The followers of a removal. One whose turn comes meanwhile is a head by then, and is still
wanted, so they are noted first."""

from collections.abc import AsyncIterator, Sequence

from qctl.connection.store import Store
from qctl.format.entry import STREAMS, Entry
from qctl.models import State
from qctl.storage import successors, walks
from qctl.storage.compact_set import Seen
from qctl.storage.filters import Filter
from qctl.storage.summary import summary

_PASS_A_KEY_ON = ("acked", "failed", "quarantined")  # counters
_ROUNDS = 5


class NotedFollowers:
    def __init__(self, store: Store, wanted: Filter) -> None:
        self.count = 0
        self._store = store
        self._wanted = wanted
        self._noted = Seen()
        self._turns = 0

    async def note(self, started_ms: int) -> None:
        self._turns = await self._turns_so_far()
        async for page in successors.pages(self._store, self._wanted, started_ms):
            self.count += sum(self._noted.add(_name(entry)) for entry in page)

    async def now_heads(
        self, states: Sequence[State], envelopes: bool
    ) -> AsyncIterator[list[Entry]]:
        """Pages of those that have become heads in these states, while consumers pass keys on."""
        for _ in range(_ROUNDS if self.count else 0):
            before, self._turns = self._turns, await self._turns_so_far()
            if self._turns == before:
                return
            for state in (each for each in states if each not in STREAMS):
                pages = walks.pages(self._store, state, self._wanted, envelopes, False, False)
                found = [[e for e in page if _name(e) in self._noted] async for page in pages]
                for page in filter(None, found):
                    yield page

    async def _turns_so_far(self) -> int:
        counters = (await summary(self._store)).counters
        return sum(counters[name] or 0 for name in _PASS_A_KEY_ON)


def _name(entry: Entry) -> bytes:
    return f"{entry.message.key or ''}\t{entry.message.id}".encode()
