"""The public methods of one queue."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, BinaryIO, Literal

import qctl
from qctl import ops, storage
from qctl.api.utopia import Utopia
from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError, claim_lost, keeping
from qctl.format import checks
from qctl.format import payload as payloads
from qctl.format import result as results
from qctl.input import stream
from qctl.models import (
    QUARANTINE_REASON,
    RECLAIM_LIMIT,
    SWEEP_BATCH,
    UTOPIA_STATES,
    Claim,
    Duration,
    Outgoing,
    Path,
    Payload,
    Progress,
    Published,
    Status,
    When,
    Where,
)

if TYPE_CHECKING:
    from qctl.input.thresholds import Given
    from qctl.ops.status import Story


class Queue:
    """One queue. Get it from `Client.queue`. A claim is given as a `Claim` or its receipt."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        return self._store.name

    async def _expect(self) -> None:
        from qctl.ops import not_found

        await not_found.expect(self._store.transport, self.name)

    async def _expect_used(self) -> None:
        from qctl.ops import not_found

        await not_found.expect_used(self._store)

    @property
    def utopia(self) -> Utopia:
        """What the workers of utopia-php/queue hold of this queue."""
        return Utopia(self._store)

    def __repr__(self) -> str:
        return f"<qctl.aio.Queue {self.name!r} in {self._store.namespace!r}>"

    async def publish(
        self,
        payload: Payload,
        *,
        id: str | None = None,
        id_from_content: bool = False,
        key: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
    ) -> Published:
        """Enqueue a message, once an id. Raises `Conflict` if the id has other content.

        The messages of one `key` run one at a time, in order. With `replace`, the latest publish of
        an id wins: it changes a message that waits, and runs any other once more.
        """
        checks.flags(id_from_content=id_from_content, raw=raw)
        terms = ops.publish.terms(priority, delay, at, track, replace)
        if id_from_content and id is not None:
            raise InvalidInput("give only one source of ids")
        encoded = payloads.encode(payload, raw=raw)
        id = payloads.content_id(encoded[1], key) if id_from_content else id
        return await ops.publish.publish(self._store, encoded, id, key, terms)

    async def publish_many(
        self,
        messages: Iterable[Outgoing],
        *,
        key: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
    ) -> list[Published]:
        """Publish pairs of id and payload in batches. A conflict is a status, not an error.

        A third item is that message's key, in place of `key`. Whatever it raises has the results so
        far in `partial`. At a bad message, or an error of `messages` itself, all before it are
        published.
        """
        checks.flags(raw=raw)
        terms = ops.publish.terms(priority, delay, at, track, replace)
        return await ops.publish.publish_many(self._store, messages, key, terms, raw)

    async def publish_lines(
        self,
        file: Path | BinaryIO,
        *,
        id_field: str | None = None,
        id_from_content: bool = False,
        id_prefix: str = "",
        key: str | None = None,
        key_field: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
        null: bool = False,
        csv: bool = False,
        separator: str | None = None,
        header_line: int | None = None,
        columns: Iterable[str] | None = None,
        skip_first: int | None = None,
        skip_last: int | None = None,
        no_quotes: bool = False,
        encoding: str | None = None,
        keep_going: bool = False,
        on_problem: Callable[[int, str], object] | None = None,
        on_progress: Progress | None = None,
    ) -> ops.publish_lines.PublishedLines:
        """Publish a message for each JSON value, each line of `raw` text, or each row of `csv`.

        `on_problem` hears the number of each line that is passed over.
        """
        from qctl.input.table.options import TableOptions

        checks.flags(
            id_from_content=id_from_content, raw=raw, null=null, csv=csv, keep_going=keep_going
        )
        checks.callbacks(on_problem=on_problem, on_progress=on_progress)
        publisher = ops.publish_lines.LinePublisher(
            store=self._store,
            terms=ops.publish.terms(priority, delay, at, track, replace),
            id_field=id_field,
            id_from_content=id_from_content,
            id_prefix=id_prefix,
            key=key,
            key_field=key_field,
            raw=raw,
            null=null,
            csv=csv,
            table=TableOptions(
                separator=separator,
                header_line=header_line,
                columns=None if columns is None else checks.strings("columns", columns),
                skip_first=skip_first,
                skip_last=skip_last,
                no_quotes=no_quotes,
            ),
            encoding=encoding,
            keep_going=keep_going,
        )
        with keeping(publisher.tally), stream.opened(file) as source:
            await publisher.run(source, on_problem, on_progress)
        return publisher.tally

    async def claim(
        self,
        *,
        lease: Duration | None = None,
        count: int = 1,
        wait: Duration = 0,
        owner: str | None = None,
    ) -> list[Claim]:
        """Take up to `count` messages, waiting up to `wait` for the first."""
        claims: list[Claim] = []
        try:
            async for batch in self.claim_batches(lease=lease, count=count, wait=wait, owner=owner):
                claims += batch.claims
        except BaseException as error:
            with keeping(claims + (getattr(error, "partial", None) or [])):
                raise
        return claims

    def claim_batches(
        self,
        *,
        lease: Duration | None = None,
        count: int = 1,
        wait: Duration = 0,
        owner: str | None = None,
    ) -> AsyncIterator[ops.claim.Batch]:
        """`claim`, a script at a time: in bounded memory, and saying what else each script met."""
        claimer = ops.claim.Claimer(self._store, lease, owner)
        return claimer.batches(checks.whole("count", count), checks.seconds("wait", wait))

    async def renew(self, *claims: Claim | str, lease: Duration | None = None) -> list[Status]:
        """Move deadlines to now + `lease`, by default the lease of the claim."""
        return held(await ops.renew.renew(self._store, receipts_of(claims), lease))

    async def ack(
        self,
        *claims: Claim | str,
        result: object = None,
        then: str | None = None,
        payload: Payload | None = None,
        raw: bool = False,
    ) -> list[Status]:
        """Complete messages. Those that are tracked keep the `result`.

        With `then`, one claim hands `payload` on to the queue of that name, under its id and key.
        """
        kept, receipts = None if result is None else results.of(result), receipts_of(claims)
        if then is None and payload is None and raw is False:
            return held(await ops.ack.ack(self._store, receipts, kept))
        checks.flags(raw=raw)
        if then is None or payload is None:
            raise InvalidInput("to hand on, give both the next queue and a payload")
        return held(await ops.ack.ack_and_hand_on(self._store, receipts, kept, then, payload, raw))

    async def reject(
        self, *claims: Claim | str, reason: str = "", retry: bool = False
    ) -> list[Status]:
        """Fail messages, or with `retry` bring them back after the queue's backoff."""
        checks.flags(retry=retry)
        return held(await ops.reject.reject(self._store, receipts_of(claims), reason, bool(retry)))

    async def release(
        self, *claims: Claim | str, delay: Duration = 0, front: bool = False
    ) -> list[Status]:
        """Give messages back without spending an attempt."""
        checks.flags(front=front)
        return held(await ops.release.release(self._store, receipts_of(claims), delay, bool(front)))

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
        await ops.drain.drain(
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
        wanted = storage.filters.filter_of(
            ids, reason, since, until, where, grep, key, entries=entries, may_be_empty=True
        )
        if (bool(wanted.ids) + bool(wanted.entries) + bool(all) or bool(key)) != 1:
            raise InvalidInput("give one of ids, entries and all=True, or a key")
        source = storage.filters.state_of(state)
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
        wanted = storage.filters.filter_of(ids, reason, since, until, where, grep, key)
        if state is None and wanted == storage.filters.EVERYTHING:
            raise InvalidInput(
                "choose messages by id, state or filter", "For all, the state is all."
            )
        chosen, target = (
            storage.filters.state_or_all(state or "all"),
            Store(self._store.transport, to),
        )
        move = ops.move.Move(self._store, target, chosen, wanted, on_progress)
        await self._expect()
        return await (move.preview() if dry_run else move.run())

    async def inspect(self) -> qctl.Summary:
        """Count the messages in each state."""
        return await storage.summary.summary(self._store, thorough=True)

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
        from qctl.ops import inspect

        checks.flags(payloads=payloads)
        checks.callbacks(on_progress=on_progress)
        if id is not None:
            ids = (id, *checks.strings("ids", ids))
        wanted = storage.filters.filter_of(ids, reason, since, until, where, grep, key, owner=owner)
        return inspect.messages(self._store.watched(on_progress), state, wanted, payloads)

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
    ) -> list[storage.listing.ReasonGroup]:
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
        return await storage.listing.by_reason(found)

    async def knows(self, id: str) -> bool:
        """Whether this id was published here, and is still kept."""
        return await storage.listing.knows_id(self._store, *checks.strings("id", [id]))

    async def now(self) -> datetime:
        """The time on this queue's server, which decides its deadlines."""
        return datetime.fromtimestamp(await self._store.now() / 1000, UTC)

    async def workers(self) -> list[storage.worker_reports.Report]:
        """The workers of this queue: the living, and those that have gone within the last hour."""
        return await storage.worker_reports.reports(self._store)

    def log(
        self, *, ids: Iterable[str] | None = None, since: When | None = None, follow: bool = False
    ) -> AsyncIterator[storage.journal.Event]:
        """The journal, oldest first. The event "trimmed" marks where earlier ones are missing."""
        from qctl.ops.log import Log

        checks.flags(follow=follow)
        wanted = storage.filters.filter_of(ids, since=since)
        return Log(self._store.transport, [self.name], None, wanted, None).events(follow)

    async def status(self, id: str, *, on_progress: Progress | None = None) -> Story:
        """Where a message is or how it ended, and what happened to it. May raise `NotFound`."""
        from qctl.ops import status

        checks.callbacks(on_progress=on_progress)
        return await status.status(self._store.watched(on_progress), id)

    async def wait(self, id: str, *, timeout: Duration | None = None) -> Story:
        """Wait until a message is done. Raises `NotDone` or `TimedOut` if it is not.

        Raises `NoResult` if the message is tracked and done, but its result was not kept whole.
        """
        from qctl.ops import wait

        seconds = math.inf if timeout is None else checks.seconds("time to wait", timeout)
        return await wait.wait(self._store, id, seconds)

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
        return await ops.pause.set_paused(self._store, True, reason)

    async def resume(self) -> qctl.Policy:
        """Allow claims again. Raises `NotFound` if there is no such queue."""
        await self._expect_used()
        return await ops.pause.set_paused(self._store, False)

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
        from qctl.foreign.utopia import listing
        from qctl.ops.utopia import export_and_purge

        checks.flags(several=several)
        checks.callbacks(on_progress=on_progress)
        wanted = storage.filters.filter_of(None, reason, since, until, where, grep, key)
        if held := listing.named(state):
            await self._expect()
            return await export_and_purge.export(
                self._store, file, held, wanted, several, on_progress
            )
        chosen = storage.filters.state_or_all(state, *UTOPIA_STATES)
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
        from qctl.foreign.utopia import listing
        from qctl.ops.utopia import export_and_purge

        checks.flags(several=several, forget_ids=forget_ids, dry_run=dry_run)
        checks.callbacks(confirm=confirm, on_progress=on_progress)
        path = None if backup is None else checks.path("backup", backup)
        wanted = storage.filters.filter_of(ids, reason, since, until, where, grep, key)
        if held := listing.named(state):
            if forget_ids:
                raise InvalidInput(f"{state} does not go with forgetting ids")
            await self._expect()
            of_php = export_and_purge.Purge(self._store, held, wanted, on_progress)
            return await of_php.run(path, several, dry_run, confirm)
        chosen = storage.filters.state_or_all(state, *UTOPIA_STATES)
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
        from qctl.foreign.utopia import detect
        from qctl.foreign.utopia import state as utopia

        checks.flags(dry_run=dry_run)
        checks.callbacks(confirm=confirm, on_progress=on_progress)
        path = None if backup is None else checks.path("backup", backup)
        await self._expect()
        more_keys = await utopia.keys_to_delete(self._store, await detect.job_keys(self._store))
        return await ops.delete.delete(self._store, more_keys, path, dry_run, confirm, on_progress)


_GONE = frozenset({Status.LOST, Status.CANCELLED})


def receipts_of(claims: Iterable[Claim | str]) -> list[str]:
    return [claim.receipt if isinstance(claim, Claim) else claim for claim in claims]


def held(statuses: list[Status]) -> list[Status]:
    if not _GONE.isdisjoint(statuses):
        with keeping(statuses):
            raise claim_lost(sum(status in _GONE for status in statuses))
    return statuses
