"""What is kept of a tracked message that is done."""

from typing import Literal

from qctl.format import checks
from qctl.format.python_values import to_json

# As lua/ack.lua takes it: a whole result, the end of a result that is too large, or the reason
# why the result is missing.
Result = tuple[Literal["whole", "tail", "missing"], bytes]
NO_RESULT: tuple[Literal["none"], bytes] = "none", b""

_TAIL_BYTES = 64 * 1024


def of(value: object) -> Result:
    """Bytes and text as they are, and all else as JSON. It never raises, since the job is done."""
    try:
        data = _bytes_of(value)
    except Exception as error:
        return "missing", checks.reason(f"the result cannot be encoded: {error}")
    return ("tail", data[-_TAIL_BYTES:]) if len(data) > checks.RESULT_BYTES else ("whole", data)


def _bytes_of(value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if value is None or isinstance(value, str):
        return (value or "").encode()
    return to_json(value).encode(errors="backslashreplace")  # which is JSON's own escape
