"""The limits on what qctl accepts, and the functions that validate arguments against them.

A failed check raises `InvalidInput`. The parameter `what` names the argument in that error, as in
"the lease must be longer than 0".
"""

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
from qctl.models import Duration, FilePath

MAX_PAYLOAD_BYTES = 16 * 1024 * 1024
MAX_NESTING = 500
MAX_ID_BYTES = 512
MAX_NAME_BYTES = 256
MAX_SHORT_NAME_BYTES = 200  # of a schedule or a batch, whose name becomes part of an id
MAX_REASON_BYTES = 4096
MAX_RESULT_BYTES = MAX_PAYLOAD_BYTES
MAX_PROGRESS_BYTES = 256
_YEAR_SECONDS = 365 * 86400
MAX_DURATION_SECONDS = 100 * _YEAR_SECONDS
# A duration of this many seconds (over 31 years) or more is probably a Unix time given by mistake.
UNIX_TIME_THRESHOLD = 1e9

# The most messages and bytes that one script handles. lua/lib/util/bounds.lua has the same limits.
CHUNK_COUNT = 1000
CHUNK_BYTES = 4 * 1024 * 1024

_DEFAULT_MAXIMUM = 10**15  # so large that an error does not mention it
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def identifier(what: str, text: str, max_bytes: int) -> bytes:
    """Check a short identifier, such as an id, a name or an owner, and return it as UTF-8."""
    if not isinstance(text, str):
        raise _wrong_type(what, "a string", text)
    if not text:
        raise InvalidInput(f"the {what} is empty", "Is a variable unset?")
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"the {what} is not valid UTF-8") from None
    if len(encoded) > max_bytes:
        raise InvalidInput(f"the {what} is longer than {max_bytes} bytes")
    if not text.isprintable() and _CONTROL_CHARACTER.search(text):
        raise InvalidInput(f"the {what} contains a control character")
    return encoded


def ordering_key(text: str) -> bytes:
    """Check an ordering key, and return it as UTF-8."""
    return identifier("key", text, MAX_NAME_BYTES)


def encode_reason(value: object, max_bytes: int = MAX_REASON_BYTES) -> bytes:
    """Encode a reason as UTF-8, with passwords redacted. Truncate it if it is too long."""
    # The margin lets the redaction recognize a password that extends past the limit.
    text = "" if value is None else str(value)[: max_bytes + redaction.MARGIN_BYTES]
    return truncate_utf8(redaction.redacted(text, end=max_bytes), max_bytes)


def truncate_utf8(text: str, max_bytes: int) -> bytes:
    """Encode text as at most `max_bytes` of UTF-8, without splitting a character."""
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore").encode()


def seconds(what: str, duration: Duration, *, allow_zero: bool = True) -> float:
    """Check a duration, and return it in seconds."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if not isinstance(duration, int | float) or isinstance(duration, bool):
        raise _wrong_type(what, "a number of seconds or a timedelta", duration)
    if not 0 <= duration <= MAX_DURATION_SECONDS:
        raise InvalidInput(f"the {what} must be between 0 and 100 years")
    if duration == 0 and not allow_zero:
        raise InvalidInput(f"the {what} must be longer than 0")
    return duration


def milliseconds(what: str, duration: Duration, *, allow_zero: bool = True) -> int:
    """Check a duration, and return it in milliseconds, rounded up."""
    length = seconds(what, duration, allow_zero=allow_zero)
    # The inner rounding removes float error, which would otherwise add a whole millisecond.
    rounded = math.ceil(round(length * 1000, 6))
    if rounded == 0 and length > 0:
        return 1
    return rounded


def relative_milliseconds(
    what: str, duration: Duration, hint: str = "", *, allow_zero: bool = True
) -> int:
    """Like `milliseconds`, for a duration that counts from now, such as a delay or a lease.

    People often pass a Unix time by mistake, so a number that looks like one is refused.
    """
    if isinstance(duration, int | float) and UNIX_TIME_THRESHOLD <= duration < math.inf:
        years = round(duration / _YEAR_SECONDS)
        raise InvalidInput(
            f"the {what} looks like a Unix time: as a duration, it is {years:,} years",
            hint or "Give it as a duration.",
        )
    return milliseconds(what, duration, allow_zero=allow_zero)


def age_in_seconds(older_than: Duration | None) -> float | None:
    """Check the `older_than` of a survey or a rescue. None stands for each system's default."""
    return None if older_than is None else relative_milliseconds("age", older_than) / 1000


def whole_number(
    what: str, number: int, maximum: int = _DEFAULT_MAXIMUM, *, minimum: int = 1
) -> int:
    """Check that `number` is an int from `minimum` to `maximum`, and return it."""
    if not isinstance(number, int) or isinstance(number, bool) or not minimum <= number <= maximum:
        allowed = (
            f"{minimum} or more"
            if maximum == _DEFAULT_MAXIMUM
            else f"from {minimum} to {maximum:,}"
        )
        raise InvalidInput(f"the {what} must be a whole number, {allowed}")
    return number


def flags(**given: object) -> None:
    """Check that each argument is a bool or None. A string such as `force="no"` would be truthy."""
    for name, value in given.items():
        if value not in (True, False, None):
            raise InvalidInput(f"{name} must be True or False, not {type(value).__name__}")


def callbacks(**given: object) -> None:
    """Check that each argument is a function or None. An async callback would never be awaited."""
    for name, value in given.items():
        if value is not None and (not callable(value) or inspect.iscoroutinefunction(value)):
            raise InvalidInput(f"{name} must be a plain function")


def strings(what: str, values: Iterable[str] | None) -> tuple[str, ...]:
    """Check a collection of strings, and return a tuple. A single string counts as one item."""
    if values is None:
        return ()
    if isinstance(values, str):
        return (values,)
    items = tuple(values) if isinstance(values, Iterable) else (values,)
    for value in items:
        if not isinstance(value, str):
            raise _wrong_type(what, "text", value)
    return items


def path(what: str, given: FilePath) -> str:
    """Check a file path, and return it as a string."""
    if not isinstance(given, str | os.PathLike):
        raise _wrong_type(what, "a path", given)
    return os.fspath(given)


def binary_file(file: BinaryIO, use: Literal["read", "write"]) -> BinaryIO:
    """Check that `file` is open in binary mode for reading or for writing, and return it."""
    is_usable = hasattr(file, use) and not isinstance(file, io.TextIOBase)
    if is_usable and isinstance(file, io.IOBase):
        is_usable = not file.closed and (file.readable() if use == "read" else file.writable())
    if not is_usable:
        raise InvalidInput(f"the file must be a path, or be open to {use} in binary mode")
    return file


def _wrong_type(what: str, expected: str, value: object) -> InvalidInput:
    return InvalidInput(f"the {what} must be {expected}, not {type(value).__name__}")
