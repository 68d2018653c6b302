"""Reads batches, and waits until a batch is complete or cannot complete by itself."""

import math
import time
from contextlib import suppress

from qctl import ops
from qctl.connection.store import Store
from qctl.errors import NoSuchBatch, NotDone, Refused, TimedOut, Unavailable, attach_partial
from qctl.format import checks, order_entry
from qctl.models import Duration, ProgressCallback
from qctl.storage import batches as stored_batches
from qctl.storage import successors
from qctl.storage.batches import Batch
from qctl.storage.filters import Filter
from qctl.storage.summary import read_summary

_FIRST_POLL_PAUSE_SECONDS = 0.01
_MAX_POLL_PAUSE_SECONDS = 0.2
# A check whether the remaining messages can still run may scan the queue. The next check waits
# this many seconds, and at least this many times as long as the last check took.
_CHECK_PAUSE_SECONDS = 1.0
_CHECK_PAUSE_FACTOR = 10
_BLOCKING_SCORES = (1, 2)  # in the sorted set `blocked`: a failed head, and a quarantined head


async def batch(store: Store, name: str) -> Batch:
    try:
        return await _read(store, name)
    except NoSuchBatch:
        await ops.not_found.expect(store.transport, store.name)  # the better error, if it applies
        raise


async def batches(store: Store) -> list[Batch]:
    found = list(map(stored_batches.to_batch, await stored_batches.read_all_records(store)))
    if not found:
        await ops.not_found.expect_ever_used(store)
    return found


async def wait_batch(
    store: Store, name: str, *, timeout: Duration | None, on_progress: ProgressCallback | None
) -> Batch:
    checks.callbacks(on_progress=on_progress)
    seconds = math.inf if timeout is None else checks.seconds("time to wait", timeout)
    deadline = time.monotonic() + seconds
    current = await batch(store, name)
    poll_pause = _FIRST_POLL_PAUSE_SECONDS
    next_check_at = 0.0
    while current.state != "complete":
        if on_progress:
            on_progress(current.done, current.total)
        began = time.monotonic()
        obstacle = None
        if current.state == "closed" and not current.remaining:
            obstacle = "Retry, cancel or purge its dead letters. qctl inspect shows the command."
        elif current.state == "closed" and began >= next_check_at:
            with suppress(Refused, Unavailable):  # a narrow ACL, or an outage
                obstacle = await _why_none_can_run(store, current)
            took = time.monotonic() - began
            next_check_at = time.monotonic() + max(_CHECK_PAUSE_SECONDS, _CHECK_PAUSE_FACTOR * took)
        if obstacle:
            with attach_partial(current):
                raise NotDone(f"batch {name} cannot complete by itself", obstacle)
        if time.monotonic() >= deadline:
            with attach_partial(current):
                raise _timed_out(current)

        await store.transport.sleep(min(poll_pause, max(0, deadline - time.monotonic())))
        poll_pause = min(2 * poll_pause, _MAX_POLL_PAUSE_SECONDS)
        try:
            current = await _read(store, name)
        except Unavailable:  # wait through an outage
            if time.monotonic() >= deadline:
                raise
        except NoSuchBatch:
            raise NotDone(f"batch {name} was deleted before it completed") from None

    if current.then:  # in case the process that completed the batch has died
        await stored_batches.forward_completions(store)
    if not current.ok:
        with attach_partial(current):
            raise NotDone(f"batch {name} is complete, but not all its messages are done")
    return current


async def _read(store: Store, name: str) -> Batch:
    return stored_batches.to_batch(await stored_batches.read_record(store, name))


def _timed_out(current: Batch) -> TimedOut:
    hint = "It may still complete."
    if current.state == "open":
        hint = "It is still open. If its publish has stopped, run that publish again."
    return TimedOut(f"batch {current.name} has not completed in time", hint)


async def _why_none_can_run(store: Store, current: Batch) -> str | None:
    """Explain why none of the batch's remaining messages can run. None if any of them may."""
    summary = await read_summary(store)
    if not (summary.pending or summary.delayed or summary.claimed):
        obstacle = "Its remaining messages are not in the queue. See qctl inspect."
    elif (
        summary.blocked_keys
        and summary.behind >= current.remaining
        and await _count_blocked(store, current.name) >= current.remaining
    ):
        obstacle = "Its remaining messages have blocked ordering keys. See qctl inspect."
    else:
        return None
    # The reads above took time, so they count only if the batch has not changed meanwhile.
    return obstacle if await _read(store, current.name) == current else None


async def _count_blocked(store: Store, name: str) -> int:
    """Count the batch's messages that wait behind a dead letter of their ordering key."""
    heads = await store.run_command("ZRANGEBYSCORE", store.keys.part("blocked"), *_BLOCKING_SCORES)
    blocked_keys = {order_entry.parse(head).key for head in heads}
    count = 0
    async for page in successors.pages(store, await Filter(batch=name).resolve(store)):
        count += sum(1 for entry in page if entry.message.key in blocked_keys)
    return count
