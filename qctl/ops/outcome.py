"""What is kept about an id. lua/lib/outcomes.lua keeps it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from qctl.connection.store import Store, text
from qctl.format.entry import Entry


class Kept(NamedTuple):
    """`record` is the outcome of a tracked message, and empty for any other."""

    queue_tracks: bool
    tracks_all: bool
    id_record: bytes | None
    record: dict[str, Any]
    result: bytes | None


async def read(store: Store, id: str, is_wait: bool = False) -> Kept:
    tracks, tracks_all, id_record, record, result = await store.read(
        "inspect.outcome", id.encode(), int(is_wait)
    )
    parsed = json.loads(text(record), strict=False) if record else {}
    return Kept(tracks == 1, tracks_all == 1, id_record, parsed, result)


async def id_records(store: Store, ids: Sequence[str]) -> list[bytes | None]:
    """For up to a batch of ids."""
    fields = [id.encode() for id in ids]
    return list(await store.ask("HMGET", store.keys.part("ids"), *fields)) if ids else []


def published_ms(id_record: bytes | None) -> int:
    time = (id_record or b"").rpartition(b" ")[2]
    return int(time) if time.isdigit() and len(time) < 20 else 0


async def marked(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """These entries, with `is_tracked` set."""
    fields = [f"state:{entry.message.id or ''}".encode() for entry in entries]
    records = await store.ask("HMGET", store.keys.part("outcomes"), *fields) if fields else []
    return [e._replace(is_tracked=bool(r)) for e, r in zip(entries, records, strict=True)]
