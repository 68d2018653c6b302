"""Finds the members of an envelope in PHP's igbinary format. It builds no value of the payload."""

from typing import NamedTuple

from qctl.format.envelope import IGBINARY, Unreadable

# By type, what follows it, and the width of the number that says how much or which.
_TYPES = {
    **dict.fromkeys((0x00, 0x04, 0x05, 0x0D), ("plain", 0)),
    **dict.fromkeys((0x0C, 0x21), ("plain", 8)),
    **dict.fromkeys((0x25, 0x27), ("wrapper", 0)),  # of a reference, and of an enum's case
    **{first + n: ("plain", 2**n) for first in (0x01, 0x22) for n in range(3)},
    **{0x06 + 2 * n: ("whole", 2**n) for n in range(3)},
    **{0x07 + 2 * n: ("plain", 2**n) for n in range(3)},
    0x20: ("whole", 8),
    **{
        first + n: (kind, 2**n)
        for first, kind in {
            0x0E: "known string",
            0x11: "string",
            0x14: "array",
            0x17: "class",
            0x1A: "known class",
            0x1D: "serialized",
        }.items()
        for n in range(3)
    },
}


class Members(NamedTuple):
    """The strings and the whole numbers among them, and where the pid's value stands."""

    values: dict[bytes, bytes | int]
    pid_start: int
    pid_end: int


class _Reader:
    """A string is stored once, and then by its number."""

    def __init__(self, data: bytes) -> None:
        self.at = len(IGBINARY)
        self.repeated: set[bytes] = set()
        self._data = data
        self._strings: list[bytes] = []

    def _take(self, count: int) -> bytes:
        self.at += count
        if self.at > len(self._data):
            raise IndexError
        return self._data[self.at - count : self.at]

    def token(self) -> tuple[bytes | int | None, int]:
        """Its value if that is a string or a whole number, and how many values it contains."""
        kind, width = _TYPES[self._take(1)[0]]
        number = int.from_bytes(self._take(width))
        if kind in ("string", "class"):
            self._strings.append(self._take(number))
            return (self._strings[-1], 0) if kind == "string" else (None, 1)
        if kind == "known string":
            self.repeated.add(self._strings[number])
            return self._strings[number], 0
        if kind == "serialized":
            self._take(number)
        contained = 2 * number if kind == "array" else int(kind in ("wrapper", "known class"))
        return number if kind == "whole" else None, contained

    def value(self) -> bytes | int | None:
        value, left = self.token()
        while left:
            left += self.token()[1] - 1
        return value


def members(data: bytes) -> Members:
    reader, values, span = _Reader(data), {}, (0, 0)
    try:
        for _ in range(reader.token()[1] // 2):
            name, start = reader.value(), reader.at
            if (value := reader.value()) is not None and isinstance(name, bytes):
                values[name] = value
            span = (start, reader.at) if name == b"pid" else span
    except LookupError:
        raise Unreadable("it is damaged igbinary") from None
    if not isinstance(pid := values.get(b"pid"), bytes):
        raise Unreadable("it is igbinary with no pid")
    if pid in reader.repeated:
        raise Unreadable("it is igbinary whose payload would change with its pid")
    return Members(values, *span)


def with_pid(data: bytes, pid: bytes) -> bytes:
    _, start, end = members(data)
    return b"%s\x11%c%s%s" % (data[:start], len(pid), pid, data[end:])
