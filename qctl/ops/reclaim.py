"""Takes back claims whose owners are gone: one batch (reclaim) or all of them (drain)."""

import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.format.receipts import claimed_at
from qctl.models import Duration, State
from qctl.storage import outbox, walks
from qctl.storage.filters import Filter
from qctl.storage.policy import read_policy
from qctl.storage.summary import summary
from qctl.storage.sweep import Sweep, sweep


@dataclass(frozen=True, slots=True)
class Reclaimed:
    """The outcome of a reclaim or a drain.

    Only a reclaim lists the `ids` that it requeued. `repaired` counts index entries that were
    rebuilt after a key was lost, `moved` the messages that it delivered from the outbox,
    `promoted` the delayed ones that were due, and `freed_keys` the keys that were stranded.
    With `migrated`, it has completed the index of a queue that had an older format.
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


@dataclass(frozen=True)
class Choice:
    """Which claims to take back, beside or among the expired ones."""

    older_than: Duration | None
    owner: str | None
    force: bool

    def __post_init__(self) -> None:
        checks.flags(force=self.force)
        Filter(owner=self.owner)
        if self.older_than is not None:
            checks.offset("age", self.older_than)
        if self.force and self.owner is None:
            raise InvalidInput("--force needs --owner", "Name the host that is known to be dead.")


async def reclaim(store: Store, limit: int, choice: Choice, dry_run: bool) -> Reclaimed:
    if checks.whole("limit", limit) > checks.BATCH_COUNT:
        raise InvalidInput("one reclaim takes at most 1,000 claims", "qctl drain repeats it.")
    if dry_run:
        return await preview(store, limit, choice, with_ids=True)
    if choice.owner is None:
        done = await sweep(store, limit, older_than=choice.older_than)
        remaining = done.remaining
    else:
        receipts: list[bytes] = []
        found = 0
        async for rows in reclaimable_claims(store, choice, "receipts"):
            found += len(rows)
            receipts += [row[0] for row in rows[: limit - len(receipts)]]
        done = await sweep_receipts(store, choice, receipts)
        remaining = max(0, found - len(done.requeued) - len(done.quarantined))
    ids = tuple(map(text, done.requeued))
    result = Reclaimed(
        len(ids),
        len(done.quarantined),
        remaining,
        done.unleased,
        ids,
        done.repaired,
        promoted=done.promoted,
        freed_keys=done.freed_keys,
        migrated=bool(done.has_migrated),
    )
    try:
        return replace(result, moved=sum(await outbox.relay(store))) if done.has_outbox else result
    except QctlError as error:
        error.partial = result
        raise


async def sweep_receipts(store: Store, choice: Choice, receipts: list[bytes]) -> Sweep:
    mode, once = "forced" if choice.force else "chosen", list(dict.fromkeys(receipts))
    return await sweep(store, checks.BATCH_COUNT, 0, choice.older_than, mode, once)


async def reclaimable_claims(
    store: Store, choice: Choice, detail: walks.Detail
) -> AsyncIterator[list[walks.Row]]:
    """The claims that a reclaim would take, in its order."""
    wanted, older_than, force = Filter(owner=choice.owner), choice.older_than, choice.force
    state = State.CLAIMED if force else State.EXPIRED
    async for rows in walks.claim_rows(store, state, wanted, detail):
        yield rows
    if older_than is not None and not force:
        cutoff = await store.now() - checks.offset("age", older_than)
        async for rows in walks.claim_rows(store, State.UNLEASED, wanted, detail):
            yield [row for row in rows if claimed_at(text(row[0])) <= cutoff]


async def preview(store: Store, limit: float, choice: Choice, with_ids: bool = False) -> Reclaimed:
    policy, counts = await read_policy(store), await summary(store)
    unleased = counts.unleased
    ids: list[str] = []
    requeued = quarantined = remaining = 0
    async for rows in reclaimable_claims(store, choice, "headers"):
        room = int(min(len(rows), limit - requeued - quarantined))
        remaining += len(rows) - room
        for _, deadline, id, attempt, _, _, size, _, is_replaced in rows[:room]:
            unleased -= float(deadline) == math.inf
            if (attempt >= policy.max_attempts and not is_replaced) or not size:
                quarantined += 1
            else:
                requeued += 1
                ids += [text(id)] if with_ids else []
    return Reclaimed(
        requeued,
        quarantined,
        remaining,
        max(0, unleased),
        tuple(ids),
        0,
        counts.moving,
        counts.due,
        counts.stranded_keys,
        not policy.indexed,
    )
