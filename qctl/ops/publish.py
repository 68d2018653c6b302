"""Publishes messages, in batches."""

import json
import math
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from qctl.connection.links import Argument, Link
from qctl.connection.store import Store
from qctl.connection.transport import Call
from qctl.errors import Conflict, InvalidInput, OutcomeUnknown, Refused, keeping
from qctl.format import checks, payload
from qctl.models import STATUSES, Duration, Outgoing, Published, Status

_REPEAT_WITH_IDS = "Repeating the same command is safe: each id is enqueued once."
_REPEAT_A_REPLACE = (
    "Repeating the same command loses nothing. If a worker has claimed the message meanwhile, the "
    "repeat makes it run once more."
)
_REPEAT_WITHOUT_IDS = (
    "Without ids a repeat may enqueue twice. Look with qctl inspect first, and give ids next time."
)


class Terms(NamedTuple):
    """When a message comes up, if it is tracked, and if it replaces its id's earlier message."""

    priority: bool
    delay: int
    at: int
    track: bool
    replace: bool


def terms(
    priority: bool, delay: Duration, at: datetime | None, track: bool, replace: bool
) -> Terms:
    checks.flags(priority=priority, track=track, replace=replace)
    delay_ms = checks.offset("delay", delay, "For a time, use --at, or at= in Python.")
    if at is None:
        return Terms(bool(priority), delay_ms, 0, bool(track), bool(replace))
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidInput("at must be a datetime with a time zone", "For a duration, use delay.")
    if delay_ms:
        raise InvalidInput("give either a delay or a time to publish at")
    if at.timestamp() > time.time() + checks.LONGEST_SECONDS:
        raise InvalidInput("the time to publish at is more than 100 years away")
    at_ms = max(0, math.ceil(round(at.timestamp() * 1000, 3)))
    return Terms(bool(priority), 0, at_ms, bool(track), bool(replace))


class Batch:
    """Messages for one script. Sending and reading are apart, so the next can be built between."""

    def __init__(self, store: Store, terms: Terms) -> None:
        self.ids: list[str] = []
        self._store = store
        self._terms = terms
        self._has_keys = False
        self._bytes = 0
        self._sent: Link | None = None
        self._repeat = _REPEAT_A_REPLACE if terms.replace else _REPEAT_WITH_IDS
        self._can_migrate = True
        self._scanned: dict[str, tuple[bytes, bytes]] = {}  # each id's record and pending envelope
        self._messages: list[Argument] = []  # three for each

    def add(self, members: bytes, digest: bytes, id: str | None, key: str | None) -> bool:
        """Add an encoded payload. Returns whether the batch is now full."""
        if key is not None:
            members, self._has_keys = payload.with_key(members, key), True
        if id is None and self._terms.replace:
            raise InvalidInput("a replace needs an id", "The id says which message to replace.")
        if id is None:
            id, fingerprint = os.urandom(16).hex(), b""
            self._repeat = _REPEAT_WITHOUT_IDS
        else:
            fingerprint = payload.fingerprint(digest, self._terms.priority)
        self._messages += (checks.label("id", id, checks.ID_BYTES), fingerprint, members)
        self.ids.append(id)
        self._bytes += len(members)
        return len(self.ids) >= checks.BATCH_COUNT or self._bytes >= checks.BATCH_BYTES

    async def send(self) -> None:
        self._sent = await self._store.transport.send(self._call(0))

    async def receive(self) -> dict[int, Published]:
        """The result of each message that was not enqueued, by its position. Sends if need be."""
        others: dict[int, Published] = {}
        done, scans, sent = 0, 0, self._sent
        while done < len(self.ids):  # a script may stop early
            handled, request, flat = await self._store.run(self._call(done), self._repeat, sent)
            for at, status, state in zip(flat[::3], flat[1::3], flat[2::3], strict=True):
                id = self.ids[done + at]
                others[done + at] = Published(id, STATUSES[status], state.decode() or None)
            done, sent = done + handled, None
            if request == b"migrate":
                await self._migrate()
            elif request == b"scan" and not (handled and self.ids[done] in self._scanned):
                scans = 1 if handled else scans + 1
                await self._scan(self.ids[done:], scans)
        return others

    async def _migrate(self) -> None:
        """Only the index can tell whether the message of an older format's id still lives."""
        from qctl.storage.migration import migrate

        if not self._can_migrate:
            raise Refused(
                f"{self._store.name} has an older format, and this user may not migrate it",
                "Nothing was replaced. Run qctl drain on it as an operator.",
            )
        self._can_migrate = False
        with suppress(*([] if self._terms.replace else [Refused])):  # as on a full server
            await migrate(self._store)

    async def _scan(self, ids: list[str], number: int) -> None:
        """For pending messages that the index cannot lead to among other clients' entries."""
        from qctl.storage import lookup

        store = self._store
        if number > lookup.ROUNDS:
            raise lookup.TooFast(store, {ids[0]})
        records = await store.ask("HMGET", store.keys.part("ids"), *(id.encode() for id in ids))
        found = await lookup.find(store, set(ids), envelopes=False)
        pending = {e.message.id: e.envelope for e in found if e.message.state == "pending"}
        pairs = zip(ids, records, strict=True)
        self._scanned = {id: (record or b"", pending.get(id, b"")) for id, record in pairs}

    def _call(self, first: int) -> Call:
        name = json.dumps(self._store.name, ensure_ascii=False)
        *terms, replaces = self._terms
        arguments: list[Argument] = [name, *map(int, (*terms, self._has_keys))]
        if replaces:
            from qctl.storage.process_names import operator

            scanned = self._scanned.get(self.ids[first])
            arguments += (operator(), int(scanned is not None), *(scanned or (b"", b"")))
        else:
            arguments.append(int(self._can_migrate))
        arguments += self._messages[3 * first :]
        return self._store.call("replace" if replaces else "publish", arguments, "durable")

    async def publish(self) -> list[Published]:
        others = await self.receive()
        return [others.get(at) or Published(id, Status.ENQUEUED) for at, id in enumerate(self.ids)]


async def publish(
    store: Store, encoded: payload.Encoded, id: str | None, key: str | None, terms: Terms
) -> Published:
    batch = Batch(store, terms)
    batch.add(encoded[0], encoded[1], id, key)
    try:
        (result,) = await batch.publish()
    except OutcomeUnknown as error:
        if id is None:
            error.hint = (
                "Without an id a repeat may enqueue twice. "
                f"Look first, with qctl inspect and --id {batch.ids[0]}."
            )
        raise
    if result.status is Status.CONFLICT and terms.replace:
        with keeping(result):
            raise Conflict(
                f"id {result.id} has a live message with another key, or several live messages",
                "Nothing was changed. Give the same key, or cancel that id first.",
            )
    if result.status is Status.CONFLICT:
        with keeping(result):
            raise Conflict(
                f"id {result.id} was already published with other content, priority or key",
                "Nothing was changed. A new message needs a new id, or --replace.",
            )
    return result


async def publish_many(
    store: Store,
    messages: Iterable[Outgoing],
    key: str | None,
    terms: Terms,
    raw: bool,
) -> list[Published]:
    if not isinstance(messages, Iterable):
        raise InvalidInput("the messages must be an iterable of tuples")
    results: list[Published] = []
    with keeping(results):
        pairs, is_full = iter(messages), True
        while is_full:
            batch = Batch(store, terms)
            try:
                is_full = any(batch.add(*_encoded(pair, key, raw)) for pair in pairs)
            except Exception:  # a bad message, or the failure of whatever yields them
                results += await batch.publish() if batch.ids else []
                raise
            results += await batch.publish() if batch.ids else []
    return results


def _encoded(
    message: Outgoing, key: str | None, raw: bool
) -> tuple[bytes, bytes, str | None, str | None]:
    if not isinstance(message, tuple) or len(message) not in (2, 3):  # a dict would unpack, too
        raise InvalidInput(
            "each message must be a tuple of an id or None, a payload, and perhaps a key"
        )
    members, digest, _ = payload.encode(message[1], raw=raw)
    own = message[2] if len(message) == 3 else None
    return members, digest, message[0], key if own is None else own
