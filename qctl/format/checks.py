"""The limits on what qctl accepts, and the checks that apply them."""

import math
import re

from qctl.errors import InvalidInput

PAYLOAD_BYTES = 16 * 1024 * 1024
NESTING = 500
ID_BYTES = 512
NAME_BYTES = 256
REASON_BYTES = 4096
LONGEST_SECONDS = 100 * 365 * 86400

# One script's share of work; lua/lib/bounds.lua has the same two.
BATCH_COUNT = 1000
BATCH_BYTES = 4 * 1024 * 1024

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def label(what: str, text: str, most_bytes: int) -> bytes:
    """Check an id, a name or an owner, and return it as UTF-8."""
    if not isinstance(text, str):
        raise InvalidInput(f"the {what} must be a string, not {type(text).__name__}")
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


def reason(why: object) -> bytes:
    """A reason as UTF-8, cut to the limit at a character's edge. It is never refused."""
    text = "" if why is None else str(why)
    return text.encode(errors="replace")[:REASON_BYTES].decode(errors="ignore").encode()


def milliseconds(what: str, seconds: float, *, zero: bool = True) -> int:
    """Check a duration. One that is above zero never rounds down to it."""
    if not isinstance(seconds, int | float):
        raise InvalidInput(f"the {what} must be a number of seconds, not {type(seconds).__name__}")
    if not 0 <= seconds <= LONGEST_SECONDS:
        raise InvalidInput(f"the {what} must be between 0 and 100 years")
    if seconds == 0 and not zero:
        raise InvalidInput(f"the {what} must be longer than 0")
    return math.ceil(round(seconds * 1000, 6)) or int(seconds > 0)


def positive(what: str, number: int, most: int = 10**15) -> int:
    if not isinstance(number, int) or not 1 <= number <= most:
        bound = "1 or more" if most == 10**15 else f"from 1 to {most:,}"
        raise InvalidInput(f"the {what} must be a whole number, {bound}")
    return number
