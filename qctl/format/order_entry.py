"""Parses order entries. An order entry records a message's position within its ordering key.

They are stored in the Redis key `tickets`. lua/lib/ordering/order_entries.lua describes them.
"""

from typing import NamedTuple

# The score in the sorted set `blocked` of an order entry whose message blocks its ordering key.
FAILED_SCORE = 1
QUARANTINED_SCORE = 2

_FIELD_COUNT = 5


class OrderEntry(NamedTuple):
    key: str  # the ordering key
    due_ms: int  # the message must not run before this time. 0 if it has no delay.
    front: bool  # whether the message goes to the front of the queue when its turn comes
    id: str


def parse(stored: bytes) -> OrderEntry:
    """Parse an order entry. The fields that a damaged entry lacks count as empty."""
    fields = stored.decode(errors="replace").split("\t", _FIELD_COUNT - 1)
    fields += [""] * (_FIELD_COUNT - len(fields))
    key, _number, due, front, id = fields
    return OrderEntry(key, int(due) if due.isdecimal() else 0, front == "1", id)
