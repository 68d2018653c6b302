"""Reclaims every expired claim, batch by batch."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from qctl.connection.store import Store
from qctl.errors import QctlError
from qctl.format import checks
from qctl.models import Duration, Progress
from qctl.ops.reclaim import Choice, Reclaimed, preview, reclaimable_claims, sweep_receipts
from qctl.storage import outbox, stranded_keys
from qctl.storage.sweep import Sweep, sweep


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
            self.result, self.done = await preview(self.store, self._left, self._choice), True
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
            heads = await stranded_keys.stranded(self.store) or []
            freed = await stranded_keys.free(self.store, heads)
            self.result = replace(self.result, freed_keys=self.result.freed_keys + freed)
        if self.done and done.has_outbox:
            self.result = replace(self.result, moved=sum(await outbox.relay(self.store)))

    async def _sweep(self, count: int) -> Sweep:
        if self._choice.owner is None:
            done = await sweep(self.store, count, self._cutoff, self._choice.older_than)
            self._cutoff = done.cutoff
            return done
        if self._owned is None:
            pages = reclaimable_claims(self.store, self._choice, "receipts")
            self._owned = deque([row[0] async for rows in pages for row in rows])
        receipts = [self._owned.popleft() for _ in range(min(count, len(self._owned)))]
        done = await sweep_receipts(self.store, self._choice, receipts)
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
