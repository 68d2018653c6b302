"""Results to stdout, and everything else to stderr. Nothing is markup, and nothing is wrapped."""

import contextlib
import json
import os
import re
import select
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

from qctl import redaction
from qctl.errors import InvalidInput
from qctl.models import Encoding
from qctl.text import printable, without_passwords, write_all

as_json = False
stderr_patience: float | None = None  # seconds to wait for its reader, if not for ever
before_write: Callable[[], None] | None = None  # takes a progress bar out of the way

_BLANKS = str.maketrans("", "", "\t\r\n")  # in valid JSON these can only be white space


class PipeClosed(Exception):
    """Whoever read stdout has gone."""


def write(data: bytes) -> None:
    if before_write and os.isatty(1):
        before_write()
    try:
        write_all(1, data)
    except BrokenPipeError:
        raise PipeClosed from None
    except OSError as error:
        raise InvalidInput(f"cannot write the output: {error.strerror}") from None


def line(text: str) -> None:
    write(printable(text).encode() + b"\n")


def result(record: Mapping[str, Any], for_people: str, dry_run: bool = False) -> None:
    if as_json:
        write(json_line({**record, "dry_run": True} if dry_run else record))
    else:
        line(f"{for_people} (dry run)" if dry_run else for_people)


def statuses(queue: str, ids: Iterable[str], found: Mapping[str, str]) -> None:
    """A result for each of these ids that has a status."""
    for id in filter(found.__contains__, ids):
        result({"status": found[id], "queue": queue, "id": id}, f"{found[id]} {id}")


def fields_of(result: Any, *seldom: str) -> dict[str, Any]:
    """A result's fields. The `seldom` ones are left out where they are zero or empty."""
    return {name: value for name, value in asdict(result).items() if value or name not in seldom}


def _time(value: datetime) -> str:
    return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")


_encode = json.JSONEncoder(separators=(",", ":"), default=_time, check_circular=False).encode


def json_line(record: Mapping[str, Any]) -> bytes:
    return _encode(record).encode() + b"\n"


def json_line_with_payload(record: Mapping[str, Any], encoding: Encoding, payload: bytes) -> bytes:
    head = _encode({**record, "encoding": encoding})[:-1]
    return f'{head},"payload":{payload_as_json(encoding, payload)}}}\n'.encode()


def payload_as_json(encoding: Encoding, payload: bytes) -> str:
    """JSON on one line. A JSON payload is not parsed, so its numbers keep their digits."""
    if encoding == "base64":
        return f'"{b2a_base64(payload, newline=False).decode()}"'
    text = payload.decode()
    text = text.translate(_BLANKS) if encoding == "json" else json.dumps(text, ensure_ascii=False)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _escape(c) for c in text)


def _escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


def to_stderr(data: bytes) -> None:
    if before_write:
        before_write()
    with contextlib.suppress(OSError):
        if stderr_patience is None or select.select([], [2], [], stderr_patience)[1]:
            write_all(2, data)


def note(text: str) -> None:
    to_stderr(f"qctl: {printable(concealed(text))}\n".encode())


def error(cause: str, hint: str = "") -> None:
    note(cause)
    if hint:
        to_stderr(f"      {printable(concealed(hint))}\n".encode())


def hide_secrets_of(arguments: Iterable[str]) -> None:
    """Learn the passwords that an error might echo, such as that of a misplaced URL."""
    redaction.remember(os.environ.get("QCTL_PASSWORD"))
    for word in [*arguments, os.environ.get("QCTL_URL", "")]:
        if match := re.match(r"[^{\[]*?(?:://[^:]*|^[^:@/]*):(?!//)(.+)@", word, re.DOTALL):
            redaction.remember(match[1])


def concealed(text: str) -> str:
    return without_passwords(redaction.redacted(text))
