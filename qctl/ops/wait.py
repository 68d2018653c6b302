"""Waits for a message's end."""

import time
from contextlib import suppress
from typing import NoReturn

from qctl.connection.store import Store
from qctl.errors import (
    NoResult,
    NotDone,
    NotFound,
    QctlError,
    TimedOut,
    Unavailable,
    keeping,
)
from qctl.format import checks, reasons
from qctl.models import State
from qctl.ops.status import Story, has_ended, of_kept, status
from qctl.storage import outbox, outcomes
from qctl.storage.outcomes import Kept
from qctl.storage.wait_for_outcome import Wakeup

_LIVE = (State.PENDING, State.DELAYED, State.CLAIMED)
_SET_ASIDE = (State.FAILED, State.QUARANTINED)
_LONGEST_PAUSE = 0.1  # of a wait that cannot block
# Nothing wakes a wait if its queue is deleted, or if another client takes its message.
_LOOK_EVERY = 2.0


async def wait(store: Store, id: str, seconds: float) -> Story:
    """It blocks until the message's end wakes it, and polls where it may not. It follows a move."""
    checks.label("id", id, checks.ID_BYTES)
    give_up = time.monotonic() + seconds
    pause = 0.002
    watch = _Watch(store, id)
    visited = {store.name}
    while True:
        try:
            story = await watch.look()
        except Unavailable:
            if not (watch.was_reached or visited - {store.name}) or time.monotonic() >= give_up:
                raise
            story, watch.will_be_woken = None, False
        if story and not story.moved_to:
            return _ended(story)
        if story and story.moved_to:
            watch = _Watch(Store(store.transport, story.moved_to), id, has_arrived=True)
            if story.moved_to not in visited:
                visited.add(story.moved_to)
                continue
        if (left := give_up - time.monotonic()) <= 0:
            raise TimedOut(f"{id} has not ended in time", "It may still finish.")
        if watch.will_be_woken and watch.wakeup.is_listening:
            with suppress(Unavailable):  # the next look judges an outage
                await watch.wakeup.wait(min(_LOOK_EVERY, left))
                continue
        await store.transport.sleep(min(pause, left))
        pause = min(1.5 * pause, _LONGEST_PAUSE)


class _Watch:
    """The wait for a message in one queue."""

    def __init__(self, store: Store, id: str, has_arrived: bool = False) -> None:
        self.was_reached = self.will_be_woken = False
        self.wakeup = Wakeup(store, id)
        self._store = store
        self._id = id
        self._had_record = has_arrived
        self._was_live = False
        self._last: object = None  # what was kept at the last search
        self._search_at = 0.0

    async def look(self) -> Story | None:
        """Its story, once it has ended or has left this queue."""
        kept = await outcomes.read(self._store, self._id, is_wait=True, is_live=self._was_live)
        self.was_reached, self.will_be_woken = True, bool(kept.woken_from_ms)
        if kept.woken_from_ms:
            self.wakeup.listen_from(kept.woken_from_ms)
        story = await self._judge(kept)
        self._had_record |= bool(kept.record.places or kept.outcome)
        if story and story.moved_to:
            try:  # its mover may have died, and this queue may have no sweeps
                if await self._store.ask("HGET", self._store.keys.part("outbox"), "last"):
                    await outbox.relay(self._store, story.moved_to)
            except QctlError:
                self.will_be_woken = False
                return None
        return story

    async def _judge(self, kept: Kept) -> Story | None:
        letters, state = {place[:1] for place in kept.record.places}, kept.outcome.get("state")
        can_run = bool(letters - {b"f", b"q"})
        if has_ended(kept) or (not can_run and state in _SET_ASIDE):
            return of_kept(self._store, self._id, kept)
        if letters and not (can_run or kept.may_read_messages):  # so it cannot tell the reason
            return Story(self._store.name, self._id, _SET_ASIDE[b"f" not in letters].value)
        # Only a search shows that another client has taken a message, or that its key was lost.
        if (can_run or state == "open") and not kept.may_read_messages:
            return None
        is_unchanged = (kept.record, kept.outcome) == self._last
        if (can_run or (is_unchanged and not self.wakeup.ending)) and (
            time.monotonic() < self._search_at
        ):
            return None
        began, self._last = time.monotonic(), (kept.record, kept.outcome)
        try:
            return await self._search(kept)
        finally:  # a search that has to scan is repeated seldom
            self._search_at = time.monotonic() + max(_LOOK_EVERY, 10 * (time.monotonic() - began))

    async def _search(self, kept: Kept) -> Story | None:
        was_live, story = self._was_live, None
        try:
            if kept.may_read_messages:
                story = await status(self._store, self._id)
            elif kept.record.head or kept.outcome:
                story = of_kept(self._store, self._id, kept)
            else:
                raise NotFound(f"{self._store.name} knows no message with id {self._id}")
        except NotFound:
            if not (was_live or self._had_record):
                raise
        if story and story.state in _LIVE:
            self._was_live, self.wakeup.ending = True, ""
            return None if was_live or self.will_be_woken else await self.look()
        if story and story.state == "cancelled" and not has_ended(kept):
            await outcomes.read(self._store, self._id, is_wait=True)  # so that this answer stands
        return story if story and story.state != "gone" else await self._last_word(story)

    async def _last_word(self, story: Story | None) -> Story:
        """A message that was published without an id leaves no record, but its end wakes a wait."""
        store = self._store
        await self.wakeup.wait(0)
        ending, _, detail = self.wakeup.ending.partition(" ")
        if ending in ("done", "cancelled", "purged"):
            return Story(store.name, self._id, ending, purged=ending == "purged")
        if ending == "moved":
            return Story(store.name, self._id, "gone", moved_to=detail)
        if (
            not story
            and self._had_record
            and not await store.ask("HGET", store.keys.part("meta"), "version")
        ):
            self._was_deleted()
        return story or Story(store.name, self._id, "gone")

    def _was_deleted(self) -> NoReturn:
        with keeping(Story(self._store.name, self._id, "gone", purged=True)):
            raise NotDone(f"{self._store.name} was deleted, with all that was known of {self._id}")


def _ended(story: Story) -> Story:
    if story.state == "done" and not story.result_error:
        return story
    end = story.state
    with keeping(story):
        if end == "done":
            hint = "A result takes up to 16 MiB: store a larger one elsewhere." * story.truncated
            raise NoResult(f"{story.id} is done, but {story.result_error}", hint)
        if end == "gone":
            raise NotFound(
                f"{story.id} has left {story.queue}, and how it ended is not known",
                "Another client took it, it had no id, or it ended before the queue was migrated.",
            )
        why = f": {reasons.summary(story.reason)}" if story.reason else ""
        raise NotDone(f"{story.id} {'has' if end == 'failed' else 'was'} {end}{why}")
