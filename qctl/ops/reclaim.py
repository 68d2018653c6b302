"""Takes back one chunk of claims whose owners are gone. ops/drain.py repeats this."""

import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from qctl import ops
from qctl.connection.store import Store, decode_text
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.format.receipts import claim_time_ms
from qctl.models import Duration, State
from qctl.storage import outbox, walks
from qctl.storage.filters import Filter
from qctl.storage.policy import read_policy
from qctl.storage.summary import read_summary
from qctl.storage.sweep import SweepResult, sweep

_CUTOFF_NOW = 0  # tells lua/reclaim.lua to use the server's current time


@dataclass(frozen=True, slots=True)
class Reclaimed:
    """The result of a reclaim or a drain.

    Attributes:
        reclaimed: Messages that went back to pending.
        quarantined: Messages that were quarantined instead, as when they had no attempts left.
        remaining: Claims that still qualify for a reclaim.
        unleased: Claims that have no lease, and so never expire.
        ids: The ids of the requeued messages. A drain leaves this empty.
        repaired: Index entries that were rebuilt after a Redis key was lost.
        moved: Messages that were forwarded from the outbox.
        promoted: Delayed messages that were due, and became pending.
        freed_keys: Ordering keys that were stranded, and can run again.
        migrated: Whether this call completed the index of a queue that had an older format.
        fired: Ticks of schedules that a drain published.
        skipped: Ticks that a drain skipped, as the journal lists them.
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
    migrated: bool = False
    fired: int = 0
    skipped: int = 0


@dataclass(frozen=True, kw_only=True)
class ClaimSelection:
    """Which claims to take back. With none of the options set, that is all expired claims."""

    older_than: Duration | None  # also take claims of this age that have no lease
    owner: str | None  # take only the claims of this host, or of this "host:pid"
    force: bool  # take the owner's claims even if they have not expired

    def __post_init__(self) -> None:
        checks.flags(force=self.force)
        Filter(owner=self.owner)  # validates the owner
        if self.older_than is not None:
            checks.relative_milliseconds("age", self.older_than)
        if self.force and self.owner is None:
            raise InvalidInput("--force needs --owner", "Name the host that is known to be dead.")


async def reclaim(
    store: Store, selection: ClaimSelection, *, limit: int, dry_run: bool
) -> Reclaimed:
    checks.flags(dry_run=dry_run)
    if checks.whole_number("limit", limit) > checks.CHUNK_COUNT:
        raise InvalidInput("one reclaim takes at most 1,000 claims", "For more, use qctl drain.")
    if dry_run:
        result = await preview(store, limit, selection, with_ids=True)
    else:
        result = await _reclaim_chunk(store, limit, selection)
    if result == Reclaimed():  # nothing to do, perhaps because the queue's name is mistyped
        await ops.not_found.expect_ever_used(store)
    return result


async def _reclaim_chunk(store: Store, limit: int, selection: ClaimSelection) -> Reclaimed:
    if selection.owner is None:
        swept = await sweep(store, limit, older_than=selection.older_than)
        remaining = swept.remaining
    else:
        receipts: list[bytes] = []
        qualifying = 0
        async for receipt in reclaimable_receipts(store, selection):
            qualifying += 1
            if len(receipts) < limit:
                receipts.append(receipt)
        swept = await sweep_receipts(store, selection, receipts)
        remaining = max(0, qualifying - count_taken_back(swept))
    result = Reclaimed(
        reclaimed=len(swept.requeued),
        quarantined=len(swept.quarantined),
        remaining=remaining,
        unleased=swept.unleased,
        ids=tuple(map(decode_text, swept.requeued)),
        repaired=swept.repaired,
        promoted=swept.promoted,
        freed_keys=swept.freed_keys,
        migrated=bool(swept.has_migrated),
    )
    if not swept.has_outbox:
        return result
    try:
        return replace(result, moved=sum(await outbox.forward(store)))
    except QctlError as error:
        error.partial = result
        raise


def count_taken_back(swept: SweepResult) -> int:
    """Return how many claims a sweep ended."""
    return len(swept.requeued) + len(swept.quarantined)


async def sweep_receipts(
    store: Store, selection: ClaimSelection, receipts: list[bytes]
) -> SweepResult:
    """Run a sweep that takes back only the claims with these receipts."""
    mode = "forced" if selection.force else "chosen"
    unique_receipts = list(dict.fromkeys(receipts))
    return await sweep(
        store, checks.CHUNK_COUNT, _CUTOFF_NOW, selection.older_than, mode, unique_receipts
    )


async def reclaimable_receipts(store: Store, selection: ClaimSelection) -> AsyncIterator[bytes]:
    """Yield the receipts of the selected claims, in the order in which a reclaim takes them."""
    async for rows in _reclaimable_rows(store, selection, "receipts"):
        for receipt, *_ in rows:
            yield receipt


async def _reclaimable_rows(
    store: Store, selection: ClaimSelection, detail: walks.ClaimDetail
) -> AsyncIterator[list[walks.ReplyRow]]:
    """Yield pages of the selected claims. Each row begins with the claim's receipt."""
    owner_filter = Filter(owner=selection.owner)
    state = State.CLAIMED if selection.force else State.EXPIRED
    async for rows in walks.claim_rows(store, state, owner_filter, detail):
        yield rows
    if selection.older_than is not None and not selection.force:
        cutoff_ms = await store.now_ms() - checks.relative_milliseconds("age", selection.older_than)
        async for rows in walks.claim_rows(store, State.UNLEASED, owner_filter, detail):
            yield [row for row in rows if claim_time_ms(decode_text(row[0])) <= cutoff_ms]


async def preview(
    store: Store, limit: float, selection: ClaimSelection, with_ids: bool = False
) -> Reclaimed:
    """Predict the result of taking back up to `limit` claims, without changing anything."""
    policy = await read_policy(store)
    counts = await read_summary(store)
    unleased = counts.unleased
    ids: list[str] = []
    requeued = quarantined = remaining = 0
    async for rows in _reclaimable_rows(store, selection, "headers"):
        within_limit = int(min(len(rows), limit - requeued - quarantined))
        remaining += len(rows) - within_limit
        for _, deadline, id, attempt, _, _, envelope_size, _, is_replaced in rows[:within_limit]:
            if float(deadline) == math.inf:
                unleased -= 1
            is_out_of_attempts = attempt >= policy.max_attempts and not is_replaced
            if is_out_of_attempts or not envelope_size:
                quarantined += 1
            else:
                requeued += 1
                if with_ids:
                    ids.append(decode_text(id))
    return Reclaimed(
        reclaimed=requeued,
        quarantined=quarantined,
        remaining=remaining,
        unleased=max(0, unleased),
        ids=tuple(ids),
        moved=counts.moving,
        promoted=counts.due,
        freed_keys=counts.stranded_keys,
        migrated=not policy.indexed,
    )
