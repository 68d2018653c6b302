"""Publishes messages, in batches."""

import json
import os
from collections.abc import Iterable

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import Conflict, InvalidInput, OutcomeUnknown, keeping
from qctl.format import checks, payload
from qctl.models import STATUSES, Payload, Published, Status

_REPEAT_WITH_IDS = "Repeating the same command is safe: each id is enqueued once."
_REPEAT_WITHOUT_IDS = (
    "Without ids a repeat may enqueue twice. Look with qctl inspect first, and give ids next time."
)


class Batch:
    """Messages for one script. Sending and reading are apart, so the next can be built between."""

    def __init__(self, store: Store, priority: bool, delay: float) -> None:
        if priority not in (True, False):
            raise InvalidInput("priority is True or False")
        self.ids: list[str] = []
        self._store = store
        self._priority = priority
        self._bytes = 0
        self._repeat = _REPEAT_WITH_IDS
        self._arguments: list[Argument] = [
            json.dumps(store.name, ensure_ascii=False),
            int(priority),
            checks.milliseconds("delay", delay),
        ]

    def add(self, members: bytes, digest: bytes, id: str | None) -> bool:
        """Add an encoded payload. Returns whether the batch is now full."""
        if id is None:
            id, fingerprint = os.urandom(16).hex(), b""
            self._repeat = _REPEAT_WITHOUT_IDS
        else:
            fingerprint = payload.fingerprint(digest, self._priority)
        self._arguments += (checks.label("id", id, checks.ID_BYTES), fingerprint, members)
        self.ids.append(id)
        self._bytes += len(members)
        return len(self.ids) >= checks.BATCH_COUNT or self._bytes >= checks.BATCH_BYTES

    def send(self) -> None:
        self._call = self._store.call("publish", self._arguments, "durable")
        self._sent = self._store.transport.send(self._call)

    def receive(self) -> dict[int, Status]:
        """The status of each message that was not enqueued, by its position."""
        reply = self._store.run(self._call, self._repeat, self._sent)
        return {at: STATUSES[word] for at, word in zip(reply[::2], reply[1::2], strict=True)}

    def publish(self) -> list[Published]:
        self.send()
        others = self.receive()
        return [Published(id, others.get(at, Status.ENQUEUED)) for at, id in enumerate(self.ids)]


def publish(
    store: Store, encoded: payload.Encoded, id: str | None, priority: bool, delay: float
) -> Published:
    batch = Batch(store, priority, delay)
    batch.add(encoded[0], encoded[1], id)
    try:
        (result,) = batch.publish()
    except OutcomeUnknown as error:
        if id is None:
            error.hint = (
                "Without an id a repeat may enqueue twice. "
                f"Look first, with qctl inspect and --id {batch.ids[0]}."
            )
        raise
    if result.status is Status.CONFLICT:
        with keeping(result):
            raise Conflict(
                f"id {result.id} was already published with other content or another priority",
                "Nothing was changed. A new message needs a new id.",
            )
    return result


def publish_many(
    store: Store,
    messages: Iterable[tuple[str | None, Payload]],
    priority: bool,
    delay: float,
    raw: bool,
) -> list[Published]:
    results: list[Published] = []
    batch = Batch(store, priority, delay)
    with keeping(results):
        for pair in messages:
            try:
                if not isinstance(pair, tuple) or len(pair) != 2:  # a dict would unpack, too
                    raise InvalidInput(
                        "each message must be a tuple of an id or None, and a payload"
                    )
                members, digest, _ = payload.encode(pair[1], raw=raw)
                is_full = batch.add(members, digest, pair[0])
            except InvalidInput:
                results += batch.publish() if batch.ids else []
                raise
            if is_full:
                results += batch.publish()
                batch = Batch(store, priority, delay)
        if batch.ids:
            results += batch.publish()
    return results
