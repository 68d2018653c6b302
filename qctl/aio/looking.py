"""A queue's methods that change nothing."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import qctl
from qctl import ops
from qctl.aio.part import Part
from qctl.format import checks
from qctl.models import Duration, Progress, When, Where

if TYPE_CHECKING:
    from qctl.monitor.story import Story


class Looking(Part):
    async def inspect(self) -> qctl.Summary:
        """Count the messages in each state."""
        return await ops.summary.summary(self._store, thorough=True)

    def messages(
        self,
        state: str | None = None,
        *,
        id: str | None = None,
        ids: Iterable[str] | None = None,
        reason: str | None = None,
        owner: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        payloads: bool = False,
        on_progress: Progress | None = None,
    ) -> AsyncIterator[qctl.Message]:
        """Stream the messages of one state, or of all of qctl's own, oldest first."""
        from qctl.monitor import listing

        checks.flags(payloads=payloads)
        checks.callbacks(on_progress=on_progress)
        if id is not None:
            ids = (id, *checks.strings("ids", ids))
        wanted = ops.filters.filter_of(ids, reason, since, until, where, grep, key, owner=owner)
        return listing.messages(self._store.watched(on_progress), state, wanted, payloads)

    async def reasons(
        self,
        state: str = "failed",
        *,
        id: str | None = None,
        ids: Iterable[str] | None = None,
        reason: str | None = None,
        owner: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        on_progress: Progress | None = None,
    ) -> list[ops.listing.ReasonGroup]:
        """How many messages have each pattern of reason, commonest first."""
        found = self.messages(
            state,
            id=id,
            ids=ids,
            reason=reason,
            owner=owner,
            since=since,
            until=until,
            where=where,
            grep=grep,
            key=key,
            on_progress=on_progress,
        )
        return await ops.listing.by_reason(found)

    async def knows(self, id: str) -> bool:
        """Whether this id was published here, and is still kept."""
        return await ops.listing.knows_id(self._store, *checks.strings("id", [id]))

    async def now(self) -> datetime:
        """The time on this queue's server, which decides its deadlines."""
        return datetime.fromtimestamp(await self._store.now() / 1000, UTC)

    async def workers(self) -> list[ops.workers.Report]:
        """The workers of this queue: the living, and those that have gone within the last hour."""
        return await ops.workers.reports(self._store)

    def log(
        self, *, ids: Iterable[str] | None = None, since: When | None = None, follow: bool = False
    ) -> AsyncIterator[ops.journal.Event]:
        """The journal, oldest first. The event "trimmed" marks where earlier ones are missing."""
        from qctl.monitor.log import Log

        checks.flags(follow=follow)
        wanted = ops.filters.filter_of(ids, since=since)
        return Log(self._store.transport, [self.name], None, wanted, None).events(follow)

    async def status(self, id: str, *, on_progress: Progress | None = None) -> Story:
        """Where a message is or how it ended, and what happened to it. May raise `NotFound`."""
        from qctl.monitor import story

        checks.callbacks(on_progress=on_progress)
        return await story.status(self._store.watched(on_progress), id)

    async def wait(self, id: str, *, timeout: Duration | None = None) -> Story:
        """Wait until a message is done. Raises `NotDone` or `TimedOut` if it is not.

        Raises `NoResult` if the message is tracked and done, but its result was not kept whole.
        """
        from qctl.monitor import ending

        seconds = math.inf if timeout is None else checks.seconds("time to wait", timeout)
        return await ending.wait(self._store, id, seconds)
