"""Reads every message of a live queue exactly once, for an export or an import.

The problem: a walk reads one state at a time. A message that changes its state meanwhile can be
read twice, or can slip into a state that has already been read.

The approach:

1. Walk the states, and remember a hash of each id and of each envelope.
2. If an id appears again and the queue has changed, skip the message. It has probably moved.
3. If the queue has changed by the end, read the whole index. Fetch by id the messages that step 1
   has missed, and those that step 2 has skipped although they were distinct messages with one id.

This covers each message that exists from the start of the walk to its end, as long as only qctl
moves messages. Other clients do not update the index.
"""

import re
from collections.abc import AsyncIterator, Set
from typing import Any

from qctl.connection.store import Store, decode_text
from qctl.format.entry import Entry
from qctl.models import State
from qctl.storage import index_records, lookup, walks
from qctl.storage.compact_set import CompactMultiset
from qctl.storage.filters import MATCH_ALL
from qctl.storage.summary import read_summary

# The members that scripts append to an envelope when they move it, and the closing brace.
_find_appended_members = re.compile(
    rb'(?:,"(?:ready_at|rejected_attempt|attempts)":[0-9]+)*\}$'
).search
_MAX_APPENDED_BYTES = 128
_TIMESTAMP_RESOLUTION_MS = 1000  # an envelope's timestamp is in whole seconds

# The letters with which the index's locations begin, for each state. None stands for all states.
_LOCATION_LETTERS = {
    None: b"pbdcfq",
    State.PENDING: b"pb",
    State.DELAYED: b"d",
    State.CLAIMED: b"c",
    State.EXPIRED: b"c",
    State.UNLEASED: b"c",
    State.FAILED: b"f",
    State.QUARANTINED: b"q",
}


class CompleteWalk:
    """Walks one state, or by default all. The messages of each ordering key come in their order.

    After the walk, `is_complete` is false if a message may have been missed. That is when the queue
    has changed, and a client that does not update the index may have caused some of the change.
    """

    def __init__(self, store: Store, state: State | None = None) -> None:
        self.is_complete = False
        self._store = store
        self._state = state
        self._seen_ids = CompactMultiset()
        self._seen_contents = CompactMultiset()
        self._seen_unreadable = CompactMultiset()  # envelopes outside the quarantine
        self._skipped_ids: set[str] = set()

    async def pages(self, fetch_missed: bool = True) -> AsyncIterator[list[Entry]]:
        """Yield entries with their envelopes.

        `fetch_missed=False` leaves out step 3, which reads every id that the queue still keeps.
        """
        store = self._store
        self._started_ms = await store.now_ms()
        self._initial_snapshot = await self._snapshot()
        coverage = await store.read("inspect.index_coverage")
        states = [self._state] if self._state else walks.STATES_IN_FLOW_ORDER
        async for page in walks.pages_in_key_order(store, states, MATCH_ALL, with_envelopes=True):
            yield await self._without_repeats(page)
        self.is_complete = not await self._has_queue_changed()
        if fetch_missed and not self.is_complete:
            async for page in self._missed_pages():
                yield page
            is_current_format, is_all_indexed, _ = coverage
            # The coverage changes when another client pushes or pops a pending entry.
            is_same_coverage = await store.read("inspect.index_coverage") == coverage
            self.is_complete = bool(is_current_format and is_all_indexed and is_same_coverage)

    async def _snapshot(self) -> dict[str, Any]:
        """Values that differ after any message has moved.

        PHP workers update no counters, so the two ends of the pending list are included.
        """
        store = self._store
        counts = await read_summary(store)
        ends = await store.transport.run_pipelined(
            [("LINDEX", store.keys.pending, end) for end in (0, -1)]
        )
        return {
            **counts.counters,
            "counts": [getattr(counts, state) for state in walks.STATES_IN_FLOW_ORDER],
            "ends": ends,
        }

    async def _has_queue_changed(self) -> bool:
        return await self._snapshot() != self._initial_snapshot

    def _remember(self, entry: Entry) -> Entry:
        self._seen_ids.add((entry.message.id or "").encode())
        self._seen_contents.add(_stable_content(entry))
        return entry

    async def _without_repeats(self, page: list[Entry]) -> list[Entry]:
        """Drop the entries that were seen in an earlier state, and insert missed predecessors."""
        cached_has_changed = None

        async def has_changed() -> bool:  # asks Redis at most once for each page
            nonlocal cached_has_changed
            if cached_has_changed is None:
                cached_has_changed = await self._has_queue_changed()
            return cached_has_changed

        new: list[Entry] = []
        predecessors = await self._missed_predecessors(page)
        for entry in page:
            id = entry.message.id
            new += map(self._remember, predecessors.pop(entry.predecessor_id, ()))
            if id is None:
                # An unreadable entry is known by its bytes, and can only move to the quarantine.
                if entry.message.state != State.QUARANTINED:
                    self._seen_unreadable.add(entry.envelope)
                elif self._seen_unreadable.remove_one(entry.envelope) and await has_changed():
                    continue
                new.append(entry)
            elif id.encode() in self._seen_ids and await has_changed():
                # This could also be a second message with the same id, so step 3 checks the id.
                self._skipped_ids.add(id)
            else:
                new.append(self._remember(entry))
        return new

    async def _missed_predecessors(self, page: list[Entry]) -> dict[str, list[Entry]]:
        """Fetch the unseen messages that come directly before this page's in their ordering keys.

        They cannot wait for step 3, because they must be yielded before their successors.
        """
        predecessor_ids = {entry.predecessor_id for entry in page if entry.predecessor_id}
        predecessor_ids -= {entry.message.id for entry in page}
        unseen_ids = {id for id in predecessor_ids if id.encode() not in self._seen_ids}
        return _group_by_id(await self._fetch_unseen(unseen_ids)) if unseen_ids else {}

    async def _missed_pages(self) -> AsyncIterator[list[Entry]]:
        """Step 3: fetch each id that has more live messages than were seen. Successors are last."""
        letters = _LOCATION_LETTERS[self._state]
        ids = set(self._skipped_ids)
        async for page in index_records.live_pages(self._store):
            for id, record in page:
                live_count = sum(1 for location in record.locations if location[:1] in letters)
                if live_count and live_count > self._seen_ids.count(id):
                    ids.add(decode_text(id))
        sorted_ids = sorted(ids)
        successors: list[Entry] = []
        for start in range(0, len(sorted_ids), lookup.SMALL_CHUNK_COUNT):
            found = await self._fetch_unseen(
                set(sorted_ids[start : start + lookup.SMALL_CHUNK_COUNT])
            )
            successors += (entry for entry in found if entry.message.behind)
            yield [entry for entry in found if not entry.message.behind]
        yield sorted(successors, key=lambda entry: entry.order_entry)

    async def _fetch_unseen(self, ids: Set[str]) -> list[Entry]:
        """Fetch the unseen messages with these ids, except those published during the walk."""
        found = await lookup.find(self._store, ids, with_envelopes=True)
        if self._state:
            found = await lookup.filter_by_state(self._store, self._state, found)
        edit_count = (await read_summary(self._store)).counters["edited"]
        has_edits = edit_count != self._initial_snapshot["edited"]
        now = await self._store.now_ms()
        unseen: list[Entry] = []
        for id, entries in _group_by_id(found).items():
            surplus = len(entries) - self._seen_ids.count(id.encode())
            for entry in entries:
                if self._seen_contents.remove_one(_stable_content(entry)):
                    continue
                # The content is unseen. This is a different message if the id has more messages
                # than were seen, or if no edit and no new publish can explain the content.
                published_ms = entry.published_ms
                predates_walk = published_ms <= self._started_ms - _TIMESTAMP_RESOLUTION_MS
                is_different = surplus > 0 or (predates_walk and not has_edits)
                is_new = self._started_ms < published_ms <= now
                if is_different and not is_new:
                    unseen.append(entry)
                    surplus -= 1
        return unseen


def _group_by_id(entries: list[Entry]) -> dict[str, list[Entry]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.message.id or "", []).append(entry)
    return groups


def _stable_content(entry: Entry) -> bytes:
    """The part of the envelope that stays the same when the message changes its state."""
    data = entry.envelope
    if data[-2:-1] in b"}]":  # the payload is the last member, so nothing has been appended
        return data[:-1]
    appended = _find_appended_members(data, max(0, len(data) - _MAX_APPENDED_BYTES))
    return data[: appended.start()] if appended else data[:-1]
