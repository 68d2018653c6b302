"""The public face of what the workers of utopia-php/queue hold of one queue."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

from qctl.connection.store import Store
from qctl.errors import InvalidInput, NotFound
from qctl.format import checks
from qctl.models import Duration, Path, Progress

if TYPE_CHECKING:
    from qctl.foreign.rescue_counts import Rescued
    from qctl.foreign.utopia.state import Job, Stock
    from qctl.ops.utopia.orphans import Deleted, Orphan


class Utopia:
    """Get it from `Queue.utopia`. Its methods do what the `qctl utopia` commands do."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def inspect(self) -> Stock | None:
        """The lengths of the lists. None outside Utopia's namespaces, if they are all empty."""
        from qctl.foreign.utopia import state as lists

        return await lists.stock(self._store)

    async def is_shared(self) -> bool:
        """Whether PHP workers have used this queue, or its namespace is theirs."""
        from qctl.foreign.utopia import state as lists

        return await lists.is_shared(self._store)

    async def reclaim(
        self,
        older_than: Duration,
        *,
        front: bool = False,
        limit: int | None = None,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> Rescued:
        """Requeue what has been in processing for `older_than`, since qctl first saw it there.

        The messages of reservations that have run out go to the front, whatever their age.
        """
        from qctl.foreign.utopia import sweep
        from qctl.ops import not_found

        checks.flags(front=front, dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        checks.offset("age", older_than)
        await not_found.expect_used(self._store)
        return await sweep.reclaim(
            self._store, older_than, bool(front), limit, dry_run, on_progress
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
        on_progress: Progress | None = None,
    ) -> Rescued:
        """Requeue entries of the failed or the dead list."""
        from qctl.foreign.utopia import sweep
        from qctl.ops import not_found

        checks.flags(front=front, dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        pids, source = _chosen(ids, all), str(state).removeprefix("utopia-")
        await not_found.expect_used(self._store)
        return await sweep.retry(
            self._store, source, pids, bool(front), limit, dry_run, on_progress
        )

    async def ack(self, id: str) -> bool:
        """Complete an entry of processing. False if it is not there."""
        from qctl.ops.utopia import ack

        return await ack.ack(self._store, id)

    async def orphans(
        self, *, ids: Iterable[str] | None = None, payloads: bool = False
    ) -> AsyncIterator[Orphan]:
        """The jobs keys that no list refers to. Ends in `NotFound` if any of `ids` is none."""
        from qctl.foreign.utopia import listing
        from qctl.ops.utopia.orphans import Orphan

        checks.flags(payloads=payloads)
        found, unknown = await self._find(checks.strings("ids", ids))
        async for page in listing.described(self._store, "orphan", found):
            for entry in page:
                yield Orphan(listing.shown(entry, payloads), entry.handle.size)
        if unknown:
            raise NotFound(f"not orphans of {self._store.name}: {', '.join(unknown)}")

    async def requeue_orphans(
        self, *, ids: Iterable[str] | None = None, all: bool = False, dry_run: bool = False
    ) -> Rescued:
        """Put chosen orphans back in pending."""
        from qctl.ops.utopia import orphans

        checks.flags(dry_run=dry_run)
        found, unknown = await self._find(_chosen(ids, all))
        result = await orphans.requeue(self._store, found, dry_run)
        result.unknown_ids = unknown
        return result

    async def delete_orphans(
        self,
        backup: Path,
        *,
        ids: Iterable[str] | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> Deleted:
        """Delete chosen orphans, once the new file `backup` holds them."""
        from qctl.ops.utopia import orphans
        from qctl.ops.utopia.orphans import Deleted

        checks.flags(dry_run=dry_run)
        path = checks.path("backup", backup)
        found, unknown = await self._find(_chosen(ids, all))
        result = Deleted(len(found)) if dry_run else await orphans.delete(self._store, found, path)
        result.unknown_ids = unknown
        return result

    async def _find(self, pids: tuple[str, ...]) -> tuple[list[Job], list[str]]:
        from qctl.ops import not_found
        from qctl.ops.utopia import orphans

        found, unknown = await orphans.find(self._store, pids)
        if not found:
            await not_found.expect_used(self._store)
        return found, unknown


def _chosen(ids: Iterable[str] | None, all: bool) -> tuple[str, ...]:
    checks.flags(all=all)
    pids = checks.strings("ids", ids)
    if bool(pids) == bool(all):
        raise InvalidInput("give either ids or all=True")
    return pids
