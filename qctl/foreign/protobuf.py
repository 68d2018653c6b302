"""Reads the string fields of a Protocol Buffers message, without the message's schema."""

from collections import defaultdict
from contextlib import suppress

_VARINT, _LENGTH_DELIMITED = 0, 2  # wire types
_BYTES_BY_FIXED_TYPE = {1: 8, 5: 4}
_MAX_VARINT_BYTES = 10


def read_strings(data: bytes | None) -> defaultdict[int, list[bytes]]:
    """The values of the strings, bytes and nested messages, by field number, up to any damage."""
    fields = defaultdict[int, list[bytes]](list)
    position = 0
    with suppress(ValueError, KeyError):
        while data and position < len(data):
            tag, position = _read_varint(data, position)
            number, wire_type = divmod(tag, 8)
            if wire_type == _VARINT:
                _, position = _read_varint(data, position)
            elif wire_type == _LENGTH_DELIMITED:
                length, start = _read_varint(data, position)
                position = start + length
                fields[number].append(data[start:position])
            else:
                position += _BYTES_BY_FIXED_TYPE[wire_type]
    return fields


def read_string(data: bytes | None, number: int) -> bytes:
    """The value of one field. As in any message, a field that is absent is empty."""
    values = read_strings(data)[number]
    return values[-1] if values else b""


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Returns the number, and the position after it."""
    value = 0
    for index, byte in enumerate(data[start : start + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError
