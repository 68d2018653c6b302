"""The export file, format version 1. docs/format.md describes it."""

import binascii
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qctl.connection.store import Store
from qctl.errors import InvalidInput, Refused, Unavailable
from qctl.format import checks
from qctl.models import State, moment
from qctl.ops.listing import STREAMS, Entry

FORMAT = "qctl-export"
VERSION = 1
POLICY_FIELDS = ("max_attempts", "backoff_min", "backoff_max", "id_retention")
LONGEST_LINE = 8 * checks.PAYLOAD_BYTES  # an envelope, escaped once more

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Writer:
    """Writes the first record at once, and numbers the messages."""

    def __init__(self, write: Callable[[bytes], None], store: Store, kind: str) -> None:
        self.count = 0
        self._write = write
        created = moment(store.now())
        self._records(
            {
                "type": FORMAT,
                "version": VERSION,
                "kind": kind,
                "export": os.urandom(16).hex(),
                "namespace": store.namespace,
                "queue": store.name,
                "created_at": created and f"{created:%Y-%m-%dT%H:%M:%SZ}",
            }
        )

    def _records(self, *records: Mapping[str, Any]) -> None:
        self._write("".join(_encode(record) + "\n" for record in records).encode())

    def policy(self, stored: Mapping[str, int]) -> None:
        self._records({"type": "policy", **stored})

    def ids(self, records: Iterable[tuple[bytes, bytes]]) -> None:
        self._records(
            *({"type": "id", **_packed("id", id), **_packed("record", r)} for id, r in records)
        )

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


def _record(number: int, entry: Entry) -> dict[str, Any]:
    message = entry.message
    state = State.CLAIMED if message.receipt else message.state
    record: dict[str, Any] = {"type": "message", "n": number, "state": state, "id": message.id}
    if state == State.DELAYED:
        record["due_ms"] = round(message.due_at.timestamp() * 1000) if message.due_at else 0
        record["front"] = entry.handle.endswith(b"-front")
    elif state in STREAMS:
        record |= {"entry": message.entry, "attempt": message.attempt, "owner": message.owner}
        record |= {"reason": message.reason, "unreadable": not entry.readable}
    return record | _packed("envelope", entry.envelope)


def _packed(name: str, data: bytes) -> dict[str, str]:
    try:
        return {name: data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": binascii.b2a_base64(data, newline=False).decode()}


def unpacked(record: Mapping[str, Any], name: str) -> bytes:
    if name in record:
        return str.encode(record[name])
    return binascii.a2b_base64(record[f"{name}_base64"], strict_mode=True)


class Backup(Writer):
    """A file whose messages are on disk before they are deleted."""

    def __init__(self, descriptor: int, path: str, store: Store) -> None:
        self._descriptor = descriptor
        self._path = path
        super().__init__(self._append, store, "backup")

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InvalidInput(
                f"cannot write {self._path}: {error.strerror}",
                "Keep that file: it holds what was deleted so far. Go on with another.",
            ) from None

    def _append(self, data: bytes) -> None:
        with self._disk():
            while data:
                data = data[os.write(self._descriptor, data) :]

    def sync(self) -> None:
        with self._disk():
            os.fsync(self._descriptor)

    def guard(
        self,
        entries: list[Entry],
        delete: Callable[[], list[int]],
        ids: Iterable[tuple[bytes, bytes]] = (),
    ) -> list[int]:
        """Save entries, then run `delete`, which gives 1 or 0 for each, and note its outcome."""
        numbers = self.messages(entries)
        is_sent = False
        try:
            self.ids(ids)
            self.sync()
            is_sent = True
            gone = delete()
        except BaseException as error:
            is_unknown = is_sent and not isinstance(error, Refused | Unavailable)
            self.deleted(kept=[] if is_unknown else numbers, confirmed=not is_unknown)
            raise
        self.deleted([n for n, flag in zip(numbers, gone, strict=True) if not flag])
        return gone


@contextmanager
def backup(path: str, store: Store) -> Iterator[Backup]:
    """A new file, for its owner only. It gets its end record however the work ends."""
    if path == "-":
        raise InvalidInput("a backup needs a file: only what is on disk is deleted")
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except FileExistsError:
        raise InvalidInput(f"{path} exists, and a backup never overwrites") from None
    except OSError as error:
        raise InvalidInput(f"cannot create {path}: {error.strerror}") from None
    try:
        file = Backup(descriptor, path, store)
        try:
            yield file
        finally:
            file.end()
            file.sync()
    finally:
        os.close(descriptor)
