"""The public face of one queue. Parts that a publish does not need load on first use."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, BinaryIO

from qctl import ops
from qctl.connection.store import Store
from qctl.errors import InvalidInput, QctlError, claim_lost, keeping
from qctl.format import checks
from qctl.format import payload as payloads
from qctl.input import stream
from qctl.models import (
    QUARANTINE_REASON,
    RECLAIM_BATCH,
    Claim,
    Duration,
    Message,
    Path,
    Payload,
    Policy,
    Progress,
    Published,
    Reclaimed,
    Retried,
    State,
    Status,
    Summary,
    When,
)

if TYPE_CHECKING:
    from qctl.aio.utopia import Utopia


class Queue:
    """One queue. Get it from `Client.queue`. A claim is given as a `Claim` or its receipt."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        return self._store.name

    @property
    def utopia(self) -> Utopia:
        """What the workers of utopia-php/queue hold of this queue."""
        from qctl.aio.utopia import Utopia

        return Utopia(self._store)

    def __repr__(self) -> str:
        return f"<qctl.aio.Queue {self.name!r} in {self._store.namespace!r}>"

    async def publish(
        self,
        payload: Payload,
        *,
        id: str | None = None,
        id_from_content: bool = False,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
    ) -> Published:
        """Enqueue a message, once an id. Raises `Conflict` if the id has other content."""
        checks.flags(id_from_content=id_from_content, raw=raw)
        timing = ops.publish.timing(priority, delay, at)
        if id_from_content and id is not None:
            raise InvalidInput("give only one source of ids")
        encoded = payloads.encode(payload, raw=raw)
        id = payloads.content_id(encoded[1]) if id_from_content else id
        return await ops.publish.publish(self._store, encoded, id, timing)

    async def publish_many(
        self,
        messages: Iterable[tuple[str | None, Payload]],
        *,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
    ) -> list[Published]:
        """Publish pairs of id and payload in batches. A conflict is a status, not an error.

        Whatever it raises has the results so far in `partial`. At a bad message, or an error of
        `messages` itself, all before it are published.
        """
        checks.flags(raw=raw)
        timing = ops.publish.timing(priority, delay, at)
        return await ops.publish.publish_many(self._store, messages, timing, raw)

    async def publish_lines(
        self,
        file: Path | BinaryIO,
        *,
        id_field: str | None = None,
        id_from_content: bool = False,
        id_prefix: str = "",
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        null: bool = False,
        csv: bool = False,
        separator: str | None = None,
        header_line: int | None = None,
        keep_going: bool = False,
        on_problem: Callable[[int, str], object] | None = None,
        on_progress: Progress | None = None,
    ) -> ops.publish_lines.PublishedLines:
        """Publish a message for each JSON value, each line of `raw` text, or each row of `csv`.

        `on_problem` hears the number of each line that is passed over.
        """
        checks.flags(
            id_from_content=id_from_content, raw=raw, null=null, csv=csv, keep_going=keep_going
        )
        checks.callbacks(on_problem=on_problem, on_progress=on_progress)
        publisher = ops.publish_lines.LinePublisher(
            store=self._store,
            timing=ops.publish.timing(priority, delay, at),
            id_field=id_field,
            id_from_content=id_from_content,
            id_prefix=id_prefix,
            raw=raw,
            null=null,
            csv=csv,
            separator=separator,
            header_line=header_line,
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
        return _held(await ops.settle.renew(self._store, _receipts(claims), lease))

    async def ack(self, *claims: Claim | str) -> list[Status]:
        """Complete messages."""
        return _held(await ops.settle.ack(self._store, _receipts(claims)))

    async def reject(
        self, *claims: Claim | str, reason: str = "", retry: bool = False
    ) -> list[Status]:
        """Fail messages, or with `retry` bring them back after the queue's backoff."""
        checks.flags(retry=retry)
        return _held(await ops.settle.reject(self._store, _receipts(claims), reason, bool(retry)))

    async def release(
        self, *claims: Claim | str, delay: Duration = 0, front: bool = False
    ) -> list[Status]:
        """Give messages back without spending an attempt."""
        checks.flags(front=front)
        return _held(await ops.settle.release(self._store, _receipts(claims), delay, bool(front)))

    async def quarantine(
        self,
        claim: Claim | str | None = None,
        *,
        id: str | None = None,
        reason: str = QUARANTINE_REASON,
    ) -> Status:
        """Set aside a claim, or the claimed, pending or delayed message with an id."""
        if claim is not None and id is None:
            (receipt,) = _receipts([claim])
            return _held([await ops.quarantine.by_receipt(self._store, receipt, reason)])[0]
        if id is not None and claim is None:
            return (await ops.quarantine.by_ids(self._store, [id], reason))[id]
        raise InvalidInput("give either a claim or an id")

    async def quarantine_many(
        self, ids: Iterable[str], *, reason: str = QUARANTINE_REASON
    ) -> dict[str, Status]:
        """`quarantine` by id, in one search. `NotFound` has the others' statuses in `partial`."""
        return await ops.quarantine.by_ids(self._store, checks.strings("ids", ids), reason)

    async def reclaim(
        self,
        *,
        limit: int = RECLAIM_BATCH,
        older_than: Duration | None = None,
        owner: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Reclaimed:
        """Requeue one batch of expired claims, earliest deadline first."""
        checks.flags(force=force, dry_run=dry_run)
        return await ops.reclaim.reclaim(self._store, limit, older_than, owner, force, dry_run)

    async def drain(
        self,
        *,
        batch: int = RECLAIM_BATCH,
        limit: int | None = None,
        max_time: Duration = 300,
        older_than: Duration | None = None,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> Reclaimed:
        """Reclaim, batch by batch, all that had expired when it began. Deletes nothing."""
        results: dict[str, Reclaimed | QctlError] = {}
        await ops.reclaim.drain(
            [self._store], results, batch, limit, max_time, older_than, dry_run, on_progress
        )
        if isinstance(result := results[self.name], QctlError):
            raise result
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
        limit: int | None = None,
        force: bool = False,
        dry_run: bool = False,
        on_progress: Progress | None = None,
    ) -> Retried:
        """Requeue failed or quarantined messages, oldest first, with their attempts reset."""
        checks.flags(all=all, force=force, dry_run=dry_run)
        checks.callbacks(on_progress=on_progress)
        wanted = ops.filters.filter_of(
            ids, reason, since, until, entries=entries, may_be_empty=True
        )
        if bool(wanted.ids) + bool(wanted.entries) + bool(all) != 1:
            raise InvalidInput("give one of ids, entries and all=True")
        source = ops.filters.state_of(state)
        return await ops.retry.retry(
            self._store, source, wanted, limit, force, dry_run, on_progress
        )

    async def inspect(self) -> Summary:
        """Count the messages in each state."""
        return await ops.summary.summary(self._store)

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
        payloads: bool = False,
    ) -> AsyncIterator[Message]:
        """Stream the messages of one state, or of all of qctl's own, oldest first."""
        from qctl.monitor import overview

        checks.flags(payloads=payloads)
        if id is not None:
            ids = (id, *checks.strings("ids", ids))
        wanted = ops.filters.filter_of(ids, reason, since, until, owner)
        return overview.messages(self._store, state, wanted, payloads)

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
    ) -> list[tuple[str, int]]:
        """How many messages have each reason, commonest first."""
        found = self.messages(
            state, id=id, ids=ids, reason=reason, owner=owner, since=since, until=until
        )
        return await ops.listing.by_reason(found)

    async def knows(self, id: str) -> bool:
        """Whether this id was published here, and is still kept."""
        return await ops.listing.knows_id(self._store, *checks.strings("id", [id]))

    async def now(self) -> datetime:
        """The time on this queue's server, which decides its deadlines."""
        return datetime.fromtimestamp(await self._store.now() / 1000, UTC)

    async def config(
        self,
        *,
        max_attempts: int | None = None,
        backoff: tuple[Duration, Duration] | None = None,
        id_retention: Duration | None = None,
    ) -> Policy:
        """Set what is given, and return the policy. `id_retention=math.inf` keeps ids for ever."""
        return await ops.config.config(self._store, max_attempts, backoff, id_retention)

    async def pause(self) -> Policy:
        """Stop claims. Publishing goes on."""
        return await ops.config.config(self._store, paused=True)

    async def resume(self) -> Policy:
        """Allow claims again."""
        return await ops.config.config(self._store, paused=False)

    async def export(
        self,
        file: Path | BinaryIO,
        *,
        state: str = "all",
        reason: str | None = None,
        since: When | None = None,
        until: When | None = None,
        on_progress: Progress | None = None,
    ) -> ops.export.Exported:
        """Write the queue out, with its ids and its policy unless only a part is chosen."""
        from qctl.monitor import absence

        checks.callbacks(on_progress=on_progress)
        chosen, wanted = _state_or_all(state), ops.filters.filter_of(None, reason, since, until)
        await absence.expect(self._store.transport, self.name)
        return await ops.export.export(self._store, file, chosen, wanted, on_progress)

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
        backup: Path | None = None,
        forget_ids: bool = False,
        dry_run: bool = False,
        confirm: Callable[[int], bool] | None = None,
        on_progress: Progress | None = None,
    ) -> ops.purge.Purged:
        """Delete the messages of a state, or of "all", that were there when it began.

        `confirm` hears how many those are, and can refuse. Each page is in the new file `backup`
        before it is deleted.
        """
        from qctl.monitor import absence

        checks.flags(forget_ids=forget_ids, dry_run=dry_run)
        checks.callbacks(confirm=confirm, on_progress=on_progress)
        path = None if backup is None else checks.path("backup", backup)
        wanted = ops.filters.filter_of(ids, reason, since, until)
        purge = ops.purge.Purge(self._store, _state_or_all(state), wanted, forget_ids)
        await absence.expect(self._store.transport, self.name)
        await purge.begin(dry_run)
        if dry_run:
            return await purge.preview()
        if confirm and not confirm((await purge.preview()).purged):
            raise InvalidInput("not confirmed, so nothing was deleted")
        with keeping(purge.result):
            await purge.run(path, on_progress)
        return purge.result


def _state_or_all(name: str) -> State | None:
    return None if name == "all" else ops.filters.state_of(name, "all")


def _receipts(claims: Iterable[Claim | str]) -> list[str]:
    return [claim.receipt if isinstance(claim, Claim) else claim for claim in claims]


def _held(statuses: list[Status]) -> list[Status]:
    if Status.LOST in statuses:
        with keeping(statuses):
            raise claim_lost(statuses.count(Status.LOST))
    return statuses
