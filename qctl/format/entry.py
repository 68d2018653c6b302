"""A message as a listing shows it, and with its stored bytes, as walks and exports pass it on."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from qctl.errors import InvalidInput
from qctl.format import envelope
from qctl.models import Encoding, State, moment

STREAMS = {State.FAILED: "failed", State.QUARANTINED: "quarantine"}


@dataclass(frozen=True, slots=True)
class Message:
    """A message as a listing shows it. Fields that do not apply to its state are None.

    `attempt` is the current delivery of a claimed message, the last of a failed or quarantined
    one, and the next of one that waits. An unreadable entry has no `id`. One that is `behind`
    comes after others of its `key`, and one that is `blocking` keeps that key from going on.

    A claimed message that was `replaced` runs once more, not before any `due_at`. Its payload is
    that of the next run.
    """

    state: str
    id: str | None
    attempt: int
    published_at: datetime | None = None
    receipt: str | None = None
    owner: str | None = None
    claimed_at: datetime | None = None
    lease_until: datetime | None = None
    due_at: datetime | None = None
    failed_at: datetime | None = None
    entry: str | None = None
    reason: str | None = None
    encoding: Encoding | None = None
    payload: bytes | None = field(default=None, repr=False)
    progress: str | None = None
    progress_at: datetime | None = None
    key: str | None = None
    behind: bool = False
    blocking: bool = False
    rejected_at: datetime | None = None  # of a delayed retry whose reason is known
    replaced: bool = False

    def json(self) -> Any:
        """The payload, parsed. A listing has it only if `payloads` were asked for."""
        if self.payload is None:
            raise InvalidInput("this message was listed without its payload", "Pass payloads=True.")
        return json.loads(self.payload)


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
    front: bool = False  # of a replaced claim: its next run has priority


def part_of(entry: Entry) -> str:
    """Where it is, as lua/lib/states/locations.lua calls that."""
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
