"""Reads and edits the JSON of other systems' jobs, which may be damaged.

A job is never decoded and encoded again, because that would alter large numbers and empty arrays.
An edit replaces only the text of the members that it changes.
"""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from qctl.format import envelope

# Integers become floats, because int() refuses very long numbers.
decode_at = json.JSONDecoder(parse_int=float).raw_decode


def parse(data: bytes | None) -> Any:
    """Returns None for invalid JSON."""
    with suppress(ValueError, RecursionError):
        value, _ = decode_at((data or b"").decode())
        return value
    return None


def parse_object(data: bytes | None) -> dict[str, Any]:
    """Returns an empty dictionary for anything but a JSON object."""
    return as_object(parse(data))


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_text(value: object) -> str | None:
    """Returns None for anything but a string of valid Unicode."""
    with suppress(UnicodeError):
        if isinstance(value, str) and value.encode():
            return value
    return None


def as_number(value: object) -> float | None:
    """Read a finite number, which may be written as a string. Returns None for anything else."""
    with suppress(ValueError):
        if isinstance(value, float | str) and math.isfinite(float(value)):
            return float(value)
    return None


def member_text(data: bytes, name: str) -> bytes | None:
    """The JSON text of one member of an object, exactly as it is stored."""
    with suppress(ValueError, KeyError, RecursionError):
        text = data.decode()
        _, start, end = envelope.parse_members(text)[name]
        return text[start:end].strip().encode()
    return None


def with_members(data: bytes, values: Mapping[str, str]) -> bytes:
    """Set members of a JSON object, each given as JSON text. Invalid JSON is returned unchanged."""
    with suppress(ValueError, RecursionError):
        text = data.decode()
        return envelope.with_members(text, envelope.parse_members(text), values).encode()
    return data
