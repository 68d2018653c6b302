"""The public methods for the schedules of one queue."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Literal

from qctl import ops
from qctl.connection.store import Store
from qctl.models import Duration, Payload, Published

if TYPE_CHECKING:
    from qctl.ops.schedule import Schedule, ScheduleChange


class Schedules:
    """The schedules of one queue. Returned by `Queue.schedule`.

    Any worker or drain of the queue publishes the ticks that are due. Every method except `set` and
    `list` raises `NotFound` if the queue has no schedule with that name.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def set(
        self,
        name: str,
        payload: Payload | None = None,
        *,
        cron: str | None = None,
        tz: str | None = None,
        every: Duration | None = None,
        missed: Literal["latest", "skip", "all"] = "latest",
        overlap: Literal["skip", "allow"] = "skip",
        jitter: Duration = 0,
        raw: bool = False,
    ) -> ScheduleChange:
        """Create or change a schedule. Setting the same definition again changes nothing.

        Give either `cron` or `every`. A paused schedule stays paused.

        Args:
            payload: The payload of each tick's message, as in `Queue.publish`. The default is {}.
            cron: A cron expression with five fields, or a name such as "@daily".
            tz: The zone of `cron`, such as "Europe/Berlin". Required unless this machine is on UTC.
            every: An interval in whole seconds, counted from the Unix epoch.
            missed: Which ticks to publish after downtime: the latest, none, or up to 1,000.
            overlap: Whether to skip a tick while an earlier message of the schedule is unfinished.
            jitter: Delay every tick by the same offset, between 0 and this duration.
        """
        options = ops.schedule.ScheduleOptions(
            cron=cron, tz=tz, every=every, missed=missed, overlap=overlap, jitter=jitter, raw=raw
        )
        return await ops.schedule.set_(self._store, name, payload, options)

    async def list(self) -> builtins.list[Schedule]:
        """Return the queue's schedules, in order of name."""
        return await ops.schedule.list_(self._store)

    async def run(self, name: str) -> Published:
        """Publish the schedule's message now, even if the schedule is paused. No tick changes.

        Raises `Conflict` if the schedule skips overlaps, and an earlier message is unfinished.
        """
        return await ops.schedule.run(self._store, name)

    async def pause(self, name: str) -> ScheduleChange:
        """Stop the schedule's ticks. A message that is already published still runs."""
        return await ops.schedule.set_paused(self._store, name, paused=True)

    async def resume(self, name: str) -> ScheduleChange:
        """Resume a paused schedule. Ticks that fell due during the pause are not published."""
        return await ops.schedule.set_paused(self._store, name, paused=False)

    async def remove(self, name: str) -> None:
        """Delete the schedule. A message that is already published still runs."""
        await ops.schedule.remove(self._store, name)
