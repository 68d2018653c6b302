"""A queue's methods that repair what is stuck or wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import qctl
from qctl import ops
from qctl.aio.consuming import held, receipts_of
from qctl.aio.part import Part
from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.models import (
    QUARANTINE_REASON,
    RECLAIM_LIMIT,
    SWEEP_BATCH,
    Claim,
    Duration,
    Payload,
    Progress,
    Status,
    When,
    Where,
)


class Recovering(Part):
    async def quarantine(
        self,
        claim: Claim | str | None = None,
        *,
        id: str | None = None,
        reason: str = QUARANTINE_REASON,
    ) -> Status:
        """Set aside a claim, or the claimed, pending or delayed message with an id."""
        if claim is not None and id is None:
            (receipt,) = receipts_of([claim])
            return held([await ops.quarantine.by_receipt(self._store, receipt, reason)])[0]
        if id is not None and claim is None:
            return (await ops.quarantine.by_ids(self._store, [id], reason))[id]
        raise InvalidInput("give either a claim or an id")

    async def quarantine_many(
        self, ids: Iterable[str], *, reason: str = QUARANTINE_REASON
    ) -> dict[str, Status]:
        """`quarantine` by id, for many. `NotFound` has the others' statuses in `partial`."""
        return await ops.quarantine.by_ids(self._store, checks.strings("ids", ids), reason)

    async def reclaim(
        self,
        *,
        limit: int = RECLAIM_LIMIT,
        older_than: Duration | None = None,
        owner: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> qctl.Reclaimed:
        """Requeue one batch of expired claims, earliest deadline first."""
        checks.flags(dry_run=dry_run)
        choice = ops.reclaim.Choice(older_than, owner, force)
        result = await ops.reclaim.reclaim(self._store, limit, choice, dry_run)
        if result == ops.reclaim.Reclaimed():
            await self._expect_used()
        return result

    async def drain(
        self,
        *,
        batch: int = SWEEP_BATCH,
        limit: int | None = None,
        max_time: Duration = 300,
        older_than: Duration | None = None,
        owner: str | None = None,
        force: bool = False,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> qctl.Reclaimed:
        """Reclaim, batch by batch, all that had expired when it began. Deletes nothing."""
        results: dict[str, qctl.Reclaimed | QctlError] = {}
        choice = ops.reclaim.Choice(older_than, owner, force)
        await ops.reclaim.drain(
            [self._store], results, batch, limit, max_time, choice, dry_run, on_progress
        )
        if isinstance(result := results[self.name], QctlError):
            raise result
        if result == ops.reclaim.Reclaimed():
            await self._expect_used()
        return result

    async def retry(
        self,
        *,
        ids: Iterable[str] | None = None,
        entries: Iterable[str] | None = None,
        all: bool = False,
        state: str = "failed",
        reason: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        limit: int | None = None,
        force: bool = False,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> qctl.Retried:
        """Requeue failed or quarantined messages, oldest first, with their attempts reset.

        Delayed ones keep their attempts, and run now.
        """
        checks.flags(all=all, force=force, dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        wanted = ops.filters.filter_of(
            ids, reason, since, until, where, grep, key, entries=entries, may_be_empty=True
        )
        if (bool(wanted.ids) + bool(wanted.entries) + bool(all) or bool(key)) != 1:
            raise InvalidInput("give one of ids, entries and all=True, or a key")
        source = ops.filters.state_of(state)
        result = await ops.retry.retry(
            self._store, source, wanted, limit, force, dry_run, on_progress
        )
        if not (result.retried or result.remaining):
            await self._expect_used()
        return result

    async def cancel(
        self, *ids: str, reason: str = "", on_progress: Progress | None = None
    ) -> dict[str, Status]:
        """End the messages with these ids, in any state. A worker stops the job at its heartbeat.

        `NotFound` has the others' statuses in `partial`.
        """
        checks.callbacks(on_progress=on_progress)
        chosen = checks.strings("ids", ids)
        return (
            await ops.cancel.Cancel(self._store, chosen, reason, on_progress).run() if ids else {}
        )

    async def edit(
        self, id: str, payload: Payload | Callable[[qctl.Message], Payload], *, raw: bool = False
    ) -> bool:
        """Replace the payload of a message that is not claimed. Returns whether that changed it.

        A function gets the message with its payload, and gives the new one. Raises `Conflict` if
        the message is claimed, or has changed meanwhile.
        """
        checks.flags(raw=raw)
        checks.callbacks(payload=payload if callable(payload) else None)
        return await ops.edit.edit(self._store, id, payload, raw)

    async def move(
        self,
        to: str,
        *,
        state: str | None = None,
        ids: Iterable[str] | None = None,
        reason: str | None = None,
        since: When | None = None,
        until: When | None = None,
        where: Where | None = None,
        grep: str | bytes | None = None,
        key: str | None = None,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> ops.move.Moved:
        """Move messages to the queue of that name, each once and in the state that it has here."""
        checks.flags(dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        wanted = ops.filters.filter_of(ids, reason, since, until, where, grep, key)
        if state is None and wanted == ops.filters.EVERYTHING:
            raise InvalidInput(
                "choose messages by id, state or filter", "For all, the state is all."
            )
        chosen, target = ops.filters.state_or_all(state or "all"), Store(self._store.transport, to)
        move = ops.move.Move(self._store, target, chosen, wanted, on_progress)
        await self._expect()
        return await (move.preview() if dry_run else move.run())
