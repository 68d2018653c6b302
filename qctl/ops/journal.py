"""Reads a queue's journal. lua/lib/journal.lua writes it."""

import json
from collections.abc import AsyncIterator, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from qctl.connection.store import Store, text
from qctl.format import checks
from qctl.models import moment
from qctl.ops import outcome
from qctl.ops.filters import Filter

TRIMMED = "trimmed"  # no event, but the place from which on the journal is whole

_PAGE = 100  # entries


@dataclass(frozen=True, slots=True)
class Event:
    """`owner` held the claim or, as USER@HOST, gave the command."""

    time: datetime
    queue: str
    event: str
    id: str | None = None
    attempt: int | None = None
    owner: str | None = None
    reason: str | None = None


class Reader:
    """Each call of `events` goes on to what is then the last entry."""

    def __init__(self, store: Store, wanted: Filter) -> None:
        """Only the ids and the start of the filter apply. It must be anchored."""
        self._store = store
        self._ids = wanted.ids
        since = wanted.since.timestamp() if isinstance(wanted.since, datetime) else 0
        self._after = max(0, round(since * 1000) - 1), 2**64 - 1

    async def events(self) -> AsyncIterator[Event]:
        last, entries = b"+", None
        while entries is None or len(entries) == _PAGE:
            first = b"(%d-%d" % self._after
            last, trimmed, entries = await self._store.read("inspect.journal", first, last, _PAGE)
            if self._after < (whole_from := _place(trimmed)):
                yield Event(_time(whole_from), self._store.name, TRIMMED)
            for entry, flat in entries:
                self._after = _place(entry)
                for event in self._unpacked(dict(zip(flat[::2], flat[1::2], strict=True))):
                    yield event

    def _unpacked(self, fields: dict[bytes, bytes]) -> Iterator[Event]:
        name, reason, operator = (text(fields.get(k, b"")) for k in (b"event", b"reason", b"owner"))
        time, queue = _time(self._after), self._store.name
        for id, attempt, owner in _messages(fields.get(b"messages", b"")) or [("", 0, "")]:
            if not self._ids or id in self._ids:
                who = operator or owner or None
                yield Event(time, queue, name, id or None, attempt or None, who, reason or None)


def _messages(packed: bytes) -> list[tuple[str, int, str]]:
    messages, attempt, owner = [], 0, ""
    with suppress(ValueError, TypeError):  # another client's entry
        for item in json.loads(text(packed), strict=False):
            if isinstance(item, str):
                messages.append((item, attempt, owner))
            else:
                attempt, owner = item
    return messages


def _place(entry: bytes) -> tuple[int, int]:
    time, _, index = entry.partition(b"-")
    return (int(time), int(index)) if time.isdigit() and index.isdigit() else (0, 0)


def _time(place: tuple[int, int]) -> datetime:
    return moment(place[0]) or datetime.fromtimestamp(0, UTC)


async def latest(store: Store, ids: Set[str]) -> dict[str, Event]:
    """The last event of each of these ids that has had any since it was published."""
    if not ids:
        return {}
    found = {event.id: event async for event in Reader(store, Filter(ids)).events() if event.id}
    known = list(found)
    for first in range(0, len(known), checks.BATCH_COUNT):
        some = known[first : first + checks.BATCH_COUNT]
        for id, record in zip(some, await outcome.id_records(store, some), strict=True):
            if found[id].time < _time((outcome.published_ms(record), 0)):
                del found[id]
    return found


async def reasons(store: Store) -> dict[tuple[str | None, int], str | None]:
    """Why each attempt that was retried had failed, by id and attempt."""
    events = Reader(store, Filter()).events()
    return {(e.id, e.attempt or 0): e.reason async for e in events if e.event == "retrying"}
