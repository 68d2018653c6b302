"""utopia reclaim and retry: choose entries of a list, oldest first, then move them."""

import math
from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, keeping
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.utopia import listing, move_envelopes, state
from qctl.foreign.utopia.move import Mover
from qctl.foreign.utopia.state import Job
from qctl.format import checks
from qctl.format.entry import Entry
from qctl.models import Duration, Progress
from qctl.storage.filters import EVERYTHING
from qctl.storage.policy import read_policy


async def reclaim(
    store: Store,
    older_than: Duration,
    front: bool = False,
    limit: int | None = None,
    dry_run: bool = False,
    on_progress: Progress | None = None,
) -> Rescued:
    """An entry's age counts from when a sweep first saw it: nothing else says when it was taken."""
    least_age = checks.offset("age", older_than)
    tally = Rescued()
    choice = _Choice(store, limit, tally)
    with keeping(tally):
        max_attempts, started = (await read_policy(store)).max_attempts, await store.now()
        async for page in state.pages(store, "processing", checks.BATCH_COUNT):
            found = await ages(store, [pid for _, pid in page], record=not dry_run)
            young = [age for age in found if age < least_age]
            tally.too_young += len(young)
            tally.wait(least_age - min(young, default=least_age))
            await choice.offer([e for e, age in zip(page, found, strict=True) if age >= least_age])
        if not dry_run:
            await forget(store, started)
        async for entries in listing.pages(store, "reserved", EVERYTHING):
            choice.offer_reserved(entries)
        # These were popped after those of processing, which may then land ahead of them.
        for batch in move_envelopes.batches(choice.reserved[::-1]):
            await unreserve(store, batch, tally, dry_run)
            tally.remaining -= len(batch)
        await choice.move(Mover(store, "processing", dry_run, front, max_attempts), on_progress)
    return tally


async def ages(store: Store, pids: Sequence[bytes], record: bool) -> list[int]:
    """The ms since a sweep first saw each in processing. Only one that records starts a clock."""
    arguments: list[Argument] = [int(record), *pids]
    seen = [store.keys.part("utopia-seen")]
    call = store.call("foreign.utopia.observe", arguments, "writes" if record else "reads", seen)
    return list(await store.run(call))


async def forget(store: Store, started: int) -> None:
    """Drop the clocks of the pids that a whole pass over processing has not met."""
    seen, cursor = [store.keys.part("utopia-seen")], b"0"
    while await store.ask("EXISTS", *seen):
        cursor = await store.run(
            store.call("foreign.utopia.forget", [cursor, started], "writes", seen)
        )
        if cursor == b"0":
            return


async def unreserve(store: Store, batch: Sequence[Entry], tally: Rescued, dry_run: bool) -> None:
    outcomes = ["requeued"] * len(batch)
    if not dry_run:
        outcomes = await move_envelopes.outcomes(store, batch, "requeued")
    for entry, outcome in zip(batch, outcomes, strict=True):
        tally.count(entry.message.id or "", outcome)


async def retry(
    store: Store,
    source: str,
    ids: Sequence[str] | None = None,
    front: bool = False,
    limit: int | None = None,
    dry_run: bool = False,
    on_progress: Progress | None = None,
) -> Rescued:
    if source not in ("failed", "dead"):
        raise InvalidInput(f"'{source}' cannot be retried", "Use --state failed or --state dead.")
    tally, wanted = Rescued(), set(ids or ())
    choice, unseen = _Choice(store, limit, tally), wanted.copy()
    with keeping(tally):
        # A worker is midway through rejecting these.
        in_flight = await state.pids(store, "processing")
        async for page in state.pages(store, source):
            chosen = [(depth, pid) for depth, pid in page if not wanted or text(pid) in wanted]
            unseen -= {text(pid) for _, pid in chosen}
            free = [entry for entry in chosen if entry[1] not in in_flight]
            tally.skipped += len(chosen) - len(free)
            await choice.offer(free)
        await choice.move(Mover(store, source, dry_run, front), on_progress)
    tally.unknown_ids = sorted(unseen)
    return tally


class _Choice:
    """The first `limit` entries that can be moved."""

    def __init__(self, store: Store, limit: int | None, tally: Rescued) -> None:
        self.reserved: list[Entry] = []
        self._jobs: list[Job] = []
        self._store = store
        self._room = math.inf if limit is None else checks.whole("limit", limit)
        self._tally = tally

    def _has_room(self) -> bool:
        self._tally.remaining += 1
        self._room -= 1
        return self._room >= 0

    def _is_live(self, milliseconds_left: float) -> bool:
        self._tally.live += milliseconds_left > 0
        self._tally.wait(milliseconds_left)
        return milliseconds_left > 0

    async def offer(self, entries: list[tuple[int, bytes]]) -> None:
        if self._room <= 0:
            self._tally.remaining += len(entries)
            return
        for job in await state.probe(self._store, entries):
            if self._is_live(job.heartbeat):
                continue
            if job.is_broken:
                self._tally.skipped += 1
            elif self._has_room():
                self._jobs.append(job)

    def offer_reserved(self, entries: list[Entry]) -> None:
        self.reserved += [
            e for e in entries if not self._is_live(e.handle.left) and self._has_room()
        ]

    async def move(self, mover: Mover, on_progress: Progress | None) -> None:
        """For the front, the newest goes first: each batch then lands ahead of the one before."""
        done = 0
        for batch in state.batches(self._jobs[::-1] if mover.front else self._jobs):
            await mover.move(batch, self._tally)
            done += len(batch)
            self._tally.remaining -= len(batch)
            if on_progress:
                on_progress(done, len(self._jobs))
