"""Takes the snapshot of a queue of qctl's own, with what PHP workers hold of it."""

import math
from contextlib import suppress

from qctl.connection.store import Store, text
from qctl.errors import QctlError, Refused
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import Stock
from qctl.format import checks
from qctl.format.receipts import claimed_at
from qctl.health.levels import DEFAULTS
from qctl.health.snapshot import Held, Own, Snapshot
from qctl.health.verdict import LONG_JOB_SECONDS
from qctl.models import State
from qctl.storage import outbox, stranded_keys, walks, worker_reports
from qctl.storage.activity import Activity, activity
from qctl.storage.filters import EVERYTHING
from qctl.storage.summary import RECENT_SECONDS, Summary

_PATIENCE_WITH_A_JOB = DEFAULTS["job_time"].first or 0  # seconds


async def snapshot(store: Store, counts: Summary, stock: Stock | None) -> Snapshot:
    """`counts` is a thorough summary. The snapshot has no servers yet."""
    lately = await activity(store)
    has_leases = counts.claimed > counts.expired + counts.unleased
    is_long = has_leases and (counts.oldest_claim_seconds or 0) > LONG_JOB_SECONDS
    return Snapshot(
        queue=store.name,
        title=store.name,
        exists=counts.exists or bool(stock and stock.exists),
        pending=counts.pending,
        runnable=counts.pending - counts.behind,
        pending_seconds=counts.oldest_pending_seconds,
        overdue_seconds=counts.oldest_due_seconds or 0,
        failed=counts.failed,
        workers=counts.workers,
        is_paused=counts.paused,
        paused_seconds=lately.seconds_since(lately.paused_at),
        job_seconds=counts.oldest_claim_seconds or 0,
        silent_job=await _silent_job(store) if is_long else None,
        unserved_seconds=_unserved_seconds(counts, stock),
        utopia=stock,
        own=Own(
            summary=counts,
            activity=lately,
            redis_keys={part: text(store.keys.part(part)) for part in ("meta", "stats")},
            missing=await _missing(store, counts, lately, stock),
            stranded_keys=await _stranded_keys(store, counts),
            dead_workers=tuple(await worker_reports.dead_with_leases(store) if has_leases else ()),
        ),
    )


def _unserved_seconds(counts: Summary, stock: Stock | None) -> float | None:
    is_young = (counts.oldest_pending_seconds or 0) <= RECENT_SECONDS
    php_works = stock and (stock.processing or (stock.succeeded and is_young))
    # A claim without a lease shows no sign of life, so it has the benefit of the doubt for a while.
    unleased_seconds = counts.oldest_unleased_seconds if counts.unleased else None
    may_be_at_work = unleased_seconds is not None and unleased_seconds < _PATIENCE_WITH_A_JOB
    # A consumer that waits for the rate limit leaves no trace either.
    is_served = counts.served or php_works or may_be_at_work or counts.limited_by == "rate"
    if is_served or counts.paused or not counts.runnable:
        return None
    signs = counts.idle_seconds, counts.last_worker_seconds
    return min((seconds for seconds in signs if seconds is not None), default=math.inf)


async def _silent_job(store: Store) -> Held | None:
    """Of the claims whose lease still runs, the one with the oldest sign of progress."""
    progress, now, found = await worker_reports.progress(store), await store.now(), None
    async for rows in walks.claim_rows(store, State.CLAIMED, EVERYTHING, "headers"):
        for receipt, deadline, id, _, owner, *_ in rows:
            if now < float(deadline) < math.inf:
                told_at, _ = progress.get(text(receipt), (None, ""))
                since = max(claimed_at(text(receipt)) / 1000, told_at.timestamp() if told_at else 0)
                if not found or now / 1000 - since > found.seconds:
                    found = Held(now / 1000 - since, text(owner) or None, text(id) or None)
    return found


async def _missing(store: Store, counts: Summary, lately: Activity, stock: Stock | None) -> int:
    """At least so many messages have come in, have not ended, and are in no state."""
    undelivered = lately.outbox_lost
    for batch in lately.vanished:
        with suppress(QctlError):  # the batch's queue cannot be asked now
            undelivered += await outbox.undelivered(store, batch)
    if None in counts.counters.values():
        return undelivered

    def total(*counters: str) -> int:
        return sum(counts.counters[name] or 0 for name in counters)

    removed, set_aside = total("purged", "cancelled", "moved"), counts.failed + counts.quarantined
    present = counts.pending + counts.delayed + counts.claimed + set_aside
    came_in = lately.uncounted + total("published", "imported", "arrived")
    of_all = came_in - total("acked") - removed - present
    if of_all > 0 and await _is_shared(store, stock):
        of_all = 0  # PHP workers take pending messages, and count nothing
    of_set_aside = total("failed", "quarantined") - total("retried") - removed - set_aside
    return undelivered + (0 if counts.inconsistent else max(0, of_all, of_set_aside))


async def _is_shared(store: Store, stock: Stock | None) -> bool:
    with suppress(Refused):  # an ACL need not cover the keys of PHP workers
        return bool(stock) or await utopia.is_shared(store)
    return False


async def _stranded_keys(store: Store, counts: Summary) -> int:
    """Messages without a key can hide stranded keys from the counts. A small queue is searched."""
    size = counts.runnable + counts.delayed + counts.claimed + counts.failed + counts.quarantined
    if counts.stranded_keys or not counts.behind or size > stranded_keys.SHORT:
        return counts.stranded_keys
    with suppress(Refused):  # the search reads envelopes, and top repeats it every second
        keys = store.keys.pending, *map(store.keys.part, ("waiting", "failed", "quarantine"))
        if sum([await store.ask("MEMORY", "USAGE", key) or 0 for key in keys]) > checks.BATCH_BYTES:
            return 0
    heads = (await stranded_keys.search_for_stranded(store))[: checks.BATCH_COUNT]
    if not heads:
        return 0
    # A message that has ended during the search has given up its ticket, or holds its key.
    blocks = await store.ask("ZMSCORE", store.keys.part("blocked"), *heads)
    tickets = await store.ask("ZMSCORE", store.keys.part("tickets"), *heads)
    return sum(bool(ticket and not block) for ticket, block in zip(tickets, blocks, strict=True))
