"""Writes the JSON Lines file of an export or a backup. docs/reference/format.md describes it."""

import binascii
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from qctl.format import checks, order_entry
from qctl.format.entry import DEAD_LETTER_STREAMS, Entry
from qctl.format.index_record import IndexRecord
from qctl.format.schedule_record import ScheduleRecord
from qctl.models import State, datetime_from_ms

# The "type" of a file's first record.
EXPORT_TYPE = "qctl-export"
RESCUE_BACKUP_TYPE = "qctl-rescue"
RESCUE_BACKUP_VERSION = 1

VERSIONS = (1, 2, 3)  # the versions that can be imported. New files have the last version.
POLICY_FIELDS = (
    "max_attempts",
    "backoff_min",
    "backoff_max",
    "id_retention",
    "track",
    "outcome_retention",
    "skip_key_failures",
    "max_running",
    "rate",
    "rate_period",
    "burst",
)
# A record contains an envelope as a JSON string, and the escapes can multiply its size.
MAX_LINE_BYTES = 8 * checks.MAX_PAYLOAD_BYTES

# The fields of a batch's record that an import sets anew.
_LOCAL_BATCH_FIELDS = ("frozen_state", "number", "queue", "transfer_options")

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# The value of "n" in each message record.
_MESSAGE_NUMBER = re.compile(rb'(?<=^\{"type":"message","n":)[0-9]+', re.MULTILINE)


class ExportSource(NamedTuple):
    """The queue that a file comes from. `several` means that other queues share the file."""

    namespace: str
    queue: str
    now_ms: int
    several: bool = False


class ExportWriter:
    """Writes the records of one queue. The constructor writes the first record.

    `kind` is "export" or "backup". `count` is the number of messages written so far.
    `batch_names` has the name of each unfinished batch in the file, by the batch's number.
    """

    def __init__(self, write: Callable[[bytes], object], kind: str, source: ExportSource) -> None:
        self.count = 0
        self.batch_names: dict[str, str] = {}
        self._write = write
        created = datetime_from_ms(source.now_ms)
        header: dict[str, Any] = {
            "type": EXPORT_TYPE,
            "version": VERSIONS[-1],
            "kind": kind,
            "export": os.urandom(16).hex(),
            "namespace": source.namespace,
            "queue": source.queue,
            "created_at": created and f"{created:%Y-%m-%dT%H:%M:%SZ}",
        }
        if source.several:
            header["several"] = True
        self._write_records(header)

    def _write_records(self, *records: Mapping[str, Any]) -> None:
        self._write(encode_lines(records))

    def write_policy(self, stored: Mapping[str, object]) -> None:
        self._write_records({"type": "policy", **stored})

    def write_ids(self, records: Iterable[tuple[bytes, IndexRecord]]) -> None:
        self._write_records(*(_id_record(id, record, self.batch_names) for id, record in records))

    def write_schedule(self, name: str, record: ScheduleRecord, members: bytes) -> None:
        """`members` is the schedule's payload, as the JSON members of an envelope."""
        fields = record._asdict() | {"definition": record.definition._asdict()}
        del fields["revision"], fields["payload_bytes"]
        self._write_records(
            {"type": "schedule", "name": name, **fields, "members": members.decode()}
        )

    def write_batch(self, record: Mapping[str, Any]) -> None:
        if record["state"] != "complete":
            self.batch_names[record["number"]] = record["name"]
        fields = {name: value for name, value in record.items() if name not in _LOCAL_BATCH_FIELDS}
        self._write_records({"type": "batch", **dict(sorted(fields.items()))})

    def write_outbox_transfer(self, token: bytes, to: str, ids: list[str], transfer: bytes) -> None:
        """Write a transfer that is on its way to the queue `to`. `transfer` is in MessagePack."""
        self._write_records(
            {
                "type": "outbox",
                "token": token.decode(errors="replace"),
                "to": to,
                "ids": ids,
                "batch_base64": binascii.b2a_base64(transfer, newline=False).decode(),
            }
        )

    def write_arrived_tokens(self, tokens: Mapping[str, int]) -> None:
        """Write the tokens of transfers that this queue has received, each with a time in ms."""
        self._write_records({"type": "arrived", "tokens": tokens})

    def write_messages(self, entries: Iterable[Entry]) -> list[int]:
        """Write messages, and return the numbers that they have in the file."""
        numbered = enumerate(entries, self.count + 1)
        records = [_message_record(number, entry, self.batch_names) for number, entry in numbered]
        self._write_records(*records)
        self.count += len(records)
        return [record["n"] for record in records]

    def write_deleted(self, kept: list[int], confirmed: bool = True) -> None:
        """End a page of a backup with the outcome of its deletion.

        `kept` has the numbers of the messages that were not deleted, which an import skips.
        `confirmed` is false if the outcome of the deletion is unknown.
        """
        self._write_records({"type": "deleted", "except": kept, "confirmed": confirmed})

    def write_end(self, moved: bool = False) -> None:
        """Write the last record. `moved` means that a message may be missing from the file."""
        self._write_records({"type": "end", "messages": self.count, "moved": moved})


def encode_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    """Encode records as JSON Lines."""
    return "".join(_to_json(record) + "\n" for record in records).encode()


def renumber_page(page: bytes, shift: int) -> bytes:
    """Add `shift` to every message number in a page of a backup, and in its "deleted" record."""
    records, _, last_line = page.removesuffix(b"\n").rpartition(b"\n")
    deleted = json.loads(last_line)
    deleted["except"] = [number + shift for number in deleted["except"]]
    records = _MESSAGE_NUMBER.sub(lambda match: b"%d" % (int(match[0]) + shift), records)
    return b"%s\n%s\n" % (records, _to_json(deleted).encode())


def _id_record(id: bytes, record: IndexRecord, batch_names: Mapping[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "type": "id",
        **encode_bytes_field("id", id),
        **encode_bytes_field("record", record.publish_info),
    }
    if record.final_state:
        fields["ending"] = f"{record.final_state} {record.detail}".strip()
    if record.batch_number in batch_names:
        fields["batch"] = batch_names[record.batch_number]
    elif record.is_tick:
        fields["tick"] = True
    return fields


def _message_record(number: int, entry: Entry, batch_names: Mapping[str, str]) -> dict[str, Any]:
    message = entry.message
    state = State.CLAIMED if message.receipt else message.state
    record: dict[str, Any] = {"type": "message", "n": number, "state": state, "id": message.id}
    if state == State.DELAYED:
        record["due_ms"] = round(message.due_at.timestamp() * 1000) if message.due_at else 0
        record["front"] = entry.handle.endswith(b"-front")
    elif state == State.PENDING and entry.order_entry:
        successor = order_entry.parse(entry.order_entry)
        if successor.due_ms or successor.front:
            record["due_ms"] = successor.due_ms
            record["front"] = successor.front
    elif message.due_at and message.replaced:
        record["due_ms"] = round(message.due_at.timestamp() * 1000)
        record["front"] = entry.front
    elif state in DEAD_LETTER_STREAMS:
        # Prefer the original stream entry id, because it contains the time of the failure.
        record["entry"] = entry.original_entry_id.decode(errors="replace") or message.entry
        record["attempt"] = message.attempt
        record["owner"] = message.owner
        record["reason"] = message.reason
        record["unreadable"] = not entry.readable
        if entry.order_entry:
            record["blocks"] = True
    if entry.is_tracked:
        record["tracked"] = True
    if entry.index_record and entry.index_record.batch_number in batch_names:
        # The id's record comes later in the file. By then a worker may have finished the message.
        record["batch"] = batch_names[entry.index_record.batch_number]
        record["record"] = entry.index_record.publish_info.decode(errors="replace")
    return record | encode_bytes_field("envelope", entry.envelope)


def encode_bytes_field(name: str, data: bytes) -> dict[str, str]:
    """Store bytes as text under `name`, or under `NAME_base64` if they are not UTF-8."""
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": binascii.b2a_base64(data, newline=False).decode()}


def decode_bytes_field(record: Mapping[str, Any], name: str) -> bytes:
    """Read the bytes that `encode_bytes_field` has stored."""
    if name in record:
        return str.encode(record[name])
    return binascii.a2b_base64(record[f"{name}_base64"], strict_mode=True)
