"""Reads an id's index record, together with the outcome and the result of a tracked message.

lua/lib/history/outcomes.lua stores the outcomes.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from qctl.connection.store import Store, decode_text
from qctl.format import index_record
from qctl.format.entry import Entry
from qctl.format.index_record import IndexRecord

# The modes of lua/inspect/outcome.lua.
_READ_ONLY = 0
_WAIT = 1
_WAIT_FOR_LIVE_MESSAGE = 2


class IdState(NamedTuple):
    """All that a queue stores about one id, apart from its messages."""

    queue_tracks: bool  # whether the queue has ever used tracking
    tracks_all: bool  # whether its policy tracks every message
    record: IndexRecord
    outcome: dict[str, Any]  # empty unless the message is tracked
    result: bytes | None
    # If the caller is now registered to be woken when the message ends: the server's time.
    registered_at_ms: int | None
    may_read_messages: bool  # whether the caller's ACL allows a lookup of the message


async def read_id_state(
    store: Store, id: str, for_wait: bool = False, known_live: bool = False
) -> IdState:
    """Read an id's state. With `for_wait`, also ask to be woken when its message ends.

    `known_live` implies `for_wait`, and says that the caller has already seen the message live.
    """
    if known_live:
        mode = _WAIT_FOR_LIVE_MESSAGE
    elif for_wait:
        mode = _WAIT
    else:
        mode = _READ_ONLY
    tracks, tracks_all, record, outcome, result, registered_ms, may_read = await store.read(
        "inspect.outcome", id.encode(), mode
    )
    return IdState(
        queue_tracks=tracks == 1,
        tracks_all=tracks_all == 1,
        record=index_record.parse(record),
        outcome=json.loads(decode_text(outcome), strict=False) if outcome else {},
        result=result,
        registered_at_ms=registered_ms,
        may_read_messages=may_read == 1,
    )


async def with_tracked_flags(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """Return these entries, with `is_tracked` set on those that have a stored outcome."""
    if not entries:
        return []
    fields = [f"state:{entry.message.id or ''}".encode() for entry in entries]
    stored = await store.run_command("HMGET", store.keys.part("outcomes"), *fields)
    return [
        entry._replace(is_tracked=bool(outcome))
        for entry, outcome in zip(entries, stored, strict=True)
    ]
