"""A table's lines as text: first as a sample, and then one by one for the `csv` module."""

import codecs
from collections import deque

from qctl.input import lines
from qctl.input.lines import WrongFormat
from qctl.input.stream import Stream

LONGEST_ROW = 8 * 1024 * 1024  # the csv module holds four bytes for each


class Source:
    """`number` is that of the line that was taken last."""

    def __init__(self, stream: Stream) -> None:
        self.number = 0
        self.has_ended = False
        self.has_mark = False  # whether the row begins with a byte-order mark
        self.waiting: deque[bytes | None] = deque()  # read, and not yet taken
        self._reads = lines.split(stream, LONGEST_ROW)
        self._row_size = 0

    def read(self) -> None:
        """Wait for more input, which may end within a line."""
        more = next(self._reads, None)
        self.has_ended = more is None
        self.waiting += more or ()

    def _has(self, count: int) -> bool:
        while len(self.waiting) < count and not self.has_ended:
            self.read()
        return len(self.waiting) >= count

    def peek(self, number: int) -> str | None:
        """A line of the file's start, before any is taken. None if the file is shorter."""
        if not self._has(number):
            return None
        if (line := self.waiting[number - 1]) is None:
            raise WrongFormat(f"line {number}: the row is longer than 8 MiB")
        return _text(line.removeprefix(codecs.BOM_UTF8))

    def skip(self, count: int) -> None:
        """Pass over lines that were peeked at."""
        for _ in range(count):
            self.waiting.popleft()
        self.number += count

    def begin_row(self) -> int:
        """Returns the number of the row's first line."""
        self._row_size = 0
        return self.number + 1

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> str:
        if not (self.waiting or self._has(1)):
            raise StopIteration
        line, self.number = self.waiting.popleft(), self.number + 1
        self._row_size += len(line or b"")
        if line is None or self._row_size > LONGEST_ROW:
            raise WrongFormat("the row is longer than 8 MiB", "Is a quote never closed?")
        if self._row_size == len(line):  # files that were joined with cat have several marks
            self.has_mark = line.startswith(codecs.BOM_UTF8)
            line = line.removeprefix(codecs.BOM_UTF8)
        return _text(line)


def _text(line: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, so that they cost only their own row."""
    lines.refuse_nul(line)
    return line.decode(errors="surrogateescape")
