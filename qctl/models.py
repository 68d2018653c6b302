"""The types that most operations share.

Every command imports this module, and each dataclass adds 1 to 2 ms to the start-up time. So any
other result type is defined in the module of its operation.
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
    """An instance of any dataclass."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


Encoding = Literal["json", "text", "base64"]
Payload = bytes | str | Mapping[str, Any] | list[Any] | Dataclass  # a TypedDict is a Mapping
# One message for `publish_many`: an id, a payload, and optionally an ordering key.
OutgoingMessage = tuple[str | None, Payload] | tuple[str | None, Payload, str | None]
Duration = float | timedelta  # a number is seconds
TimeOrAge = datetime | Duration  # a duration means that long ago
FilePath = str | os.PathLike[str]
FieldValues = Mapping[str, str | float | bool | None]  # by path, as in {"user.id": 42}
# Called with the number of items done so far, and the total (None if the total is unknown).
ProgressCallback = Callable[[int, int | None], object]

RECLAIM_LIMIT = 500  # the default number of claims that one `reclaim` takes back
SWEEP_BATCH = 200  # claims per sweep of a drain or a worker; such a sweep takes under 5 ms
OUTCOME_RETENTION = 86400  # seconds; the default of a queue's policy
# A tick that is this late counts as missed, and its schedule as overdue. That leaves time for a
# deploy, and for a drain that cron runs every minute.
MISSED_AFTER_SECONDS = 90
QUARANTINE_REASON = "set aside by an operator"
# The flags that hints suggest for `qctl utopia reclaim`. An hour is longer than Appwrite's builds
# take, and --front keeps the messages in their order.
UTOPIA_RECLAIM_FLAGS = "--older-than 1h --front"


class State(StrEnum):
    """The state of a message. `EXPIRED` and `UNLEASED` are subsets of `CLAIMED`."""

    PENDING = "pending"
    DELAYED = "delayed"
    CLAIMED = "claimed"
    EXPIRED = "expired"
    UNLEASED = "unleased"
    FAILED = "failed"
    QUARANTINED = "quarantined"


# Every message is in exactly one of these states.
MAIN_STATES = (State.PENDING, State.DELAYED, State.CLAIMED, State.FAILED, State.QUARANTINED)
# The state names for the messages that utopia-php/queue workers keep in Redis keys of their own.
UTOPIA_STATES: tuple[str, ...] = (
    "utopia-processing",
    "utopia-reserved",
    "utopia-failed",
    "utopia-dead",
    "utopia-poison",
)
# Every state name that a listing accepts.
LISTABLE_STATES = (*State, *UTOPIA_STATES)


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


# Converts a status in a Lua script's reply to a `Status`.
STATUS_BY_REPLY = {status.encode(): status for status in Status}


@dataclass(frozen=True, slots=True)
class Published:
    """The outcome of publishing one message.

    If the id had been published before, `state` is the state of that earlier message, with the
    same values as in `Queue.status`. It is None when the status is "enqueued".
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
    traceparent: str | None = None

    def json(self) -> Any:
        """Return the payload, parsed as JSON."""
        return json.loads(self.payload)


_MAX_TIMESTAMP_MS = 1e14  # in the year 5138


@lru_cache(maxsize=256)
def datetime_from_ms(milliseconds: float) -> datetime | None:
    """Convert a stored Unix time to a datetime. Zero and out-of-range values give None."""
    if 0 < milliseconds < _MAX_TIMESTAMP_MS:
        return datetime.fromtimestamp(milliseconds / 1000, UTC)
    return None
