"""Reads CSV as people and spreadsheets save it: each row as a JSON object of strings."""

import codecs
import csv
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator

from qctl.errors import InvalidInput
from qctl.input import lines
from qctl.input.layout import SEPARATORS, choose
from qctl.input.lines import WrongFormat
from qctl.input.stream import Record, Stream
from qctl.text import counted

_LONGEST_ROW = 8 * 1024 * 1024  # the csv module holds four bytes for each
_SAMPLE_LINES = 100
_SAMPLE_BYTES = 1024 * 1024
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class Table:
    """It must have `columns`. `on_title` hears of each line that is passed over as a title."""

    def __init__(
        self,
        separator: str | None,
        header_line: int | None,
        columns: list[str],
        on_title: Callable[[int, int], object],
    ) -> None:
        self._separator = SEPARATORS.get(separator or "", "\t" if separator == r"\t" else separator)
        if self._separator is not None and not re.fullmatch(r'[^"\r\n]', self._separator):
            raise InvalidInput("the separator is comma, semicolon, tab, or one other character")
        self._header_line = header_line
        self._columns = columns
        self._on_title = on_title
        self._waiting: deque[bytes | None] = deque()
        self._number = self._row_size = 0
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))

    def records(self, stream: Stream) -> Iterator[list[Record]]:
        reads = lines.split(stream, _LONGEST_ROW)
        sample = self._sample(stream, reads)
        known = next(iter(self._columns), None)
        if not (layout := choose(sample, self._separator, self._header_line, known)):
            return
        for row in layout.above:
            self._on_title(row.line, layout.header.line)
        while self._number < layout.header.line - 1:
            self._waiting.popleft()
            self._number += 1
        reader = csv.reader(
            self._lines(reads),
            delimiter=layout.separator,
            strict=True,
            skipinitialspace=layout.is_spaced,
        )
        found: list[Record] = []
        names: list[str] = []
        while True:
            if not self._waiting:
                yield found
                found = []
            first, self._row_size = self._number + 1, 0
            try:
                if (cells := next(reader, None)) is None:
                    break
                if not names:
                    names = self._names(cells)
                elif not self._header_line and (kind := layout.other_than_data(first, cells)):
                    hint = f"To publish it too, pass --header-line {layout.header.line}."
                    raise _BadRow(f"it looks like {kind}", hint)
                elif data := _object(names, cells):
                    found.append((first, self._number, data))
            except csv.Error as error:
                # Where the next row begins is unknown, so pieces of this one would pass for rows.
                yield found
                is_open = "end of data" in str(error) or "limit" in str(error)
                cause = "a quote is never closed" if is_open else "text follows a closing quote"
                raise WrongFormat(f"line {first}: {cause}", 'In quotes, write " as "".') from None
            except InvalidInput as error:
                if not names or not isinstance(error, _BadRow):
                    yield found
                    raise type(error)(f"line {first}: {error.cause}", error.hint) from None
                found.append((first, self._number, error))
        yield found

    def _lines(self, reads: Iterator[lines.Lines]) -> Iterator[str]:
        while True:
            while not self._waiting:
                if (more := next(reads, None)) is None:
                    return
                self._waiting += more
            line, self._number = self._waiting.popleft(), self._number + 1
            self._row_size += len(line or b"")
            if line is None or self._row_size > _LONGEST_ROW:
                raise WrongFormat("the row is longer than 8 MiB", "Is a quote never closed?")
            if self._row_size == len(line):  # files that were joined with cat have several
                line = line.removeprefix(codecs.BOM_UTF8)
            yield line.decode(errors="surrogateescape")

    def _sample(self, stream: Stream, reads: Iterator[lines.Lines]) -> str:
        header = self._header_line or 1
        size, least = 0, header + _SAMPLE_LINES
        for more in reads:
            self._waiting += more
            size += sum(len(line or b"") for line in more)
            if len(self._waiting) >= least or None in more:
                break
            if len(self._waiting) > header:
                # A pause ends the sample only once the table itself has begun.
                last = (self._waiting[n] or b"" for n in (-1, -2))
                has_begun = self._header_line or all(re.search(b"[,;\t]", line) for line in last)
                if size > _SAMPLE_BYTES or (has_begun and not stream.is_ready(1.0)):
                    break
        if self._waiting and self._waiting[0] is None:
            raise WrongFormat("line 1: the row is longer than 8 MiB")
        sample = b"".join(line or b"\n" for line in list(self._waiting)[:least])
        lines.refuse_nul(sample)
        if re.match(rb'\s*(\[\s*)?\{\s*"', sample):
            raise WrongFormat("this is JSON, not CSV", "Drop --csv. For an export, use import.")
        return sample.decode(errors="replace")

    def _names(self, cells: list[str]) -> list[str]:
        names = [cell.strip() for cell in cells]
        _check_encoding("".join(names))
        if twice := [name for name, n in Counter(filter(None, names)).items() if n > 1]:
            raise WrongFormat(f"the header has two columns named {twice[0]}", "Rename one.")
        if missing := [name for name in self._columns if name not in names]:
            raise WrongFormat(
                f"the header has no column {missing[0]}",
                f"It has {', '.join(filter(None, names))[:200]}.",
            )
        return names


class _BadRow(InvalidInput):
    """The rows after it can still be read."""


def _object(names: list[str], cells: list[str]) -> bytes | None:
    """None for an empty row, and for the header of a file that was joined to the first."""
    if not "".join(cells).strip() or cells == names:
        return None
    if len(cells) != len(names) or "" in names:
        width = max(n for n, name in enumerate(names, 1) if name)
        if len(cells) < width or "".join(cells[len(names) :]).strip():
            raise _BadRow(
                f"it has {counted(len(cells), 'field')}, and the header has {len(names)}",
                "Quote a field that holds the separator, or check --separator and --header-line.",
            )
        pairs = [pair for pair in zip(names, cells, strict=False) if pair[0] or pair[1].strip()]
        if sum(not name for name, _ in pairs) > 1:
            raise _BadRow("it has values in several columns that have no name")
    else:
        pairs = list(zip(names, cells, strict=True))
    return _check_encoding(_encode(dict(pairs)))


def _check_encoding(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise _BadRow(
            "it is not valid UTF-8", "Save the file as CSV UTF-8, or convert it with iconv."
        ) from None
