"""The API for the messages that utopia-php/queue workers keep in their own Redis keys.

Every publish imports this module, so each method imports its operation only when it is called.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.models import Duration, FilePath, ProgressCallback

if TYPE_CHECKING:
    from qctl.foreign.rescue_counts import RescueCounts
    from qctl.foreign.utopia.state import UtopiaCounts
    from qctl.ops.utopia.orphans import DeletedOrphans, Orphan


class Utopia:
    """The `qctl utopia` commands for one queue. Get an instance from `Queue.utopia`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def inspect(self) -> UtopiaCounts | None:
        """Count the PHP workers' lists. Outside Utopia's namespaces, None if all are empty."""
        from qctl.foreign.utopia import state

        return await state.read_counts_if_used(self._store)

    async def is_shared(self) -> bool:
        """Whether PHP workers have used this queue, or it is in one of Utopia's namespaces."""
        from qctl.foreign.utopia import state

        return await state.is_shared(self._store)

    async def reclaim(
        self,
        older_than: Duration,
        *,
        front: bool = False,
        limit: int | None = None,
        dry_run: bool = False,
        on_progress: ProgressCallback | None = None,
    ) -> RescueCounts:
        """Requeue the jobs that qctl first saw in processing at least `older_than` ago.

        The messages of expired reservations are requeued too, at the front and at any age.
        """
        from qctl.ops.utopia.reclaim import reclaim

        checks.flags(front=front, dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        return await reclaim(
            self._store,
            older_than,
            front=bool(front),
            limit=limit,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    async def retry(
        self,
        *,
        ids: Iterable[str] | None = None,
        all: bool = False,
        state: str = "failed",
        front: bool = False,
        limit: int | None = None,
        dry_run: bool = False,
        on_progress: ProgressCallback | None = None,
    ) -> RescueCounts:
        """Requeue the jobs with these `ids`, or `all` jobs, of the list "failed" or "dead"."""
        from qctl.ops.utopia.retry import retry

        checks.flags(front=front, dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        return await retry(
            self._store,
            list_name=str(state).removeprefix("utopia-"),
            pids=_check_ids_or_all(ids, all),
            front=bool(front),
            limit=limit,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    async def ack(self, id: str) -> bool:
        """Complete a job as its worker would have. Returns False if it is not in processing."""
        from qctl.ops.utopia.ack import ack

        return await ack(self._store, id)

    async def orphans(
        self, *, ids: Iterable[str] | None = None, payloads: bool = False
    ) -> AsyncIterator[Orphan]:
        """Yield the jobs keys that no list refers to.

        After the last orphan, raises `NotFound` if any of `ids` is not an orphan.
        """
        from qctl.ops.utopia import orphans

        checks.flags(payloads=payloads)
        async for orphan in orphans.list_orphans(self._store, checks.strings("ids", ids), payloads):
            yield orphan

    async def requeue_orphans(
        self, *, ids: Iterable[str] | None = None, all: bool = False, dry_run: bool = False
    ) -> RescueCounts:
        """Put the orphans with these `ids`, or `all` orphans, back in pending."""
        from qctl.ops.utopia import orphans

        checks.flags(dry_run=dry_run)
        return await orphans.requeue(self._store, _check_ids_or_all(ids, all), dry_run)

    async def delete_orphans(
        self,
        backup: FilePath,
        *,
        ids: Iterable[str] | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> DeletedOrphans:
        """Save the orphans with these `ids`, or `all`, in the new file `backup`; delete them."""
        from qctl.ops.utopia import orphans

        checks.flags(dry_run=dry_run)
        path = checks.path("backup", backup)
        return await orphans.delete(self._store, _check_ids_or_all(ids, all), path, dry_run)


def _check_ids_or_all(ids: Iterable[str] | None, all: bool) -> tuple[str, ...]:
    """Require exactly one of the two arguments. Returns the ids, which are empty for `all`."""
    checks.flags(all=all)
    pids = checks.strings("ids", ids)
    if bool(pids) == bool(all):
        raise InvalidInput("give either ids or all=True")
    return pids
