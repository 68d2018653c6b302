"""Reads the snapshot of one of qctl's own queues, including the jobs of its PHP workers."""

import math
from contextlib import suppress

from qctl.connection.store import Store, decode_text
from qctl.errors import QctlError, Refused
from qctl.foreign.utopia import state as utopia
from qctl.foreign.utopia.state import UtopiaCounts
from qctl.format import checks
from qctl.format.receipts import claim_time_ms
from qctl.health.levels import DEFAULT_THRESHOLDS
from qctl.health.snapshot import InFlightJob, NativeDetails, QueueSnapshot
from qctl.health.verdict import LONG_JOB_SECONDS
from qctl.models import State
from qctl.storage import outbox, stranded_keys, walks, worker_reports
from qctl.storage.activity import Activity, read_activity
from qctl.storage.filters import MATCH_ALL
from qctl.storage.summary import CONSUMER_ACTIVE_SECONDS, Summary

# A claim without a lease is never renewed, so it gives no sign of life. Its owner is assumed to be
# working until the claim is this old.
_UNLEASED_GRACE_SECONDS = DEFAULT_THRESHOLDS["job_time"].first_bound or 0


async def read_snapshot(store: Store, counts: Summary, php: UtopiaCounts | None) -> QueueSnapshot:
    """Build the snapshot, except for its `servers`. `counts` must be a thorough summary."""
    recent = await read_activity(store)
    has_live_leases = counts.claimed > counts.expired + counts.unleased
    has_long_job = has_live_leases and (counts.oldest_claim_seconds or 0) > LONG_JOB_SECONDS
    silent_job = await _find_silent_job(store) if has_long_job else None
    native = NativeDetails(
        summary=counts,
        activity=recent,
        redis_keys={
            part: decode_text(store.keys.part(part)) for part in ("meta", "stats", "completions")
        },
        missing=await _count_missing(store, counts, recent, php),
        stranded_keys=await _count_stranded_keys(store, counts),
        dead_workers=tuple(await worker_reports.dead_workers_with_leases(store))
        if has_live_leases
        else (),
    )
    return QueueSnapshot(
        queue=store.name,
        title=store.name,
        exists=counts.exists or bool(php and php.exists),
        pending=counts.pending,
        runnable=counts.pending - counts.behind,
        pending_seconds=counts.oldest_pending_seconds,
        overdue_seconds=counts.oldest_due_seconds or 0,
        failed=counts.failed,
        workers=counts.workers,
        is_paused=counts.paused,
        paused_seconds=recent.seconds_since(recent.paused_at),
        oldest_claim_seconds=counts.oldest_claim_seconds or 0,
        silent_job=silent_job,
        unserved_seconds=_unserved_seconds(counts, php),
        utopia=php,
        native=native,
    )


def _unserved_seconds(counts: Summary, php: UtopiaCounts | None) -> float | None:
    """Compute `QueueSnapshot.unserved_seconds`. It is also None if no message could run."""
    is_backlog_fresh = (counts.oldest_pending_seconds or 0) <= CONSUMER_ACTIVE_SECONDS
    has_php_workers = php and (php.processing or (php.succeeded and is_backlog_fresh))
    unleased_seconds = counts.oldest_unleased_seconds if counts.unleased else None
    has_unleased_work = unleased_seconds is not None and unleased_seconds < _UNLEASED_GRACE_SECONDS
    # A consumer that waits for the rate limit leaves no trace in Redis, so assume that one waits.
    is_rate_limited = counts.limited_by == "rate"
    is_served = counts.served or has_php_workers or has_unleased_work or is_rate_limited
    if is_served or counts.paused or not counts.runnable:
        return None
    since_activity = (counts.idle_seconds, counts.last_worker_seconds)
    return min((seconds for seconds in since_activity if seconds is not None), default=math.inf)


async def _find_silent_job(store: Store) -> InFlightJob | None:
    """Among the claims with an unexpired lease, find the one longest without progress."""
    progress = await worker_reports.read_progress(store)
    now_ms = await store.now_ms()
    longest_silent = None
    async for rows in walks.claim_rows(store, State.CLAIMED, MATCH_ALL, "headers"):
        for receipt, deadline_ms, message_id, _, owner, *_ in rows:
            if not now_ms < float(deadline_ms) < math.inf:
                continue
            progress_at, _ = progress.get(decode_text(receipt), (None, ""))
            last_active = claim_time_ms(decode_text(receipt)) / 1000
            if progress_at:
                last_active = max(last_active, progress_at.timestamp())
            seconds = now_ms / 1000 - last_active
            if longest_silent is None or seconds > longest_silent.seconds:
                longest_silent = InFlightJob(
                    seconds, owner=decode_text(owner) or None, id=decode_text(message_id) or None
                )
    return longest_silent


async def _count_missing(
    store: Store, counts: Summary, recent: Activity, php: UtopiaCounts | None
) -> int:
    """Return a lower bound on the messages that came in, never ended, and are in no state."""
    lost_from_outbox = recent.outbox_lost
    for transfer in recent.missing_transfers:
        with suppress(QctlError):  # the transfer's target queue cannot be read at the moment
            lost_from_outbox += await outbox.count_lost_messages(store, transfer)
    if None in counts.counters.values():  # a counter is corrupt, so the sums below mean nothing
        return lost_from_outbox

    def counter_sum(*names: str) -> int:
        return sum(counts.counters[name] or 0 for name in names)

    removed = counter_sum("purged", "cancelled", "moved")
    dead_letters = counts.failed + counts.quarantined
    present = counts.pending + counts.delayed + counts.claimed + dead_letters
    came_in = recent.uncounted + counter_sum("published", "imported", "arrived")
    missing_overall = came_in - counter_sum("acked") - removed - present
    if missing_overall > 0 and await _is_shared_with_php(store, php):
        missing_overall = 0  # PHP workers take pending messages without updating the counters
    # PHP workers never take dead letters, so this balance is valid on a shared queue too.
    missing_dead_letters = (
        counter_sum("failed", "quarantined") - counter_sum("retried") - removed - dead_letters
    )
    if counts.inconsistent:  # that has its own finding, and distorts the counts until a sweep
        return lost_from_outbox
    return lost_from_outbox + max(0, missing_overall, missing_dead_letters)


async def _is_shared_with_php(store: Store, php: UtopiaCounts | None) -> bool:
    with suppress(Refused):  # the user's ACL may not cover the Redis keys of PHP workers
        return bool(php) or await utopia.is_shared(store)
    return False


async def _count_stranded_keys(store: Store, counts: Summary) -> int:
    """Count the ordering keys whose first message is gone.

    The summary derives its figure from counts, in which messages without an ordering key can hide
    stranded keys. So if the summary shows none and the queue is small, search the queue.
    """
    to_search = (
        counts.runnable + counts.delayed + counts.claimed + counts.failed + counts.quarantined
    )
    if counts.stranded_keys or not counts.behind or to_search > stranded_keys.SMALL_QUEUE_SIZE:
        return counts.stranded_keys
    # Skip a queue of large messages: the search reads envelopes, and top repeats it every second.
    with suppress(Refused):
        redis_keys = [store.keys.pending]
        redis_keys += [store.keys.part(part) for part in ("waiting", "failed", "quarantine")]
        sizes = [await store.run_command("MEMORY", "USAGE", key) or 0 for key in redis_keys]
        if sum(sizes) > checks.CHUNK_BYTES:
            return 0
    order_entries = (await stranded_keys.search_for_stranded(store))[: checks.CHUNK_COUNT]
    if not order_entries:
        return 0
    # The search also misses a message that ended while the search ran. Rule those out: such a
    # message's order entry has left the Redis key `tickets`, or is a key lock in `blocked`.
    blocked_scores = await store.run_command("ZMSCORE", store.keys.part("blocked"), *order_entries)
    entry_scores = await store.run_command("ZMSCORE", store.keys.part("tickets"), *order_entries)
    return sum(
        1
        for entry_score, blocked_score in zip(entry_scores, blocked_scores, strict=True)
        if entry_score and not blocked_score
    )
