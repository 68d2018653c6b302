"""Reads the top-level members of an envelope in igbinary, a binary serialization format of PHP.

Nested values, such as the payload, are skipped and never built.

In igbinary, each value begins with a type byte. A big-endian number of 0 to 8 bytes follows, and
the type says what that number is: the value itself, a length, or the index of an earlier string.
"""

from typing import NamedTuple

from qctl.format.envelope import IGBINARY_HEADER, UnreadableEnvelope


def _three_widths(kind: str, first_type: int, step: int = 1) -> dict[int, tuple[str, int]]:
    """The three type bytes of one kind of value, whose number takes 1, 2 or 4 bytes."""
    return {first_type + step * index: (kind, width) for index, width in enumerate((1, 2, 4))}


# For each type byte: the kind of value, and the width in bytes of the number that follows.
# An "ignored" value contains no other values, and qctl has no use for it.
_TYPES = {
    0x00: ("ignored", 0),  # null
    0x04: ("ignored", 0),  # false
    0x05: ("ignored", 0),  # true
    0x0D: ("ignored", 0),  # the empty string
    0x0C: ("ignored", 8),  # a float
    **_three_widths("ignored", 0x01),  # references to earlier values
    **_three_widths("ignored", 0x22),  # references to earlier objects
    **_three_widths("ignored", 0x07, step=2),  # negative integers
    0x21: ("ignored", 8),  # a negative integer of 64 bits
    **_three_widths("integer", 0x06, step=2),
    0x20: ("integer", 8),
    **_three_widths("earlier string", 0x0E),
    **_three_widths("string", 0x11),
    **_three_widths("array", 0x14),
    **_three_widths("class", 0x17),
    **_three_widths("earlier class", 0x1A),
    **_three_widths("serialized", 0x1D),
    0x25: ("wrapper", 0),  # marks the next value as a reference
    0x27: ("wrapper", 0),  # marks the next value as the case of an enum
}
_SHORT_STRING_TYPE = 0x11  # a string whose length takes one byte


class IgbinaryMembers(NamedTuple):
    """`values` has the members that are non-empty strings or non-negative integers.

    `data[pid_start:pid_end]` is the encoded value of the pid.
    """

    values: dict[bytes, bytes | int]
    pid_start: int
    pid_end: int


class _IgbinaryReader:
    """Reads values in order. Truncated or damaged data raises a `LookupError`.

    igbinary stores each distinct string once, and later occurrences refer to it by index.
    `reused_strings` are the strings that have such a later occurrence.
    """

    def __init__(self, data: bytes) -> None:
        self.position = len(IGBINARY_HEADER)
        self.reused_strings: set[bytes] = set()
        self._data = data
        self._strings: list[bytes] = []

    def _read_bytes(self, count: int) -> bytes:
        self.position += count
        if self.position > len(self._data):
            raise IndexError
        return self._data[self.position - count : self.position]

    def read_token(self) -> tuple[bytes | int | None, int]:
        """Read one value, but not the values nested in it.

        Returns the value if it is a string or an integer, and the number of nested values.
        """
        kind, width = _TYPES[self._read_bytes(1)[0]]
        number = int.from_bytes(self._read_bytes(width))
        if kind == "integer":
            return number, 0
        if kind == "string":
            self._strings.append(self._read_bytes(number))
            return self._strings[-1], 0
        if kind == "earlier string":
            self.reused_strings.add(self._strings[number])
            return self._strings[number], 0
        if kind == "array":
            return None, 2 * number  # a key and a value for each element
        if kind == "class":
            self._strings.append(self._read_bytes(number))
            return None, 1
        if kind in ("wrapper", "earlier class"):
            return None, 1
        if kind == "serialized":
            self._read_bytes(number)
        return None, 0

    def read_value(self) -> bytes | int | None:
        """Read one value, and skip all that is nested in it."""
        value, unread = self.read_token()
        while unread:
            _, nested = self.read_token()
            unread += nested - 1
        return value


def parse_members(data: bytes) -> IgbinaryMembers:
    """Parse an igbinary envelope. Raises `UnreadableEnvelope` unless it has a replaceable pid."""
    reader = _IgbinaryReader(data)
    values = {}
    pid_span = (0, 0)
    try:
        _, names_and_values = reader.read_token()
        for _ in range(names_and_values // 2):
            name = reader.read_value()
            start = reader.position
            value = reader.read_value()
            if value is not None and isinstance(name, bytes):
                values[name] = value
            if name == b"pid":
                pid_span = (start, reader.position)
    except LookupError:
        raise UnreadableEnvelope("it is damaged igbinary") from None
    pid = values.get(b"pid")
    if not isinstance(pid, bytes):
        raise UnreadableEnvelope("it is igbinary with no pid")
    if pid in reader.reused_strings:
        raise UnreadableEnvelope("it is igbinary whose payload would change with its pid")
    return IgbinaryMembers(values, *pid_span)


def with_pid(data: bytes, pid: bytes) -> bytes:
    """Replace the envelope's pid with one of up to 255 bytes, and keep every other byte."""
    _, start, end = parse_members(data)
    return data[:start] + b"%c%c%s" % (_SHORT_STRING_TYPE, len(pid), pid) + data[end:]
