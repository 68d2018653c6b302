"""Takes back claims whose owners are gone: one batch (reclaim) or all of them (drain)."""

import math
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.format.receipts import claimed_at
from qctl.models import Duration, Progress, State
from qctl.ops import free_keys, outbox, walks
from qctl.ops.actors import operator
from qctl.ops.config import config
from qctl.ops.filters import Filter
from qctl.ops.summary import summary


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


class Sweep(NamedTuple):
    """One run of lua/reclaim.lua, which says what each field means."""

    cutoff: int
    now: int
    requeued: list[bytes]
    quarantined: list[bytes]
    remaining: int
    unleased: int
    repaired: int
    has_upkeep: int
    has_outbox: int
    promoted: int
    has_keys: int
    freed_keys: int
    has_migrated: int


async def sweep(
    store: Store,
    limit: int,
    cutoff: int = 0,
    older_than: Duration | None = None,
    mode: str = "any",
    receipts: Sequence[bytes] = (),
) -> Sweep:
    age = -1 if older_than is None else checks.offset("age", older_than)
    return Sweep(*await store.write("reclaim", limit, cutoff, age, mode, operator(), *receipts))


async def reclaim(store: Store, limit: int, choice: Choice, dry_run: bool) -> Reclaimed:
    if checks.whole("limit", limit) > checks.BATCH_COUNT:
        raise InvalidInput("one reclaim takes at most 1,000 claims", "qctl drain repeats it.")
    if dry_run:
        return await _preview(store, limit, choice, with_ids=True)
    if choice.owner is None:
        done = await sweep(store, limit, older_than=choice.older_than)
        remaining = done.remaining
    else:
        receipts: list[bytes] = []
        found = 0
        async for rows in _qualifying(store, choice, "receipts"):
            found += len(rows)
            receipts += [row[0] for row in rows[: limit - len(receipts)]]
        done = await _sweep_these(store, choice, receipts)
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


async def _sweep_these(store: Store, choice: Choice, receipts: list[bytes]) -> Sweep:
    mode, once = "forced" if choice.force else "chosen", list(dict.fromkeys(receipts))
    return await sweep(store, checks.BATCH_COUNT, 0, choice.older_than, mode, once)


class _Drain:
    """Reclaims, a batch a step, what had expired at its first step, and does the upkeep."""

    def __init__(self, store: Store, batch: int, limit: float, choice: Choice, dry_run: bool):
        self.store = store
        self.result = Reclaimed()
        self.done = False
        self._batch = batch
        self._left = limit
        self._choice = choice
        self._dry_run = dry_run
        self._cutoff = 0
        self._owned: deque[bytes] | None = None  # an owner's receipts that are still to be taken

    async def step(self) -> None:
        if self._dry_run:
            self.result, self.done = await _preview(self.store, self._left, self._choice), True
            return
        done = await self._sweep(int(min(self._batch, self._left)))
        self._left -= len(done.requeued) + len(done.quarantined)
        self.result = Reclaimed(
            self.result.reclaimed + len(done.requeued),
            self.result.quarantined + len(done.quarantined),
            done.remaining,
            done.unleased,
            repaired=self.result.repaired + done.repaired,
            promoted=self.result.promoted + done.promoted,
            freed_keys=self.result.freed_keys + done.freed_keys,
            migrated=self.result.migrated or bool(done.has_migrated),
        )
        self.done = self._left <= 0 or not (done.remaining or done.has_upkeep)
        if self.done and done.has_keys:
            heads = await free_keys.stranded(self.store) or []
            freed = await free_keys.free(self.store, heads)
            self.result = replace(self.result, freed_keys=self.result.freed_keys + freed)
        if self.done and done.has_outbox:
            self.result = replace(self.result, moved=sum(await outbox.relay(self.store)))

    async def _sweep(self, count: int) -> Sweep:
        if self._choice.owner is None:
            done = await sweep(self.store, count, self._cutoff, self._choice.older_than)
            self._cutoff = done.cutoff
            return done
        if self._owned is None:
            pages = _qualifying(self.store, self._choice, "receipts")
            self._owned = deque([row[0] async for rows in pages for row in rows])
        receipts = [self._owned.popleft() for _ in range(min(count, len(self._owned)))]
        done = await _sweep_these(self.store, self._choice, receipts)
        if 0 < (taken := len(done.requeued) + len(done.quarantined)) < len(receipts):
            self._owned.extendleft(reversed(receipts[taken:]))  # it may have met its byte bound
        return done._replace(remaining=len(self._owned))


async def drain(
    stores: Sequence[Store],
    results: dict[str, Reclaimed | QctlError],
    batch: int,
    limit: int | None,
    max_time: Duration,
    choice: Choice,
    dry_run: bool,
    on_progress: Progress | None,
) -> None:
    """Drain the queues in turns, each at least once, and keep `results` up to date.

    An error ends only its own queue's drain, and stands in place of its result.
    """
    checks.whole("batch", batch, checks.BATCH_COUNT)
    most = math.inf if limit is None else checks.whole("limit", limit)
    checks.flags(dry_run=dry_run)
    checks.callbacks(on_progress=on_progress)
    give_up = time.monotonic() + checks.seconds("max-time", max_time)
    drains = left = [_Drain(store, batch, most, choice, dry_run) for store in stores]
    while left:
        for each in left:
            try:
                await each.step()
                results[each.store.name] = each.result
            except QctlError as error:
                error.partial, results[each.store.name], each.done = each.result, error, True
            if on_progress:
                done = sum(one.result.reclaimed + one.result.quarantined for one in drains)
                on_progress(done, done + sum(one.result.remaining for one in drains))
        left = [each for each in left if not each.done and time.monotonic() < give_up]


async def _qualifying(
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


async def _preview(store: Store, limit: float, choice: Choice, with_ids: bool = False) -> Reclaimed:
    policy, counts = await config(store), await summary(store)
    unleased = counts.unleased
    ids: list[str] = []
    requeued = quarantined = remaining = 0
    async for rows in _qualifying(store, choice, "headers"):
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
