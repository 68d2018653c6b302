"""Restores an export or a backup, adding each message at most once.

format/export_file.py describes the file, which has one JSON record per line. In this module, a
plain ValueError, TypeError or LookupError means that a record is malformed. `_import_line` turns
those errors into `InvalidInput` with the line number.
"""

import json
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from qctl import ops
from qctl.connection.links import Argument
from qctl.connection.store import Store, decode_text
from qctl.errors import Conflict, InvalidInput, OutcomeUnknown, attach_partial
from qctl.format import checks, envelope, export_file
from qctl.input import stream, values
from qctl.models import FilePath, ProgressCallback
from qctl.ops import import_records
from qctl.ops.import_records import FileMessage, Lines
from qctl.storage import batches
from qctl.storage.live_messages import LiveMessages
from qctl.storage.process_names import operator_name

_NOT_AN_EXPORT = "this is not a file from qctl export or from --backup"
_PUBLISH_HINT = "To enqueue one payload per line, use publish --lines."
# Each message is 16 arguments, and ElastiCache Serverless allows 3,999 in one command.
_MESSAGES_PER_SCRIPT = 245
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
        schedules: Schedules that this call added.
        batches: Batches that this call added.
        missing: Jobs in the backup of a rescue that have no data, because they were already gone.
        rescued_from: For the backup of a rescue, the queue system that got the jobs.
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
    schedules: int = 0
    batches: int = 0
    missing: int = 0
    rescued_from: str | None = None

    def count(self, status: str, id: str) -> None:
        """Add one message to the counter whose name is `status`."""
        setattr(self, status, getattr(self, status) + 1)
        if status == "conflict" and self.conflict <= _MAX_LISTED:
            self.conflict_ids.append(id)


async def import_(
    store: Store, file: FilePath | BinaryIO, *, again: bool, on_progress: ProgressCallback | None
) -> Imported:
    checks.flags(again=again)
    checks.callbacks(on_progress=on_progress)
    result = Imported()
    with stream.open_binary(file) as source, attach_partial(result):
        lines = _read_lines(store, stream.InputStream(source), result, on_progress)
        first_line = await anext(lines, None)
        if first_line is None:
            raise InvalidInput(f"{_NOT_AN_EXPORT}: it is empty")
        if import_records.is_rescue_header(first_line[1]):
            await _import_rescue_backup(store, first_line[1], lines, again, result)
        else:
            await _Importer(store, again, result).run(_prepend(first_line, lines))
    return result


async def _read_lines(
    store: Store, source: stream.InputStream, result: Imported, on_progress: ProgressCallback | None
) -> Lines:
    groups = values.read_records(source, export_file.MAX_LINE_BYTES)
    while (group := await store.transport.offload(next, groups, None)) is not None:
        for line_number, _, data in group:
            yield line_number, data if isinstance(data, bytes) else b""
        if on_progress:
            on_progress(result.imported, None)


async def _prepend(first_line: tuple[int, bytes], lines: Lines) -> Lines:
    yield first_line
    async for line in lines:
        yield line


async def _import_rescue_backup(
    store: Store, header: bytes, lines: Lines, again: bool, result: Imported
) -> None:
    backup = ops.import_rescue.RescueBackup(header, lines)
    backup.require_queue(store.name)
    result.rescued_from = backup.target.system
    if backup.target.system == "qctl":
        own_store = Store(store.transport.in_namespace(backup.prefix), store.name)
        await _Importer(own_store, again, result).run(backup.as_export(result.count))
    else:
        await backup.restore(store.transport, again, result.count)


class _Importer:
    """Reads a file record by record, and sends the records to Redis in chunks.

    An export is a header record, other records, and an end record. A file that was written with
    `several` has many exports, and only those of this queue are imported.
    """

    def __init__(self, store: Store, again: bool, result: Imported) -> None:
        self.result = result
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
        self._unsent_messages: dict[int, FileMessage] = {}  # by their number in the export
        self._unsent_bytes = 0
        self._unsent_id_arguments: list[Argument] = []
        self._unsent_token_arguments: list[Argument] = []
        self._unsent_schedules: list[list[Argument]] = []

    async def run(self, lines: Lines) -> None:
        """A damaged file is imported up to the damage, because a backup may be the only copy."""
        line_number = 0
        try:
            async for line_number, line in lines:
                await self._import_line(line_number, line)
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
        except import_records.MALFORMED:
            if not self._export_id:
                raise InvalidInput(_NOT_AN_EXPORT, _PUBLISH_HINT) from None
            raise import_records.damaged_at(line_number) from None

    async def _begin_export(self, header: dict[str, Any]) -> None:
        import_records.check_header(header)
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
                self._unsent_id_arguments += import_records.id_arguments(record)
            case "outbox":
                arguments = import_records.outbox_arguments(record, self._store)
                self.result.outbox += await self._run_script("outbox", arguments)
            case "arrived":
                # These tokens are sent last. If the import failed before their messages were in,
                # the tokens would make the queue refuse transfers that it does not have.
                for token, time in dict(record["tokens"]).items():
                    self._unsent_token_arguments += (
                        str.encode(token),
                        import_records.whole_number(time),
                    )
            case "policy":
                await self._run_script("policy", import_records.policy_arguments(record))
            case "schedule":
                # Schedules are sent last, so that none fires before its last message is back.
                self._unsent_schedules.append(import_records.schedule_arguments(record))
            case "batch":
                await self._import_batch(record)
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

    async def _import_batch(self, record: dict[str, Any]) -> None:
        arguments = import_records.batch_arguments(record, self._store)
        is_closing = record["state"] == "closed"
        if is_closing:
            await self._flush()
            if self.result.conflict:  # the batch may lack a message, so it has to stay open
                return
        added = await self._run_script("batch", arguments)
        if added < 0:
            raise Conflict(
                f"{self._store.name} has another batch named {record['name']}",
                "No message was imported. Import the file into another queue.",
            )
        self.result.batches += added
        if is_closing:
            await batches.forward_completions(self._store)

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
        message = import_records.parse_message(record)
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
        while self._unsent_schedules:
            self.result.schedules += await self._run_script(
                "schedule", self._unsent_schedules.pop()
            )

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

        chunk: dict[int, FileMessage] = {}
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

    async def _send_messages(self, chunk: dict[int, FileMessage]) -> None:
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
            self.result.count(status, decode_text(message.id))
            if status == "imported" and message.is_in_batch:  # its id's record came with it
                self.result.ids += 1
            if status == "conflict" and (
                ordering_key := envelope.ordering_key_of(message.envelope)
            ):
                self._conflicting_ordering_keys.add(ordering_key)

    def _follows_a_conflict(self, message: FileMessage) -> bool:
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


def _split(arguments: list[Argument], size: int) -> list[list[Argument]]:
    return [arguments[start : start + size] for start in range(0, len(arguments), size)]
