"""Writes results to stdout, and everything else to stderr.

Text is never interpreted as markup, and lines are never wrapped.
"""

import contextlib
import os
import re
import select
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from qctl import redaction
from qctl.errors import InvalidInput
from qctl.format.json_lines import json_line
from qctl.text import escape_unprintable, without_passwords, write_all

STDIN, STDOUT, STDERR = 0, 1, 2

as_json = False  # whether --json was given
stderr_timeout: float | None = None  # seconds to wait for a blocked stderr; None waits forever
before_write: Callable[[], None] | None = None  # set by a progress bar, to erase the bar

# The password in `scheme://user:password@host` or `user:password@host`, unless that is inside JSON.
_URL_PASSWORD = r"[^{\[]*?(?:://[^:]*|^[^:@/]*):(?!//)(?P<password>.+)@"


class PipeClosed(Exception):
    """The program that was reading stdout has closed the pipe."""


def write(data: bytes) -> None:
    """Write bytes to stdout, unchanged and unbuffered."""
    if before_write and os.isatty(STDOUT):
        before_write()
    try:
        write_all(STDOUT, data)
    except BrokenPipeError:
        raise PipeClosed from None
    except OSError as error:
        raise InvalidInput(f"cannot write the output: {error.strerror}") from None


def line(text: str) -> None:
    """Print one line on stdout, with control characters escaped."""
    write(escape_unprintable(text).encode() + b"\n")


def result(record: Mapping[str, Any], text: str, dry_run: bool = False) -> None:
    """Print one result: `record` if --json was given, and `text` otherwise."""
    if as_json:
        write(json_line({**record, "dry_run": True} if dry_run else record))
    else:
        line(f"{text} (dry run)" if dry_run else text)


def print_statuses(queue_name: str, ids: Iterable[str], status_by_id: Mapping[str, str]) -> None:
    """Print a result for each id that has a status, in the order of `ids`."""
    for id in ids:
        if id in status_by_id:
            status = status_by_id[id]
            result({"status": status, "queue": queue_name, "id": id}, f"{status} {id}")


def print_pause_state(queue_name: str, is_paused: bool) -> None:
    status = "paused" if is_paused else "resumed"
    result({"status": status, "queue": queue_name, "paused": is_paused}, f"{status} {queue_name}")


def print_json_lines(records: Iterable[Mapping[str, Any]]) -> None:
    write(b"".join(map(json_line, records)))


def fields_of(result: Any, omit_if_empty: Iterable[str] = ()) -> dict[str, Any]:
    """Return a dataclass as a JSON record, without the named fields if they are zero or empty."""
    optional = set(omit_if_empty)
    return {name: value for name, value in asdict(result).items() if value or name not in optional}


def write_stderr(data: bytes) -> None:
    """Write bytes to stderr. They are dropped if stderr is closed, or is blocked for too long."""
    if before_write:
        before_write()
    with contextlib.suppress(OSError):
        if stderr_timeout is not None:
            _, writable, _ = select.select([], [STDERR], [], stderr_timeout)
            if not writable:
                return
        write_all(STDERR, data)


def note(text: str) -> None:
    """Print one line on stderr, with passwords hidden."""
    write_stderr(f"qctl: {escape_unprintable(redact_secrets(text))}\n".encode())


def error(cause: str, hint: str = "") -> None:
    """Print an error on stderr, with its hint on a second line."""
    note(cause)
    if hint:
        write_stderr(f"      {escape_unprintable(redact_secrets(hint))}\n".encode())


def remember_passwords(arguments: Iterable[str]) -> None:
    """Register the passwords in the arguments and the environment, for `redact_secrets`.

    An error may quote any argument, such as a URL that was typed in the wrong position.
    """
    redaction.register_password(os.environ.get("QCTL_PASSWORD"))
    for word in [*arguments, os.environ.get("QCTL_URL", "")]:
        if match := re.match(_URL_PASSWORD, word, re.DOTALL):
            redaction.register_password(match["password"])


def redact_secrets(text: str) -> str:
    """Return `text` with known passwords, and the credentials of any URL, replaced by stars."""
    return without_passwords(redaction.redacted(text))
