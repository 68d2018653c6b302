"""Counts one queue's messages."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from qctl.connection.store import Store, text
from qctl.format import checks, igbinary
from qctl.format.envelope import Unreadable
from qctl.format.receipts import claimed_at
from qctl.storage import blocked_keys
from qctl.storage.blocked_keys import Blocked

COUNTERS = (
    *("published", "claimed", "acked", "rescheduled", "failed", "released"),
    *("reclaimed", "quarantined", "retried", "imported", "purged"),
    *("cancelled", "edited", "moved", "arrived"),
)
RECENT_SECONDS = 60  # for so long after its last move, a consumer that is no worker counts as there

_COUNTS = (
    *("pending", "delayed", "claimed", "expired", "unleased", "failed", "quarantined", "ids"),
    *("inconsistent", "workers", "due", "moving"),
    *("behind", "blocked_keys", "held_keys", "stranded_keys"),
)


@dataclass(frozen=True, slots=True)
class Summary:
    """A queue's counts at one instant. A counter that is not a number is None.

    `idle_seconds` is the time since a consumer last claimed, settled or told of progress, or None
    if none is known to have. `served` is whether any is there, be it a worker or not.
    `last_worker_seconds` is the time since the last worker stopped or came to count as dead.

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
    last_worker_seconds: float | None = None

    @property
    def runnable(self) -> int:
        """How many messages wait for nothing but a consumer."""
        return self.pending - self.behind + self.due


async def summary(store: Store, thorough: bool = False) -> Summary:
    """Only a `thorough` summary has the oldest of many claims, and why keys are blocked."""
    reply = await store.read("inspect.summary", *COUNTERS)
    found = {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}
    oldest, newest, owner = found["oldest_receipt"], found["newest_receipt"], None
    if thorough and not found["has_all_receipts"]:
        oldest, newest = await _receipts(store, oldest, newest)
    if thorough and oldest:
        header = await store.ask("HGET", store.keys.part("claims"), oldest) or b""
        owner = text(b"".join(header.split(b"\t")[3:4]).partition(b"\x1f")[0])

    def age(milliseconds: int) -> float | None:
        return max(0, found["now"] - milliseconds) / 1000 if milliseconds else None

    # A move that a worker may have made says nothing of others, once that worker is gone.
    moved_at = max(found["settled_at"], found["progress_at"], claimed_at(text(newest)))
    has_moved = moved_at > max(found["workers_until"], found["now"] - 1000 * RECENT_SECONDS)
    blockers = found["blockers"]
    ready = found["ready_at"], _published_at(found["igbinary"])
    leased = found["claimed"] - found["expired"] - found["unleased"]
    return Summary(
        queue=store.name,
        **{name: found[name] for name in _COUNTS},
        paused=found["paused"] == 1,
        oldest_pending_seconds=age(min(filter(None, ready), default=0)),
        oldest_due_seconds=age(found["due_at"]),
        oldest_claim_seconds=age(claimed_at(text(oldest))),
        oldest_claim_owner=owner or None,
        oldest_expired_seconds=age(found["expired_at"]),
        oldest_expired_owner=text(found["expired_owner"]) or None,
        oldest_unleased_seconds=age(claimed_at(text(found["unleased_receipt"]))),
        oldest_unleased_owner=text(found["unleased_owner"]) or None,
        idle_seconds=age(moved_at),
        served=bool(found["workers"] or leased or has_moved),
        counters=dict(zip(COUNTERS, map(_counter, found["counters"]), strict=True)),
        exists=found["keys"] > 0,
        blocked=await blocked_keys.with_reasons(store, blockers)
        if thorough
        else blocked_keys.parse(blockers),
        limited_by=text(found["limited_by"]) or None,
        oldest_moving_seconds=age(found["moving_at"]),
        last_worker_seconds=age(found["workers_until"]),
    )


def _published_at(data: bytes) -> int:
    with suppress(Unreadable):
        seconds = igbinary.members(data).values.get(b"timestamp") if data else None
        return 1000 * seconds if isinstance(seconds, int) else 0
    return 0


async def _receipts(store: Store, oldest: bytes, newest: bytes) -> tuple[bytes, bytes]:
    """A renewal changes a claim's rank, and hides it from no ZSCAN."""
    cursor = b"0"
    while True:
        command = ("ZSCAN", store.keys.part("leases"), cursor, "COUNT", checks.BATCH_COUNT)
        cursor, flat = await store.ask(*command)
        oldest, newest = min([oldest, *flat[::2]]), max([newest, *flat[::2]])
        if cursor == b"0":
            return oldest, newest


def _counter(stored: bytes | None) -> int | None:
    if stored is None:
        return 0
    return int(stored) if len(stored) < 20 and stored.isdigit() else None
