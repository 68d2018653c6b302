"""Cuts JSON into values: one a line, spanning lines, or the elements of one array.

Only brackets and quotes are followed here. Whoever takes a value judges the rest.
"""

import codecs
import re
from collections.abc import Iterator

from qctl.errors import InvalidInput
from qctl.input import lines
from qctl.input.stream import Record, Stream, too_long

_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_to_bracket = re.compile(rb'[^"\[\]{}]*(?:%s[^"\[\]{}]*)*' % _STRING, re.DOTALL).match
_to_comma = re.compile(rb'[^"\[\]{},]*').match
_to_quote = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL).match
_is_array_a_line = re.compile(rb"\s*+\[[^\r\n]*[^\[,:\s][ \t]*+[\r\n]++\[").match
_begins_with_a_container = re.compile(rb"\s*\[\s*[\[{]").match
_ENDS = {b"{": b"}", b"[": b"]"}
_SPACE = b" \t\r\n"
_ROOM = 1024  # bytes of white space around a value, beyond its limit


class _Brackets:
    """Follows the nesting of JSON that comes in pieces."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = self._is_escaped = False

    def find(self, data: bytes, at: int = 0, commas: bool = False) -> int:
        """Where the outermost value closes or, with `commas`, has a comma. -1 if not in here."""
        at, self._is_escaped = at + self._is_escaped, False
        while at < len(data):
            skip = _to_quote if self.in_string else _to_bracket
            skip = _to_comma if commas and self.depth == 1 and not self.in_string else skip
            at = found.end() if (found := skip(data, at)) else at
            byte = data[at : at + 1]
            if byte == b'"':
                self.in_string = not self.in_string
            elif byte == b"\\":
                self._is_escaped = True
            elif byte == b",":
                return at
            elif byte:
                self.depth += 1 if byte in b"[{" else -1
                if self.depth <= 0:
                    return at
            at += 1
        return -1


def records(stream: Stream, longest: int) -> Iterator[list[Record]]:
    stream.is_array = _is_one_array(stream, longest)
    yield from (_elements if stream.is_array else _values)(stream, longest)


def _is_one_array(stream: Stream, longest: int) -> bool:
    """An array that other values follow is a message itself, so this reads on to its end.

    Only the bytes decide, never how fast they come or how they are cut into chunks.
    """
    held: list[bytes] = []
    try:
        data, end = _through_first_array(stream, held, longest + 8)  # and what follows
    finally:
        stream.unread(held)
    if data.lstrip()[:1] != b"[" or _is_array_a_line(data):
        return False
    if not end or not (rest := data[end:]).strip():
        return True
    is_next_value = rest[:1] in _SPACE and _first_byte(rest) in _ENDS
    return not is_next_value and bool(_begins_with_a_container(data))


def _through_first_array(stream: Stream, held: list[bytes], most: int) -> tuple[bytes, int]:
    """Read into `held` until something follows the first array, but at most so many bytes.

    Returns those bytes, and where the array ends in them. That is 0 if it does not.
    """
    brackets, size, end, first = _Brackets(), 0, 0, b""
    for whole_chunk in stream:
        held.append(whole_chunk)
        chunk = whole_chunk[: most - size]
        first = first or chunk.lstrip()[:1]
        if not size and first not in _ENDS:
            lines.refuse_nul(chunk)
        if first not in (b"", b"["):
            return first, 0
        if not end and (closes_at := brackets.find(chunk)) >= 0:
            end = size + closes_at + 1
        has_more = end and chunk[max(0, end - size) :].strip(_SPACE + codecs.BOM_UTF8)
        size += len(chunk)
        if has_more or size >= most:
            break
    return b"".join(held)[:most], end


def _first_byte(data: bytes) -> bytes:
    """Files that were joined with cat have several byte-order marks."""
    return data.lstrip(_SPACE + codecs.BOM_UTF8)[:1]


def _elements(stream: Stream, longest: int) -> Iterator[list[Record]]:
    brackets, pieces = _Brackets(), list[bytes]()
    line, size, count, has_begun, has_ended = 1, 0, 0, False, False
    for chunk in lines.with_whole_crlf(stream):
        found: list[Record] = []
        at = 0
        if not has_begun:
            at = chunk.find(b"[") + 1
            has_begun, brackets.depth = at > 0, 1
            line += _line_ends(chunk[: at or None])
        while has_begun and not has_ended:
            end = brackets.find(chunk, at, commas=True)
            piece = chunk[at:] if end < 0 else chunk[at:end]
            is_refused, size = size > longest + _ROOM, size + len(piece)
            if is_refused:
                line += _line_ends(piece)
            else:
                pieces.append(piece)
            has_ended = end >= 0 and brackets.depth <= 0
            if pieces and (end >= 0 or size > longest + _ROOM):  # refused without waiting for more
                spaced, pieces = b"".join(pieces), []
                data = spaced.strip(_SPACE)
                first = line + _line_ends(spaced[: len(spaced) - len(spaced.lstrip(_SPACE))])
                line += _line_ends(spaced)
                if data or count or not has_ended:
                    count += 1
                    fits = size <= longest + _ROOM and len(data) <= longest
                    found.append((first, line - 1, data if fits else too_long(longest)))
            if end < 0:
                break
            at, size = end + 1, 0
        yield found
        if has_ended and chunk[at:].strip(_SPACE):
            raise lines.WrongFormat(
                f"line {line}: more follows the array", "Remove it, or split with jq -c '.[]'."
            )
    if not has_ended:
        raise InvalidInput(
            f"the JSON array is cut off, or has a bracket too few, after element {count}"
        )
    stream.lines = line


def _values(stream: Stream, longest: int) -> Iterator[list[Record]]:
    joiner = _Joiner(longest)
    for some in lines.split(stream, longest):
        yield joiner.feed(some)
    yield joiner.finish()


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


class _Joiner:
    """Joins the lines of one value. A line that only looks like a beginning costs no other line."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._number = 0
        self._open: list[bytes] = []  # the lines of a value that has not closed
        self._size = 0
        self._last = b""  # the last of its bytes that is not white space
        self._brackets = _Brackets()
        self._broken_at: int | None = None  # the indentation of a value that is being passed over

    def feed(self, some: lines.Lines) -> list[Record]:
        found: list[Record] = []
        for line in some:
            self._number += 1
            is_plain = not self._open and self._broken_at is None
            if is_plain and line and (data := line.rstrip(b"\r\n"))[-1:] == _ENDS.get(data[:1]):
                found.append((self._number, self._number, data))
            else:
                found += self._other(line)
        return found

    def finish(self) -> list[Record]:
        found: list[Record] = []
        while self._open:
            found += self._give_up()
        return found

    def _other(self, line: bytes | None) -> list[Record]:
        if self._open:
            return self._continue(line)
        if line is None:
            return [(self._number, self._number, too_long(self._longest))]
        line = line.removeprefix(codecs.BOM_UTF8)  # files that were joined with cat have several
        bare = line.strip()
        if not bare or self._is_rest_of_broken(line, bare):
            return []
        self._broken_at = None
        if bare[:1] in _ENDS and bare[-1:] != _ENDS[bare[:1]]:
            self._brackets = _Brackets()
            if self._brackets.find(line) < 0 and not self._brackets.in_string:
                self._open, self._size, self._last = [line], len(line), bare[-1:]
                return []
        return [(self._number, self._number, line.rstrip(b"\r\n"))]

    def _is_rest_of_broken(self, line: bytes, bare: bytes) -> bool:
        return self._broken_at is not None and (
            _indentation(line) > self._broken_at or bare[:1] in b'"]}'
        )

    def _continue(self, line: bytes | None) -> list[Record]:
        bare = (line or b"").strip()
        self._size += len(line or b"")
        is_next_value = bare[:1] in _ENDS and self._last not in b"[,:"
        if line is None or is_next_value or self._size > self._longest + 2:
            self._number -= 1
            return self._give_up() + self.feed([line])
        self._open.append(line)
        self._last = bare[-1:] or self._last
        if self._brackets.find(line) < 0:
            return self._give_up() if self._brackets.in_string else []
        whole, self._open = self._open, []
        return [(self._number + 1 - len(whole), self._number, b"".join(whole).rstrip(b"\r\n"))]

    def _give_up(self) -> list[Record]:
        """Report the open value, and read all but its first line again."""
        (head, *rest), self._open = self._open, []
        self._number -= len(rest)
        self._broken_at = _indentation(head)
        fault = InvalidInput("not valid JSON: the value that begins here is never closed")
        fault = too_long(self._longest) if self._size > self._longest + 2 else fault
        return [(self._number, self._number, fault), *self.feed(list(rest))]


def _indentation(line: bytes) -> int:
    return len(line) - len(line.lstrip())
