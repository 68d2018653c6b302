"""Supplies the lines of a CSV file: first to detect the layout, then to the `csv` module."""

import codecs
from collections import deque

from qctl.input import lines
from qctl.input.lines import WrongFormat
from qctl.input.stream import InputStream

MAX_ROW_BYTES = 8 * 1024 * 1024  # the csv module needs four bytes of memory for each character


class LineSource:
    """An iterator over decoded lines, which can also peek at the first lines of the file."""

    def __init__(self, stream: InputStream) -> None:
        self.line_number = 0  # of the last line that was consumed
        self.has_ended = False
        self.row_has_bom = False  # whether the current row begins with a byte-order mark
        self.buffered: deque[bytes | None] = deque()  # lines that were read but not consumed
        self._line_chunks = lines.split(stream, MAX_ROW_BYTES)
        self._row_size = 0

    def read_more(self) -> None:
        """Wait for the next chunk of input, and buffer the lines that it completes, if any."""
        more = next(self._line_chunks, None)
        self.has_ended = more is None
        self.buffered += more or ()

    def _fill_buffer(self, count: int) -> bool:
        """Read until `count` lines are buffered. Returns false if the input ends before that."""
        while len(self.buffered) < count and not self.has_ended:
            self.read_more()
        return len(self.buffered) >= count

    def peek(self, number: int) -> str | None:
        """Return line `number`, counted from 1, or None if the file is shorter.

        Call this only before any line has been consumed.
        """
        if not self._fill_buffer(number):
            return None
        if (line := self.buffered[number - 1]) is None:
            raise WrongFormat(f"line {number}: the row is longer than 8 MiB")
        return _decode(line.removeprefix(codecs.BOM_UTF8))

    def skip(self, count: int) -> None:
        """Consume `count` lines, which must have been peeked at."""
        for _ in range(count):
            self.buffered.popleft()
        self.line_number += count

    def begin_row(self) -> int:
        """Call this before each row, which can span lines. Returns the number of its first line."""
        self._row_size = 0
        return self.line_number + 1

    def __iter__(self) -> "LineSource":
        return self

    def __next__(self) -> str:
        if not (self.buffered or self._fill_buffer(1)):
            raise StopIteration
        line = self.buffered.popleft()
        self.line_number += 1
        self._row_size += len(line or b"")
        if line is None or self._row_size > MAX_ROW_BYTES:
            raise WrongFormat("the row is longer than 8 MiB", "Is a quote never closed?")
        is_first_line_of_row = self._row_size == len(line)
        if is_first_line_of_row:
            # Files that were joined with cat can each begin with a byte-order mark.
            self.row_has_bom = line.startswith(codecs.BOM_UTF8)
            line = line.removeprefix(codecs.BOM_UTF8)
        return _decode(line)


def _decode(line: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, so that they spoil only their own row."""
    lines.refuse_nul(line)
    return line.decode(errors="surrogateescape")
