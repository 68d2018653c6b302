"""Waits until a message has ended.

The wait asks Redis for a wake-up at the message's end, and blocks until the wake-up comes. Where
Redis does not allow that, as on a replica or under a narrow ACL, the wait polls instead. If the
message is moved, the wait follows it to the other queue.
"""

import math
import time
from contextlib import suppress

from qctl.connection.store import Store
from qctl.errors import (
    NoResult,
    NotDone,
    NotFound,
    QctlError,
    TimedOut,
    Unavailable,
    attach_partial,
)
from qctl.format import checks, reasons
from qctl.models import Duration, State
from qctl.ops.status import MessageStatus, has_ended, status, status_from_records
from qctl.storage import outbox, outcomes
from qctl.storage.outcomes import IdState
from qctl.storage.wait_for_outcome import OutcomeListener

_RUNNABLE_STATES = (State.PENDING, State.DELAYED, State.CLAIMED)
_DEAD_LETTER_STATES = (State.FAILED, State.QUARANTINED)
# The first letter of a location in the index names the message's state.
_FAILED_LETTER = b"f"
_QUARANTINED_LETTER = b"q"

# The pause between polls, for a wait that cannot block.
_FIRST_POLL_PAUSE_SECONDS = 0.002
_POLL_PAUSE_GROWTH = 1.5
_MAX_POLL_PAUSE_SECONDS = 0.1
# Even a wait that blocks has to check this often, in seconds. No wake-up comes if the queue is
# deleted, or if another client takes the message.
_RECHECK_SECONDS = 2.0
# A search may scan the queue. The next search waits at least this many times as long as it took.
_SEARCH_PAUSE_FACTOR = 10


async def wait(store: Store, id: str, *, timeout: Duration | None) -> MessageStatus:
    seconds = math.inf if timeout is None else checks.seconds("time to wait", timeout)
    checks.identifier("id", id, checks.MAX_ID_BYTES)
    deadline = time.monotonic() + seconds
    poll_pause = _FIRST_POLL_PAUSE_SECONDS
    watcher = _MessageWatcher(store, id)
    visited_queues = {store.name}
    while True:
        try:
            final_status = await watcher.check()
        except Unavailable:
            # Wait through an outage, unless Redis has not answered this wait even once.
            has_reached_redis = watcher.has_reached_redis or len(visited_queues) > 1
            if not has_reached_redis or time.monotonic() >= deadline:
                raise
            final_status = None
            watcher.expects_wakeup = False

        if final_status:
            next_queue = final_status.moved_to
            if not next_queue:
                return _return_if_done(final_status)
            watcher = _MessageWatcher(Store(store.transport, next_queue), id, was_moved_here=True)
            # Check a new queue at once. Pause before a queue that was visited before, because
            # records that point to each other would otherwise cause a busy loop.
            if next_queue not in visited_queues:
                visited_queues.add(next_queue)
                continue

        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimedOut(f"{id} has not ended in time", "It may still finish.")
        if watcher.expects_wakeup and watcher.wakeup.is_listening:
            with suppress(Unavailable):  # the next check decides what to do about an outage
                await watcher.wakeup.wait(min(_RECHECK_SECONDS, seconds_left))
                continue
        await store.transport.sleep(min(poll_pause, seconds_left))
        poll_pause = min(_POLL_PAUSE_GROWTH * poll_pause, _MAX_POLL_PAUSE_SECONDS)


class _MessageWatcher:
    """Watches for the end of one message in one queue.

    Every check reads the id's index record and outcome, which is cheap. A search looks for the
    message itself, which may scan the queue, and so is done less often.
    """

    def __init__(self, store: Store, id: str, was_moved_here: bool = False) -> None:
        self.has_reached_redis = False
        self.expects_wakeup = False
        self.wakeup = OutcomeListener(store, id)
        self._store = store
        self._id = id
        self._has_seen_record = was_moved_here
        self._has_seen_runnable = False
        self._records_at_last_search: object = None
        self._next_search_at = 0.0

    async def check(self) -> MessageStatus | None:
        """Return the message's status if it has ended or left this queue. Otherwise return None."""
        stored = await outcomes.read_id_state(
            self._store, self._id, for_wait=True, known_live=self._has_seen_runnable
        )
        self.has_reached_redis = True
        self.expects_wakeup = bool(stored.registered_at_ms)
        if stored.registered_at_ms:
            self.wakeup.listen_from(stored.registered_at_ms)
        final_status = await self._find_final_status(stored)
        if stored.record.locations or stored.outcome:
            self._has_seen_record = True
        if final_status and final_status.moved_to:
            # The message may still be in the outbox: the process that moved it may have died, and
            # this queue may have no worker that would forward it.
            try:
                if await self._store.run_command("HGET", self._store.keys.part("outbox"), "last"):
                    await outbox.forward(self._store, final_status.moved_to)
            except QctlError:
                self.expects_wakeup = False
                return None
        return final_status

    async def _find_final_status(self, stored: IdState) -> MessageStatus | None:
        state_letters = {location[:1] for location in stored.record.locations}
        is_runnable = bool(state_letters - {_FAILED_LETTER, _QUARANTINED_LETTER})
        outcome_state = stored.outcome.get("state")
        if has_ended(stored) or (not is_runnable and outcome_state in _DEAD_LETTER_STATES):
            return status_from_records(self._store, self._id, stored)

        if not stored.may_read_messages:  # the user's ACL allows no search
            if state_letters and not is_runnable:  # a dead letter, whose reason is unreadable
                state = State.FAILED if _FAILED_LETTER in state_letters else State.QUARANTINED
                return MessageStatus(self._store.name, self._id, state.value)
            if is_runnable or outcome_state == "open":
                return None

        # The records may be out of date. Only a search shows that another client has taken the
        # message, or that the Redis key with the message was lost.
        records = (stored.record, stored.outcome)
        has_news = records != self._records_at_last_search or self.wakeup.last_announcement
        can_postpone_search = is_runnable or not has_news
        if can_postpone_search and time.monotonic() < self._next_search_at:
            return None
        self._records_at_last_search = records
        began = time.monotonic()
        try:
            return await self._search(stored)
        finally:
            pause = max(_RECHECK_SECONDS, _SEARCH_PAUSE_FACTOR * (time.monotonic() - began))
            self._next_search_at = time.monotonic() + pause

    async def _search(self, stored: IdState) -> MessageStatus | None:
        was_seen_runnable = self._has_seen_runnable
        found = None
        try:
            if stored.may_read_messages:
                found = await status(self._store, self._id)
            elif stored.record.publish_info or stored.outcome:
                found = status_from_records(self._store, self._id, stored)
            else:
                raise NotFound(f"{self._store.name} has no record of a message with id {self._id}")
        except NotFound:
            if not (was_seen_runnable or self._has_seen_record):
                raise

        if not found or found.state == "gone":
            return await self._explain_disappearance(found)
        if found.state in _RUNNABLE_STATES:
            self._has_seen_runnable = True
            self.wakeup.last_announcement = ""
            if was_seen_runnable or self.expects_wakeup:
                return None
            # Redis could not arrange a wake-up without knowing that the message exists. Ask again.
            return await self.check()
        if found.state == "cancelled" and not has_ended(stored):
            # Once a wait has read a cancel, the cancel is final, even if the job acks later.
            await outcomes.read_id_state(self._store, self._id, for_wait=True)
        return found

    async def _explain_disappearance(self, found: MessageStatus | None) -> MessageStatus:
        """Return the status of a message that is gone, without any record of how it ended.

        A message that was published without an id leaves no record, but its wake-up names its end.
        """
        queue = self._store.name
        await self.wakeup.wait(0)
        final_state, _, next_queue = self.wakeup.last_announcement.partition(" ")
        if final_state in ("done", "cancelled", "purged"):
            return MessageStatus(queue, self._id, final_state, purged=final_state == "purged")
        if final_state == "moved":
            return MessageStatus(queue, self._id, "gone", moved_to=next_queue)
        if found:
            return found
        if self._has_seen_record and not await self._queue_exists():
            with attach_partial(MessageStatus(queue, self._id, "gone", purged=True)):
                raise NotDone(f"{queue} was deleted, with all that was known of {self._id}")
        return MessageStatus(queue, self._id, "gone")

    async def _queue_exists(self) -> bool:
        return bool(await self._store.run_command("HGET", self._store.keys.part("meta"), "version"))


def _return_if_done(final: MessageStatus) -> MessageStatus:
    """Return the status of a message that is done and has its result. Otherwise raise."""
    if final.state == "done" and not final.result_error:
        return final
    with attach_partial(final):
        if final.state == "done":
            hint = ""
            if final.truncated:
                hint = "A result can be up to 16 MiB: store a larger one elsewhere."
            raise NoResult(f"{final.id} is done, but {final.result_error}", hint)
        if final.state == "gone":
            raise NotFound(
                f"{final.id} has left {final.queue}, and how it ended is not known",
                "Another client took it, it had no id, or it ended before the queue was migrated.",
            )
        verb = "has" if final.state == "failed" else "was"
        why = f": {reasons.summary(final.reason)}" if final.reason else ""
        raise NotDone(f"{final.id} {verb} {final.state}{why}")
