"""Reads a queue's journal, which lua/lib/history/write_journal.lua writes.

The journal is a Redis stream. One stream entry covers all the messages of one script, and this
module turns it into one event for each message.
"""

import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from qctl.connection.store import Store, decode_text, pairs_of
from qctl.models import datetime_from_ms
from qctl.storage.filters import Filter

# The name of a pseudo-event that stands where earlier entries have been trimmed away.
TRIMMED = "trimmed"

_PAGE_ENTRIES = 100
# A search by id reads the whole journal, so after its first page it uses a few large XRANGEs.
_SEARCH_PAGE_ENTRIES = 5000
_MAX_SEQUENCE = 2**64 - 1  # the highest second half of a stream entry id
_needs_no_json_escapes = re.compile(r"[-A-Za-z0-9_.:@#]+").fullmatch

_EntryId = tuple[int, int]  # a stream entry id: the time in ms, and a sequence number


@dataclass(frozen=True, slots=True)
class JournalEvent:
    """One event of one message. `owner` is the claim's owner, or the operator as USER@HOST."""

    time: datetime
    queue: str
    event: str
    id: str | None = None
    attempt: int | None = None
    owner: str | None = None
    reason: str | None = None


class JournalReader:
    """A cursor in the journal. Call `events` again to get the events that are new since then."""

    def __init__(self, store: Store, message_filter: Filter) -> None:
        """Only the filter's `ids` and `since` apply. `since` must be an absolute time."""
        self._store = store
        self._ids = message_filter.ids
        # If a single id appears unchanged in JSON, most entries can be skipped without parsing.
        single_id = next(iter(message_filter.ids)) if len(message_filter.ids) == 1 else ""
        self._required_text = single_id.encode() if _needs_no_json_escapes(single_id) else b""
        since = (
            message_filter.since.timestamp() if isinstance(message_filter.since, datetime) else 0
        )
        self._cursor: _EntryId = max(0, round(since * 1000) - 1), _MAX_SEQUENCE

    async def events(self) -> AsyncIterator[JournalEvent]:
        """Yield the events after the cursor, up to the entry that is the last one at this call."""
        store = self._store
        last = b"+"  # the first reply replaces this with the journal's last entry
        count = _PAGE_ENTRIES
        entries = None
        while entries is None or len(entries) == count:
            first = b"(%d-%d" % self._cursor
            if self._ids and entries:
                count = _SEARCH_PAGE_ENTRIES
                key = store.keys.part("journal")
                entries = await store.run_command("XRANGE", key, first, last, "COUNT", count)
                trimmed = await store.run_command(
                    "HGET", store.keys.part("meta"), "journal_trimmed"
                )
            else:
                last, trimmed, entries = await store.read("inspect.journal", first, last, count)
            trimmed_before = _parse_entry_id(trimmed or b"")
            if self._cursor < trimmed_before:
                yield JournalEvent(_time_of(trimmed_before), store.name, TRIMMED)
            for entry_id, flat in entries:
                self._cursor = _parse_entry_id(entry_id)
                messages_field = flat[-1]
                if self._required_text and self._required_text not in messages_field:
                    continue
                for event in self._events_of(self._cursor, dict(pairs_of(flat))):
                    yield event

    def _events_of(self, entry_id: _EntryId, fields: dict[bytes, bytes]) -> Iterator[JournalEvent]:
        time = _time_of(entry_id)
        name = decode_text(fields.get(b"event", b""))
        reason = decode_text(fields.get(b"reason", b""))
        operator = decode_text(fields.get(b"owner", b""))
        # An entry without messages, such as a pause, still gives one event.
        messages = _parse_messages(fields.get(b"messages", b"")) or [("", 0, "")]
        for id, attempt, owner in messages:
            if not self._ids or id in self._ids:
                yield JournalEvent(
                    time=time,
                    queue=self._store.name,
                    event=name,
                    id=id or None,
                    attempt=attempt or None,
                    owner=operator or owner or None,
                    reason=reason or None,
                )


def _parse_messages(stored: bytes) -> list[tuple[str, int, str]]:
    """Return the id, the attempt and the owner of each message of an entry.

    `stored` is a JSON array of ids, in which a pair [attempt, owner] applies to the ids after it.
    """
    messages = []
    attempt = 0
    owner = ""
    with suppress(ValueError, TypeError):  # another client may have written the entry
        for item in json.loads(decode_text(stored), strict=False):
            if isinstance(item, str):
                messages.append((item, attempt, owner))
            else:
                attempt, owner = item
    return messages


def _parse_entry_id(entry_id: bytes) -> _EntryId:
    time, _, sequence = entry_id.partition(b"-")
    return (int(time), int(sequence)) if time.isdigit() and sequence.isdigit() else (0, 0)


def _time_of(entry_id: _EntryId) -> datetime:
    time_ms, _ = entry_id
    return datetime_from_ms(time_ms) or datetime.fromtimestamp(0, UTC)


async def retry_reasons(store: Store) -> dict[tuple[str | None, int], str | None]:
    """The reason for each failure that led to a retry, by id and attempt."""
    return {
        (event.id, event.attempt or 0): event.reason
        async for event in JournalReader(store, Filter()).events()
        if event.event == "retrying"
    }
