"""Reads a queue's journal. lua/lib/history/write_journal.lua writes it."""

import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from qctl.connection.store import Store, text
from qctl.models import moment
from qctl.storage.filters import Filter

TRIMMED = "trimmed"  # no event, but the place from which on the journal is whole

_PAGE = 100  # entries
_LONG_PAGE = 5000  # for a search by id, which would otherwise take a script for each page
_is_plain = re.compile(r"[-A-Za-z0-9_.:@#]+").fullmatch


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
        # An id that JSON has no need to escape can be looked for without decoding an entry.
        only_id = next(iter(wanted.ids)) if len(wanted.ids) == 1 else ""
        self._needle = only_id.encode() if _is_plain(only_id) else b""
        since = wanted.since.timestamp() if isinstance(wanted.since, datetime) else 0
        self._after = max(0, round(since * 1000) - 1), 2**64 - 1

    async def events(self) -> AsyncIterator[Event]:
        last, count, entries = b"+", _PAGE, None
        while entries is None or len(entries) == count:
            first = b"(%d-%d" % self._after
            if self._ids and entries:
                key, count = self._store.keys.part("journal"), _LONG_PAGE
                entries = await self._store.ask("XRANGE", key, first, last, "COUNT", count)
                trimmed = await self._store.ask(
                    "HGET", self._store.keys.part("meta"), "journal_trimmed"
                )
            else:
                last, trimmed, entries = await self._store.read(
                    "inspect.journal", first, last, count
                )
            if self._after < (whole_from := _place(trimmed or b"")):
                yield Event(_time(whole_from), self._store.name, TRIMMED)
            for entry, flat in entries:
                self._after = _place(entry)
                if self._needle and self._needle not in flat[-1]:
                    continue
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


async def reasons(store: Store) -> dict[tuple[str | None, int], str | None]:
    """Why each attempt that was retried had failed, by id and attempt."""
    events = Reader(store, Filter()).events()
    return {(e.id, e.attempt or 0): e.reason async for e in events if e.event == "retrying"}
