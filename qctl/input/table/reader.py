"""Turns each row of a table into a JSON object of strings."""

import csv
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from qctl.errors import InvalidInput
from qctl.format.payload import ENCODING_HINT
from qctl.input.lines import WrongFormat
from qctl.input.stream import Doubt, Record, Stream
from qctl.input.table import rows
from qctl.input.table.layout import Layout, Sample
from qctl.input.table.options import TableOptions
from qctl.input.table.rows import Row
from qctl.input.table.source import LONGEST_ROW, Source
from qctl.text import counted

_SAMPLE_LINES = 100  # after the header
_SAMPLE_BYTES = 1024 * 1024
_EARLY_LINES = 5  # a sample can end at one of these, so that a slow pipe need not wait for more
_BATCH_BYTES = 256 * 1024
_LONGEST_FOOTER = 10  # rows
_COLUMNS_HINT = "Name all columns with --columns A,B, and leave the header out with --skip-first 1."
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class _CannotGoOn(Doubt, WrongFormat):
    """Every later row could be misread, so not even --keep-going goes on."""


class Table:
    """The header must have `fields`. `on_note` hears of each row that becomes no message."""

    def __init__(
        self, options: TableOptions, fields: Sequence[str], on_note: Callable[[int, str], object]
    ) -> None:
        self._options, self._fields, self._on_note = options, fields, on_note
        self._names: list[str] = []
        self._lower_names: list[str] = []
        self._unnamed: int | None = None  # the column that has data and no name
        self._to_skip = options.skip_first or 0
        self._previous: Row | None = None  # the latest row of data
        self._last_rows: deque[tuple[Row, str | None]] = deque()  # each with its kind of footer
        self._found: list[Record] = []
        self._found_bytes = 0
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))

    def records(self, stream: Stream) -> Iterator[list[Record]]:
        source = Source(stream)
        if not (layout := self._layout(source)):
            return
        header, is_apart = layout.header, False
        if header.line:
            source.skip(header.line - 1)
        else:
            source.skip(header.last_line)
            self._set_names(header.cells, layout)
        reader = self._options.reader(
            source, layout.separator, strict=True, skipinitialspace=header.is_spaced
        )
        while True:
            while not (source.waiting or source.has_ended):
                if self._found_bytes >= _BATCH_BYTES or not stream.is_ready():
                    yield self._batch()
                try:
                    source.read()
                except InvalidInput:
                    yield self._batch()
                    raise
            line = source.begin_row()
            try:
                if (cells := next(reader, None)) is None:
                    break
            except (csv.Error, InvalidInput) as error:
                yield [*self._batch(), (line, line - 1, _unreadable(error))]
                return
            is_empty = not "".join(cells).strip()
            if not self._names:
                self._set_names(cells, layout)
            elif not is_empty:
                self._take(Row(line, source.number, cells, is_apart), source.has_mark)
            is_apart = is_empty
        self._end()
        yield self._batch()

    def _layout(self, source: Source) -> Layout | None:
        """Only the lines decide where the sample ends, never how fast they come."""
        lines, size, header_line = list[str](), 0, self._options.header_line or 1
        while len(lines) < header_line + _SAMPLE_LINES and (line := source.peek(len(lines) + 1)):
            lines.append(line)
            size += len(line)
            if header_line <= len(lines) <= header_line + _EARLY_LINES:
                if re.match(r'\s*(\[\s*)?\{\s*"', "".join(each[:100] for each in lines)):
                    hint = "Drop --csv. For an export, use import."
                    raise WrongFormat("this is JSON, not CSV", hint)
                with suppress(WrongFormat):  # more lines may clear up the doubt
                    layout = Sample(lines, self._options, self._fields).layout()
                    if layout and layout.is_settled:
                        return layout
            if size > _SAMPLE_BYTES and len(lines) > header_line:
                break
        return Sample(lines, self._options, self._fields).layout()

    def _set_names(self, cells: list[str], layout: Layout) -> None:
        names, line = [cell.strip() for cell in cells], layout.header.line
        where = f"line {line}: the header" if line else "--columns"
        listed = ", ".join(filter(None, names))[:200]
        if re.search("[\udc80-\udcff]", "".join(names)):
            raise WrongFormat(f"{where} is not valid UTF-8", ENCODING_HINT)
        if twice := [name for name, n in Counter(filter(None, names)).items() if n > 1]:
            raise WrongFormat(f"{where} has two columns named {twice[0]}", "Rename one.")
        if missing := [name for name in self._fields if name not in names]:
            raise WrongFormat(f"{where} has no column {missing[0]}", f"It has {listed}.")
        for title in layout.titles:
            self._on_note(title.line, f"passed over as a title; the header is line {line}")
        if not layout.is_confirmed:
            self._on_note(line, f"taken as the header: {listed}")
        self._names, self._lower_names = names, [name.lower() for name in names]

    def _take(self, row: Row, has_mark: bool) -> None:
        """A row that may be a footer waits until a later row shows that it is not the last."""
        if self._to_skip:
            self._to_skip -= 1
            self._on_note(row.line, "passed over, as --skip-first asks")
        elif self._repeats_the_header(row, has_mark):
            self._on_note(row.line, "passed over as a repeat of the header")
        else:
            skip_last = self._options.skip_last
            kind = None if skip_last is not None else self._kind_of_footer(row)
            self._last_rows.append((row, kind))
            while len(self._last_rows) > (_LONGEST_FOOTER if kind else skip_last or 0):
                self._add(self._last_rows.popleft()[0])

    def _kind_of_footer(self, row: Row) -> str | None:
        return rows.kind_of_footer(row, self._previous, follows_a_footer=bool(self._last_rows))

    def _repeats_the_header(self, row: Row, has_mark: bool) -> bool:
        """As in files that were joined with cat. In one column of words, the name is a word too."""
        if row.cells[0].strip().lower() not in self._lower_names:
            return False
        cells = [cell.lower() for cell in row.trimmed]
        if cells != self._lower_names:
            if len(row.filled) > 1 and sorted(cells) == sorted(self._lower_names):
                cause, hint = "it has the header's names in another order", "Split the file there."
                self._found.append((row.line, row.last_line, _CannotGoOn(cause, hint)))
            return False
        is_among_values = self._previous and rows.is_value(self._previous.filled[0])
        return len(row.filled) > 1 or has_mark or bool(is_among_values)

    def _end(self) -> None:
        for place, (row, kind) in enumerate(self._last_rows):
            if kind:
                count = len(self._last_rows) - place
                hint = f"Pass --skip-last {count} to leave it out, or --skip-last 0 if it is data."
                self._found.append((row.line, row.last_line, Doubt(f"it could be {kind}", hint)))
            else:
                self._on_note(row.line, "passed over, as --skip-last asks")

    def _add(self, row: Row) -> None:
        try:
            self._check_for_another_header(row)
            data = self._object(row)
        except InvalidInput as error:
            self._found.append((row.line, row.last_line, error))
        else:
            self._found.append((row.line, row.last_line, data))
            self._previous = row
        self._found_bytes += sum(map(len, row.cells)) + len(row.cells)

    def _check_for_another_header(self, row: Row) -> None:
        """What seemed the header may have begun a summary, which an empty row ends."""
        previous = self._previous
        if row.is_apart and row.line <= _SAMPLE_LINES and not self._options.header_line:
            is_labels = previous and not previous.is_apart and rows.labels_values(row, [previous])
            if is_labels or row.width > len(self._names):
                raise Doubt(
                    "it could be the header, with a summary or another table above it",
                    f"Pass --header-line {row.line}, or the line of the real header.",
                )

    def _object(self, row: Row) -> bytes:
        names, cells = self._names, row.cells
        if len(cells) == len(names) and "" not in names:
            members = dict(zip(names, cells, strict=True))
        else:
            _check_width(names, row)
            members = {}
            for place, (name, cell) in enumerate(zip(names, cells, strict=False)):
                if not name and cell.strip():
                    if self._unnamed not in (None, place):
                        raise Doubt("several columns with data have no name", _COLUMNS_HINT)
                    self._unnamed = place
                if name or cell.strip():
                    members[name] = cell
        try:
            return _encode(members).encode()
        except UnicodeEncodeError:
            raise Doubt("it is not valid UTF-8", ENCODING_HINT) from None

    def _batch(self) -> list[Record]:
        found, self._found, self._found_bytes = self._found, [], 0
        return found


def _unreadable(error: Exception) -> InvalidInput:
    if isinstance(error, InvalidInput):
        return WrongFormat(error.cause, error.hint)
    is_open = "end of data" in str(error) or "limit" in str(error)
    return _CannotGoOn(
        "a quote is never closed" if is_open else "text follows a closing quote",
        'If quotes are ordinary text in this file, pass --no-quotes. Otherwise write " as "".',
    )


def _check_width(names: list[str], row: Row) -> None:
    cause = f"it has {counted(len(row.cells), 'field')}, and the header has {len(names)}"
    if any(names[len(row.cells) :]):
        raise InvalidInput(cause, "Add the missing fields, or check whether the file is cut off.")
    if row.width > len(names):
        hint = "Quote a field that holds the separator, or check --separator and --header-line."
        raise InvalidInput(cause, hint)
