"""Publishes messages, in chunks."""

import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from qctl import tracing
from qctl.connection.links import Argument, Link
from qctl.connection.store import Store
from qctl.connection.transport import Call
from qctl.errors import Conflict, InvalidInput, OutcomeUnknown, QctlError, Refused, attach_partial
from qctl.format import checks
from qctl.format import payload as payloads
from qctl.models import STATUS_BY_REPLY, Duration, OutgoingMessage, Payload, Published, Status

if TYPE_CHECKING:
    from qctl.ops.publish_batch import BatchPublish

# What to tell the user when a reply is lost.
_HINT_WITH_IDS = "Repeating the same command is safe: each id is enqueued once."
_HINT_WITH_REPLACE = (
    "Repeating the same command loses nothing. If a worker has claimed the message meanwhile, the "
    "repeat makes it run once more."
)
_HINT_WITHOUT_IDS = (
    "Without ids a repeat may enqueue twice. Look with qctl inspect first, and give ids next time."
)

_ARGUMENTS_PER_MESSAGE = 3  # the id, the fingerprint, and the envelope's JSON members


class PublishOptions(NamedTuple):
    """The validated options that apply to every message of a publish."""

    priority: bool
    delay_ms: int
    at_ms: int  # the earliest time to run, as a Unix time; 0 for no such time
    track: bool
    replace: bool
    traceparent: str | None
    batch: str | None
    then: str | None


def check_options(
    *,
    priority: bool,
    delay: Duration,
    at: datetime | None,
    track: bool,
    replace: bool,
    batch: str | None = None,
    then: str | None = None,
) -> PublishOptions:
    checks.flags(priority=priority, track=track, replace=replace)
    delay_ms = checks.relative_milliseconds(
        "delay", delay, "For a time, use --at, or at= in Python."
    )
    at_ms = 0
    if at is not None:
        if not isinstance(at, datetime) or at.utcoffset() is None:
            raise InvalidInput(
                "at must be a datetime with a time zone", "For a duration, use delay."
            )
        if delay_ms:
            raise InvalidInput("give either a delay or a time to publish at")
        if at.timestamp() > time.time() + checks.MAX_DURATION_SECONDS:
            raise InvalidInput("the time to publish at is more than 100 years away")
        # Round up, so that the message is never early. `round` first removes floating-point noise.
        at_ms = max(0, math.ceil(round(at.timestamp() * 1000, 3)))
    if batch is not None or then is not None:
        from qctl.ops import publish_batch

        publish_batch.check_options(batch, then, replace=replace)
    traceparent = tracing.current_traceparent()
    return PublishOptions(
        bool(priority), delay_ms, at_ms, bool(track), bool(replace), traceparent, batch, then
    )


async def open_batch(store: Store, options: PublishOptions) -> "BatchPublish | None":
    if options.batch is None:
        return None
    from qctl.ops.publish_batch import BatchPublish

    return await BatchPublish.open(store, options.batch, options.then)


async def publish(
    store: Store,
    payload: Payload,
    options: PublishOptions,
    *,
    id: str | None,
    id_from_content: bool,
    key: str | None,
    raw: bool,
) -> Published:
    checks.flags(id_from_content=id_from_content, raw=raw)
    if id_from_content and id is not None:
        raise InvalidInput("give only one source of ids")
    members, digest, _ = payloads.encode(payload, raw=raw)
    if id_from_content:
        id = payloads.content_id(digest, key)
    chunk = PublishChunk(store, options)
    chunk.add(members, digest, id, key)
    try:
        (result,) = await chunk.publish()
    except OutcomeUnknown as error:
        if id is None:
            error.hint = (
                "Without an id a repeat may enqueue twice. "
                f"Look first, with qctl inspect and --id {chunk.ids[0]}."
            )
        raise
    if result.status is Status.CONFLICT:
        with attach_partial(result):
            raise _conflict_error(result.id, options)
    return result


def _conflict_error(id: str, options: PublishOptions) -> Conflict:
    if options.replace:
        return Conflict(
            f"id {id} has a live message with another key, or several live messages",
            "Nothing was changed. Give the same key, or cancel that id first.",
        )
    return Conflict(
        f"id {id} was already published with other content, priority or key",
        "Nothing was changed. A new message needs a new id, or --replace.",
    )


async def publish_many(
    store: Store,
    messages: Iterable[OutgoingMessage],
    options: PublishOptions,
    *,
    key: str | None,
    raw: bool,
) -> list[Published]:
    checks.flags(raw=raw)
    if not isinstance(messages, Iterable):
        raise InvalidInput("the messages must be an iterable of tuples")
    results: list[Published] = []
    with attach_partial(results):
        batch = await open_batch(store, options)
        try:
            await _publish_in_chunks(store, iter(messages), options, batch, results, key, raw)
            if batch and any(result.status is Status.CONFLICT for result in results):
                raise Conflict("some ids are conflicts, as the statuses in `partial` show")
        except QctlError as error:
            if batch:
                batch.explain_open(error)
            raise
        if batch:
            await batch.close()
    return results


async def _publish_in_chunks(
    store: Store,
    unread: Iterator[OutgoingMessage],
    options: PublishOptions,
    batch: "BatchPublish | None",
    results: list[Published],
    key: str | None,
    raw: bool,
) -> None:
    """Add the result of each message to `results`."""
    may_have_more = True
    while may_have_more:
        chunk = PublishChunk(store, options, batch)
        try:
            may_have_more = _fill_chunk(chunk, unread, default_key=key, raw=raw)
        except Exception:
            # A message was bad, or the caller's iterator failed. Publish the earlier messages.
            results += await chunk.publish()
            raise
        results += await chunk.publish()


def _fill_chunk(
    chunk: "PublishChunk", messages: Iterator[OutgoingMessage], default_key: str | None, raw: bool
) -> bool:
    """Add messages until the chunk is full. Returns False if the messages ran out first."""
    for message in messages:
        # Check the type, because a dict with two keys would unpack too.
        if not isinstance(message, tuple) or len(message) not in (2, 3):
            raise InvalidInput(
                "each message must be a tuple of an id or None, a payload, and optionally a key"
            )
        id, payload = message[:2]
        own_key = message[2] if len(message) == 3 else None
        members, digest, _ = payloads.encode(payload, raw=raw)
        is_full = chunk.add(members, digest, id, default_key if own_key is None else own_key)
        if is_full:
            return True
    return False


class PublishChunk:
    """The messages for one run of lua/publish.lua or lua/replace.lua.

    `publish` sends the chunk and waits for the reply. Alternatively, call `send` and later
    `receive`, and build the next chunk while Redis works on this one.
    """

    def __init__(
        self, store: Store, options: PublishOptions, batch: "BatchPublish | None" = None
    ) -> None:
        self.ids: list[str] = []
        # The positions of the ids that are conflicts because they are outside the batch.
        self.conflicting_outsiders: set[int] = set()
        self._batch = batch
        self._store = store
        self._options = options
        self._message_arguments: list[Argument] = []
        self._bytes = 0
        self._has_ordering_keys = False
        self._awaiting_reply_on: Link | None = None
        self._lost_reply_hint = _HINT_WITH_REPLACE if options.replace else _HINT_WITH_IDS
        self._may_migrate = True  # a chunk tries a migration only once
        # For each id that `_scan_pending` looked for: the id's index record before the scan, and
        # the pending envelope that the scan found. Each is empty if there was none.
        self._scan_results: dict[str, tuple[bytes, bytes]] = {}

    def add(self, members: bytes, digest: bytes, id: str | None, key: str | None) -> bool:
        """Add a payload, as format/payload.py encodes it. Returns whether the chunk is now full."""
        if self._options.traceparent:
            members = payloads.with_traceparent(members, self._options.traceparent)
        if key is not None:
            members = payloads.with_ordering_key(members, key)
            self._has_ordering_keys = True
        if id is None and self._options.replace:
            raise InvalidInput("a replace needs an id", "The id says which message to replace.")
        if id is None and self._batch:
            raise InvalidInput("each message of a batch needs an id")
        if id is None:
            id = os.urandom(16).hex()
            fingerprint = b""  # tells the script not to deduplicate this message
            self._lost_reply_hint = _HINT_WITHOUT_IDS
        else:
            fingerprint = payloads.fingerprint(digest, self._options.priority)
        self._message_arguments += (
            checks.identifier("id", id, checks.MAX_ID_BYTES),
            fingerprint,
            members,
        )
        self.ids.append(id)
        self._bytes += len(members)
        return len(self.ids) >= checks.CHUNK_COUNT or self._bytes >= checks.CHUNK_BYTES

    async def publish(self) -> list[Published]:
        """Return the result of every message, in order. An empty chunk sends nothing."""
        not_enqueued = await self.receive()
        return [
            not_enqueued.get(position) or Published(id, Status.ENQUEUED)
            for position, id in enumerate(self.ids)
        ]

    async def send(self) -> None:
        """Send the chunk without waiting for the reply."""
        self._awaiting_reply_on = await self._store.transport.send_ahead(
            self._build_call(0, len(self.ids))
        )

    async def receive(self) -> dict[int, Published]:
        """Wait for the reply, after sending the chunk if `send` has not done so.

        Returns the result of each message whose status is not "enqueued", by its position.
        """
        not_enqueued: dict[int, Published] = {}
        link = self._awaiting_reply_on
        start = 0  # the position of the first message that no script has handled
        scan_count = 0  # how often pending was scanned for the message at `start`
        max_count = len(self.ids)
        while start < len(self.ids):  # a script may stop early
            call = self._build_call(start, max_count)
            handled, request, triples = await self._store.run(call, self._lost_reply_hint, link)
            link = None
            for offset, status, state in zip(
                triples[::3], triples[1::3], triples[2::3], strict=True
            ):
                position = start + offset
                old_state = state.decode() or None
                if status == b"outside" and self._batch:
                    outcome = self._batch.status_of_outsider(old_state)
                    if outcome is Status.CONFLICT:
                        self.conflicting_outsiders.add(position)
                else:
                    outcome = STATUS_BY_REPLY[status]
                not_enqueued[position] = Published(self.ids[position], outcome, old_state)
            start += handled
            if not request:
                # The next script will stop at about the same count, so send little more than that.
                max_count = handled + handled // 4 + 1
            elif request == b"migrate":
                await self._migrate()
            elif request == b"scan":
                # A script gets the scan result of its first message only. If it stopped at a later
                # message that an earlier scan has covered, the next script can use that result.
                if handled and self.ids[start] in self._scan_results:
                    continue
                scan_count = 1 if handled else scan_count + 1
                await self._scan_pending(self.ids[start:], scan_count)
            elif self._batch:
                raise self._batch.refusal(request, self.ids[start])
        return not_enqueued

    async def _migrate(self) -> None:
        """Migrate a queue with an older format, because only the index shows which ids are live."""
        from qctl.storage.migration import migrate

        if not self._may_migrate:
            raise Refused(
                f"{self._store.name} has an older format, and this user may not migrate it",
                "Nothing was replaced. Run qctl drain on the queue as an operator.",
            )
        self._may_migrate = False
        try:
            await migrate(self._store)
        except Refused:  # as on a full server. Only a replace cannot go on without the index.
            if self._options.replace:
                raise

    async def _scan_pending(self, ids: list[str], scan_count: int) -> None:
        """Scan the pending list for the messages that a replace is to change.

        The index cannot locate a pending message after other clients have changed the list.
        """
        from qctl.storage import lookup

        store = self._store
        if scan_count > lookup.MAX_ROUNDS:
            raise lookup.MessageKeepsMoving(store, {ids[0]})
        records = await store.run_command(
            "HMGET", store.keys.part("ids"), *(id.encode() for id in ids)
        )
        found = await lookup.find(store, set(ids), with_envelopes=False)
        envelope_by_id = {
            entry.message.id: entry.envelope for entry in found if entry.message.state == "pending"
        }
        self._scan_results = {
            id: (record or b"", envelope_by_id.get(id, b""))
            for id, record in zip(ids, records, strict=True)
        }

    def _build_call(self, start: int, max_count: int) -> Call:
        """Return the script call for up to `max_count` messages, from position `start` onward."""
        options = self._options
        arguments: list[Argument] = [
            json.dumps(self._store.name, ensure_ascii=False),
            int(options.priority),
            options.delay_ms,
            options.at_ms,
            int(options.track),
            int(self._has_ordering_keys),
        ]
        if options.replace:
            from qctl.storage.process_names import operator_name

            was_scanned = self.ids[start] in self._scan_results
            record, pending_envelope = self._scan_results.get(self.ids[start], (b"", b""))
            arguments += (operator_name(), int(was_scanned), record, pending_envelope)
        else:
            arguments += (int(self._may_migrate), self._batch.reference if self._batch else 0)
        first = _ARGUMENTS_PER_MESSAGE * start
        arguments += self._message_arguments[first : first + _ARGUMENTS_PER_MESSAGE * max_count]
        return self._store.build_call(
            "replace" if options.replace else "publish", arguments, "durable"
        )
