"""The types of arguments and results."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Any, Literal

from qctl.errors import InvalidInput

Encoding = Literal["json", "text", "base64"]
Payload = bytes | str | Mapping[str, Any] | list[Any]  # a TypedDict is a Mapping, and no dict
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
    """The outcome of publishing one message."""

    id: str
    status: Status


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


@dataclass(frozen=True, slots=True)
class Message:
    """A message as a listing shows it. Fields that do not apply to its state are None.

    `attempt` is the current delivery of a claimed message, the last of a failed or quarantined
    one, and the next of one that waits. An unreadable entry has no `id`. One that is `behind`
    comes after others of its `key`, and one that is `blocking` keeps that key from going on.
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

    def json(self) -> Any:
        """The payload, parsed. A listing has it only if `payloads` were asked for."""
        if self.payload is None:
            raise InvalidInput("this message was listed without its payload", "Pass payloads=True.")
        return json.loads(self.payload)


@dataclass(frozen=True, slots=True)
class Blocked:
    """A key, and the failed or quarantined message that blocks it."""

    key: str
    id: str
    state: str


@dataclass(frozen=True, slots=True)
class Summary:
    """A queue's counts at one instant. A counter that is not a number is None.

    `idle_seconds` is the time since a consumer last claimed, settled or told of progress, or None
    if none is known to have. `served` is whether any is there, be it a worker or not.

    `behind` is the part of `pending` that waits behind a key. `blocked` names the first of the
    `blocked_keys`. `held_keys` wait for a removal to end or its job to stop, and `stranded_keys`
    for a message that another client has taken. `limited_by` is "max-running" or "rate".
    """

    queue: str
    pending: int
    delayed: int
    claimed: int
    expired: int
    unleased: int
    failed: int
    quarantined: int
    paused: bool
    oldest_pending_seconds: float | None
    oldest_expired_seconds: float | None
    oldest_expired_owner: str | None
    oldest_unleased_seconds: float | None
    oldest_unleased_owner: str | None
    ids: int
    inconsistent: int
    counters: Mapping[str, int | None]
    exists: bool
    workers: int = 0
    due: int = 0
    moving: int = 0
    oldest_due_seconds: float | None = None
    oldest_claim_seconds: float | None = None
    oldest_claim_owner: str | None = None
    idle_seconds: float | None = None
    served: bool = False
    behind: int = 0
    blocked_keys: int = 0
    blocked: tuple[Blocked, ...] = ()
    held_keys: int = 0
    stranded_keys: int = 0
    limited_by: str | None = None
    oldest_moving_seconds: float | None = None

    @property
    def runnable(self) -> int:
        """How many messages wait for nothing but a consumer."""
        return self.pending - self.behind + self.due


@dataclass(frozen=True, slots=True)
class Policy:
    """A queue's settings. Times are seconds, and an `id_retention` of infinity is for ever."""

    max_attempts: int
    backoff: tuple[float, float]
    id_retention: float
    paused: bool
    track: bool = False
    outcome_retention: float = OUTCOME_RETENTION
    format: int = 1
    features: tuple[str, ...] = ()
    on_key_failure: Literal["block", "skip"] = "block"
    max_running: int | None = None
    rate: str | None = None
    burst: int = 1


@dataclass(frozen=True, slots=True)
class Reclaimed:
    """The outcome of a reclaim or a drain.

    Only a reclaim lists the `ids` that it requeued. `repaired` counts index entries that were
    rebuilt after a key was lost, `moved` the messages that it delivered from the outbox,
    `promoted` the delayed ones that were due, and `freed_keys` the keys that were stranded.
    """

    reclaimed: int = 0
    quarantined: int = 0
    remaining: int = 0
    unleased: int = 0
    ids: tuple[str, ...] = ()
    repaired: int = 0
    moved: int = 0
    promoted: int = 0
    freed_keys: int = 0


@dataclass(frozen=True, slots=True)
class Retried:
    """The outcome of a retry.

    `remaining` are all that are left in that state, `skipped` the unreadable ones that were
    passed over, and `missing` the ids or entries that were asked for and not found.
    """

    retried: int = 0
    remaining: int = 0
    skipped: int = 0
    missing: tuple[str, ...] = ()


@lru_cache(maxsize=256)
def moment(milliseconds: float) -> datetime | None:
    """A stored time. Zero, infinity and nonsense are no time."""
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if 0 < milliseconds < 1e14 else None
