"""What is kept about an id. lua/lib/history/outcomes.lua keeps it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from qctl.connection.store import Store, text
from qctl.format import index_record
from qctl.format.entry import Entry
from qctl.format.index_record import Record


class Kept(NamedTuple):
    """`outcome` is that of a tracked message, and empty for any other.

    `woken_from_ms` is the server's time, if a wait will be woken by the message's end.
    """

    queue_tracks: bool
    tracks_all: bool
    record: Record
    outcome: dict[str, Any]
    result: bytes | None
    woken_from_ms: int | None
    may_read_messages: bool


async def read(store: Store, id: str, is_wait: bool = False, is_live: bool = False) -> Kept:
    tracks, tracks_all, stored, outcome, result, woken_from_ms, may_read = await store.read(
        "inspect.outcome", id.encode(), 2 if is_live else int(is_wait)
    )
    parsed = json.loads(text(outcome), strict=False) if outcome else {}
    return Kept(
        tracks == 1,
        tracks_all == 1,
        index_record.parse(stored),
        parsed,
        result,
        woken_from_ms,
        may_read == 1,
    )


async def marked(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """These entries, with `is_tracked` set."""
    fields = [f"state:{entry.message.id or ''}".encode() for entry in entries]
    records = await store.ask("HMGET", store.keys.part("outcomes"), *fields) if fields else []
    return [e._replace(is_tracked=bool(r)) for e, r in zip(entries, records, strict=True)]
