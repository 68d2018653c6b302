"""The two views of a stored message.

`Message` is the public view, which a listing returns. `Entry` is internal: it adds the stored bytes
and the location, which an export or a removal needs.
"""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from qctl.errors import InvalidInput
from qctl.format import envelope
from qctl.format.index_record import IndexRecord
from qctl.models import Encoding, State, datetime_from_ms

# The Redis stream that stores the dead letters of each state.
DEAD_LETTER_STREAMS = {State.FAILED: "failed", State.QUARANTINED: "quarantine"}


@dataclass(frozen=True, slots=True)
class Message:
    """A message as a listing shows it. Fields that do not apply to its state are None.

    `attempt` is the current attempt of a claimed message, the last attempt of a failed or
    quarantined message, and the next attempt of a pending or delayed message. An unreadable
    message has no `id`.

    `key` is the ordering key. `behind` is true if an earlier message of that key comes first.
    `blocking` is true for a failed or quarantined message that stops the later messages of its key.

    A claimed message that was `replaced` runs once more, but not before `due_at` if that is set.
    Its payload is the payload of that next run.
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
    rejected_at: datetime | None = None  # set for a delayed retry whose reason is known
    replaced: bool = False

    def json(self) -> Any:
        """Parse the payload as JSON. The message must have been listed with `payloads=True`."""
        if self.payload is None:
            raise InvalidInput("this message was listed without its payload", "Pass payloads=True.")
        return json.loads(self.payload)


class Entry(NamedTuple):
    """A message, together with what a script needs in order to find that message again."""

    message: Message
    # For a message in the pending list: its depth, which is its distance from the front.
    # For any other: its order entry, delay token, receipt or stream entry id.
    handle: Any
    envelope: bytes  # empty if the caller did not ask for envelopes
    size: int  # the envelope's length in bytes, or 0 if the envelope is missing from Redis
    readable: bool = True
    # The stream entry id that a dead letter had before an import, a move or an edit changed it.
    original_entry_id: bytes = b""
    is_tracked: bool = False  # set only by `outcomes.with_tracked_flags`, for an export or a backup
    # The order entry of a successor, or of a dead letter that keeps its turn in its ordering key.
    order_entry: bytes = b""
    # The id of the previous message of the same ordering key. Empty if that message is gone.
    predecessor_id: str = ""
    front: bool = False  # for a replaced claim: whether its next run has priority
    index_record: IndexRecord | None = None  # set only for an export or a backup with batches

    @property
    def published_ms(self) -> float:
        """The time of the publish, or 0 if that is unknown."""
        time = self.message.published_at
        return time.timestamp() * 1000 if time else 0


def queue_part_of(entry: Entry) -> str:
    """The part of the queue that stores this message, as lua/lib/states/locations.lua names it."""
    state = State(entry.message.state)
    if state is State.PENDING and entry.order_entry:
        return "followers"
    if entry.message.receipt:
        return "claimed"
    return DEAD_LETTER_STREAMS.get(state, state.value)


def entry_from_envelope(
    state: str, handle: object, data: bytes, due_at: datetime | None = None
) -> Entry:
    """Build the entry of a message that is stored as a bare envelope, such as a pending one."""
    try:
        id, timestamp, attempts, _, _, key, _ = envelope.parse(data)
    except envelope.UnreadableEnvelope as problem:
        message = Message(state, id=None, attempt=0, due_at=due_at, reason=f"unreadable: {problem}")
        return Entry(message, handle, data, len(data), readable=False)
    message = Message(
        state, id, attempts + 1, datetime_from_ms(timestamp * 1000), due_at=due_at, key=key
    )
    return Entry(message, handle, data, len(data))


def with_payload(message: Message, data: bytes) -> Message:
    """Add the payload from the envelope `data`. An unreadable envelope is itself the payload."""
    try:
        parsed = envelope.parse(data)
    except envelope.UnreadableEnvelope:
        return replace(message, encoding="base64", payload=data)
    return replace(message, encoding=parsed.encoding, payload=parsed.payload)
