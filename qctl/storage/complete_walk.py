"""Meets each message that lives throughout the walk exactly once, whatever qctl moves meanwhile.

It walks the states, and leaves out a message that it meets again. If the queue has moved, it then
walks the index, and fetches by id what the first walk has missed.
"""

import re
from collections.abc import AsyncIterator, Set
from typing import Any

from qctl.connection.store import Store, text
from qctl.format.entry import Entry
from qctl.models import State
from qctl.storage import index_records, lookup, walks
from qctl.storage.compact_set import Seen
from qctl.storage.filters import EVERYTHING
from qctl.storage.summary import summary

_marks_at_the_end = re.compile(rb'(?:,"(?:ready_at|rejected_attempt|attempts)":[0-9]+)*\}$').search
_LETTERS = {State.PENDING: b"pb", State.DELAYED: b"d", State.FAILED: b"f", State.QUARANTINED: b"q"}


class WholeWalk:
    """Each key's messages come in their order.

    Afterwards, `is_sure` is false if the queue has moved and not only by qctl's hand, or if it may
    have. A message may then have been missed.
    """

    def __init__(self, store: Store, state: State | None = None) -> None:
        self.is_sure = False
        self._store = store
        self._state = state
        self._ids, self._contents, self._unreadable = Seen(), Seen(), Seen()
        self._met_again: set[str] = set()

    async def pages(self, fetches_missed: bool = True) -> AsyncIterator[list[Entry]]:
        """Fetching what was missed reads the whole index, with the ids that have ended."""
        store = self._store
        self._started, self._before = await store.now(), await self._marks()
        coverage = await store.read("inspect.index_coverage")
        states = [self._state] if self._state else walks.FLOW
        async for page in walks.in_order(store, states, EVERYTHING, envelopes=True):
            yield await self._new_among(page)
        self.is_sure = await self._marks() == self._before
        if fetches_missed and not self.is_sure:
            async for page in self._missed():
                yield page
            is_current, is_indexed, _ = coverage
            is_unchanged = await store.read("inspect.index_coverage") == coverage
            self.is_sure = bool(is_current and is_indexed and is_unchanged)

    async def _marks(self) -> dict[str, Any]:
        """Differs after any move. The list's two ends show those of PHP, which counts nothing."""
        store, counts = self._store, await summary(self._store)
        ends = await store.transport.each([("LINDEX", store.keys.pending, end) for end in (0, -1)])
        return {
            **counts.counters,
            "counts": [getattr(counts, state) for state in walks.FLOW],
            "ends": ends,
        }

    def _note(self, entry: Entry) -> Entry:
        self._ids.add((entry.message.id or "").encode())
        self._contents.add(_content(entry))
        return entry

    async def _new_among(self, page: list[Entry]) -> list[Entry]:
        new: list[Entry] = []
        has_moved = None  # asked at most once a page

        async def moved() -> bool:
            nonlocal has_moved
            has_moved = await self._marks() != self._before if has_moved is None else has_moved
            return has_moved

        missed = await self._missed_ahead(page)
        for entry in page:
            id = entry.message.id
            new += map(self._note, missed.pop(entry.ahead, ()))
            if id is None:  # an unreadable entry moves only to the quarantine
                if entry.message.state != State.QUARANTINED:
                    self._unreadable.add(entry.envelope)
                elif self._unreadable.take(entry.envelope) and await moved():
                    continue
                new.append(entry)
            elif id.encode() in self._ids and await moved():
                self._met_again.add(id)  # or it is a second message with that id
            else:
                new.append(self._note(entry))
        return new

    async def _missed_ahead(self, page: list[Entry]) -> dict[str, list[Entry]]:
        """By id, the messages that the walk has missed and that come before these in their key."""
        ahead = {entry.ahead for entry in page if entry.ahead}
        ahead -= {entry.message.id for entry in page}
        ids = {id for id in ahead if id.encode() not in self._ids}
        return _by_id(await self._unmet(ids)) if ids else {}

    async def _missed(self) -> AsyncIterator[list[Entry]]:
        letters = _LETTERS.get(self._state, b"c") if self._state else b"pbdcfq"
        ids, behind = self._met_again, list[Entry]()
        async for page in index_records.live(self._store):
            for id, record in page:
                places = sum(place[:1] in letters for place in record.places)
                if places and places > self._ids.count(id):
                    ids.add(text(id))
        listed = sorted(ids)
        for first in range(0, len(listed), lookup.SHORT_BATCH):
            found = await self._unmet(set(listed[first : first + lookup.SHORT_BATCH]))
            behind += (entry for entry in found if entry.message.behind)
            yield [entry for entry in found if not entry.message.behind]
        yield sorted(behind, key=lambda entry: entry.ticket)

    async def _unmet(self, ids: Set[str]) -> list[Entry]:
        """The messages of these ids that have not been met, apart from new ones."""
        found = await lookup.find(self._store, ids, envelopes=True)
        found = await lookup.only(self._store, self._state, found) if self._state else found
        edited = (await summary(self._store)).counters["edited"] != self._before["edited"]
        now, unmet = await self._store.now(), list[Entry]()
        for id, entries in _by_id(found).items():
            surplus = len(entries) - self._ids.count(id.encode())
            for entry in (each for each in entries if not self._contents.take(_content(each))):
                published = entry.message.published_at
                published_ms = published.timestamp() * 1000 if published else 0
                # Without an edit, other content under a known id means another message.
                is_another = surplus > 0 or (not edited and published_ms <= self._started - 1000)
                if is_another and not self._started < published_ms <= now:
                    unmet.append(entry)
                    surplus -= 1
        return unmet


def _by_id(entries: list[Entry]) -> dict[str, list[Entry]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.message.id or "", []).append(entry)
    return groups


def _content(entry: Entry) -> bytes:
    """The envelope, without what a move adds at its end."""
    data = entry.envelope
    marks = None if data[-2:-1] in b"}]" else _marks_at_the_end(data, max(0, len(data) - 128))
    return data[: marks.start()] if marks else data[:-1]
