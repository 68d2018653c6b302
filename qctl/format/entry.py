"""A message together with its stored bytes, as listings and export files pass it around."""

from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from qctl.format import envelope
from qctl.models import Message, State, moment

STREAMS = {State.FAILED: "failed", State.QUARANTINED: "quarantine"}


class Entry(NamedTuple):
    """A message, and what a script needs in order to find it again."""

    message: Message
    handle: Any  # pending: its depth; otherwise its ticket, token, receipt or entry id
    envelope: bytes  # empty if it was not asked for
    size: int  # of the envelope; 0 if that is gone
    readable: bool = True
    origin: bytes = b""  # the entry id that it had before an import or an edit
    is_tracked: bool = False  # known only to an export
    ticket: bytes = b""  # of a follower, and of a failed or quarantined message that keeps its turn
    ahead: str = ""  # the id on the ticket before that, unless its message is gone


def part_of(entry: Entry) -> str:
    """Where it is, as lua/lib/places.lua calls that."""
    state = State(entry.message.state)
    if state is State.PENDING and entry.ticket:
        return "followers"
    return "claimed" if entry.message.receipt else STREAMS.get(state, state.value)


def waiting(state: str, handle: object, data: bytes, due_at: datetime | None = None) -> Entry:
    """The entry of a message that only its envelope describes."""
    try:
        id, timestamp, attempts, _, _, key = envelope.parse(data)
    except envelope.Unreadable as problem:
        message = Message(state, None, 0, due_at=due_at, reason=f"unreadable: {problem}")
        return Entry(message, handle, data, len(data), readable=False)
    message = Message(state, id, attempts + 1, moment(timestamp * 1000), due_at=due_at, key=key)
    return Entry(message, handle, data, len(data))


def with_payload(message: Message, data: bytes) -> Message:
    """Add the payload. That of an unreadable entry is the whole of what is stored."""
    try:
        parsed = envelope.parse(data)
    except envelope.Unreadable:
        return replace(message, encoding="base64", payload=data)
    return replace(message, encoding=parsed.encoding, payload=parsed.payload)
