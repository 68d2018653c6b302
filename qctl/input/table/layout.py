"""Detects a table's separator and header from its first lines.

Where either is ambiguous, it raises `WrongFormat` with the flag that decides.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qctl.input.lines import WrongFormat
from qctl.input.table import rows
from qctl.input.table.options import ONE_COLUMN, SEPARATORS, TableOptions
from qctl.input.table.rows import TableRow

# Two kinds of first line that are not a part of the table.
_EXCEL_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[\r\n]')
_POWERSHELL_TYPE_LINE = "#TYPE "

_NO_ROW_IS_SPLIT = (0, 0)  # the lowest result of `_separator_score`


class Layout(NamedTuple):
    """How a table begins. `titles` are the rows above the header.

    With --columns, the file has no header. `header.line` is then 0, and `header.last_line` is the
    line before the first row.

    `is_confirmed` is false if only its position suggests that `header` is a header. `is_final`
    means that more lines could not make this layout ambiguous, so publishing can start.
    """

    separator: str
    titles: list[TableRow]
    header: TableRow
    is_confirmed: bool
    is_final: bool


class LayoutDetector:
    """Examines the first lines of a file.

    `required_columns` are the columns that --id-field and --key-field name. A row that contains
    the first of these names is strong evidence for the header.
    """

    def __init__(
        self, lines: list[str], options: TableOptions, required_columns: Sequence[str]
    ) -> None:
        self._options = options
        self._required_columns = required_columns
        self._separator = options.separator_character
        self._skipped_lines = 0
        if lines and (declared := _EXCEL_SEPARATOR_LINE.match(lines[0])):
            self._separator = self._separator or declared[1]
            self._skipped_lines = 1
        elif lines and lines[0].startswith(_POWERSHELL_TYPE_LINE):
            self._skipped_lines = 1
        if options.header_line:
            self._skipped_lines = options.header_line - 1
        self._lines = lines[self._skipped_lines :]

    def detect(self) -> Layout | None:
        """Returns None if the lines contain no row. Raises `WrongFormat` if they are ambiguous."""
        options = self._options
        separator = self._choose_separator()
        table = list(self._split_rows(separator))
        if options.header_line and not (table and table[0].line == options.header_line):
            raise WrongFormat(
                f"line {options.header_line} cannot be the header: it is empty or missing"
            )
        if not table:
            return None
        if options.columns:
            header = TableRow(
                line=0,
                last_line=self._skipped_lines,
                cells=list(options.columns),
                follows_empty_row=False,
            )
            return Layout(separator, [], header, is_confirmed=True, is_final=True)

        header_index = 0 if options.header_line else self._find_header(table)
        titles = table[:header_index]
        header, *below = table[header_index:]
        # The user's flags identify the header, either by its line or by the name of a column.
        is_identified = bool(options.header_line) or self._has_required_column(header)
        looks_like_header = rows.looks_like_header(header, below)
        if titles:
            _check_titles(titles, header, is_identified, looks_like_header)
        if not is_identified:
            _check_header(header, below)
        checks_first_row = options.skip_first is None
        if below and checks_first_row:
            _check_first_row(header, below, is_identified)

        is_obvious = not titles and _is_obvious_header(header, below)
        needs_more_rows = not below or (checks_first_row and rows.may_be_units(below[0]))
        return Layout(
            separator,
            titles,
            header,
            is_confirmed=is_identified or looks_like_header,
            is_final=is_obvious or (is_identified and not needs_more_rows),
        )

    def _split_rows(self, separator: str) -> Iterator[TableRow]:
        """Yield the rows that this separator gives, without the empty rows."""
        line_number = self._skipped_lines

        def counted_lines() -> Iterator[str]:
            nonlocal line_number
            for line in self._lines:
                line_number += 1
                yield line

        first_line = line_number + 1
        follows_empty_row = False
        for cells in self._options.csv_reader(counted_lines(), separator):
            is_empty = not "".join(cells).strip()
            if not is_empty:
                yield TableRow(first_line, line_number, cells, follows_empty_row)
            first_line = line_number + 1
            follows_empty_row = is_empty

    def _has_required_column(self, row: TableRow) -> bool:
        return bool(self._required_columns) and self._required_columns[0] in row.trimmed_cells

    def _choose_separator(self) -> str:
        """Choose the separator that splits the most rows, and that splits them most evenly."""
        if self._separator:
            return self._separator
        unsplit = list(self._split_rows(ONE_COLUMN))
        if columns := self._options.columns:
            if len(columns) == 1:
                return ONE_COLUMN
        elif unsplit and self._has_required_column(unsplit[0]):
            return ONE_COLUMN

        scores = {name: _separator_score(table) for name, table in self._candidates().items()}
        top_score = max(scores.values(), default=_NO_ROW_IS_SPLIT)
        if top_score == _NO_ROW_IS_SPLIT:
            if unsplit and "|" in unsplit[0].cells[0]:
                raise WrongFormat(
                    f"line {unsplit[0].line}: the separator is ambiguous: it may be |",
                    "Pass --separator '|'. To keep each line whole, pass --separator tab.",
                )
            return ONE_COLUMN
        best = [name for name, score in scores.items() if score == top_score]
        if len(best) > 1:
            raise WrongFormat(
                f"line {unsplit[0].line}: the separator is ambiguous: "
                f"rows split evenly at a {' and at a '.join(best)}",
                f"Pass --separator {' or --separator '.join(best)}.",
            )
        return SEPARATORS[best[0]]

    def _candidates(self) -> dict[str, list[TableRow]]:
        """The rows under each separator that agrees with the flags, by the separator's name."""
        tables = {name: list(self._split_rows(char)) for name, char in SEPARATORS.items()}
        widths = {name: len(table[0].cells) if table else 0 for name, table in tables.items()}
        if columns := self._options.columns:
            fitting = {name: tables[name] for name in tables if widths[name] == len(columns)}
            tables = fitting or tables
        elif self._options.header_line:
            tables = {name: tables[name] for name in tables if widths[name] > 1}
        with_required_column = {
            name: table
            for name, table in tables.items()
            if any(map(self._has_required_column, table))
        }
        return with_required_column or tables

    def _find_header(self, table: list[TableRow]) -> int:
        """The index of the header.

        That is the first row with the required column, or else the first row of several names that
        at least half of the rows below it fit.
        """
        for index, row in enumerate(table):
            may_be_title = len(row.filled_cells) == 1 and len(row.cells) > 1
            if self._has_required_column(row) and not may_be_title:
                return index
        for index, row in enumerate(table):
            below = table[index + 1 :]
            has_unnamed_index = len(row.cells) == row.width == 2  # as in `,name`
            has_several_columns = len(row.filled_cells) > 1 or has_unnamed_index
            if not has_several_columns or row.is_label_and_value:
                continue
            if 2 * sum(other.fits(row) for other in below) >= len(below):
                return index
        return 0


def _separator_score(table: list[TableRow]) -> tuple[float, float]:
    """The share of rows that have several cells, and the share that have the commonest width."""
    widths = Counter(len(row.cells) for row in table if len(row.cells) > 1)
    if not widths:
        return _NO_ROW_IS_SPLIT
    return widths.total() / len(table), max(widths.values()) / len(table)


def _is_obvious_header(header: TableRow, below: list[TableRow]) -> bool:
    """Whether `header` has several names, and the next row has a number, a date or the like."""
    has_names = len(header.filled_cells) > 1 and not header.is_label_and_value
    return has_names and rows.looks_like_header(header, below[:1]) and below[0].fits(header)


def _two_headers_error(first: TableRow, second: TableRow) -> WrongFormat:
    one_column = " if the file has one column" if len(first.cells) == 1 else ""
    return WrongFormat(
        f"the header is ambiguous: line {first.line} or line {second.line} could be the header",
        f"Pass --header-line {first.line}{one_column}, or --header-line {second.line}. If "
        "neither line names every column, pass --columns A,B.",
    )


def _check_titles(
    titles: list[TableRow], header: TableRow, is_identified: bool, looks_like_header: bool
) -> None:
    """Raise if a row above the header could be data, or could be the real header."""
    widest = max(reversed(titles), key=lambda row: len(row.filled_cells))
    # A spreadsheet pads a title with empty cells to the table's width. Such a row cannot be the
    # header, because it would leave two or more columns without a name.
    if all(len(row.filled_cells) == 1 and len(row.cells) > 2 for row in titles):
        return
    if is_identified and looks_like_header:
        return
    look_like_titles = len(widest.filled_cells) == 1 or header.follows_empty_row
    if look_like_titles and (is_identified or looks_like_header):
        return
    raise _two_headers_error(widest if len(widest.filled_cells) > 1 else titles[0], header)


def _check_header(header: TableRow, below: list[TableRow]) -> None:
    """Raise if the supposed header could be data, or could be a title above a wider table."""
    if cell := rows.find_data_like_cell(header, below):
        raise WrongFormat(
            f"the header is ambiguous: line {header.line} contains {cell[:60]}, "
            "which looks like data",
            "If the file has no header, name its columns with --columns A,B. Otherwise pass "
            f"--header-line {header.line}, or the number of the header's line.",
        )
    wider_row = next((row for row in below if row.width > 1), None)
    if wider_row and len(header.cells) == 1:
        raise _two_headers_error(header, wider_row)


def _check_first_row(header: TableRow, below: list[TableRow], is_identified: bool) -> None:
    """Raise if the row under the header could be units, an underline, or the real header."""
    first, *rest = below
    # An empty row before `first` means nothing in a file that has one before every row.
    is_double_spaced = all(row.follows_empty_row for row in rest or [header])
    is_set_apart = first.follows_empty_row and not is_double_spaced
    header_may_be_title = not is_identified and (is_set_apart or header.has_spaces_after_separators)
    min_values = 1 if header_may_be_title else 2
    has_no_value = not any(map(rows.is_value, first.filled_cells))
    may_be_header = not is_identified and is_set_apart and has_no_value and bool(rest)
    is_underline = not "".join(first.filled_cells).strip("-=+_ ")
    if may_be_header or is_underline or rows.looks_like_header(first, rest, min_values):
        hint = "Pass --skip-first 0 to publish it, or --skip-first 1 to leave it out."
        if not is_identified:
            hint += f" If it is the header, pass --header-line {first.line}."
        raise WrongFormat(
            f"line {first.line} is ambiguous: it could be data, units, an underline or a header",
            hint,
        )
