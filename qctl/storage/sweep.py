"""Runs one sweep: lua/reclaim.lua, which reclaims expired claims and does maintenance."""

from collections.abc import Sequence
from typing import NamedTuple

from qctl.connection.store import Store
from qctl.format import checks
from qctl.models import Duration
from qctl.storage.process_names import operator_name

_KEEP_UNLEASED = -1  # as the age, this makes the script leave all claims without a lease


class SweepResult(NamedTuple):
    """The reply of lua/reclaim.lua. The `has_` fields are 0 or 1."""

    cutoff: int  # leases that ended by this time in ms counted as expired
    now: int
    requeued: list[bytes]  # ids
    quarantined: list[bytes]  # ids
    remaining: int  # claims that qualify and were not reclaimed yet
    unleased: int  # claims without a lease
    repaired: int  # index entries that were restored
    has_maintenance: int  # whether maintenance is left for another sweep
    has_outbox: int  # whether the outbox has transfers to forward
    promoted: int  # delayed messages that became pending
    has_keys: int  # whether the queue uses ordering keys
    freed_keys: int  # stranded ordering keys that were freed
    has_migrated: int  # whether this sweep has completed the index
    next_tick_at: int  # when a schedule is next due, in ms; 0 if none ever is


async def sweep(
    store: Store,
    limit: int,
    cutoff: int = 0,
    older_than: Duration | None = None,
    mode: str = "any",
    receipts: Sequence[bytes] = (),
) -> SweepResult:
    """Reclaim up to `limit` claims whose lease ended by `cutoff`, in ms. 0 stands for now.

    With `older_than`, also reclaim the claims without a lease that are at least that old. `mode` is
    "any", or "chosen" for only those `receipts` that qualify, or "forced" for all the `receipts`.
    """
    age_ms = (
        _KEEP_UNLEASED if older_than is None else checks.relative_milliseconds("age", older_than)
    )
    reply = await store.write("reclaim", limit, cutoff, age_ms, mode, operator_name(), *receipts)
    return SweepResult(*reply)
