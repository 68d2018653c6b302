"""Takes back claims whose owners are gone: one batch (reclaim) or all of them (drain)."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.format.receipts import claimed_at
from qctl.models import Duration, Progress, Reclaimed, State
from qctl.ops import walks
from qctl.ops.config import config
from qctl.ops.filters import Filter
from qctl.ops.summary import summary


class Sweep(NamedTuple):
    """One run of lua/reclaim.lua, which says what each field means."""

    cutoff: int
    now: int
    requeued: list[bytes]
    quarantined: list[bytes]
    remaining: int
    unleased: int
    repaired: int
    has_old_ids: int


async def sweep(
    store: Store,
    limit: int,
    cutoff: int = 0,
    older_than: Duration | None = None,
    mode: str = "any",
    receipts: Sequence[bytes] = (),
) -> Sweep:
    age = -1 if older_than is None else checks.offset("age", older_than)
    return Sweep(*await store.write("reclaim", limit, cutoff, age, mode, *receipts))


async def reclaim(
    store: Store,
    limit: int,
    older_than: Duration | None,
    owner: str | None,
    force: bool,
    dry_run: bool,
) -> Reclaimed:
    if checks.whole("limit", limit) > checks.BATCH_COUNT:
        raise InvalidInput("one reclaim takes at most 1,000 claims", "qctl drain repeats it.")
    if force and owner is None:
        raise InvalidInput("--force needs --owner", "Name the host that is known to be dead.")
    if dry_run:
        return await _preview(store, limit, older_than, owner, force, with_ids=True)
    if owner is None:
        done = await sweep(store, limit, older_than=older_than)
        remaining = done.remaining
    else:
        receipts: list[bytes] = []
        found = 0
        async for rows in _qualifying(store, older_than, owner, force, "receipts"):
            found += len(rows)
            receipts += [row[0] for row in rows[: limit - len(receipts)]]
        mode = "forced" if force else "chosen"
        done = await sweep(store, limit, 0, older_than, mode, list(dict.fromkeys(receipts)))
        remaining = max(0, found - len(done.requeued) - len(done.quarantined))
    ids = tuple(map(text, done.requeued))
    return Reclaimed(len(ids), len(done.quarantined), remaining, done.unleased, ids, done.repaired)


class _Drain:
    """Reclaims, a batch a step, what had expired at its first step, and prunes old ids."""

    def __init__(
        self, store: Store, batch: int, limit: float, older_than: Duration | None, dry_run: bool
    ) -> None:
        self.store = store
        self.result = Reclaimed()
        self.done = False
        self._batch = batch
        self._left = limit
        self._older_than = older_than
        self._dry_run = dry_run
        self._cutoff = 0

    async def step(self) -> None:
        if self._dry_run:
            self.result, self.done = await _preview(self.store, self._left, self._older_than), True
            return
        done = await sweep(
            self.store, int(min(self._batch, self._left)), self._cutoff, self._older_than
        )
        self._cutoff = done.cutoff
        self._left -= len(done.requeued) + len(done.quarantined)
        self.result = Reclaimed(
            self.result.reclaimed + len(done.requeued),
            self.result.quarantined + len(done.quarantined),
            done.remaining,
            done.unleased,
            repaired=self.result.repaired + done.repaired,
        )
        self.done = self._left <= 0 or not (done.remaining or done.has_old_ids)


async def drain(
    stores: Sequence[Store],
    results: dict[str, Reclaimed | QctlError],
    batch: int,
    limit: int | None,
    max_time: Duration,
    older_than: Duration | None,
    dry_run: bool,
    on_progress: Progress | None,
) -> None:
    """Drain the queues in turns, each at least once, and keep `results` up to date.

    An error ends only its own queue's drain, and stands in place of its result.
    """
    checks.whole("batch", batch, checks.BATCH_COUNT)
    most = math.inf if limit is None else checks.whole("limit", limit)
    if older_than is not None:
        checks.offset("age", older_than)
    checks.flags(dry_run=dry_run)
    checks.callbacks(on_progress=on_progress)
    give_up = time.monotonic() + checks.seconds("max-time", max_time)
    drains = left = [_Drain(store, batch, most, older_than, dry_run) for store in stores]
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
    store: Store, older_than: Duration | None, owner: str | None, force: bool, detail: walks.Detail
) -> AsyncIterator[list[walks.Row]]:
    """The claims that a reclaim would take, in its order."""
    wanted = Filter(owner=owner)
    state = State.CLAIMED if force else State.EXPIRED
    async for rows in walks.claim_rows(store, state, wanted, detail):
        yield rows
    if older_than is not None and not force:
        cutoff = await store.now() - checks.offset("age", older_than)
        async for rows in walks.claim_rows(store, State.UNLEASED, wanted, detail):
            yield [row for row in rows if claimed_at(text(row[0])) <= cutoff]


async def _preview(
    store: Store,
    limit: float,
    older_than: Duration | None,
    owner: str | None = None,
    force: bool = False,
    with_ids: bool = False,
) -> Reclaimed:
    max_attempts, unleased = (await config(store)).max_attempts, (await summary(store)).unleased
    ids: list[str] = []
    requeued = quarantined = remaining = 0
    async for rows in _qualifying(store, older_than, owner, force, "headers"):
        room = int(min(len(rows), limit - requeued - quarantined))
        remaining += len(rows) - room
        for _, deadline, id, attempt, _, _, size in rows[:room]:
            unleased -= float(deadline) == math.inf
            if attempt >= max_attempts or not size:
                quarantined += 1
            else:
                requeued += 1
                ids += [text(id)] if with_ids else []
    return Reclaimed(requeued, quarantined, remaining, max(0, unleased), tuple(ids))
