"""Finds a table's separator and header in its first lines, and refuses to guess."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qctl.input.lines import WrongFormat
from qctl.input.table import rows
from qctl.input.table.options import ONE_COLUMN, SEPARATORS, TableOptions
from qctl.input.table.rows import Row

_EXCELS_SEPARATOR = re.compile(r'"?sep=([^"\r\n])"?[\r\n]')
_POWERSHELLS_TYPE = "#TYPE "


class Layout(NamedTuple):
    """With --columns, the `header` is on no line, and its `last_line` is the one before the rows.

    `is_confirmed` means that more than its place shows the header to be one. `is_settled` means
    that no further line could raise a doubt.
    """

    separator: str
    titles: list[Row]
    header: Row
    is_confirmed: bool
    is_settled: bool


class Sample:
    """The first lines of a file. The header has to have the names in `fields`."""

    def __init__(self, lines: list[str], options: TableOptions, fields: Sequence[str]) -> None:
        self._options, self._fields = options, fields
        self._separator, self._skipped = options.character, 0
        if lines and (named := _EXCELS_SEPARATOR.match(lines[0])):
            self._separator, self._skipped = self._separator or named[1], 1
        elif lines and lines[0].startswith(_POWERSHELLS_TYPE):
            self._skipped = 1
        if options.header_line:
            self._skipped = options.header_line - 1
        self._lines = lines[self._skipped :]

    def layout(self) -> Layout | None:
        """None if the file holds no row. Raises `WrongFormat` for a doubt."""
        options, separator = self._options, self._choose_separator()
        table = list(self._rows(separator))
        if options.header_line and not (table and table[0].line == options.header_line):
            raise WrongFormat(f"line {options.header_line} holds no header")
        if not table:
            return None
        if options.columns:
            header = Row(0, self._skipped, list(options.columns), False)
            return Layout(separator, [], header, is_confirmed=True, is_settled=True)
        at = 0 if options.header_line else self._find_header(table)
        titles, header, below = table[:at], table[at], table[at + 1 :]
        is_known = bool(options.header_line) or self._is_named(header)
        has_labels = rows.labels_values(header, below)
        if titles:
            _check_titles(titles, header, is_known, has_labels)
        if not is_known:
            _check_header(header, below)
            split = next((row for row in below if row.width > 1), None)
            if split and len(header.cells) == 1:
                raise _either(header, split)
        if below and options.skip_first is None:
            _check_first_row(header, below, is_known)
        is_plain = not titles and _begins_plainly(header, below)
        needs_more = not below or (options.skip_first is None and rows.may_be_units(below[0]))
        is_settled = is_plain or (is_known and not needs_more)
        return Layout(separator, titles, header, is_known or has_labels, is_settled)

    def _rows(self, separator: str) -> Iterator[Row]:
        count = self._skipped

        def counted() -> Iterator[str]:
            nonlocal count
            for line in self._lines:
                count += 1
                yield line

        first, is_apart = count + 1, False
        for cells in self._options.reader(counted(), separator):
            is_empty = not "".join(cells).strip()
            if not is_empty:
                yield Row(first, count, cells, is_apart)
            first, is_apart = count + 1, is_empty

    def _is_named(self, row: Row) -> bool:
        return bool(self._fields) and self._fields[0] in row.trimmed

    def _choose_separator(self) -> str:
        """The one that splits the most rows, and those most evenly."""
        if self._separator:
            return self._separator
        whole = list(self._rows(ONE_COLUMN))
        tables = {word: list(self._rows(separator)) for word, separator in SEPARATORS.items()}
        if columns := self._options.columns:
            if len(columns) == 1:
                return ONE_COLUMN
            fitting = {w: t for w, t in tables.items() if t and len(t[0].cells) == len(columns)}
            tables = fitting or tables
        elif whole and self._is_named(whole[0]):
            return ONE_COLUMN
        elif self._options.header_line:
            tables = {w: table for w, table in tables.items() if table and table[0].cells[1:]}
        named = {w: table for w, table in tables.items() if any(map(self._is_named, table))}
        scores = {word: _evenness(table) for word, table in (named or tables).items()}
        best = [word for word, score in scores.items() if score == max(scores.values()) > (0, 0)]
        if best[1:]:
            raise WrongFormat(
                f"line {whole[0].line}: the separator is ambiguous: "
                f"rows split evenly at a {' and at a '.join(best)}",
                f"Pass --separator {' or --separator '.join(best)}.",
            )
        if not best and whole and "|" in whole[0].cells[0]:
            raise WrongFormat(
                f"line {whole[0].line}: the separator is ambiguous: it may be |",
                "Pass --separator '|'. To keep each line whole, pass --separator tab.",
            )
        return SEPARATORS[best[0]] if best else ONE_COLUMN

    def _find_header(self, table: list[Row]) -> int:
        """The first row that has the fields, or else that heads most of the rows below it."""
        for at, row in enumerate(table):
            if self._is_named(row) and (len(row.filled) > 1 or len(row.cells) == 1):
                return at
        for at, row in enumerate(table):
            below = table[at + 1 :]
            has_unnamed_index = len(row.cells) == row.width == 2
            is_wide = (len(row.filled) > 1 or has_unnamed_index) and not row.is_summary
            if is_wide and 2 * sum(each.fits(row) for each in below) >= len(below):
                return at
        return 0


def _evenness(table: list[Row]) -> tuple[float, float]:
    """The share of rows that are split at all, and of those that have the commonest width."""
    widths = Counter(len(row.cells) for row in table if row.cells[1:])
    return (widths.total() / len(table), max(widths.values()) / len(table)) if widths else (0, 0)


def _begins_plainly(header: Row, below: list[Row]) -> bool:
    """Whether a header of several names has a row with a number, a date or the like under it."""
    is_header = len(header.filled) > 1 and not header.is_summary
    return is_header and rows.labels_values(header, below[:1]) and below[0].fits(header)


def _either(first: Row, second: Row) -> WrongFormat:
    one_column = " if the file has one column" if len(first.cells) == 1 else ""
    return WrongFormat(
        f"the header is ambiguous: line {first.line} or line {second.line} could be the header",
        f"Pass --header-line {first.line}{one_column}, or --header-line {second.line}. If "
        "neither line names every column, pass --columns A,B.",
    )


def _check_titles(titles: list[Row], header: Row, is_known: bool, has_labels: bool) -> None:
    """Rows above the header are passed over only if none of them could be the header or data."""
    widest = max(reversed(titles), key=lambda row: len(row.filled))
    are_titles = len(widest.filled) == 1 or header.is_apart
    # A spreadsheet pads a title to the table's width. A header with two unnamed columns is none.
    are_padded = all(len(row.filled) == 1 and len(row.cells) > 2 for row in titles)
    has_evidence = is_known or has_labels
    if not (are_padded or (are_titles and has_evidence) or (is_known and has_labels)):
        raise _either(widest if len(widest.filled) > 1 else titles[0], header)


def _check_header(header: Row, below: list[Row]) -> None:
    if cell := rows.cell_like_data(header, below):
        raise WrongFormat(
            f"the header is ambiguous: line {header.line} holds {cell[:60]}, which looks like data",
            "If the file has no header, name its columns with --columns A,B. Otherwise pass "
            f"--header-line {header.line}, or the line that holds the header.",
        )


def _check_first_row(header: Row, below: list[Row], is_known: bool) -> None:
    """The row under the header may hold units, or be the real header under a title."""
    first, *rest = below
    is_set_apart = first.is_apart and not all(row.is_apart for row in rest or [header])
    least = 1 if not is_known and (is_set_apart or header.is_spaced) else 2
    has_no_value = not any(map(rows.is_value, first.filled))
    may_be_header = not is_known and is_set_apart and has_no_value and bool(rest)
    is_underline = not "".join(first.filled).strip("-=+_ ")
    if may_be_header or is_underline or rows.labels_values(first, rest, least):
        as_header = "" if is_known else f" If it is the header, pass --header-line {first.line}."
        raise WrongFormat(
            f"line {first.line} is ambiguous: it could be data, units, an underline or a header",
            f"Pass --skip-first 0 to publish it, or --skip-first 1 to leave it out.{as_header}",
        )
