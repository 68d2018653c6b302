"""Encodes a job's result, which qctl stores when it acks a tracked message."""

from typing import Literal

from qctl.format import checks
from qctl.format.python_values import to_json

# A kind and its data, as lua/ack.lua takes them:
# - "whole": the complete result;
# - "tail": the last bytes of a result that is too large;
# - "missing": the reason why there is no result.
EncodedResult = tuple[Literal["whole", "tail", "missing"], bytes]
NO_RESULT: tuple[Literal["none"], bytes] = "none", b""

_TAIL_BYTES = 64 * 1024


def encode_result(value: object) -> EncodedResult:
    """Encode bytes and text as they are, and any other value as JSON.

    This never raises, because the job has succeeded and its message must still be acked.
    """
    try:
        data = _to_bytes(value)
    except Exception as error:
        return "missing", checks.encode_reason(f"the result cannot be encoded: {error}")
    if len(data) > checks.MAX_RESULT_BYTES:
        return "tail", data[-_TAIL_BYTES:]
    return "whole", data


def _to_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if value is None or isinstance(value, str):
        return (value or "").encode()
    # "backslashreplace" writes a lone surrogate as \uXXXX, which is also a valid JSON escape.
    return to_json(value).encode(errors="backslashreplace")
