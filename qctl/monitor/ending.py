"""Waits for a message's end."""

import time
from contextlib import suppress
from typing import NoReturn

from qctl.connection.store import Store
from qctl.errors import (
    InvalidInput,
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
from qctl.monitor.story import Story, of_kept, status
from qctl.ops import outbox, outcome

_LIVE = (State.PENDING, State.DELAYED, State.CLAIMED)
_LONGEST_PAUSE = 0.1
_SLOW_STEP_EVERY = 5.0  # seconds between searches of the queue, or tries to finish a move


async def wait(store: Store, id: str, seconds: float) -> Story:
    """It polls the stored outcome, and so has no wake-up to miss. It follows a move."""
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
            story = None
        if story and not story.moved_to:
            return _ended(story)
        if story and story.moved_to:
            watch = _Watch(Store(store.transport, story.moved_to), id, has_arrived=True)
            if story.moved_to not in visited:
                visited.add(story.moved_to)
                continue
        if (left := give_up - time.monotonic()) <= 0:
            raise TimedOut(f"{id} has not ended in time", "It may still be done.")
        await store.transport.sleep(min(pause, left))
        pause = min(1.5 * pause, _LONGEST_PAUSE)


class _Watch:
    """The wait for a message in one queue."""

    def __init__(self, store: Store, id: str, has_arrived: bool = False) -> None:
        self.was_reached = False
        self._store = store
        self._id = id
        self._has_arrived = has_arrived
        self._was_open = False
        self._slow_step_at = 0.0

    async def look(self) -> Story | None:
        """Its story, once it has ended or has left this queue."""
        store, id = self._store, self._id
        kept = await outcome.read(store, id, is_wait=True)
        self.was_reached, state = True, kept.record.get("state")
        if state and state not in ("open", "moving"):
            return of_kept(store, id, kept)
        if self._was_open and not kept.queue_tracks:
            self._was_deleted()
        self._was_open |= bool(state)
        if state == "open" or time.monotonic() < self._slow_step_at:
            return None
        self._slow_step_at = time.monotonic() + _SLOW_STEP_EVERY
        if state == "moving":  # its mover may have died, and this queue may have no sweeps
            with suppress(QctlError):
                await outbox.relay(store)
            return await self.look()
        return await self._search()

    async def _search(self) -> Story | None:
        try:
            story = await status(self._store, self._id)
        except NotFound:
            if not self._has_arrived:
                raise
            self._was_deleted()
        if story.state in _LIVE and not story.tracked:
            raise InvalidInput(
                f"{story.id} is {story.state} and not tracked, so its end will not be known",
                "Publish with --track, or track the whole queue with qctl config --track.",
            )
        if story.tracked and (await outcome.read(self._store, self._id)).record:
            return await self.look()
        if story.moved_to:
            await outbox.relay(self._store)
        return None if story.state in _LIVE else story

    def _was_deleted(self) -> NoReturn:
        with keeping(Story(self._store.name, self._id, "gone", purged=True)):
            raise NotDone(f"{self._store.name} was deleted, with all that was known of {self._id}")


def _ended(story: Story) -> Story:
    if story.state == "done" and not story.result_error:
        return story
    end = "purged" if story.purged else story.state
    with keeping(story):
        if end == "done":
            hint = "A result takes up to 16 MiB: store a larger one elsewhere." * story.truncated
            raise NoResult(f"{story.id} is done, but {story.result_error}", hint)
        if end == "gone":
            raise NotFound(
                f"{story.id} has left {story.queue}, and how it ended is not known",
                "It was not tracked, no qctl took it, or its outcome has been dropped: a queue "
                "keeps outcomes for its outcome-retention, and at most 64 MiB of them.",
            )
        why = f": {reasons.summary(story.reason)}" if story.reason else ""
        raise NotDone(f"{story.id} {'has' if end == 'failed' else 'was'} {end}{why}")
