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
from qctl.input.stream import AmbiguousInput, InputRecord, InputStream
from qctl.input.table import rows
from qctl.input.table.layout import Layout, LayoutDetector
from qctl.input.table.options import TableOptions
from qctl.input.table.rows import TableRow
from qctl.input.table.source import MAX_ROW_BYTES, LineSource
from qctl.text import format_count

# The layout is detected from a sample of at most this many lines after the header, or bytes.
_SAMPLE_LINES = 100
_SAMPLE_BYTES = 1024 * 1024
# Detection is also tried after each of the first lines, so that a slow pipe need not fill a sample.
_EARLY_DETECTION_LINES = 5
_CHUNK_BYTES = 256 * 1024
_MAX_FOOTER_ROWS = 10
# The start of a JSON object, or of an array of objects.
_JSON_START = r'\s*(\[\s*)?\{\s*"'
# `LineSource` decodes each byte that is not valid UTF-8 to a surrogate in this range.
_UNDECODABLE_BYTE = "[\udc80-\udcff]"
_COLUMNS_HINT = "Name all columns with --columns A,B, and leave the header out with --skip-first 1."
_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class _FatalAmbiguity(AmbiguousInput, WrongFormat):
    """An ambiguity after which every row could be misread, so even --keep-going stops."""


class TableReader:
    """Reads one CSV file.

    The header must contain the `required_columns`. `on_note` is called with a line number and a
    text for each row that is skipped, and for a header that could only be assumed.
    """

    def __init__(
        self,
        options: TableOptions,
        required_columns: Sequence[str],
        on_note: Callable[[int, str], object],
    ) -> None:
        self._options = options
        self._required_columns = required_columns
        self._on_note = on_note
        self._names: list[str] = []
        self._lower_names: list[str] = []
        self._unnamed_column: int | None = None  # the one column with data that may lack a name
        self._rows_to_skip = options.skip_first or 0
        self._previous_data_row: TableRow | None = None
        # Rows that must not be published if the file ends with them. Each has the description of
        # the footer that it could be, or None if --skip-last applies.
        self._deferred_rows: deque[tuple[TableRow, str | None]] = deque()
        self._chunk_records: list[InputRecord] = []
        self._chunk_bytes = 0
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))

    def read_records(self, stream: InputStream) -> Iterator[list[InputRecord]]:
        """Yield chunks of records. A chunk ends when it is large, or when the input pauses."""
        source = LineSource(stream)
        if not (layout := self._detect_layout(source)):
            return
        header = layout.header
        if header.line:  # the loop below reads the header as its first row
            source.skip(header.line - 1)
        else:  # the names come from --columns
            source.skip(header.last_line)
            self._set_column_names(header.cells, layout)
        reader = self._options.csv_reader(
            source,
            layout.separator,
            strict=True,
            skipinitialspace=header.has_spaces_after_separators,
        )
        follows_empty_row = False
        while True:
            while not (source.buffered or source.has_ended):
                if self._chunk_bytes >= _CHUNK_BYTES or not stream.is_ready():
                    yield self._take_chunk()
                try:
                    source.read_more()
                except InvalidInput:
                    yield self._take_chunk()
                    raise
            line = source.begin_row()
            try:
                cells = next(reader, None)
            except (csv.Error, InvalidInput) as error:
                yield [*self._take_chunk(), (line, line - 1, _fatal_row_error(error))]
                return
            if cells is None:
                break
            is_empty = not "".join(cells).strip()
            if not self._names:
                self._set_column_names(cells, layout)
            elif not is_empty:
                row = TableRow(line, source.line_number, cells, follows_empty_row)
                self._handle_row(row, source.row_has_bom)
            follows_empty_row = is_empty
        self._finish_deferred_rows()
        yield self._take_chunk()

    def _detect_layout(self, source: LineSource) -> Layout | None:
        """The length of the sample depends only on the lines, never on how fast they arrive."""
        lines: list[str] = []
        size = 0
        header_line = self._options.header_line or 1
        while len(lines) < header_line + _SAMPLE_LINES and (line := source.peek(len(lines) + 1)):
            lines.append(line)
            size += len(line)
            if header_line <= len(lines) <= header_line + _EARLY_DETECTION_LINES:
                if re.match(_JSON_START, "".join(text[:100] for text in lines)):
                    hint = "Drop --csv. For an export, use import."
                    raise WrongFormat("this is JSON, not CSV", hint)
                with suppress(WrongFormat):  # more lines may resolve the ambiguity
                    layout = LayoutDetector(lines, self._options, self._required_columns).detect()
                    if layout and layout.is_final:
                        return layout
            if size > _SAMPLE_BYTES and len(lines) > header_line:
                break
        return LayoutDetector(lines, self._options, self._required_columns).detect()

    def _set_column_names(self, cells: list[str], layout: Layout) -> None:
        """Check the names in the header, and report the rows that were skipped above it."""
        names = [cell.strip() for cell in cells]
        line = layout.header.line
        where = f"line {line}: the header" if line else "--columns"
        listed = ", ".join(filter(None, names))[:200]
        if re.search(_UNDECODABLE_BYTE, "".join(names)):
            raise WrongFormat(f"{where} is not valid UTF-8", ENCODING_HINT)
        counts = Counter(filter(None, names))
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise WrongFormat(f"{where} has two columns named {repeated[0]}", "Rename one.")
        if missing := [name for name in self._required_columns if name not in names]:
            raise WrongFormat(f"{where} has no column {missing[0]}", f"It has {listed}.")
        for title in layout.titles:
            self._on_note(title.line, f"passed over as a title; the header is line {line}")
        if not layout.is_confirmed:
            self._on_note(line, f"taken as the header: {listed}")
        self._names = names
        self._lower_names = [name.lower() for name in names]

    def _handle_row(self, row: TableRow, has_bom: bool) -> None:
        """Skip, defer or publish a row. A possible footer is deferred until data follows it."""
        if self._rows_to_skip:
            self._rows_to_skip -= 1
            self._on_note(row.line, "passed over, as --skip-first asks")
        elif self._repeats_the_header(row, has_bom):
            self._on_note(row.line, "passed over as a repeat of the header")
        else:
            footer = None
            max_deferred = self._options.skip_last
            if max_deferred is None:
                follows_footer = bool(self._deferred_rows)
                footer = rows.footer_description(row, self._previous_data_row, follows_footer)
                max_deferred = _MAX_FOOTER_ROWS if footer else 0
            self._deferred_rows.append((row, footer))
            while len(self._deferred_rows) > max_deferred:
                oldest, _ = self._deferred_rows.popleft()
                self._add_record(oldest)

    def _repeats_the_header(self, row: TableRow, has_bom: bool) -> bool:
        """Whether the row is the header again, as in files that were joined with cat.

        A row with the header's names in another order adds a fatal error to the chunk.
        """
        if row.cells[0].strip().lower() not in self._lower_names:
            return False
        cells = [cell.lower() for cell in row.trimmed_cells]
        if cells != self._lower_names:
            if len(row.filled_cells) > 1 and sorted(cells) == sorted(self._lower_names):
                error = _FatalAmbiguity(
                    "it has the header's names in another order", "Split the file there."
                )
                self._chunk_records.append((row.line, row.last_line, error))
            return False
        # In a single column of words, a cell that equals the column's name may well be data.
        previous = self._previous_data_row
        follows_value = previous is not None and rows.is_value(previous.filled_cells[0])
        return len(row.filled_cells) > 1 or has_bom or follows_value

    def _finish_deferred_rows(self) -> None:
        """At the end of the file, report each deferred row as ambiguous or as skipped."""
        for index, (row, footer) in enumerate(self._deferred_rows):
            if footer:
                count = len(self._deferred_rows) - index
                hint = f"Pass --skip-last {count} to leave it out, or --skip-last 0 if it is data."
                error = AmbiguousInput(f"it could be {footer}", hint)
                self._chunk_records.append((row.line, row.last_line, error))
            else:
                self._on_note(row.line, "passed over, as --skip-last asks")

    def _add_record(self, row: TableRow) -> None:
        try:
            self._check_for_another_header(row)
            data = self._to_json_object(row)
        except InvalidInput as error:
            self._chunk_records.append((row.line, row.last_line, error))
        else:
            self._chunk_records.append((row.line, row.last_line, data))
            self._previous_data_row = row
        self._chunk_bytes += sum(map(len, row.cells)) + len(row.cells)

    def _check_for_another_header(self, row: TableRow) -> None:
        """Raise if an early row that follows an empty row could be the real header.

        What was taken as the header may be the first line of a summary above the real table.
        """
        if not row.follows_empty_row or row.line > _SAMPLE_LINES or self._options.header_line:
            return
        previous = self._previous_data_row
        has_words_in_place_of_values = (
            previous and not previous.follows_empty_row and rows.looks_like_header(row, [previous])
        )
        if has_words_in_place_of_values or row.width > len(self._names):
            raise AmbiguousInput(
                "it could be the header, with a summary or another table above it",
                f"Pass --header-line {row.line}, or the line of the real header.",
            )

    def _to_json_object(self, row: TableRow) -> bytes:
        names = self._names
        cells = row.cells
        if len(cells) == len(names) and "" not in names:
            members = dict(zip(names, cells, strict=True))
        else:
            _check_width(names, row)
            members = {}
            for index, (name, cell) in enumerate(zip(names, cells, strict=False)):
                if not name and cell.strip():
                    if self._unnamed_column not in (None, index):
                        raise AmbiguousInput(
                            "several columns with data have no name", _COLUMNS_HINT
                        )
                    self._unnamed_column = index
                if name or cell.strip():
                    members[name] = cell
        try:
            return _to_json(members).encode()
        except UnicodeEncodeError:
            raise AmbiguousInput("it is not valid UTF-8", ENCODING_HINT) from None

    def _take_chunk(self) -> list[InputRecord]:
        records = self._chunk_records
        self._chunk_records = []
        self._chunk_bytes = 0
        return records


def _fatal_row_error(error: Exception) -> InvalidInput:
    """The error for a row that cannot be split. The start of the next row is then unknown."""
    if isinstance(error, InvalidInput):
        return WrongFormat(error.cause, error.hint)
    has_open_quote = "end of data" in str(error) or "limit" in str(error)
    return _FatalAmbiguity(
        "a quote is never closed" if has_open_quote else "text follows a closing quote",
        'If quotes are ordinary text in this file, pass --no-quotes. Otherwise write " as "".',
    )


def _check_width(names: list[str], row: TableRow) -> None:
    """Raise if the row lacks a named column, or has data beyond the last column."""
    cause = f"it has {format_count(len(row.cells), 'field')}, and the header has {len(names)}"
    if any(names[len(row.cells) :]):
        raise InvalidInput(cause, "Add the missing fields, or check whether the file is cut off.")
    if row.width > len(names):
        hint = (
            "Quote each field that contains the separator, or check --separator and --header-line."
        )
        raise InvalidInput(cause, hint)
