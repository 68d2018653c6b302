"""What is kept of a tracked message that is done."""

import json
from typing import Literal

from qctl.format.checks import RESULT_BYTES

Result = tuple[Literal["whole", "tail"], bytes]  # as lua/ack.lua takes it
NO_RESULT: tuple[Literal["none"], bytes] = "none", b""


def of(value: object) -> Result:
    """Bytes and text as they are, and all else as JSON. It never fails, since the job is done."""
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
    else:
        data = _text(value).encode(errors="backslashreplace")
    return "tail" if len(data) > RESULT_BYTES else "whole", data[-RESULT_BYTES:]


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(
            value, ensure_ascii=False, separators=(",", ":"), default=str, allow_nan=False
        )
    except Exception:
        try:
            return repr(value)
        except Exception:
            return object.__repr__(value)
