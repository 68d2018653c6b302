"""Reads CSV as people and spreadsheets save it: each row as a JSON object of strings."""

import codecs
import csv
import io
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from qctl.errors import InvalidInput
from qctl.input import lines
from qctl.input.lines import WrongFormat
from qctl.input.stream import Record, Stream

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}

_LONGEST_ROW = 8 * 1024 * 1024  # the csv module holds four bytes for each
_SAMPLE_LINES = 100
_HEADER_HINT = "Give the header's line with --header-line."
_is_number = re.compile(r"[-+]?[0-9][0-9.,]*").fullmatch
_is_data = re.compile(r"[0-9@]").search
_is_total = re.compile(r"(?i)(grand |sub)?totals?:?|sum:?").fullmatch
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


class _Layout(NamedTuple):
    """One way to read the sample. `fitting` rows are as wide as the header, itself included."""

    separator: str
    above: list[_Row]
    header: _Row
    below: list[_Row]
    fitting: int
    is_set_apart: bool  # by an empty row, from those above


class Table:
    """`on_title` hears the number of each line above the header that is passed over."""

    def __init__(
        self,
        separator: str | None,
        header_line: int | None,
        id_column: str | None,
        on_title: Callable[[int, int], object],
    ) -> None:
        self._separator = SEPARATORS.get(separator or "", "\t" if separator == r"\t" else separator)
        if self._separator is not None and (
            not isinstance(self._separator, str) or not re.fullmatch(r'[^"\r\n]', self._separator)
        ):
            raise InvalidInput("the separator is comma, semicolon, tab, or one other character")
        self._header_line = header_line
        self._id_column = id_column
        self._on_title = on_title
        self._waiting: deque[bytes | None] = deque()
        self._number = self._row_size = 0
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))

    def records(self, stream: Stream) -> Iterator[list[Record]]:
        reads = lines.split(stream, _LONGEST_ROW)
        if not (layout := self._choose(self._sample(stream, reads))):
            return
        while self._number < layout.header.line - 1:
            self._waiting.popleft()
            self._number += 1
        # A space after each separator of the header is layout. Anywhere else it is data.
        is_spaced = all(cell[:1] == " " for cell in layout.header.cells[1:] or [""])
        reader = csv.reader(
            self._lines(reads), delimiter=layout.separator, strict=True, skipinitialspace=is_spaced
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
                elif not self._header_line and (kind := _not_data(layout, first, cells)):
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
        size, least = 0, (self._header_line or 1) + _SAMPLE_LINES
        for more in reads:
            self._waiting += more
            size += sum(len(line or b"") for line in more)
            has_paused = len(self._waiting) > (self._header_line or 1) and not stream.is_ready(1.0)
            if len(self._waiting) >= least or size > _LONGEST_ROW or None in more or has_paused:
                break
        if self._waiting and self._waiting[0] is None:
            raise WrongFormat("line 1: the row is longer than 8 MiB")
        sample = b"".join(line or b"\n" for line in list(self._waiting)[:least])
        lines.refuse_nul(sample)
        if re.match(rb'\s*(\[\s*)?\{\s*"', sample):
            raise WrongFormat("this is JSON, not CSV", "Drop --csv. For an export, use import.")
        return sample.decode(errors="replace")

    def _choose(self, sample: str) -> _Layout | None:
        if named := re.match(r'"?sep=([^"\r\n])"?[\r\n]', sample):  # Excel's own hint
            self._separator, sample = self._separator or named[1], sample[named.end() - 1 :]
        separators = self._separator or SEPARATORS.values()
        layouts = [found for each in separators if (found := self._layout(sample, each))]
        if not layouts:
            if self._header_line:
                raise WrongFormat(f"line {self._header_line} holds no header")
            return None
        layouts = [each for each in layouts if len(each.header.cells) > 1] or layouts[:1]
        layouts = [each for each in layouts if self._id_column in each.header.names] or layouts
        best, *others = sorted(layouts, key=lambda each: -each.fitting)
        if others and others[0].fitting == best.fitting:
            words = [w for w, s in SEPARATORS.items() if s in (best.separator, others[0].separator)]
            raise WrongFormat(
                f"the separator is ambiguous: rows split evenly at a {' and at a '.join(words)}",
                "Give it with --separator.",
            )
        if not self._header_line:
            if self._id_column not in best.header.names:
                _refuse_doubtful(best)
            for row in best.above:
                self._on_title(row.line, best.header.line)
        return best

    def _layout(self, sample: str, separator: str) -> _Layout | None:
        start = (self._header_line or 1) - 1
        text = io.StringIO(sample, newline="").readlines()[start:]
        reader, rows, line = csv.reader(text, delimiter=separator), [], 0
        for cells in reader:
            rows.append(_Row(start + line + 1, cells))
            line = reader.line_num
        filled = [row for row in rows if row.names]
        if not filled or (self._header_line and filled[0] is not rows[0]):
            return None
        header = filled[0]
        if not self._header_line:
            named = [row for row in filled if self._id_column in row.names and row.names[1:]]
            header = named[0] if named else _likely_header(filled)
        at, width = filled.index(header), len(header.cells)
        fitting = sum(len(row.cells) == width for row in filled[at:])
        is_set_apart = at > 0 and not rows[rows.index(header) - 1].names
        return _Layout(separator, filled[:at], header, filled[at + 1 :], fitting, is_set_apart)

    def _names(self, cells: list[str]) -> list[str]:
        names = [cell.strip() for cell in cells]
        _check_encoding("".join(names))
        if twice := [name for name, n in Counter(filter(None, names)).items() if n > 1]:
            raise WrongFormat(f"the header has two columns named {twice[0]}", _HEADER_HINT)
        if self._id_column and self._id_column not in names:
            raise WrongFormat(
                f"the header has no column {self._id_column}",
                f"It has {', '.join(filter(None, names))[:200]}.",
            )
        return names


class _BadRow(InvalidInput):
    """The rows after it can still be read."""


def _likely_header(filled: list[_Row]) -> _Row:
    """The first row of the commonest width. A title has one cell that is not empty."""
    table = filled[next((n for n, row in enumerate(filled) if len(row.names) > 1), 0) :]
    widths = Counter(len(row.cells) for row in table)
    width = max(widths, key=lambda each: (widths[each], each == len(table[0].cells)))
    fitting = [row for row in table if len(row.cells) == width]
    return next((row for row in fitting if len(row.names) > 1), fitting[0])


def _refuse_doubtful(layout: _Layout) -> None:
    header, problem = layout.header, ""
    if number := next(filter(_is_number, header.names), None):
        problem = f"line {header.line} holds the number {number}, so it may be a row and no header"
    elif _may_be_a_title(header, layout.below):
        problem = f"line {header.line} or line {layout.below[0].line} could be the header"
    elif layout.above and not layout.is_set_apart:
        above = max(layout.above, key=lambda row: len(row.names))
        if len(above.names) > 1 or layout.fitting < 2:
            problem = f"line {above.line} or line {header.line} could be the header"
    if problem:
        raise WrongFormat(f"the header is ambiguous: {problem}", _HEADER_HINT)


def _may_be_a_title(header: _Row, below: list[_Row]) -> bool:
    """It stands apart or reads as prose, and the next row has words where all others have data."""
    if len(below) < 2:
        return False
    is_apart = below[0].line > header.line + 1 or any(c[:1] == " " for c in header.cells[1:])
    columns = zip(*(row.cells for row in below), strict=False)
    return is_apart and any(
        first.strip() and not _is_data(first) and all(map(_is_data, rest))
        for first, *rest in columns
    )


def _not_data(layout: _Layout, line: int, cells: list[str]) -> str | None:
    """What a row is, if it is of the kinds that reports put around their data."""
    is_total = bool(cells and _is_total(cells[0].strip()))
    if not (is_total or (layout.below and line == layout.below[0].line)):
        return None
    others = [row.cells for row in layout.below[1:] if not _is_total(row.cells[0].strip())]
    columns = list(zip(cells, *others, strict=False)) if others else []
    if is_total:
        has_gap = any(not own.strip() and all(rest) for own, *rest in columns)
        return "a row of totals" if has_gap else None
    own = [first for first, *rest in columns if rest[1:] and all(map(_is_data, rest))]
    if own[1:] and "".join(own).strip() and not any(map(_is_data, own)):
        return "a row of units, or a second header"
    return None


def _object(names: list[str], cells: list[str]) -> bytes | None:
    """None for an empty row, and for the header of a file that was joined to the first."""
    if not "".join(cells).strip() or cells == names:
        return None
    if len(cells) != len(names) or "" in names:
        width = max(n for n, name in enumerate(names, 1) if name)
        if len(cells) < width or "".join(cells[len(names) :]).strip():
            raise _BadRow(
                f"it has {len(cells)} fields, and the header has {len(names)}",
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
