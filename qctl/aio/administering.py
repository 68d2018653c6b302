"""A queue's methods that set it up, copy it and delete it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, BinaryIO, Literal

import qctl
from qctl import ops
from qctl.aio.part import Part
from qctl.errors import InvalidInput, keeping
from qctl.format import checks
from qctl.input import stream
from qctl.models import UTOPIA_STATES, Duration, Path, Progress, When, Where

if TYPE_CHECKING:
    from qctl.input.thresholds import Given


class Administering(Part):
    async def config(
        self,
        *,
        max_attempts: int | None = None,
        backoff: tuple[Duration, Duration] | None = None,
        id_retention: Duration | None = None,
        track: bool | None = None,
        outcome_retention: Duration | None = None,
        on_key_failure: Literal["block", "skip"] | None = None,
        max_running: int | Literal["off"] | None = None,
        rate: str | None = None,
        burst: int | None = None,
        max_pending: Given = None,
        max_age: Given = None,
        max_expired: Given = None,
        max_failed: Given = None,
        max_quarantined: Given = None,
        max_blocked_keys: Given = None,
        max_job_time: Given = None,
        min_workers: Given = None,
        max_pause: Given = None,
        max_ids: Given = None,
        max_missing: Given = None,
    ) -> qctl.Policy:
        """Set what is given, and return the policy. `id_retention=math.inf` keeps ids for ever.

        A `rate` is text such as "5/s", and "off" removes a limit. The parameters from
        `max_pending` on are thresholds, as in `Client.check`. "default" removes a stored threshold.
        """
        from qctl.input import thresholds

        changes = ops.config.Changes(
            max_attempts=max_attempts,
            backoff=backoff,
            id_retention=id_retention,
            track=track,
            outcome_retention=outcome_retention,
            on_key_failure=on_key_failure,
            max_running=max_running,
            rate=rate,
            burst=burst,
            thresholds=thresholds.among(locals()),
        )
        return await ops.config.config(self._store, changes)

    async def pause(self, *, reason: str = "") -> qctl.Policy:
        """Stop claims. Publishing goes on. Raises `NotFound` if there is no such queue."""
        await self._expect_used()
        return await ops.config.set_paused(self._store, True, reason)

    async def resume(self) -> qctl.Policy:
        """Allow claims again. Raises `NotFound` if there is no such queue."""
        await self._expect_used()
        return await ops.config.set_paused(self._store, False)

    async def export(
        self,
        file: Path | BinaryIO,
        *,
        state: str = "all",
        reason: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        several: bool = False,
        on_progress: Progress | None = None,
    ) -> ops.export.Exported:
        """Write the queue out, with its ids and its policy unless only a part is chosen.

        With `several`, it is added to a file that other queues are exported to as well.
        """
        from qctl.foreign.utopia import listing, transfer

        checks.flags(several=several)
        checks.callbacks(on_progress=on_progress)
        wanted = ops.filters.filter_of(None, reason, since, until, where, grep, key)
        if held := listing.named(state):
            await self._expect()
            return await transfer.export(self._store, file, held, wanted, several, on_progress)
        chosen = ops.filters.state_or_all(state, *UTOPIA_STATES)
        await self._expect()
        return await ops.export.export(self._store, file, chosen, wanted, several, on_progress)

    async def import_(
        self, file: Path | BinaryIO, *, again: bool = False, on_progress: Progress | None = None
    ) -> ops.import_.Imported:
        """Restore an export or a backup. Importing one twice adds nothing, unless `again`.

        A message is left out if the queue holds one with its id.
        """
        checks.flags(again=again)
        checks.callbacks(on_progress=on_progress)
        importer = ops.import_.Importer(self._store, again)
        with stream.opened(file) as source, keeping(importer.tally):
            await importer.run(stream.Stream(source), on_progress)
        return importer.tally

    async def purge(
        self,
        state: str,
        *,
        ids: Iterable[str] | None = None,
        reason: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        backup: Path | None = None,
        several: bool = False,
        forget_ids: bool = False,
        dry_run: bool = False,
        confirm: Callable[[int], bool] | None = None,
        on_progress: Progress | None = None,
    ) -> ops.purge.Purged:
        """Delete the messages of a state, or of "all", that were there when it began.

        `confirm` hears how many those are, and can refuse. Each page is in the new file `backup`
        before it is deleted. With `several`, other queues' backups may be in that file.
        """
        from qctl.foreign.utopia import listing, transfer

        checks.flags(several=several, forget_ids=forget_ids, dry_run=dry_run)
        checks.callbacks(confirm=confirm, on_progress=on_progress)
        path = None if backup is None else checks.path("backup", backup)
        wanted = ops.filters.filter_of(ids, reason, since, until, where, grep, key)
        if held := listing.named(state):
            if forget_ids:
                raise InvalidInput(f"{state} does not go with forgetting ids")
            await self._expect()
            of_php = transfer.Purge(self._store, held, wanted, on_progress)
            return await of_php.run(path, several, dry_run, confirm)
        chosen = ops.filters.state_or_all(state, *UTOPIA_STATES)
        purge = ops.purge.Purge(self._store, chosen, wanted, forget_ids, on_progress)
        await self._expect()
        await purge.begin(dry_run)
        if dry_run:
            return await purge.preview()
        if confirm and not confirm((await purge.preview()).purged):
            raise InvalidInput("not confirmed, so nothing was deleted")
        return await purge.run(path, several)

    async def delete(
        self,
        *,
        backup: Path | None = None,
        dry_run: bool = False,
        confirm: Callable[[int], bool] | None = None,
        on_progress: Progress | None = None,
    ) -> ops.delete.Deleted:
        """Delete the queue, with its messages, ids, policy and journal. It asks as `purge` does."""
        from qctl.foreign.utopia import signs
        from qctl.foreign.utopia import state as utopia

        checks.flags(dry_run=dry_run)
        checks.callbacks(confirm=confirm, on_progress=on_progress)
        path = None if backup is None else checks.path("backup", backup)
        await self._expect()
        more_keys = await utopia.keys_to_delete(self._store, await signs.job_keys(self._store))
        return await ops.delete.delete(self._store, more_keys, path, dry_run, confirm, on_progress)
