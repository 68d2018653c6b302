"""Restores an export or a backup, each message once."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store, text
from qctl.errors import InvalidInput, OutcomeUnknown
from qctl.format import checks, envelope, export_file
from qctl.format.index_record import OWN_FIELD
from qctl.format.keys import check_name
from qctl.input import thresholds, values
from qctl.input.stream import Stream
from qctl.models import WHOLE_STATES, Progress
from qctl.storage.live_messages import Census
from qctl.storage.process_names import operator

_NOT_AN_EXPORT = "this is not a file from qctl export or purge --backup"
_PUBLISH_HINT = "To enqueue one payload a line, use publish --lines."
_MESSAGES_A_SCRIPT = 280  # of 14 arguments each; ElastiCache Serverless takes 3,999
_NAMED = 20


@dataclass
class Imported:
    """`unconfirmed` are imported messages that an interrupted purge may not have deleted.

    Messages whose id the queue holds are left out: `live` with the same payload, and `conflict`
    with another. `conflict_ids` names the first of those. Those `behind` come after a conflict in
    their key, and are left out with it. `outbox` counts those on their way to another queue.
    """

    imported: int = 0
    already: int = 0
    ids: int = 0
    unconfirmed: int = 0
    live: int = 0
    conflict: int = 0
    conflict_ids: list[str] = field(default_factory=list)
    behind: int = 0
    outbox: int = 0


class _Message(NamedTuple):
    id: bytes
    envelope: bytes
    fields: list[Argument]  # as lua/import.lua reads them, from the state on


class Importer:
    def __init__(self, store: Store, again: bool = False) -> None:
        self.tally = Imported()
        self._store = store
        self._again = again
        self._export = ""
        self._is_backup = self._ended = False
        self._others: list[str] = []  # in a file of several queues, those that it has passed over
        self._is_passing = self._has_several = self._is_restarting = False
        self._seen = self._bytes = self._reached = 0
        self._messages: dict[int, _Message] = {}
        self._census = Census(store)
        self._ids: list[Argument] = []
        self._tokens: list[Argument] = []
        self._stopped_keys: set[str | None] = set()

    async def run(self, stream: Stream, on_progress: Progress | None) -> None:
        """A damaged file is imported up to the damage: a backup may be the only copy."""
        number, reads = 0, values.records(stream, export_file.LONGEST_LINE)
        try:
            while (records := await self._store.transport.offload(next, reads, None)) is not None:
                for number, _, data in records:
                    await self._read(number, data if isinstance(data, bytes) else None)
                if on_progress:
                    on_progress(self.tally.imported, None)
            if self._others and not self._export:
                names = ", ".join(self._others[:_NAMED])
                raise InvalidInput(
                    f"the file holds several queues, and none is named {self._store.name}",
                    f"Import each under its own name: {names}.",
                )
            if not self._export:
                raise InvalidInput(f"{_NOT_AN_EXPORT}: it is empty")
            if not self._ended:
                raise InvalidInput(f"the file is cut off: it has no end record after line {number}")
        except InvalidInput as error:
            if self._export:
                await self._finish()
                rest = error.hint or "Importing the whole file adds the rest."
                error.hint = f"All before that is imported. {rest}"
            raise

    async def _read(self, number: int, line: bytes | None) -> None:
        try:
            record = json.loads(line or b"")
            if self._is_passing:
                self._is_passing = record["type"] != "end"
            elif not self._export or (self._ended and self._has_several):
                await self._begin(record)
            elif self._ended:
                raise InvalidInput("more follows the end record", "Import one file at a time.")
            else:
                await self._take(record)
        except InvalidInput as error:
            raise InvalidInput(f"line {number}: {error.cause}", error.hint) from None
        except (ValueError, TypeError, LookupError, RecursionError):
            if not self._export:
                raise InvalidInput(_NOT_AN_EXPORT, _PUBLISH_HINT) from None
            raise InvalidInput(f"the file is cut off or damaged at line {number}") from None

    async def _begin(self, record: dict[str, Any]) -> None:
        if record["type"] == export_file.OF_A_RESCUE:
            raise InvalidInput(
                "this is the backup of a rescue, which is for reading and cannot be imported",
                "Its jobs are back in their own system's queue.",
            )
        if record["type"] != export_file.FORMAT or not re.fullmatch(r"\w{1,64}", record["export"]):
            raise ValueError
        if record["version"] not in export_file.VERSIONS:
            raise InvalidInput(
                f"the file has format version {record['version']!r}, and this qctl reads "
                f"up to {export_file.VERSIONS[-1]}",
                "Upgrade qctl.",
            )
        self._has_several = bool(record.get("several"))
        if self._has_several and record["queue"] != self._store.name:
            self._others.append(str(record["queue"]))
            self._is_passing = True
            return
        self._export, self._is_backup = record["export"], record["kind"] == "backup"
        self._seen, self._ended, self._census = 0, False, Census(self._store)
        self._is_restarting = self._again
        if self._again:
            await self._send("restart", [])
            self._is_restarting = False

    async def _take(self, record: dict[str, Any]) -> None:
        match record["type"]:
            case "message":
                self._message(record)
            case "id":
                self._ids += _id_fields(record)
            case "outbox":
                self.tally.outbox += await self._send("outbox", self._outbox_fields(record))
            case "arrived":  # after the messages, or a failed import would refuse their batches
                self._tokens += (
                    each
                    for token, time in dict(record["tokens"]).items()
                    for each in (str.encode(token), _whole(time))
                )
            case "policy":
                await self._send("policy", _policy_fields(record))
            case "deleted":
                for kept in record["except"]:
                    del self._messages[kept]
                self.tally.unconfirmed += 0 if record["confirmed"] else len(self._messages)
                await self._flush()
            case "end":
                if record["messages"] != self._seen:
                    raise InvalidInput(
                        f"it should end {record['messages']} messages, not {self._seen}"
                    )
                self._ended = True
                await self._finish()
                while self._tokens:
                    await self._send("arrived", self._tokens[: 2 * checks.BATCH_COUNT])
                    del self._tokens[: 2 * checks.BATCH_COUNT]
            case _:
                raise ValueError
        # A backup's page waits for the record that says which of its messages were deleted.
        may_flush = not (self._is_backup and self._messages)
        count = max(len(self._messages), len(self._ids) // 3)
        if may_flush and (count >= checks.BATCH_COUNT or self._bytes >= checks.BATCH_BYTES):
            await self._flush()

    def _message(self, record: dict[str, Any]) -> None:
        if record["n"] != self._seen + 1:
            raise InvalidInput(f"message {self._seen + 1} is missing or out of order")
        if record["state"] not in WHOLE_STATES:
            raise ValueError
        data = export_file.unpacked(record, "envelope")
        fields: list[Argument] = [record["state"], data]
        fields += (_whole(record.get("due_ms", 0)), int(bool(record.get("front"))))
        fields += (
            str.encode(record.get(name) or "") for name in ("entry", "id", "owner", "reason")
        )
        fields.append(_whole(record.get("attempt", 0)))
        fields += (int(bool(record.get(name))) for name in ("unreadable", "tracked", "blocks"))
        self._seen += 1
        self._messages[self._seen] = _Message(str.encode(record.get("id") or ""), data, fields)
        self._bytes += len(data)

    def _outbox_fields(self, record: dict[str, Any]) -> list[Argument]:
        if not re.fullmatch(r"[0-9]{16}-[0-9]{1,20}", record["token"]):
            raise ValueError
        to = check_name("next queue's name", record["to"])
        durability = b"%d\t%d" % (self._store.transport.durability or (0, False))
        return [record["token"], to, durability, export_file.unpacked(record, "batch")]

    async def _finish(self) -> None:
        """A backup's page that is still open here was never confirmed as deleted."""
        self.tally.unconfirmed += len(self._messages) if self._is_backup else 0
        await self._flush()

    async def _flush(self) -> None:
        """Messages go first: an id without its message would make a publish answer "existing"."""
        messages, ids = self._messages, self._ids
        self._messages, self._ids, self._bytes = {}, [], 0
        batch, size = {}, 0
        for number, message in messages.items():  # a backup's page can be of any length
            batch[number], size = message, size + len(message.envelope)
            if len(batch) >= _MESSAGES_A_SCRIPT or size >= checks.BATCH_BYTES:
                await self._restore(batch)
                batch, size = {}, 0
        if batch:
            await self._restore(batch)
        for first in range(0, len(ids), 3 * checks.BATCH_COUNT):
            self.tally.ids += await self._send("ids", ids[first : first + 3 * checks.BATCH_COUNT])

    async def _restore(self, batch: dict[int, _Message]) -> None:
        if not self._census.taken_at:
            await self._census.take()
            self._reached = await self._send("progress", [])
        await self._census.check(message.id for message in batch.values())
        arguments: list[Argument] = [self._census.taken_at, operator()]
        for number, (_, data, fields) in batch.items():
            found = self._census.match(data, number <= self._reached)
            is_behind = self._stopped_keys and envelope.key_of(data) in self._stopped_keys
            arguments += (number, found or ("behind" if is_behind else ""), *fields)
        statuses = map(text, await self._send("messages", arguments))
        for message, status in zip(batch.values(), statuses, strict=True):
            setattr(self.tally, status, getattr(self.tally, status) + 1)
            if status == "conflict" and (key := envelope.key_of(message.envelope)):
                self._stopped_keys.add(key)
            if status == "conflict" and self.tally.conflict <= _NAMED:
                self.tally.conflict_ids.append(text(message.id))

    async def _send(self, kind: str, arguments: list[Argument]) -> Any:
        try:
            return await self._store.write_durably("import", kind, self._export, *arguments)
        except OutcomeUnknown as error:
            error.hint = (
                "Repeating the same command is safe."
                if self._is_restarting
                else "Importing the file again is safe (without --again): it goes on from here."
            )
            raise


def _id_fields(record: dict[str, Any]) -> list[Argument]:
    id, head = export_file.unpacked(record, "id"), export_file.unpacked(record, "record")
    ending = str.encode(record.get("ending", ""))
    if b"\n" in head + ending or id.startswith(OWN_FIELD):
        raise ValueError
    return [id, head, ending]


def _policy_fields(record: dict[str, Any]) -> list[Argument]:
    """A flat list of each field of `meta` and its value."""
    fields: dict[str, Argument] = {
        n: _whole(record[n]) for n in export_file.POLICY_FIELDS if n in record
    }
    for name, given in dict(record.get("thresholds", {})).items():
        if name in thresholds.FIGURES:  # a later release may have more
            stored = thresholds.text_of(name, thresholds.parse(name, given))
            fields[thresholds.stored_field(name)] = stored
    return [each for pair in fields.items() for each in pair]


def _whole(value: object) -> int:
    if type(value) is not int or not 0 <= value < 10**15:
        raise ValueError
    return value
