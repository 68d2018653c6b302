"""Counts one queue's messages."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from qctl.connection.store import Store, decode_text, pairs_of
from qctl.format import checks, igbinary
from qctl.format.envelope import UnreadableEnvelope
from qctl.format.receipts import claim_time_ms
from qctl.storage import batches, blocked_keys
from qctl.storage.batches import Batch
from qctl.storage.blocked_keys import BlockedKey

# The lifetime totals in the hash `meta`.
_COUNTERS = (
    "published",
    "claimed",
    "acked",
    "rescheduled",
    "failed",
    "released",
    "reclaimed",
    "quarantined",
    "retried",
    "imported",
    "purged",
    "cancelled",
    "edited",
    "moved",
    "arrived",
)
# The fields that are copied unchanged from the script's reply to the `Summary`.
_COUNT_FIELDS = (
    "pending",
    "delayed",
    "claimed",
    "expired",
    "unleased",
    "failed",
    "quarantined",
    "ids",
    "inconsistent",
    "workers",
    "due",
    "moving",
    "behind",
    "blocked_keys",
    "held_keys",
    "stranded_keys",
    "schedules",
    "due_schedules",
    "paused_schedules",
    "lost_schedules",
    "lost_batches",
    "unlisted_batches",
)
# A consumer that is not a qctl worker counts as present for this long after its last activity.
CONSUMER_ACTIVE_SECONDS = 60

_MAX_COUNTER_DIGITS = 19
_OWNER_FIELD = 3  # a claim's header is deadline, lease, attempt, owner and id, joined by tabs


@dataclass(frozen=True, slots=True)
class Summary:
    """A queue's counts at one instant. A counter whose stored value is not a number is None.

    `idle_seconds` is the time since a consumer last claimed, settled or reported progress, or None
    if that is unknown. `served` is whether any consumer is present, be it a qctl worker or not.
    `last_worker_seconds` is the time since the last worker stopped or began to count as dead.

    `behind` is the part of `pending` that waits for an earlier message of its ordering key.
    `blocked` describes the first few of the `blocked_keys`. `held_keys` are locked until a removal
    ends, or until the job of a removed message stops. `stranded_keys` wait for a message that
    another client has taken.

    `due` counts the delayed messages whose time has come, and `moving` the messages in the outbox.
    `limited_by` is "max-running" or "rate" while that limit prevents a claim.

    `late_schedule` is the schedule that has been due the longest, for `late_schedule_seconds`.
    `stuck_tick` is the id of a message that is over an hour old, and makes its schedule skip ticks.
    `lost_schedules` is above 0 after the loss of a Redis key with schedules. `batches` has up to
    1,000 batches that are not complete. `lost_batches` counts such batches whose record is lost,
    and `unlisted_batches` counts the batches that a lost Redis key keeps out of `batches`.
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
    blocked: tuple[BlockedKey, ...] = ()
    held_keys: int = 0
    stranded_keys: int = 0
    limited_by: str | None = None
    oldest_moving_seconds: float | None = None
    last_worker_seconds: float | None = None
    schedules: int = 0
    due_schedules: int = 0
    paused_schedules: int = 0
    stuck_tick: str | None = None
    lost_schedules: int = 0
    late_schedule: str | None = None
    late_schedule_seconds: float | None = None
    batches: tuple[Batch, ...] = ()
    lost_batches: int = 0
    unlisted_batches: int = 0

    @property
    def runnable(self) -> int:
        """How many messages wait for nothing but a consumer."""
        return self.pending - self.behind + self.due


async def read_summary(store: Store, thorough: bool = False) -> Summary:
    """Read a queue's summary with one script.

    A `thorough` summary takes more reads. It finds the oldest claim even among very many, and adds
    that claim's owner and the reasons of the blocked keys.
    """
    flat = await store.read("inspect.summary", *_COUNTERS)
    reply = {name.decode(): value for name, value in pairs_of(flat)}
    oldest = reply["oldest_receipt"]
    newest = reply["newest_receipt"]
    if thorough and not reply["has_all_receipts"]:
        oldest, newest = await _scan_receipt_range(store, oldest, newest)
    owner = await _read_owner(store, oldest) if thorough and oldest else None
    if thorough:
        blocked = await blocked_keys.parse_with_reasons(store, reply["blockers"])
    else:
        blocked = blocked_keys.parse(reply["blockers"])

    def age(milliseconds: int) -> float | None:
        return max(0, reply["now"] - milliseconds) / 1000 if milliseconds else None

    active_ms = max(reply["settled_at"], reply["progress_at"], claim_time_ms(decode_text(newest)))
    # Activity from before the last worker went away may have been that worker's own. It does not
    # show that another consumer is present.
    is_active = active_ms > max(
        reply["workers_until"], reply["now"] - 1000 * CONSUMER_ACTIVE_SECONDS
    )
    ready_times = reply["ready_at"], _igbinary_published_ms(reply["igbinary"])
    leased = reply["claimed"] - reply["expired"] - reply["unleased"]
    return Summary(
        queue=store.name,
        **{name: reply[name] for name in _COUNT_FIELDS},
        paused=reply["paused"] == 1,
        oldest_pending_seconds=age(min(filter(None, ready_times), default=0)),
        oldest_due_seconds=age(reply["due_at"]),
        oldest_claim_seconds=age(claim_time_ms(decode_text(oldest))),
        oldest_claim_owner=owner or None,
        oldest_expired_seconds=age(reply["expired_at"]),
        oldest_expired_owner=decode_text(reply["expired_owner"]) or None,
        oldest_unleased_seconds=age(claim_time_ms(decode_text(reply["unleased_receipt"]))),
        oldest_unleased_owner=decode_text(reply["unleased_owner"]) or None,
        idle_seconds=age(active_ms),
        served=bool(reply["workers"] or leased or is_active),
        counters=dict(zip(_COUNTERS, map(_parse_counter, reply["counters"]), strict=True)),
        exists=reply["keys"] > 0,
        blocked=blocked,
        limited_by=decode_text(reply["limited_by"]) or None,
        oldest_moving_seconds=age(reply["moving_at"]),
        last_worker_seconds=age(reply["workers_until"]),
        stuck_tick=decode_text(reply["stuck_tick"]) or None,
        late_schedule=decode_text(reply["first_schedule"]) if reply["due_schedules"] else None,
        late_schedule_seconds=age(reply["first_tick_at"]) if reply["due_schedules"] else None,
        batches=tuple(map(batches.to_batch, filter(None, map(batches.parse, reply["batches"])))),
    )


def _igbinary_published_ms(data: bytes) -> int:
    """The timestamp of an igbinary envelope, which Lua cannot read. 0 if there is none."""
    with suppress(UnreadableEnvelope):
        seconds = igbinary.parse_members(data).values.get(b"timestamp") if data else None
        return 1000 * seconds if isinstance(seconds, int) else 0
    return 0


async def _scan_receipt_range(store: Store, oldest: bytes, newest: bytes) -> tuple[bytes, bytes]:
    """Widen this range to the oldest and the newest of all receipts.

    This uses ZSCAN, because paging by rank could miss a claim whose renewal changes its rank.
    """
    async for page in store.scan("ZSCAN", "leases", count=checks.CHUNK_COUNT):
        receipts = [receipt for receipt, _ in page]
        oldest = min([oldest, *receipts])
        newest = max([newest, *receipts])
    return oldest, newest


async def _read_owner(store: Store, receipt: bytes) -> str:
    """The owner of a claim, or "" if the claim is gone."""
    header = await store.run_command("HGET", store.keys.part("claims"), receipt) or b""
    fields = header.split(b"\t")
    if len(fields) <= _OWNER_FIELD:
        return ""
    owner, _, _ordering_key = fields[_OWNER_FIELD].partition(b"\x1f")
    return decode_text(owner)


def _parse_counter(stored: bytes | None) -> int | None:
    if stored is None:
        return 0
    return int(stored) if len(stored) <= _MAX_COUNTER_DIGITS and stored.isdigit() else None
