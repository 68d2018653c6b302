"""utopia reclaim and retry: choose entries of a list, oldest first, then move them."""

import math
from collections.abc import Sequence

from qctl.connection.links import Argument
from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, keeping
from qctl.foreign.utopia import state
from qctl.foreign.utopia.move import Mover, Rescued
from qctl.foreign.utopia.state import Job
from qctl.format import checks
from qctl.models import Duration, Progress
from qctl.ops.config import config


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
    tally, choice = Rescued(), _Choice(store, limit)
    seen = [store.keys.part("utopia-seen")]
    with keeping(tally):
        max_attempts, started = (await config(store)).max_attempts, await store.now()
        async for page in state.pages(store, "processing", checks.BATCH_COUNT):
            arguments: list[Argument] = [int(not dry_run), *(pid for _, pid in page)]
            ages = await store.run(
                store.call(
                    "foreign.utopia.observe", arguments, "reads" if dry_run else "writes", seen
                )
            )
            young = [age for age in ages if age < least_age]
            tally.too_young += len(young)
            wait = math.ceil((least_age - min(young, default=least_age)) / 1000)
            tally.run_again_seconds = max(tally.run_again_seconds, wait)
            await choice.offer(
                [e for e, age in zip(page, ages, strict=True) if age >= least_age], tally
            )
        cursor = b"0"
        while not dry_run and await state.read(store, "EXISTS", seen[0]):
            cursor = await store.run(
                store.call("foreign.utopia.forget", [cursor, started], "writes", seen)
            )
            if cursor == b"0":
                break
        # For the front, the newest goes first: each batch then lands ahead of the one before.
        jobs = choice.jobs[::-1] if front else choice.jobs
        await _move(
            Mover(store, "processing", tally, dry_run, front, max_attempts),
            jobs,
            tally,
            on_progress,
        )
    return tally


async def retry(
    store: Store,
    source: str,
    ids: Sequence[str] | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    on_progress: Progress | None = None,
) -> Rescued:
    if source not in ("failed", "dead"):
        raise InvalidInput(f"'{source}' cannot be retried", "Use --state failed or --state dead.")
    tally, choice, wanted = Rescued(), _Choice(store, limit), set(ids or ())
    unseen = wanted.copy()
    with keeping(tally):
        # A worker is midway through rejecting these.
        in_flight = await state.pids(store, "processing")
        async for page in state.pages(store, source):
            chosen = [(depth, pid) for depth, pid in page if not wanted or text(pid) in wanted]
            unseen -= {text(pid) for _, pid in chosen}
            free = [entry for entry in chosen if entry[1] not in in_flight]
            tally.skipped += len(chosen) - len(free)
            await choice.offer(free, tally)
        await _move(Mover(store, source, tally, dry_run), choice.jobs, tally, on_progress)
    tally.unknown_ids = sorted(unseen)
    return tally


class _Choice:
    """The first `limit` entries that can be moved."""

    def __init__(self, store: Store, limit: int | None) -> None:
        self.jobs: list[Job] = []
        self._store = store
        self._limit = math.inf if limit is None else checks.whole("limit", limit)

    async def offer(self, entries: list[tuple[int, bytes]], tally: Rescued) -> None:
        if len(self.jobs) >= self._limit:
            tally.remaining += len(entries)
            return
        for job in await state.probe(self._store, entries):
            if job.is_live:
                tally.live += 1
            elif job.is_foreign:
                tally.skipped += 1
            else:
                tally.remaining += 1
                if len(self.jobs) < self._limit:
                    self.jobs.append(job)


async def _move(
    mover: Mover, jobs: list[Job], tally: Rescued, on_progress: Progress | None
) -> None:
    done = 0
    for batch in state.batches(jobs):
        await mover.move(batch)
        done += len(batch)
        tally.remaining -= len(batch)
        if on_progress:
            on_progress(done, len(jobs))
