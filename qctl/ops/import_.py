"""Restores an export or a backup, each message once."""

import json
import re
from dataclasses import dataclass
from typing import Any

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import InvalidInput, OutcomeUnknown
from qctl.format import archive, checks
from qctl.input.lines import LineReader
from qctl.models import WHOLE_STATES, Progress

_NOT_AN_EXPORT = "this is not a file from qctl export or purge --backup"
_PUBLISH_HINT = "To enqueue one payload a line, use publish --lines."


@dataclass
class Imported:
    """`unconfirmed` are imported messages that an interrupted purge may not have deleted."""

    imported: int = 0
    already: int = 0
    ids: int = 0
    unconfirmed: int = 0


class Importer:
    def __init__(self, store: Store, again: bool = False) -> None:
        self.tally = Imported()
        self._store = store
        self._again = again
        self._export = ""
        self._is_backup = self._ended = False
        self._seen = self._bytes = 0
        self._messages: dict[int, list[Argument]] = {}
        self._ids: list[Argument] = []

    async def run(self, reader: LineReader, on_progress: Progress | None) -> None:
        """A damaged file is imported up to the damage: a backup may be the only copy."""
        number, reads = 0, iter(reader)
        try:
            while (lines := await self._store.transport.offload(next, reads, None)) is not None:
                for line in lines:
                    number += 1
                    if line is None or line.strip():
                        await self._read(number, line)
                if on_progress:
                    on_progress(self.tally.imported, None)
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
            if not self._export:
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
        if record["type"] != archive.FORMAT or not re.fullmatch(r"\w{1,64}", record["export"]):
            raise ValueError
        if record["version"] != archive.VERSION:
            raise InvalidInput(
                f"the file has format version {record['version']}, and this qctl reads "
                f"{archive.VERSION}",
                "Upgrade qctl.",
            )
        self._export, self._is_backup = record["export"], record["kind"] == "backup"
        if self._again:
            await self._send("restart", [])
            self._again = False

    async def _take(self, record: dict[str, Any]) -> None:
        match record["type"]:
            case "message":
                self._message(record)
            case "id":
                self._ids += (archive.unpacked(record, "id"), archive.unpacked(record, "record"))
            case "policy":
                given = [name for name in archive.POLICY_FIELDS if name in record]
                await self._send(
                    "policy", [x for name in given for x in (name, _whole(record[name]))]
                )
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
            case _:
                raise ValueError
        # A backup's page waits for the record that says which of its messages were deleted.
        may_flush = not (self._is_backup and self._messages)
        count = max(len(self._messages), len(self._ids) // 2)
        if may_flush and (count >= checks.BATCH_COUNT or self._bytes >= checks.BATCH_BYTES):
            await self._flush()

    def _message(self, record: dict[str, Any]) -> None:
        if record["n"] != self._seen + 1:
            raise InvalidInput(f"message {self._seen + 1} is missing or out of order")
        if record["state"] not in WHOLE_STATES or len(self._messages) >= checks.BATCH_COUNT:
            raise ValueError
        data = archive.unpacked(record, "envelope")
        fields: list[Argument] = [self._seen + 1, record["state"], data]
        fields += (_whole(record.get("due_ms", 0)), int(bool(record.get("front"))))
        fields += (
            str.encode(record.get(name) or "") for name in ("entry", "id", "owner", "reason")
        )
        fields += (_whole(record.get("attempt", 0)), int(bool(record.get("unreadable"))))
        self._seen += 1
        self._messages[self._seen] = fields
        self._bytes += len(data)

    async def _finish(self) -> None:
        """A backup's page that is still open here was never confirmed as deleted."""
        self.tally.unconfirmed += len(self._messages) if self._is_backup else 0
        await self._flush()

    async def _flush(self) -> None:
        """Messages go first: an id without its message would make a publish answer "existing"."""
        messages, ids = self._messages, self._ids
        self._messages, self._ids, self._bytes = {}, [], 0
        if messages:
            added = await self._send(
                "messages", [x for fields in messages.values() for x in fields]
            )
            self.tally.imported += added
            self.tally.already += len(messages) - added
        for first in range(0, len(ids), 2 * checks.BATCH_COUNT):
            self.tally.ids += await self._send("ids", ids[first : first + 2 * checks.BATCH_COUNT])

    async def _send(self, kind: str, arguments: list[Argument]) -> int:
        try:
            return int(await self._store.write_durably("import", kind, self._export, *arguments))
        except OutcomeUnknown as error:
            error.hint = (
                "Repeating the same command is safe."
                if self._again
                else "Importing the file again is safe (without --again): it goes on from here."
            )
            raise


def _whole(value: object) -> int:
    if type(value) is not int or not 0 <= value < 10**15:
        raise ValueError
    return value
