"""Finds messages by id in any state, also while they go round between the states.

A walk of the states in the order in which messages flow meets all but those that go back, and none
goes back without being claimed first. So between any two pages it also looks at what is about to be
claimed or has just been, and knows if consumers have got past that.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Set

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import Unavailable
from qctl.format.entry import STREAMS, Entry, part_of
from qctl.models import WHOLE_STATES, State
from qctl.ops import followers, pending, walks
from qctl.ops.filters import Filter, for_script

ROUNDS = 5  # of a search that consumers keep overtaking
_CHASES = 50  # of a message that has moved on whenever it is to be taken


class Round:
    """One pass over the queue. With no ids, it is after every message."""

    def __init__(
        self, store: Store, ids: Set[str], envelopes: bool, with_followers: bool = True
    ) -> None:
        self.has_moved = False
        self._with_followers = with_followers
        self._store = store
        self._wanted = Filter(ids)
        self._envelopes = envelopes
        self._claimed = self._lead = -1
        self._looked_at = b""
        self._returned: set[int] = set()
        self._was_overtaken = False

    @property
    def is_sure(self) -> bool:
        """Whether a message that was not sighted is not there."""
        return not self._was_overtaken or len(self._returned) == 1

    async def sightings(self) -> AsyncIterator[tuple[list[Entry], bool]]:
        """Entries, and whether they are a walk's. One that moves may be sighted many times."""
        yield await self._look(), False
        async for page in self._walk():
            yield self._wanted.sift(page), True
            yield await self._look(), False

    async def _walk(self) -> AsyncIterator[list[Entry]]:
        choice = self._wanted, self._envelopes
        streams = [walks.StreamWalk(self._store, state, *choice) for state in STREAMS]

        def of(state: State) -> AsyncIterator[list[Entry]]:
            return walks.pages(self._store, state, *choice, with_followers=False)

        first = [of(State.CLAIMED), *(stream.pages() for stream in streams)]
        first += [followers.pages(self._store, self._wanted)] if self._with_followers else []
        for found in [*first, of(State.DELAYED), of(State.PENDING)]:
            async for page in found:
                yield page
        claims = [of(State.CLAIMED)] if self.has_moved else []
        for found in [*claims, *(stream.pages() for stream in streams)]:
            async for page in found:
                yield page

    async def _look(self) -> list[Entry]:
        choice: list[Argument] = [walks.detail(self._envelopes), *for_script(self._wanted.ids)]
        claimed, returned, *seen = await self._store.read(
            "inspect.turnover", self._claimed, self._looked_at, *choice
        )
        self._returned.add(returned)
        if not seen:
            return []
        self._looked_at, lead, has_unread, front, delayed, claims = seen
        self.has_moved = self._claimed >= 0
        self._was_overtaken |= bool(has_unread) or 0 <= self._lead < claimed - self._claimed
        self._claimed, self._lead = claimed, lead
        entries = [*map(walks.delayed_entry, delayed), *map(walks.claim_entry, claims)]
        return self._wanted.sift(pending.entries_of(pending.paired(front)) + entries)


async def find(store: Store, ids: Set[str], envelopes: bool) -> list[Entry]:
    """Each message with one of these ids, once, by state."""
    found: list[Entry] = []
    missing = set(ids)
    for _ in range(ROUNDS):
        search = Round(store, missing.copy(), envelopes)
        walked: defaultdict[str | None, list[Entry]] = defaultdict(list)
        latest: dict[str | None, Entry] = {}
        async for entries, is_of_walk in search.sightings():
            for entry in entries:
                latest[entry.message.id] = entry
                walked[entry.message.id] += [entry] if is_of_walk else []
        for id, entries in walked.items():
            parts = set(map(part_of, entries))
            if len(entries) > 1 and (search.has_moved or len(parts) > 1 or _differ(entries)):
                entries = await _still_there(store, entries)
            found += entries or [latest[id]]
        missing -= {*walked}
        if search.is_sure or not missing:
            return sorted(found, key=lambda entry: WHOLE_STATES.index(State(entry.message.state)))
    raise TooFast(store, missing)


def _differ(entries: list[Entry]) -> bool:
    """Then one may be what an edit has made of another."""
    return len({(entry.envelope, entry.origin) for entry in entries}) > 1


async def _still_there(store: Store, entries: list[Entry]) -> list[Entry]:
    """Two sightings are two messages only if both hold at one time.

    A ticket, a receipt, a token or an entry id is never used again, so one that is there after the
    list was asked was there then too.
    """
    kept: list[Entry] = []
    copies: Counter[bytes] = Counter()
    for entry in entries:
        if part_of(entry) == "pending":
            copies[entry.envelope] += 1
            rank = -copies[entry.envelope]
            index = await store.ask("LPOS", store.keys.pending, entry.envelope, "RANK", rank)
            kept += [] if index is None else [entry]
    for handle, entry in {e.handle: e for e in entries if part_of(e) != "pending"}.items():
        state = State(entry.message.state)
        if state in STREAMS:
            held = await store.ask("XRANGE", store.keys.part(STREAMS[state]), handle, handle)
        else:
            part = {State.CLAIMED: "claims", State.DELAYED: "waiting"}.get(state, "followers")
            held = await store.ask("HEXISTS", store.keys.part(part), handle)
        kept += [entry] if held else []
    return kept


async def chase(
    store: Store, ids: Set[str], take: Callable[[Entry], Awaitable[bool | None]], envelopes: bool
) -> set[str]:
    """Offer sightings to `take` until it has one message of each id. Returns the ids that are left.

    `take` gives False for a message that has moved on, and None for one that it does not want.
    """
    left = set(ids)
    for _ in range(_CHASES):
        search, has_missed = Round(store, left.copy(), envelopes), False
        async for entries, _ in search.sightings():
            for entry in entries:
                if (id := entry.message.id or "") in left:
                    taken = await take(entry)
                    left -= {id} if taken else set()
                    has_missed |= taken is False
            if not left:
                return left
        if search.is_sure and not has_missed:
            return left
    raise TooFast(store, left)


class TooFast(Unavailable):
    def __init__(self, store: Store, ids: Iterable[str]) -> None:
        super().__init__(
            f"{store.name} moves too fast to tell whether it holds {', '.join(sorted(ids)[:10])}",
            "Repeat the command, or pause the queue first.",
        )
