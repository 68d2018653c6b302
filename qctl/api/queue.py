"""The public methods of one queue.

A method here is a signature and its documentation. Its argument checks and its logic are in the
function of the same name in `qctl.ops`, which is imported on first use.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, BinaryIO, Literal, Unpack

from qctl import ops
from qctl.api.schedules import Schedules
from qctl.api.utopia import Utopia
from qctl.connection.store import Store
from qctl.errors import attach_partial, claim_lost_error
from qctl.models import (
    QUARANTINE_REASON,
    RECLAIM_LIMIT,
    SWEEP_BATCH,
    Claim,
    Duration,
    FilePath,
    OutgoingMessage,
    Payload,
    ProgressCallback,
    Published,
    Status,
    TimeOrAge,
)

if TYPE_CHECKING:
    from qctl.format.entry import Message
    from qctl.ops.claim import ClaimBatch
    from qctl.ops.config import ThresholdKeywords
    from qctl.ops.delete import DeletedQueue
    from qctl.ops.export import Exported
    from qctl.ops.import_ import Imported
    from qctl.ops.move import Moved
    from qctl.ops.publish_lines import PublishedLines
    from qctl.ops.purge import Purged
    from qctl.ops.reclaim import Reclaimed
    from qctl.ops.retry import Retried
    from qctl.ops.status import MessageStatus
    from qctl.storage.batches import Batch
    from qctl.storage.filters import MessageFilters
    from qctl.storage.journal import JournalEvent
    from qctl.storage.listing import ReasonGroup
    from qctl.storage.policy import Policy
    from qctl.storage.summary import Summary
    from qctl.storage.worker_reports import WorkerReport


class Queue:
    """One queue. Returned by `Client.queue`.

    A duration is a number of seconds or a timedelta. A claim can be given as a `Claim` or as its
    receipt. `on_progress` is called with the number of items done, and the total or None. With
    `dry_run`, a method changes nothing, and returns what it would have done.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    def __repr__(self) -> str:
        return f"<qctl.aio.Queue {self.name!r} in {self._store.namespace!r}>"

    @property
    def name(self) -> str:
        return self._store.name

    @property
    def utopia(self) -> Utopia:
        """The operations on the lists that utopia-php/queue workers keep for this queue."""
        return Utopia(self._store)

    @property
    def schedule(self) -> Schedules:
        """The operations on this queue's schedules."""
        return Schedules(self._store)

    # Publishing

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
        """Enqueue one message.

        Args:
            payload: Bytes, text, or a mapping, list or dataclass to encode as JSON.
            id: Makes the publish safe to repeat. A second publish of the id queues nothing, and
                raises `Conflict` if its content, priority or ordering key differs.
            id_from_content: Derive the id from the payload and the ordering key.
            key: The ordering key. Messages with the same key run one at a time, in order.
            priority: Put the message at the front of the queue.
            delay: Do not run the message before this much time has passed.
            at: Do not run the message before this time, which needs a time zone.
            raw: Store the payload as opaque bytes, even if it begins like JSON.
            track: Keep the message's outcome and result, for `wait` and `status`.
            replace: Let the latest publish of the id win. A message that is still waiting gets the
                new payload. Any other message runs once more.
        """
        options = ops.publish.check_options(
            priority=priority, delay=delay, at=at, track=track, replace=replace
        )
        return await ops.publish.publish(
            self._store, payload, options, id=id, id_from_content=id_from_content, key=key, raw=raw
        )

    async def publish_many(
        self,
        messages: Iterable[OutgoingMessage],
        *,
        key: str | None = None,
        priority: bool = False,
        delay: Duration = 0,
        at: datetime | None = None,
        raw: bool = False,
        track: bool = False,
        replace: bool = False,
        batch: str | None = None,
        then: str | None = None,
    ) -> list[Published]:
        """Publish many messages, and return their results. The options are as in `publish`.

        Each message is a tuple `(id, payload)` or `(id, payload, key)`. The id may be None, and a
        message's own ordering key overrides `key`. A conflict is a status here, not an error.

        Any exception has the results so far in `partial`. If a message is invalid, or iterating
        over `messages` raises an error, all earlier messages are published first.

        Args:
            batch: Count the messages as the batch with this name. Each message then needs an id.
                After any error the batch stays open, until a repeat of this call succeeds. With a
                batch, a conflict raises `Conflict` once all other messages are published.
            then: The queue that gets one message when the batch completes.
        """
        options = ops.publish.check_options(
            priority=priority,
            delay=delay,
            at=at,
            track=track,
            replace=replace,
            batch=batch,
            then=then,
        )
        return await ops.publish.publish_many(self._store, messages, options, key=key, raw=raw)

    async def publish_lines(
        self,
        file: FilePath | BinaryIO,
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
        batch: str | None = None,
        then: str | None = None,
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
        on_progress: ProgressCallback | None = None,
    ) -> PublishedLines:
        """Publish a message for each JSON value in a file, and return the counts.

        A conflict is counted, and raises nothing unless there is a `batch`. The options not listed
        here are as in `publish` and `publish_many`.

        Args:
            file: A path, or a file that is open in binary mode.
            id_field: Take each id from this field. A nested field is a path, such as "user.id".
            id_prefix: Put this text before each id.
            key_field: Take each ordering key from this field.
            raw: Publish each line as opaque text. With `null`, a NUL byte ends each line.
            csv: Publish each row as a JSON object. qctl detects the table's layout. To override
                it, give `separator`, `header_line`, `columns`, `skip_first`, `skip_last` or
                `no_quotes`.
            encoding: The file's text encoding, if it is not UTF-8, UTF-16 or UTF-32.
            keep_going: Skip invalid lines. Otherwise the first one raises `InvalidInput`, after
                the earlier lines have been published.
            on_problem: Called with the line number and a description, for each conflict and each
                skipped line.
        """
        publish_options = ops.publish.check_options(
            priority=priority,
            delay=delay,
            at=at,
            track=track,
            replace=replace,
            batch=batch,
            then=then,
        )
        line_options = ops.publish_lines.LineOptions(
            id_field=id_field,
            id_from_content=id_from_content,
            id_prefix=id_prefix,
            key=key,
            key_field=key_field,
            raw=raw,
            null=null,
            csv=csv,
            separator=separator,
            header_line=header_line,
            columns=columns,
            skip_first=skip_first,
            skip_last=skip_last,
            no_quotes=no_quotes,
            encoding=encoding,
            keep_going=keep_going,
        )
        return await ops.publish_lines.publish_lines(
            self._store,
            file,
            publish_options,
            line_options,
            on_problem=on_problem,
            on_progress=on_progress,
        )

    # Claiming and settling

    async def claim(
        self,
        *,
        lease: Duration | None = None,
        count: int = 1,
        wait: Duration = 0,
        owner: str | None = None,
    ) -> list[Claim]:
        """Claim up to `count` messages. The list is empty if there are none.

        Args:
            lease: How long each claim stays valid without a `renew`. A claim without a lease never
                expires, so only an operator can take it back.
            wait: How long to wait for the first message.
            owner: The name that listings show for these claims. The default is "HOST:PID".
        """
        return await ops.claim.claim(self._store, lease=lease, count=count, wait=wait, owner=owner)

    def claim_batches(
        self,
        *,
        lease: Duration | None = None,
        count: int = 1,
        wait: Duration = 0,
        owner: str | None = None,
    ) -> AsyncIterator[ClaimBatch]:
        """Like `claim`, but yield the claims in chunks, so that memory use stays bounded.

        Each chunk also says how many entries were quarantined instead of claimed, and whether the
        queue was paused or at a limit.
        """
        return ops.claim.claim_batches(
            self._store, lease=lease, count=count, wait=wait, owner=owner
        )

    async def renew(self, *claims: Claim | str, lease: Duration | None = None) -> list[Status]:
        """Make each claim expire `lease` from now. The default is the lease it was claimed with.

        Returns a status for each claim. If any claim was lost or cancelled, this method handles
        the others and then raises `ClaimLost`, with all the statuses in `partial`. So do `ack`,
        `reject` and `release`.
        """
        return _raise_if_lost(await ops.renew.renew(self._store, _receipts(claims), lease))

    async def ack(
        self,
        *claims: Claim | str,
        result: object = None,
        then: str | None = None,
        payload: Payload | None = None,
        id: str | None = None,
        raw: bool = False,
    ) -> list[Status]:
        """Mark claimed messages as done. Raises `ClaimLost` if any claim is no longer valid.

        A tracked message keeps `result`. To hand on, give one claim, the next queue's name as
        `then`, and a `payload`. The payload is published there exactly if the ack succeeds, with
        the claim's ordering key, and with the claim's id unless `id` is given. `raw` is as in
        `publish`.
        """
        statuses = await ops.ack.ack(
            self._store,
            _receipts(claims),
            result=result,
            then=then,
            payload=payload,
            id=id,
            raw=raw,
        )
        return _raise_if_lost(statuses)

    async def reject(
        self, *claims: Claim | str, reason: str = "", retry: bool = False
    ) -> list[Status]:
        """Mark claimed messages as failed. Raises `ClaimLost` if any claim is no longer valid.

        With `retry`, a message that has attempts left runs again after the queue's backoff.
        """
        statuses = await ops.reject.reject(
            self._store, _receipts(claims), reason=reason, retry=retry
        )
        return _raise_if_lost(statuses)

    async def release(
        self, *claims: Claim | str, delay: Duration = 0, front: bool = False
    ) -> list[Status]:
        """Give claimed messages back to the queue, without spending an attempt.

        They become pending after `delay`, at the back of the queue unless `front` is set. Raises
        `ClaimLost` if any claim is no longer valid.
        """
        statuses = await ops.release.release(
            self._store, _receipts(claims), delay=delay, front=front
        )
        return _raise_if_lost(statuses)

    async def quarantine(
        self,
        claim: Claim | str | None = None,
        *,
        id: str | None = None,
        reason: str = QUARANTINE_REASON,
    ) -> Status:
        """Quarantine a claim's message, or the claimed, pending or delayed message with this `id`.

        Raises `ClaimLost` if the claim is no longer valid, or `NotFound` if the id has no message.
        """
        receipt = claim.receipt if isinstance(claim, Claim) else claim
        status = await ops.quarantine.quarantine(self._store, receipt=receipt, id=id, reason=reason)
        _raise_if_lost([status])
        return status

    async def quarantine_many(
        self, ids: Iterable[str], *, reason: str = QUARANTINE_REASON
    ) -> dict[str, Status]:
        """Quarantine the claimed, pending or delayed message of each id. Returns statuses by id.

        If an id has no such message, raises `NotFound`, with the other ids' statuses in `partial`.
        """
        return await ops.quarantine.quarantine_many(self._store, ids, reason=reason)

    # Recovering and changing messages

    async def reclaim(
        self,
        *,
        limit: int = RECLAIM_LIMIT,
        older_than: Duration | None = None,
        owner: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Reclaimed:
        """Requeue one chunk of expired claims, earliest deadline first.

        A message that has no attempts left is quarantined instead.

        Args:
            limit: The most claims to take back, up to 1,000.
            older_than: Also take back claims of this age that have no lease.
            owner: Take back only the claims of this host, or of this "HOST:PID".
            force: Take back the claims of `owner` even if they have not expired.
        """
        selection = ops.reclaim.ClaimSelection(older_than=older_than, owner=owner, force=force)
        return await ops.reclaim.reclaim(self._store, selection, limit=limit, dry_run=dry_run)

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
        on_progress: ProgressCallback | None = None,
    ) -> Reclaimed:
        """Repeat `reclaim` for all the claims that had expired when the drain began.

        It takes `batch` claims at a time, and stops early after `limit` claims or `max_time`. A
        drain also fires the schedules that are due. It deletes no message. The other options are as
        in `reclaim`.
        """
        options = ops.drain.DrainOptions(
            selection=ops.reclaim.ClaimSelection(older_than=older_than, owner=owner, force=force),
            batch=batch,
            limit=limit,
            max_time=max_time,
            dry_run=dry_run,
            on_progress=on_progress,
        )
        return await ops.drain.drain(self._store, options)

    async def retry(
        self,
        *,
        ids: Iterable[str] | None = None,
        entries: Iterable[str] | None = None,
        all: bool = False,
        state: str = "failed",
        limit: int | None = None,
        force: bool = False,
        dry_run: bool = False,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> Retried:
        """Requeue failed or quarantined messages, oldest first, with their attempts reset.

        Give one of `ids`, `entries` and `all=True`, or the filter `key`.

        Args:
            entries: Values of `Message.entry`. They also identify dead letters that have no id.
            state: "failed", "quarantined" or "delayed". A delayed message becomes pending at once,
                and keeps its attempts.
            limit: The most messages to requeue.
            force: Also requeue unreadable messages.
            filters: Narrow the selection. See `MessageFilters`.
        """
        return await ops.retry.retry(
            self._store,
            ids=ids,
            entries=entries,
            all=all,
            state=state,
            filters=filters,
            limit=limit,
            force=force,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    async def cancel(
        self, *ids: str, reason: str = "", on_progress: ProgressCallback | None = None
    ) -> dict[str, Status]:
        """Remove the messages with these ids, in any state. Returns the statuses by id.

        A worker that is running such a message stops the job at its next heartbeat. If an id has
        no message, raises `NotFound`, with the other ids' statuses in `partial`.
        """
        return await ops.cancel.cancel(self._store, ids, reason=reason, on_progress=on_progress)

    async def edit(
        self, id: str, payload: Payload | Callable[[Message], Payload], *, raw: bool = False
    ) -> bool:
        """Replace the payload of a message that is not claimed. Returns whether it changed.

        `payload` may be a function, which gets the `Message` with its current payload, and returns
        the new payload. Raises `Conflict` if the message is claimed, or has changed meanwhile.
        """
        return await ops.edit.edit(self._store, id, payload, raw=raw)

    async def move(
        self,
        to: str,
        *,
        state: str | None = None,
        ids: Iterable[str] | None = None,
        dry_run: bool = False,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> Moved:
        """Move messages to the queue named `to`. Each arrives once, in the state that it has here.

        Select the messages by `state`, `ids` or `filters` (see `MessageFilters`). For every
        message, give `state="all"`. Claimed messages stay.
        """
        return await ops.move.move(
            self._store,
            to,
            state=state,
            ids=ids,
            filters=filters,
            dry_run=dry_run,
            on_progress=on_progress,
        )

    # Reading

    async def inspect(self) -> Summary:
        """Count the messages in each state."""
        return await ops.inspect.inspect(self._store)

    def messages(
        self,
        state: str | None = None,
        *,
        id: str | None = None,
        ids: Iterable[str] | None = None,
        owner: str | None = None,
        payloads: bool = False,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> AsyncIterator[Message]:
        """Iterate over messages, oldest first within each state.

        Args:
            state: A `State`, or a list of PHP workers, such as "utopia-failed". The default is all
                of qctl's own states.
            id: Only messages with this id. For several, use `ids`.
            owner: Only messages whose owner is this host, or this "HOST:PID".
            payloads: Include each message's payload.
            filters: Narrow the selection. See `MessageFilters`.
        """
        return ops.messages.messages(
            self._store,
            state,
            id=id,
            ids=ids,
            owner=owner,
            filters=filters,
            payloads=payloads,
            on_progress=on_progress,
        )

    async def reasons(
        self,
        state: str = "failed",
        *,
        id: str | None = None,
        ids: Iterable[str] | None = None,
        owner: str | None = None,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> list[ReasonGroup]:
        """Group messages by the pattern of their failure reason. It selects as `messages` does.

        Returns `(pattern, count)` pairs, with the most common pattern first.
        """
        return await ops.messages.reasons(
            self._store,
            state,
            id=id,
            ids=ids,
            owner=owner,
            filters=filters,
            on_progress=on_progress,
        )

    async def knows(self, id: str) -> bool:
        """Whether this id was published to this queue, and is still kept for deduplication."""
        return await ops.inspect.knows(self._store, id)

    async def now(self) -> datetime:
        """Return the time on this queue's server, whose clock decides all deadlines."""
        return datetime.fromtimestamp(await self._store.now_ms() / 1000, UTC)

    async def workers(self) -> list[WorkerReport]:
        """Return a report for each worker that is running, or was within the last hour."""
        return await ops.workers.workers(self._store)

    def log(
        self,
        *,
        ids: Iterable[str] | None = None,
        since: TimeOrAge | None = None,
        follow: bool = False,
    ) -> AsyncIterator[JournalEvent]:
        """Iterate over the journal, oldest event first. With `follow`, keep waiting for new events.

        `since` is a datetime with a time zone, or a duration ago. An event named "trimmed" means
        that earlier events are no longer kept.
        """
        return ops.log.log(self._store.transport, [self.name], ids=ids, since=since, follow=follow)

    async def status(
        self, id: str, *, on_progress: ProgressCallback | None = None
    ) -> MessageStatus:
        """Return where a message is or how it ended, with its journal events.

        Raises `NotFound` if the queue has no record of the id.
        """
        return await ops.status.status(self._store, id, on_progress=on_progress)

    async def wait(self, id: str, *, timeout: Duration | None = None) -> MessageStatus:
        """Wait until a message is done, and return its status, with its `result` if it is tracked.

        Raises:
            NotDone: The message failed, or was quarantined, cancelled or purged.
            TimedOut: The message had not ended after `timeout`. The default is no limit.
            NoResult: The message is tracked and done, but its result is missing or truncated.
            NotFound: The id is unknown, or there is no record of how its message ended.
        """
        return await ops.wait.wait(self._store, id, timeout=timeout)

    async def batch(self, name: str) -> Batch:
        """Return a batch's state and counts. Raises `NotFound` if there is no such batch."""
        return await ops.batches.batch(self._store, name)

    async def batches(self) -> list[Batch]:
        """Return all batches, oldest first. A complete batch is kept for 7 days."""
        return await ops.batches.batches(self._store)

    async def wait_batch(
        self,
        name: str,
        *,
        timeout: Duration | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> Batch:
        """Wait until all messages of a batch are done, and return the batch.

        Raises:
            NotDone: Nothing more can run, and some messages are not done. `partial` is the batch.
            TimedOut: The batch had not completed after `timeout`. `partial` is the batch.
            NotFound: There is no such batch.
        """
        return await ops.batches.wait_batch(
            self._store, name, timeout=timeout, on_progress=on_progress
        )

    # Administering the queue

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
        **thresholds: Unpack[ThresholdKeywords],
    ) -> Policy:
        """Change the settings that are given, and return the queue's policy.

        Args:
            max_attempts: How many attempts each message gets.
            backoff: The shortest and the longest delay before a retry.
            id_retention: How long after a publish its id is kept. `math.inf` means for ever.
            track: Keep the outcome of every message.
            outcome_retention: How long an outcome is kept.
            on_key_failure: Whether a dead letter blocks its ordering key, or is skipped.
            max_running: The most messages that may be claimed at the same time, or "off".
            rate: The highest rate of claims, as text such as "5/s", or "off".
            burst: How many claims may be made at once under `rate`.
            thresholds: The bounds to store for `Client.check`. See `ThresholdKeywords`. The value
                "default" removes a stored threshold.
        """
        changes = ops.config.PolicyChanges(
            max_attempts=max_attempts,
            backoff=backoff,
            id_retention=id_retention,
            track=track,
            outcome_retention=outcome_retention,
            on_key_failure=on_key_failure,
            max_running=max_running,
            rate=rate,
            burst=burst,
            thresholds=thresholds,
        )
        return await ops.config.config(self._store, changes)

    async def pause(self, *, reason: str = "") -> Policy:
        """Stop new claims. Publishing still works. Raises `NotFound` if there is no such queue."""
        return await ops.pause.pause(self._store, reason=reason)

    async def resume(self) -> Policy:
        """Allow claims again. Raises `NotFound` if there is no such queue."""
        return await ops.pause.resume(self._store)

    async def export(
        self,
        file: FilePath | BinaryIO,
        *,
        state: str = "all",
        several: bool = False,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> Exported:
        """Write the queue to a file that `import_` can restore. The queue does not change.

        Without a `state` or `filters` (see `MessageFilters`), the file also has the queue's ids,
        policy, schedules, batches and outbox. A path is overwritten. With `several`, the export is
        appended instead, to a file that other queues are exported to as well.
        """
        return await ops.export.export(
            self._store,
            file,
            state=state,
            filters=filters,
            several=several,
            on_progress=on_progress,
        )

    async def import_(
        self,
        file: FilePath | BinaryIO,
        *,
        again: bool = False,
        on_progress: ProgressCallback | None = None,
    ) -> Imported:
        """Restore an export or a backup into this queue.

        A second import of the same file adds nothing, unless `again` is set. A message is left out
        if the queue already has a message with its id. The backup of a rescue goes to the queue of
        this name in the system and under the prefix that its jobs came from.
        """
        return await ops.import_.import_(self._store, file, again=again, on_progress=on_progress)

    async def purge(
        self,
        state: str,
        *,
        ids: Iterable[str] | None = None,
        backup: FilePath | None = None,
        several: bool = False,
        forget_ids: bool = False,
        dry_run: bool = False,
        confirm: Callable[[int], bool] | None = None,
        on_progress: ProgressCallback | None = None,
        **filters: Unpack[MessageFilters],
    ) -> Purged:
        """Delete the messages of one state, or of "all". Messages that arrive meanwhile stay.

        Args:
            ids: Delete only the messages with these ids.
            backup: The path of a new file. Each message is saved there before it is deleted.
            several: The backup file is shared with the purges of other queues.
            forget_ids: Allow the ids of the deleted messages to be published again.
            confirm: Called with the number of messages before any is deleted. If it returns False,
                the purge raises `InvalidInput`.
            filters: Narrow the selection. See `MessageFilters`.
        """
        return await ops.purge.purge(
            self._store,
            state,
            ids=ids,
            filters=filters,
            backup=backup,
            several=several,
            forget_ids=forget_ids,
            dry_run=dry_run,
            confirm=confirm,
            on_progress=on_progress,
        )

    async def delete(
        self,
        *,
        backup: FilePath | None = None,
        dry_run: bool = False,
        confirm: Callable[[int], bool] | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> DeletedQueue:
        """Delete the queue, with its messages, ids, policy, schedules, batches and journal.

        `backup` and `confirm` are as in `purge`. If a message arrives while the backup is being
        written, the queue stays, and the result's `deleted` is False.
        """
        return await ops.delete.delete(
            self._store, backup=backup, dry_run=dry_run, confirm=confirm, on_progress=on_progress
        )


_LOST_STATUSES = frozenset({Status.LOST, Status.CANCELLED})


def _receipts(claims: Iterable[Claim | str]) -> list[str]:
    return [claim.receipt if isinstance(claim, Claim) else claim for claim in claims]


def _raise_if_lost(statuses: list[Status]) -> list[Status]:
    """Return the statuses, or raise `ClaimLost` with them if any claim was lost or cancelled."""
    if _LOST_STATUSES.isdisjoint(statuses):
        return statuses
    lost = [status for status in statuses if status in _LOST_STATUSES]
    with attach_partial(statuses):
        raise claim_lost_error(len(lost))
