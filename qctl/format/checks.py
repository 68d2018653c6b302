"""The limits on what qctl accepts, and the checks that apply them."""

import inspect
import io
import math
import os
import re
from collections.abc import Iterable
from datetime import timedelta
from typing import BinaryIO, Literal

from qctl import redaction
from qctl.errors import InvalidInput
from qctl.models import Duration, Path

PAYLOAD_BYTES = 16 * 1024 * 1024
NESTING = 500
ID_BYTES = 512
NAME_BYTES = 256
REASON_BYTES = 4096
RESULT_BYTES = PAYLOAD_BYTES
PROGRESS_BYTES = 256
_YEAR = 365 * 86400
LONGEST_SECONDS = 100 * _YEAR
LIKE_A_UNIX_TIME = 1e9  # seconds: over 31 years

# One script's share of work; lua/lib/util/bounds.lua has the same two.
BATCH_COUNT = 1000
BATCH_BYTES = 4 * 1024 * 1024

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def label(what: str, text: str, most_bytes: int) -> bytes:
    """Check an id, a name or an owner, and return it as UTF-8."""
    if not isinstance(text, str):
        raise _wrong_type(what, "a string", text)
    if not text:
        raise InvalidInput(f"the {what} is empty", "Is a variable unset?")
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"the {what} is not valid UTF-8") from None
    if len(encoded) > most_bytes:
        raise InvalidInput(f"the {what} is longer than {most_bytes} bytes")
    if not text.isprintable() and _CONTROL.search(text):
        raise InvalidInput(f"the {what} holds a control character")
    return encoded


def key(text: str) -> bytes:
    return label("key", text, NAME_BYTES)


def reason(why: object, most_bytes: int = REASON_BYTES) -> bytes:
    """A reason as UTF-8, without passwords, and cut to the limit. A reason is never refused."""
    text = "" if why is None else str(why)[: most_bytes + redaction.MARGIN]
    return cut(redaction.redacted(text, end=most_bytes), most_bytes)


def cut(text: str, most_bytes: int) -> bytes:
    """The start of a text as UTF-8, ending at a character's edge."""
    return text.encode(errors="replace")[:most_bytes].decode(errors="ignore").encode()


def seconds(what: str, duration: Duration, *, zero: bool = True) -> float:
    """Check a duration."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if not isinstance(duration, int | float) or isinstance(duration, bool):
        raise _wrong_type(what, "a number of seconds or a timedelta", duration)
    if not 0 <= duration <= LONGEST_SECONDS:
        raise InvalidInput(f"the {what} must be between 0 and 100 years")
    if duration == 0 and not zero:
        raise InvalidInput(f"the {what} must be longer than 0")
    return duration


def milliseconds(what: str, duration: Duration, *, zero: bool = True) -> int:
    """Check a duration. One that is above zero never rounds down to it."""
    length = seconds(what, duration, zero=zero)
    return math.ceil(round(length * 1000, 6)) or int(length > 0)


def offset(what: str, duration: Duration, hint: str = "", *, zero: bool = True) -> int:
    """The milliseconds of a duration that counts from now, which is easily given as a time."""
    if isinstance(duration, int | float) and LIKE_A_UNIX_TIME <= duration < math.inf:
        raise InvalidInput(
            f"the {what} looks like a Unix time, and would be {round(duration / _YEAR):,} years",
            hint or "Give it as a duration.",
        )
    return milliseconds(what, duration, zero=zero)


def whole(what: str, number: int, most: int = 10**15, *, least: int = 1) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= most:
        bound = f"{least} or more" if most == 10**15 else f"from {least} to {most:,}"
        raise InvalidInput(f"the {what} must be a whole number, {bound}")
    return number


def flags(**given: object) -> None:
    """Any word is true, so `dry_run="no"` and `force="no"` must not get through."""
    for name, value in given.items():
        if value not in (True, False, None):
            raise InvalidInput(f"{name} is True or False, not {type(value).__name__}")


def callbacks(**given: object) -> None:
    """Nothing awaits a callback, so an async one would never run."""
    for name, value in given.items():
        if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
            raise InvalidInput(f"{name} must be a plain function")


def strings(what: str, values: Iterable[str] | None) -> tuple[str, ...]:
    """Check a collection of strings. One string stands for itself, not for its letters."""
    if values is None or isinstance(values, str):
        return () if values is None else (values,)
    found = tuple(values) if isinstance(values, Iterable) else (values,)
    for value in found:
        if not isinstance(value, str):
            raise _wrong_type(what, "text", value)
    return found


def path(what: str, given: Path) -> str:
    if not isinstance(given, str | os.PathLike):
        raise _wrong_type(what, "a path", given)
    return os.fspath(given)


def binary_file(file: BinaryIO, use: Literal["read", "write"]) -> BinaryIO:
    is_usable = hasattr(file, use) and not isinstance(file, io.TextIOBase)
    if is_usable and isinstance(file, io.IOBase):
        is_usable = not file.closed and (file.readable() if use == "read" else file.writable())
    if not is_usable:
        raise InvalidInput(f"the file must be a path, or be open to {use} in binary mode")
    return file


def _wrong_type(what: str, expected: str, value: object) -> InvalidInput:
    return InvalidInput(f"the {what} must be {expected}, not {type(value).__name__}")
