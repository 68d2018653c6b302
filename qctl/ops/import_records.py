"""Checks the records of an export file, and turns them into the arguments of lua/import.lua.

Any exception in `MALFORMED` means that a record is malformed.
"""

import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks, envelope, export_file, schedule_record
from qctl.format.hand_on import nonce_and_durability
from qctl.format.index_record import INTERNAL_FIELD_PREFIX
from qctl.format.keys import check_name
from qctl.input import thresholds
from qctl.models import MAIN_STATES
from qctl.storage import batches

MALFORMED = (ValueError, TypeError, LookupError, RecursionError)

Lines = AsyncIterator[tuple[int, bytes]]  # the lines of a file, each with its number


class FileMessage(NamedTuple):
    id: bytes
    envelope: bytes
    script_arguments: list[Argument]  # for lua/import.lua, from the message's state onward
    is_in_batch: bool


def damaged_at(line_number: int) -> InvalidInput:
    return InvalidInput(f"the file is cut off or damaged at line {line_number}")


def is_rescue_header(line: bytes) -> bool:
    with suppress(*MALFORMED):
        return bool(json.loads(line)["type"] == export_file.RESCUE_BACKUP_TYPE)
    return False


def check_header(header: dict[str, Any]) -> None:
    if header["type"] != export_file.EXPORT_TYPE or not re.fullmatch(r"\w{1,64}", header["export"]):
        raise ValueError
    if header["version"] not in export_file.VERSIONS:
        raise InvalidInput(
            f"the file has format version {header['version']!r}, and this qctl reads "
            f"up to {export_file.VERSIONS[-1]}",
            "Upgrade qctl.",
        )


def parse_message(record: dict[str, Any]) -> FileMessage:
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
        whole_number(record.get("due_ms", 0)),
        flag("front"),
        text_field("entry"),
        text_field("id"),
        text_field("owner"),
        text_field("reason"),
        whole_number(record.get("attempt", 0)),
        flag("unreadable"),
        flag("tracked"),
        flag("blocks"),
        text_field("batch"),
        text_field("record"),
    ]
    return FileMessage(text_field("id"), stored_envelope, script_arguments, "batch" in record)


def id_arguments(record: dict[str, Any]) -> list[Argument]:
    id = export_file.decode_bytes_field(record, "id")
    first_line = export_file.decode_bytes_field(record, "record")  # of the id's record in the index
    final_state = str.encode(record.get("ending", ""))
    if re.search(rb"[\t\n]", first_line + final_state) or id.startswith(INTERNAL_FIELD_PREFIX):
        raise ValueError
    if "batch" in record:
        first_line += b"\t" + str.encode(record["batch"])
    elif record.get("tick"):
        first_line += b" @"
    return [id, first_line, final_state]


def outbox_arguments(record: dict[str, Any], store: Store) -> list[Argument]:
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


def policy_arguments(record: dict[str, Any]) -> list[Argument]:
    """Return a flat list of the fields to set in the queue's `meta` hash, and their values."""
    arguments: list[Argument] = []
    for name in export_file.POLICY_FIELDS:
        if name in record:
            arguments += (name, whole_number(record[name]))
    for name, value in dict(record.get("thresholds", {})).items():
        # A later release may export thresholds that this one lacks.
        if name in thresholds.METRIC_BY_PARAMETER:
            stored = thresholds.format_threshold(name, thresholds.parse(name, value))
            arguments += (thresholds.stored_field(name), stored)
    return arguments


def schedule_arguments(record: dict[str, Any]) -> list[Argument]:
    name = checks.identifier("schedule's name", record["name"], checks.MAX_SHORT_NAME_BYTES)
    members = str.encode(record["members"])
    envelope.parse(b'{"pid":"-","queue":"-","timestamp":1,%s}' % members)
    fields = record | {"revision": "", "payload_bytes": len(members)}
    return [name, schedule_record.from_fields(fields).to_json(), members]


def batch_arguments(record: dict[str, Any], store: Store) -> list[Argument]:
    """An unfinished batch gets no counts here, because its ids are counted as they are restored."""
    batches.check_name(record["name"])
    checks.identifier("completion's id", record["completion_id"], checks.MAX_ID_BYTES)
    numbers = ["opened_at", "published_at"]
    if record["state"] == "complete":
        numbers += ["completed_at", "total", *batches.COUNTS]
    elif record["state"] not in ("open", "closed"):
        raise ValueError
    next_queue = record["next_queue"]
    stored = {name: record[name] for name in ("name", "state", "completion_id")}
    stored |= {name: whole_number(record[name]) for name in numbers}
    stored |= {
        "queue": store.name,
        "next_queue": "" if next_queue == "" else check_name("next queue's name", next_queue),
        "transfer_options": nonce_and_durability(store.transport.durability).decode(),
    }
    return [json.dumps(stored)]


def whole_number(value: object) -> int:
    if type(value) is not int or not 0 <= value < 10**15:
        raise ValueError
    return value
