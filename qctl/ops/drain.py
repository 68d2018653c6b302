"""Reclaims every expired claim, chunk by chunk, in one queue or in many."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from qctl import ops
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError, Refused, attach_partial
from qctl.format import checks
from qctl.models import Duration, ProgressCallback
from qctl.ops import fire
from qctl.ops.reclaim import (
    ClaimSelection,
    Reclaimed,
    count_taken_back,
    preview,
    reclaimable_receipts,
    sweep_receipts,
)
from qctl.storage import outbox, stranded_keys
from qctl.storage.sweep import SweepResult, sweep

# For each queue's name, its result, or the error that stopped its drain.
DrainResults = dict[str, Reclaimed | QctlError]


@dataclass(frozen=True, kw_only=True)
class DrainOptions:
    """The arguments that `Queue.drain` and `Client.drain` share."""

    selection: ClaimSelection
    batch: int
    limit: int | None
    max_time: Duration
    dry_run: bool
    on_progress: ProgressCallback | None


async def drain(store: Store, options: DrainOptions) -> Reclaimed:
    results: DrainResults = {}
    await _drain_in_turns([store], options, results)
    result = results[store.name]
    if isinstance(result, QctlError):
        raise result
    if result == Reclaimed():  # nothing to do, perhaps because the queue's name is mistyped
        await ops.not_found.expect_ever_used(store)
    return result


async def drain_many(
    transport: Transport, names: Sequence[str], match: str | None, options: DrainOptions
) -> DrainResults:
    """Drain the named queues. With no names, drain all queues, or those that `match` selects."""
    were_named = bool(names)
    shard_error = None
    if not were_named:
        found = ops.discover.filter_by_glob(await ops.discover.find_queues(transport), match)
        names = found.names
        shard_error = found.shard_error
    if shard_error:  # do not wait for the dead shard again for each queue
        transport = transport.fail_fast()

    results: DrainResults = {}
    stores = []
    for name in dict.fromkeys(names):
        try:
            stores.append(Store(transport, name))
        except InvalidInput as error:  # another client created a key with an invalid queue name
            results[name] = error
    with attach_partial(results):
        await _drain_in_turns(stores, options, results)
        if were_named:
            await _mark_missing_queues(stores, results)
    return ops.discover.result_or_raise(results, shard_error)


async def _mark_missing_queues(stores: Sequence[Store], results: DrainResults) -> None:
    """Replace the empty result of each queue that does not exist with `NotFound`."""
    for store in stores:
        if results[store.name] == Reclaimed():
            try:
                await ops.not_found.expect_ever_used(store)
            except QctlError as error:
                results[store.name] = error


async def _drain_in_turns(
    stores: Sequence[Store], options: DrainOptions, results: DrainResults
) -> None:
    """Run one chunk of each queue in turn, and update `results` after every batch.

    Every queue gets at least one chunk, even after `max_time`. An error stops only its own queue.
    """
    checks.whole_number("batch", options.batch, checks.CHUNK_COUNT)
    limit = math.inf if options.limit is None else checks.whole_number("limit", options.limit)
    checks.flags(dry_run=options.dry_run)
    checks.callbacks(on_progress=options.on_progress)
    deadline = time.monotonic() + checks.seconds("max-time", options.max_time)

    drains = [_QueueDrain(store, options, limit) for store in stores]
    unfinished = drains
    while unfinished:
        for queue_drain in unfinished:
            try:
                await queue_drain.run_chunk()
                results[queue_drain.store.name] = queue_drain.result
            except QctlError as error:
                error.partial = queue_drain.result
                results[queue_drain.store.name] = error
                queue_drain.is_finished = True
            if options.on_progress:
                done = sum(each.result.reclaimed + each.result.quarantined for each in drains)
                remaining = sum(each.result.remaining for each in drains)
                options.on_progress(done, done + remaining)
        if time.monotonic() >= deadline:
            return
        unfinished = [each for each in unfinished if not each.is_finished]


class _QueueDrain:
    """The drain of one queue.

    It reclaims the claims that had expired by its first chunk, fires the due schedules, and does
    the queue's maintenance.
    """

    def __init__(self, store: Store, options: DrainOptions, limit: float) -> None:
        self.store = store
        self.result = Reclaimed()
        self.is_finished = False
        self._options = options
        self._limit_left = limit
        self._cutoff_ms = 0  # the server's time at the first sweep; 0 before that sweep
        self._has_fired = False
        self._fire_error: Refused | None = None  # raised when the rest of the drain is done
        # Only with an owner: the receipts of that owner which are still to be reclaimed.
        self._owner_receipts: deque[bytes] | None = None

    async def run_chunk(self) -> None:
        if self._options.dry_run:
            self.result = await preview(self.store, self._limit_left, self._options.selection)
            fired = await fire.preview(self.store)
            self.result = replace(self.result, fired=fired.published, skipped=fired.skipped)
            self.is_finished = True
            return
        swept = await self._sweep(int(min(self._options.batch, self._limit_left)))
        self._limit_left -= count_taken_back(swept)
        self.result = replace(
            self.result,
            reclaimed=self.result.reclaimed + len(swept.requeued),
            quarantined=self.result.quarantined + len(swept.quarantined),
            remaining=swept.remaining,
            unleased=swept.unleased,
            repaired=self.result.repaired + swept.repaired,
            promoted=self.result.promoted + swept.promoted,
            freed_keys=self.result.freed_keys + swept.freed_keys,
            migrated=self.result.migrated or bool(swept.has_migrated),
        )
        if 0 < swept.next_tick_at <= swept.now and not self._has_fired:
            self._has_fired = True
            await self._fire_schedules()
        self.is_finished = self._limit_left <= 0 or not (swept.remaining or swept.has_maintenance)
        if self.is_finished and swept.has_keys:
            stranded_entries = await stranded_keys.search_if_worthwhile(self.store) or []
            freed = await stranded_keys.free(self.store, stranded_entries)
            self.result = replace(self.result, freed_keys=self.result.freed_keys + freed)
        if self.is_finished and swept.has_outbox:
            self.result = replace(self.result, moved=sum(await outbox.forward(self.store)))
        if self.is_finished and self._fire_error:
            raise self._fire_error

    async def _fire_schedules(self) -> None:
        """A schedule that cannot fire must not keep claims from being reclaimed."""
        try:
            fired = await fire.fire_due(self.store)
        except Refused as error:
            error.cause = f"cannot fire the schedules: {error.cause}"
            self._fire_error = error
            return
        self.result = replace(self.result, fired=fired.published, skipped=fired.skipped)
        if fired.problems:
            self._fire_error = Refused(
                f"cannot fire {fired.problems[0]}", "Set that schedule again, or remove it."
            )

    async def _sweep(self, count: int) -> SweepResult:
        selection = self._options.selection
        if selection.owner is None:
            swept = await sweep(self.store, count, self._cutoff_ms, selection.older_than)
            self._cutoff_ms = swept.cutoff
            return swept

        if self._owner_receipts is None:
            all_receipts = reclaimable_receipts(self.store, selection)
            self._owner_receipts = deque([receipt async for receipt in all_receipts])
        chunk_size = min(count, len(self._owner_receipts))
        receipts = [self._owner_receipts.popleft() for _ in range(chunk_size)]
        swept = await sweep_receipts(self.store, selection, receipts)
        taken_back = count_taken_back(swept)
        if 0 < taken_back < len(receipts):
            # The script may have stopped at its byte limit, so the next chunk retries the rest.
            self._owner_receipts.extendleft(reversed(receipts[taken_back:]))
        return swept._replace(remaining=len(self._owner_receipts))
