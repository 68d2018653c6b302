"""The export file. docs/reference/format.md describes it."""

import binascii
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from qctl.format import checks, order_entry
from qctl.format.entry import STREAMS, Entry
from qctl.format.index_record import Record
from qctl.models import State, moment

FORMAT = "qctl-export"
OF_A_RESCUE = "qctl-rescue"
VERSIONS = (1, 2, 3)  # that can be read. The last is written
POLICY_FIELDS = (
    *("max_attempts", "backoff_min", "backoff_max", "id_retention"),
    *("track", "outcome_retention", "skip_key_failures"),
    *("max_running", "rate", "rate_period", "burst"),
)
LONGEST_LINE = 8 * checks.PAYLOAD_BYTES  # an envelope, escaped once more

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_NUMBER = re.compile(rb'(?<=^\{"type":"message","n":)[0-9]+', re.MULTILINE)


class Source(NamedTuple):
    """What a file says of its queue. With `several`, other queues are in the same file."""

    namespace: str
    queue: str
    now_ms: int
    several: bool = False


class Writer:
    """Writes the first record at once, and numbers the messages."""

    def __init__(self, write: Callable[[bytes], object], kind: str, source: Source) -> None:
        self.count = 0
        self._write = write
        created = moment(source.now_ms)
        self._records(
            {
                "type": FORMAT,
                "version": VERSIONS[-1],
                "kind": kind,
                "export": os.urandom(16).hex(),
                "namespace": source.namespace,
                "queue": source.queue,
                "created_at": created and f"{created:%Y-%m-%dT%H:%M:%SZ}",
                **({"several": True} if source.several else {}),
            }
        )

    def _records(self, *records: Mapping[str, Any]) -> None:
        self._write(lines(records))

    def policy(self, stored: Mapping[str, object]) -> None:
        self._records({"type": "policy", **stored})

    def ids(self, records: Iterable[tuple[bytes, Record]]) -> None:
        self._records(*(_id_record(id, record) for id, record in records))

    def outbox(self, token: bytes, to: str, ids: list[str], batch: bytes) -> None:
        encoded = binascii.b2a_base64(batch, newline=False).decode()
        named = {"token": token.decode(errors="replace"), "to": to, "ids": ids}
        self._records({"type": "outbox", **named, "batch_base64": encoded})

    def arrived(self, tokens: Mapping[str, int]) -> None:
        self._records({"type": "arrived", "tokens": tokens})

    def messages(self, entries: Iterable[Entry]) -> list[int]:
        """Write messages, and return their numbers."""
        records = [_record(n, entry) for n, entry in enumerate(entries, self.count + 1)]
        self._records(*records)
        self.count += len(records)
        return [record["n"] for record in records]

    def deleted(self, kept: list[int], confirmed: bool = True) -> None:
        """Close a backup's page. The `kept` were not deleted after all, and are not imported."""
        self._records({"type": "deleted", "except": kept, "confirmed": confirmed})

    def end(self, moved: bool = False) -> None:
        self._records({"type": "end", "messages": self.count, "moved": moved})


def lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(_encode(record) + "\n" for record in records).encode()


def renumbered(page: bytes, shift: int) -> bytes:
    """A page of a backup, with `shift` added to the number of each message."""
    records, _, last = page.removesuffix(b"\n").rpartition(b"\n")
    closing = json.loads(last)
    closing["except"] = [n + shift for n in closing["except"]]
    records = _NUMBER.sub(lambda number: b"%d" % (int(number[0]) + shift), records)
    return b"%s\n%s\n" % (records, _encode(closing).encode())


def _id_record(id: bytes, record: Record) -> dict[str, str]:
    ending = {"ending": f"{record.ending} {record.detail}".strip()} if record.ending else {}
    return {"type": "id", **packed("id", id), **packed("record", record.head), **ending}


def _record(number: int, entry: Entry) -> dict[str, Any]:
    message = entry.message
    state = State.CLAIMED if message.receipt else message.state
    record: dict[str, Any] = {"type": "message", "n": number, "state": state, "id": message.id}
    if state == State.DELAYED:
        record["due_ms"] = round(message.due_at.timestamp() * 1000) if message.due_at else 0
        record["front"] = entry.handle.endswith(b"-front")
    elif state == State.PENDING and entry.ticket:
        _, due_ms, front, _ = order_entry.parse(entry.ticket)
        record |= {"due_ms": due_ms, "front": front} if due_ms or front else {}
    elif message.due_at and message.replaced:
        record |= {"due_ms": round(message.due_at.timestamp() * 1000), "front": entry.front}
    elif state in STREAMS:
        first_entry = entry.origin.decode(errors="replace") or message.entry  # it holds the time
        record |= {"entry": first_entry, "attempt": message.attempt, "owner": message.owner}
        record |= {"reason": message.reason, "unreadable": not entry.readable}
        record |= {"blocks": True} if entry.ticket else {}
    if entry.is_tracked:
        record["tracked"] = True
    return record | packed("envelope", entry.envelope)


def packed(name: str, data: bytes) -> dict[str, str]:
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": binascii.b2a_base64(data, newline=False).decode()}


def unpacked(record: Mapping[str, Any], name: str) -> bytes:
    if name in record:
        return str.encode(record[name])
    return binascii.a2b_base64(record[f"{name}_base64"], strict_mode=True)
