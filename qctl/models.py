"""The types that most operations share.

Any other result is defined beside its operation: a dataclass costs a command's start 1 to 2 ms.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Any, ClassVar, Literal, Protocol


class Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Encoding = Literal["json", "text", "base64"]
Payload = bytes | str | Mapping[str, Any] | list[Any] | Dataclass  # a TypedDict is a Mapping
# An id, a payload, and perhaps a key.
Outgoing = tuple[str | None, Payload] | tuple[str | None, Payload, str | None]
Duration = float | timedelta  # a number is seconds
When = datetime | Duration  # a duration is that long ago
Path = str | os.PathLike[str]
Where = Mapping[str, str | float | bool | None]  # a field's path, and its value
Progress = Callable[[int, int | None], object]  # hears how many are done, and of how many

RECLAIM_LIMIT = 500  # claims of one reclaim, unless the caller says otherwise
SWEEP_BATCH = 250  # the same for each script of a drain or a worker: it takes under 5 ms
OUTCOME_RETENTION = 86400  # seconds, unless the queue's policy says otherwise
QUARANTINE_REASON = "set aside by an operator"
UTOPIA_RECLAIM = "--older-than 1h --front"  # to suggest: longer than Appwrite's builds, in order


class State(StrEnum):
    """Where a message is. `EXPIRED` and `UNLEASED` are parts of `CLAIMED`."""

    PENDING = "pending"
    DELAYED = "delayed"
    CLAIMED = "claimed"
    EXPIRED = "expired"
    UNLEASED = "unleased"
    FAILED = "failed"
    QUARANTINED = "quarantined"


WHOLE_STATES = (State.PENDING, State.DELAYED, State.CLAIMED, State.FAILED, State.QUARANTINED)
# What a listing takes: those, and what Utopia's workers hold.
UTOPIA_STATES = tuple(f"utopia-{s}" for s in ("processing", "reserved", "failed", "dead", "poison"))
STATES = (*State, *UTOPIA_STATES)


class Status(StrEnum):
    """What an operation did with one message."""

    ENQUEUED = "enqueued"
    EXISTING = "existing"
    REPLACED = "replaced"
    CONFLICT = "conflict"
    RENEWED = "renewed"
    ACKED = "acked"
    FAILED = "failed"
    RETRYING = "retrying"
    RELEASED = "released"
    QUARANTINED = "quarantined"
    CANCELLED = "cancelled"
    ALREADY = "already"
    LOST = "lost"


STATUSES = {status.encode(): status for status in Status}  # as scripts name them


@dataclass(frozen=True, slots=True)
class Published:
    """The outcome of publishing one message.

    Unless the message was enqueued, `state` is that of the id's earlier message, as in a `Story`.
    """

    id: str
    status: Status
    state: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Claim:
    """One delivery of a message. `payload` is exactly the bytes that were published."""

    queue: str
    id: str
    receipt: str
    attempt: int
    published_at: datetime | None
    lease_until: datetime | None
    encoding: Encoding
    payload: bytes = field(repr=False)
    key: str | None = None

    def json(self) -> Any:
        """The payload, parsed."""
        return json.loads(self.payload)


@lru_cache(maxsize=256)
def moment(milliseconds: float) -> datetime | None:
    """A stored time. Zero, infinity and nonsense are no time."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if 0 < milliseconds < 1e14 else None
