"""Restores an export or a backup, adding each message at most once.

format/export_file.py describes the file, which has one JSON record per line. In this module, a
plain ValueError, TypeError or LookupError means that a record is malformed. `_import_line` turns
those errors into `InvalidInput` with the line number.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store, decode_text
from qctl.errors import InvalidInput, OutcomeUnknown, attach_partial
from qctl.format import checks, envelope, export_file
from qctl.format.index_record import INTERNAL_FIELD_PREFIX
from qctl.format.keys import check_name
from qctl.input import stream, thresholds, values
from qctl.models import MAIN_STATES, FilePath, ProgressCallback
from qctl.storage.live_messages import LiveMessages
from qctl.storage.process_names import operator_name

_NOT_AN_EXPORT = "this is not a file from qctl export or purge --backup"
_PUBLISH_HINT = "To enqueue one payload per line, use publish --lines."
# Each message is 14 arguments, and ElastiCache Serverless allows 3,999 in one command.
_MESSAGES_PER_SCRIPT = 280
_ARGUMENTS_PER_ID = 3
_ARGUMENTS_PER_TOKEN = 2
_MAX_LISTED = 20  # conflicting ids in a result, or queue names in an error


@dataclass
class Imported:
    """The result of an import.

    Attributes:
        imported: Messages that this call added.
        already: Messages that an earlier import of the same file had added.
        ids: Records of published ids that this call added.
        unconfirmed: Imported messages that an interrupted purge may not have deleted.
        live: Messages left out because the queue has a message with the same id and payload.
        conflict: Messages left out because the queue has the same id with another payload.
        conflict_ids: The ids of the first 20 conflicts.
        behind: Messages left out because an earlier message of their ordering key is a conflict.
        outbox: Messages restored to the outbox, which are on their way to another queue.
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


class _FileMessage(NamedTuple):
    id: bytes
    envelope: bytes
    script_arguments: list[Argument]  # for lua/import.lua, from the message's state onward


async def import_(
    store: Store, file: FilePath | BinaryIO, *, again: bool, on_progress: ProgressCallback | None
) -> Imported:
    checks.flags(again=again)
    checks.callbacks(on_progress=on_progress)
    importer = _Importer(store, again)
    with stream.open_binary(file) as source, attach_partial(importer.result):
        await importer.run(stream.InputStream(source), on_progress)
    return importer.result


class _Importer:
    """Reads a file record by record, and sends the records to Redis in chunks.

    An export is a header record, other records, and an end record. A file that was written with
    `several` has many exports, and only those of this queue are imported.
    """

    def __init__(self, store: Store, again: bool) -> None:
        self.result = Imported()
        self._store = store
        self._again = again

        # The file.
        self._has_several_queues = False
        self._skipped_queues: list[str] = []
        self._is_skipping_export = False

        # The current export.
        self._export_id = ""  # empty until a header for this queue has been read
        self._is_backup = False
        self._has_end_record = False
        self._is_restarting = False
        self._messages_read = 0
        self._last_imported_number = 0  # how far an earlier import of this export got
        self._live_messages = LiveMessages(store)
        self._conflicting_ordering_keys: set[str | None] = set()

        # Records that have been read, and not yet sent.
        self._unsent_messages: dict[int, _FileMessage] = {}  # by their number in the export
        self._unsent_bytes = 0
        self._unsent_id_arguments: list[Argument] = []
        self._unsent_token_arguments: list[Argument] = []

    async def run(self, source: stream.InputStream, on_progress: ProgressCallback | None) -> None:
        """A damaged file is imported up to the damage, because a backup may be the only copy."""
        offload = self._store.transport.offload
        groups = values.read_records(source, export_file.MAX_LINE_BYTES)
        line_number = 0
        try:
            while (lines := await offload(next, groups, None)) is not None:
                for line_number, _, data in lines:
                    await self._import_line(line_number, data if isinstance(data, bytes) else b"")
                if on_progress:
                    on_progress(self.result.imported, None)
            self._check_file_was_complete(line_number)
        except InvalidInput as error:
            if self._export_id:
                await self._flush_at_end()
                advice = error.hint or "Importing the whole file adds the rest."
                error.hint = f"Everything before that point is imported. {advice}"
            raise

    def _check_file_was_complete(self, last_line: int) -> None:
        if self._skipped_queues and not self._export_id:
            names = ", ".join(self._skipped_queues[:_MAX_LISTED])
            raise InvalidInput(
                f"the file contains several queues, and none is named {self._store.name}",
                f"Import each queue under its own name: {names}.",
            )
        if not self._export_id:
            raise InvalidInput(f"{_NOT_AN_EXPORT}: it is empty")
        if not self._has_end_record:
            raise InvalidInput(f"the file is cut off: it has no end record after line {last_line}")

    async def _import_line(self, line_number: int, line: bytes) -> None:
        try:
            record = json.loads(line)
            if self._is_skipping_export:
                self._is_skipping_export = record["type"] != "end"
            elif not self._export_id or (self._has_end_record and self._has_several_queues):
                await self._begin_export(record)
            elif self._has_end_record:
                raise InvalidInput("more follows the end record", "Import one file at a time.")
            else:
                await self._import_record(record)
        except InvalidInput as error:
            raise InvalidInput(f"line {line_number}: {error.cause}", error.hint) from None
        except (ValueError, TypeError, LookupError, RecursionError):
            if not self._export_id:
                raise InvalidInput(_NOT_AN_EXPORT, _PUBLISH_HINT) from None
            raise InvalidInput(f"the file is cut off or damaged at line {line_number}") from None

    async def _begin_export(self, header: dict[str, Any]) -> None:
        _check_header(header)
        self._has_several_queues = bool(header.get("several"))
        if self._has_several_queues and header["queue"] != self._store.name:
            self._skipped_queues.append(str(header["queue"]))
            self._is_skipping_export = True
            return
        self._is_backup = header["kind"] == "backup"
        self._export_id = header["export"]
        self._messages_read = 0
        self._has_end_record = False
        self._live_messages = LiveMessages(self._store)
        if self._again:
            self._is_restarting = True
            await self._run_script("restart", [])
            self._is_restarting = False

    async def _import_record(self, record: dict[str, Any]) -> None:
        match record["type"]:
            case "message":
                self._buffer_message(record)
            case "id":
                self._unsent_id_arguments += _id_arguments(record)
            case "outbox":
                arguments = _outbox_arguments(record, self._store)
                self.result.outbox += await self._run_script("outbox", arguments)
            case "arrived":
                # These tokens are sent last. If the import failed before their messages were in,
                # the tokens would make the queue refuse transfers that it does not have.
                for token, time in dict(record["tokens"]).items():
                    self._unsent_token_arguments += (str.encode(token), _whole_number(time))
            case "policy":
                await self._run_script("policy", _policy_arguments(record))
            case "deleted":  # in a backup: which messages of the last page the purge deleted
                for number_not_deleted in record["except"]:
                    del self._unsent_messages[number_not_deleted]
                if not record["confirmed"]:
                    self.result.unconfirmed += len(self._unsent_messages)
                await self._flush()
            case "end":
                await self._end_export(record)
            case _:
                raise ValueError
        if self._has_full_chunk():
            await self._flush()

    def _has_full_chunk(self) -> bool:
        if self._is_backup and self._unsent_messages:
            return False  # the page has to wait for its "deleted" record
        id_count = len(self._unsent_id_arguments) // _ARGUMENTS_PER_ID
        count = max(len(self._unsent_messages), id_count)
        return count >= checks.CHUNK_COUNT or self._unsent_bytes >= checks.CHUNK_BYTES

    def _buffer_message(self, record: dict[str, Any]) -> None:
        number = self._messages_read + 1
        if record["n"] != number:
            raise InvalidInput(f"message {number} is missing or out of order")
        message = _parse_message(record)
        self._messages_read = number
        self._unsent_messages[number] = message
        self._unsent_bytes += len(message.envelope)

    async def _end_export(self, end_record: dict[str, Any]) -> None:
        if end_record["messages"] != self._messages_read:
            raise InvalidInput(
                f"the end record counts {end_record['messages']} messages, "
                f"but the file has {self._messages_read}"
            )
        self._has_end_record = True
        await self._flush_at_end()
        tokens = self._unsent_token_arguments
        self._unsent_token_arguments = []
        for arguments in _split(tokens, _ARGUMENTS_PER_TOKEN * checks.CHUNK_COUNT):
            await self._run_script("arrived", arguments)

    async def _flush_at_end(self) -> None:
        """Send what is left. Unsent messages of a backup never got their "deleted" record."""
        if self._is_backup:
            self.result.unconfirmed += len(self._unsent_messages)
        await self._flush()

    async def _flush(self) -> None:
        """Send the unsent messages, and then the unsent ids.

        The order matters. If an id were restored and its message were not, a publish of that id
        would answer "existing" for a message that does not exist.
        """
        messages = self._unsent_messages
        id_arguments = self._unsent_id_arguments
        self._unsent_messages = {}
        self._unsent_id_arguments = []
        self._unsent_bytes = 0

        chunk: dict[int, _FileMessage] = {}
        chunk_bytes = 0
        for number, message in messages.items():  # a page of a backup can have any length
            chunk[number] = message
            chunk_bytes += len(message.envelope)
            if len(chunk) >= _MESSAGES_PER_SCRIPT or chunk_bytes >= checks.CHUNK_BYTES:
                await self._send_messages(chunk)
                chunk = {}
                chunk_bytes = 0
        if chunk:
            await self._send_messages(chunk)
        for arguments in _split(id_arguments, _ARGUMENTS_PER_ID * checks.CHUNK_COUNT):
            self.result.ids += await self._run_script("ids", arguments)

    async def _send_messages(self, chunk: dict[int, _FileMessage]) -> None:
        live_messages = self._live_messages
        if not live_messages.loaded_at_ms:
            await live_messages.load()
            self._last_imported_number = await self._run_script("progress", [])
        await live_messages.load_missed(message.id for message in chunk.values())

        arguments: list[Argument] = [live_messages.loaded_at_ms, operator_name()]
        for number, message in chunk.items():
            was_imported = number <= self._last_imported_number
            skip_reason: str = live_messages.classify(message.envelope, was_imported)
            if not skip_reason and self._follows_a_conflict(message):
                skip_reason = "behind"
            arguments += (number, skip_reason, *message.script_arguments)
        statuses = map(decode_text, await self._run_script("messages", arguments))

        for message, status in zip(chunk.values(), statuses, strict=True):
            # Each status is the name of a counter in `Imported`.
            setattr(self.result, status, getattr(self.result, status) + 1)
            if status == "conflict":
                if ordering_key := envelope.ordering_key_of(message.envelope):
                    self._conflicting_ordering_keys.add(ordering_key)
                if self.result.conflict <= _MAX_LISTED:
                    self.result.conflict_ids.append(decode_text(message.id))

    def _follows_a_conflict(self, message: _FileMessage) -> bool:
        if not self._conflicting_ordering_keys:  # the usual case, which needs no parsing
            return False
        return envelope.ordering_key_of(message.envelope) in self._conflicting_ordering_keys

    async def _run_script(self, kind: str, arguments: list[Argument]) -> Any:
        try:
            return await self._store.write_durably("import", kind, self._export_id, *arguments)
        except OutcomeUnknown as error:
            if self._is_restarting:
                error.hint = "Repeating the same command is safe."
            else:
                error.hint = (
                    "Importing the file again is safe (without --again): it goes on from here."
                )
            raise


def _check_header(header: dict[str, Any]) -> None:
    if header["type"] == export_file.RESCUE_BACKUP_TYPE:
        raise InvalidInput(
            "this is the backup of a rescue, which is for reading and cannot be imported",
            "The rescue has put these jobs back in their own system's queue.",
        )
    if header["type"] != export_file.EXPORT_TYPE or not re.fullmatch(r"\w{1,64}", header["export"]):
        raise ValueError
    if header["version"] not in export_file.VERSIONS:
        raise InvalidInput(
            f"the file has format version {header['version']!r}, and this qctl reads "
            f"up to {export_file.VERSIONS[-1]}",
            "Upgrade qctl.",
        )


def _parse_message(record: dict[str, Any]) -> _FileMessage:
    def text_field(name: str) -> bytes:
        return str.encode(record.get(name) or "")  # raises TypeError for a value of another type

    def flag(name: str) -> int:
        return 1 if record.get(name) else 0

    if record["state"] not in MAIN_STATES:
        raise ValueError
    stored_envelope = export_file.decode_bytes_field(record, "envelope")
    script_arguments: list[Argument] = [
        record["state"],
        stored_envelope,
        _whole_number(record.get("due_ms", 0)),
        flag("front"),
        text_field("entry"),
        text_field("id"),
        text_field("owner"),
        text_field("reason"),
        _whole_number(record.get("attempt", 0)),
        flag("unreadable"),
        flag("tracked"),
        flag("blocks"),
    ]
    return _FileMessage(text_field("id"), stored_envelope, script_arguments)


def _id_arguments(record: dict[str, Any]) -> list[Argument]:
    id = export_file.decode_bytes_field(record, "id")
    first_line = export_file.decode_bytes_field(record, "record")  # of the id's record in the index
    final_state = str.encode(record.get("ending", ""))
    if b"\n" in first_line + final_state or id.startswith(INTERNAL_FIELD_PREFIX):
        raise ValueError
    return [id, first_line, final_state]


def _outbox_arguments(record: dict[str, Any], store: Store) -> list[Argument]:
    if not re.fullmatch(r"[0-9]{16}-[0-9]{1,20}", record["token"]):
        raise ValueError
    next_queue = check_name("next queue's name", record["to"])
    replicas, fsync = store.transport.durability or (0, False)
    packed_durability = b"%d\t%d" % (replicas, fsync)
    return [
        record["token"],
        next_queue,
        packed_durability,
        export_file.decode_bytes_field(record, "batch"),
    ]


def _policy_arguments(record: dict[str, Any]) -> list[Argument]:
    """Return a flat list of the fields to set in the queue's `meta` hash, and their values."""
    arguments: list[Argument] = []
    for name in export_file.POLICY_FIELDS:
        if name in record:
            arguments += (name, _whole_number(record[name]))
    for name, value in dict(record.get("thresholds", {})).items():
        # A later release may export thresholds that this one lacks.
        if name in thresholds.METRIC_BY_PARAMETER:
            stored = thresholds.format_threshold(name, thresholds.parse(name, value))
            arguments += (thresholds.stored_field(name), stored)
    return arguments


def _whole_number(value: object) -> int:
    if type(value) is not int or not 0 <= value < 10**15:
        raise ValueError
    return value


def _split(arguments: list[Argument], size: int) -> list[list[Argument]]:
    return [arguments[start : start + size] for start in range(0, len(arguments), size)]
