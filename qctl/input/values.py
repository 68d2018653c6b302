"""Splits JSON input into the values that become messages.

The input is either one array, whose elements are the messages, or a sequence of values. In a
sequence, a value can take one line (JSON Lines) or several (as `jq` prints it).

This module tracks only brackets and quotes, and leaves it to the caller to validate each value. It
is a hot path, so regular expressions skip the bytes between brackets, and a line that looks like a
complete value is not scanned at all.
"""

import codecs
import re
from collections.abc import Iterator

from qctl.errors import InvalidInput
from qctl.input import lines
from qctl.input.stream import InputRecord, InputStream, too_long_error

_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'  # a complete JSON string, with any escapes
# Skips to the next bracket, over complete strings. Stops at the quote of an unfinished string.
_skip_to_bracket = re.compile(rb'[^"\[\]{}]*(?:%s[^"\[\]{}]*)*' % _STRING, re.DOTALL).match
# Skips to the next comma, bracket or quote.
_skip_to_comma = re.compile(rb'[^"\[\]{},]*').match
# Inside a string, skips to the closing quote, or to a backslash that is the last byte of the data.
_skip_to_quote = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL).match
# Matches if the first two lines both begin with "[", and the first does not end with "[", "," or
# ":". The second array then cannot be nested in the first, so the input has one array per line.
_has_one_array_per_line = re.compile(rb"\s*+\[[^\r\n]*[^\[,:\s][ \t]*+[\r\n]++\[").match
# Matches an array whose first element is an object or an array.
_first_element_is_container = re.compile(rb"\s*\[\s*[\[{]").match

_CLOSING_BRACKET = {b"{": b"}", b"[": b"]"}
_WHITESPACE = b" \t\r\n"
# Files that were joined with cat can each begin with a byte-order mark.
_WHITESPACE_AND_BOM = _WHITESPACE + codecs.BOM_UTF8
_MAX_PADDING_BYTES = 1024  # white space around an element, which does not count toward its limit
_LOOKAHEAD_BYTES = 8  # how far past an array of the maximum size to look for another value


class _BracketTracker:
    """Tracks the nesting depth of JSON that arrives in pieces."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self._ended_with_backslash = False

    def find_end(self, data: bytes, position: int = 0, stop_at_comma: bool = False) -> int:
        """Return the offset of the bracket that closes the outermost value, or -1 if none is here.

        With `stop_at_comma`, also stop at a comma between two elements of the outermost value.
        """
        if self._ended_with_backslash:  # the previous piece did, so skip the escaped byte
            self._ended_with_backslash = False
            position += 1
        while position < len(data):
            if self.in_string:
                skip = _skip_to_quote
            elif stop_at_comma and self.depth == 1:
                skip = _skip_to_comma
            else:
                skip = _skip_to_bracket
            if skipped := skip(data, position):
                position = skipped.end()
            byte = data[position : position + 1]
            if byte == b'"':
                self.in_string = not self.in_string
            elif byte == b"\\":
                self._ended_with_backslash = True
            elif byte == b",":
                return position
            elif byte:
                self.depth += 1 if byte in b"[{" else -1
                if self.depth <= 0:
                    return position
            position += 1
        return -1


def read_records(stream: InputStream, max_bytes: int) -> Iterator[list[InputRecord]]:
    """Yield the records that each chunk completes, and set `stream.is_array`."""
    stream.is_array = _is_one_array(stream, max_bytes)
    if stream.is_array:
        yield from _read_array_elements(stream, max_bytes)
    else:
        yield from _read_sequence(stream, max_bytes)


def _is_one_array(stream: InputStream, max_bytes: int) -> bool:
    """Whether the input is a single array to split into elements. Consumes no input.

    If another value follows the first array, that array is itself one message. So this function
    reads past the array's end, unless the array is too large to be a message. The answer depends
    only on the bytes, and never on how fast they arrive or how they are divided into chunks.
    """
    chunks: list[bytes] = []
    try:
        data, array_end = _read_past_first_array(stream, chunks, max_bytes + _LOOKAHEAD_BYTES)
    finally:
        stream.unread(chunks)
    if data.lstrip()[:1] != b"[" or _has_one_array_per_line(data):
        return False
    rest = data[array_end:] if array_end else b""
    if not rest.strip():
        return True
    next_byte = rest.lstrip(_WHITESPACE_AND_BOM)[:1]
    if rest[:1] in _WHITESPACE and next_byte in _CLOSING_BRACKET:
        return False
    # Stray text follows the array. It is still one array if its elements could be messages.
    return bool(_first_element_is_container(data))


def _read_past_first_array(
    stream: InputStream, chunks: list[bytes], max_bytes: int
) -> tuple[bytes, int]:
    """Read until something follows the first array, but at most `max_bytes`.

    Appends each chunk to `chunks`. Returns the bytes read, and the offset just after the array.
    That offset is 0 if the array has not ended, or if the input does not begin with an array.
    """
    brackets = _BracketTracker()
    size = array_end = 0
    first_byte = b""
    for whole_chunk in stream:
        chunks.append(whole_chunk)
        chunk = whole_chunk[: max_bytes - size]
        first_byte = first_byte or chunk.lstrip()[:1]
        if not size and first_byte not in _CLOSING_BRACKET:
            lines.refuse_nul(chunk)
        if first_byte not in (b"", b"["):
            return first_byte, 0
        if not array_end and (closing := brackets.find_end(chunk)) >= 0:
            array_end = size + closing + 1
        has_more = array_end and chunk[max(0, array_end - size) :].strip(_WHITESPACE_AND_BOM)
        size += len(chunk)
        if has_more or size >= max_bytes:
            break
    return b"".join(chunks)[:max_bytes], array_end


def _read_array_elements(stream: InputStream, max_bytes: int) -> Iterator[list[InputRecord]]:
    """Split one array at its top-level commas."""
    brackets = _BracketTracker()
    max_padded_bytes = max_bytes + _MAX_PADDING_BYTES
    pieces: list[bytes] = []  # of the current element
    size = 0  # of the current element, with the white space around it
    count = 0
    line = 1
    has_begun = has_ended = False
    for chunk in lines.with_whole_crlf(stream):
        found: list[InputRecord] = []
        position = 0
        if not has_begun:
            position = chunk.find(b"[") + 1
            has_begun = position > 0
            brackets.depth = 1
            line += _count_line_endings(chunk[:position] if has_begun else chunk)
        while has_begun and not has_ended:
            end = brackets.find_end(chunk, position, stop_at_comma=True)
            piece = chunk[position:] if end < 0 else chunk[position:end]
            if size > max_padded_bytes:  # already reported as too long, so discard the rest
                line += _count_line_endings(piece)
            else:
                pieces.append(piece)
            size += len(piece)
            has_ended = end >= 0 and brackets.depth <= 0
            # Report an element that is too long at once, without waiting for its end.
            if pieces and (end >= 0 or size > max_padded_bytes):
                padded = b"".join(pieces)
                pieces = []
                element = padded.strip(_WHITESPACE)
                leading_space = padded[: len(padded) - len(padded.lstrip(_WHITESPACE))]
                first_line = line + _count_line_endings(leading_space)
                line += _count_line_endings(padded)
                if element or count or not has_ended:  # otherwise the array is empty
                    count += 1
                    fits = size <= max_padded_bytes and len(element) <= max_bytes
                    data = element if fits else too_long_error(max_bytes)
                    # The current line is not finished: the next element may begin on it.
                    found.append((first_line, line - 1, data))
            if end < 0:
                break
            position = end + 1
            size = 0
        yield found
        if has_ended and chunk[position:].strip(_WHITESPACE):
            raise lines.WrongFormat(
                f"line {line}: more follows the end of the JSON array",
                "Remove the extra input, or split the arrays with jq -c '.[]'.",
            )
    if not has_ended:
        raise InvalidInput(
            f"the JSON array is cut off, or lacks a closing bracket, after element {count}"
        )
    stream.line_count = line


def _read_sequence(stream: InputStream, max_bytes: int) -> Iterator[list[InputRecord]]:
    joiner = _LineJoiner(max_bytes)
    for new_lines in lines.split(stream, max_bytes):
        yield joiner.feed(new_lines)
    yield joiner.finish()


def _count_line_endings(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


class _LineJoiner:
    """Joins lines into JSON values.

    A truncated line in JSON Lines looks like the start of a value that spans lines. It must not
    swallow the good lines after it. So if a value turns out never to close, the joiner reports only
    its first line, and reads the other lines again.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._line_number = 0
        # The state of the open value, which has begun and has not closed yet.
        self._open_lines: list[bytes] = []
        self._open_size = 0
        self._last_byte = b""  # not counting white space
        self._brackets = _BracketTracker()
        # The indentation of a broken value's first line, while its other lines are being skipped.
        self._broken_indentation: int | None = None

    def feed(self, new_lines: lines.Lines) -> list[InputRecord]:
        """Return the records that these lines complete."""
        found: list[InputRecord] = []
        for line in new_lines:
            self._line_number += 1
            if line and not self._open_lines and self._broken_indentation is None:
                # The fast path: a line that begins and ends with matching brackets is one value.
                data = line.rstrip(b"\r\n")
                if data[-1:] == _CLOSING_BRACKET.get(data[:1]):
                    found.append((self._line_number, self._line_number, data))
                    continue
            found += self._continue_value(line) if self._open_lines else self._start_value(line)
        return found

    def finish(self) -> list[InputRecord]:
        """Return the records that remain at the end of the input."""
        found: list[InputRecord] = []
        while self._open_lines:
            found += self._abandon_value()
        return found

    def _start_value(self, line: bytes | None) -> list[InputRecord]:
        if line is None:
            return [(self._line_number, self._line_number, too_long_error(self._max_bytes))]
        line = line.removeprefix(codecs.BOM_UTF8)
        stripped = line.strip()
        if not stripped or self._belongs_to_broken_value(line, stripped):
            return []
        self._broken_indentation = None
        closing_bracket = _CLOSING_BRACKET.get(stripped[:1])
        if closing_bracket and stripped[-1:] != closing_bracket:
            self._brackets = _BracketTracker()
            if self._brackets.find_end(line) < 0 and not self._brackets.in_string:
                self._open_lines = [line]
                self._open_size = len(line)
                self._last_byte = stripped[-1:]
                return []
        return [(self._line_number, self._line_number, line.rstrip(b"\r\n"))]

    def _belongs_to_broken_value(self, line: bytes, stripped: bytes) -> bool:
        if self._broken_indentation is None:
            return False
        return _indentation(line) > self._broken_indentation or stripped[:1] in b'"]}'

    def _continue_value(self, line: bytes | None) -> list[InputRecord]:
        stripped = (line or b"").strip()
        self._open_size += len(line or b"")
        # Inside a value, an opening bracket can follow only "[", "," or ":".
        starts_new_value = stripped[:1] in _CLOSING_BRACKET and self._last_byte not in b"[,:"
        if line is None or starts_new_value or self._is_too_long():
            self._line_number -= 1  # `feed` counts this line again
            return self._abandon_value() + self.feed([line])
        self._open_lines.append(line)
        self._last_byte = stripped[-1:] or self._last_byte
        if self._brackets.find_end(line) < 0:
            # A JSON string cannot span lines.
            return self._abandon_value() if self._brackets.in_string else []
        first_line = self._line_number + 1 - len(self._open_lines)
        value = b"".join(self._open_lines).rstrip(b"\r\n")
        self._open_lines = []
        return [(first_line, self._line_number, value)]

    def _is_too_long(self) -> bool:
        return self._open_size > self._max_bytes + len(b"\r\n")

    def _abandon_value(self) -> list[InputRecord]:
        """Report the open value as an error, and read all its lines but the first again."""
        first, *rest = self._open_lines
        self._open_lines = []
        self._line_number -= len(rest)
        self._broken_indentation = _indentation(first)
        if self._is_too_long():
            error = too_long_error(self._max_bytes)
        else:
            error = InvalidInput("not valid JSON: the value that begins here is never closed")
        return [(self._line_number, self._line_number, error), *self.feed(list(rest))]


def _indentation(line: bytes) -> int:
    return len(line) - len(line.lstrip())
