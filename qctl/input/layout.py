"""Works out from its first rows how a table is laid out, and refuses to guess where it cannot."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from qctl.input.lines import WrongFormat

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}

_HINT = "Give the header's line with --header-line, or add a header if there is none."
_is_number = re.compile(r"[-+]?[0-9][0-9.,]*").fullmatch
_is_data = re.compile(r"[0-9@]").search  # as few names of columns are
_is_total = re.compile(r"(?i)(grand |sub)?totals?:?|sum:?").fullmatch
_is_count = re.compile(r"\([0-9]+ rows?( affected)?\)").fullmatch  # as SQL clients end a result


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_apart: bool  # an empty row comes before it

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    def fits(self, width: int) -> bool:
        return len(self.cells) >= width and not "".join(self.cells[width:]).strip()


class Layout(NamedTuple):
    """One way to read the sample. Empty rows are left out."""

    separator: str
    above: list[Row]
    header: Row
    below: list[Row]
    has_stray_quotes: bool

    @property
    def fitting(self) -> int:
        return sum(row.fits(len(self.header.cells)) for row in self.below)

    @property
    def is_spaced(self) -> bool:
        """A space after each separator of the header is layout. Anywhere else it is data."""
        return all(cell[:1] == " " for cell in self.header.cells[1:] or [""])

    def other_than_data(self, line: int, cells: list[str]) -> str | None:
        """What a row is, if it is of the kinds that reports put around their data."""
        first = cells[0].strip() if cells else ""
        if _is_count(first):
            return "a count of the rows"
        if not (_is_total(first) or (self.below and line == self.below[0].line)):
            return None
        others = [row.cells for row in self.below[1:] if not _is_total(row.cells[0].strip())]
        if _is_total(first):
            columns = zip(cells, *others, strict=False) if others else ()
            has_gap = any(not own.strip() and all(rest) for own, *rest in columns)
            return "a row of totals" if has_gap else None
        own = _over_data(cells, others) if others[1:] else []
        if own[1:] and "".join(own).strip() and not any(map(_is_data, own)):
            return "a row of units, or a second header"
        return None


def choose(
    sample: str, separator: str | None, header_line: int | None, id_column: str | None
) -> Layout | None:
    """None for a sample that holds nothing."""
    if named := re.match(r'"?sep=([^"\r\n])"?[\r\n]', sample):  # Excel's own hint
        separator, sample = separator or named[1], sample[named.end() - 1 :]
    lines = io.StringIO(sample, newline="").readlines()
    separators = separator or SEPARATORS.values()
    tried = (_read(lines, each, header_line, id_column) for each in separators)
    if not (layouts := list(filter(None, tried))):
        if header_line:
            raise WrongFormat(f"line {header_line} holds no header")
        return None
    layouts = [each for each in layouts if id_column in each.header.names] or layouts
    layouts = [each for each in layouts if not each.has_stray_quotes] or layouts
    wide = [each for each in layouts if len(each.header.cells) > 1]
    best, *others = sorted(wide or layouts, key=lambda each: -each.fitting)
    if wide and others and others[0].fitting == best.fitting:
        words = [w for w, s in SEPARATORS.items() if s in (best.separator, others[0].separator)]
        raise WrongFormat(
            f"the separator is ambiguous: rows split evenly at a {' and at a '.join(words)}",
            "Give it with --separator.",
        )
    if not (wide or separator) and "|" in best.header.cells[0]:
        raise WrongFormat("the separator is ambiguous: it may be |", "Give it with --separator.")
    if not header_line and id_column not in best.header.names and (doubt := _doubt(best)):
        one_column = " For a single column, add --separator tab." * any(best.above)
        raise WrongFormat(f"the header is ambiguous: {doubt}", _HINT + one_column)
    return best


def _read(
    lines: list[str], separator: str, header_line: int | None, id_column: str | None
) -> Layout | None:
    start = (header_line or 1) - 1
    reader, rows = csv.reader(lines[start:], delimiter=separator), list[Row]()
    line, is_apart = start + 1, False
    for cells in reader:
        row = Row(line, cells, is_apart)
        rows += [row] if row.names else []
        line, is_apart = start + reader.line_num + 1, not row.names
    if not rows or (header_line and rows[0].line != header_line):
        return None
    named = [row for row in rows if id_column in row.names]
    named = [row for row in named if row.names[1:]] or [row for row in rows[:1] if row in named]
    at = rows.index(rows[0] if header_line else named[0] if named else _likely_header(rows))
    has_stray_quotes = False
    try:
        list(csv.reader(lines[rows[at].line - 1 :], delimiter=separator, strict=True))
    except csv.Error as error:
        has_stray_quotes = "end of data" not in str(error)  # a sample may end within a row
    return Layout(separator, rows[:at], rows[at], rows[at + 1 :], has_stray_quotes)


def _likely_header(rows: list[Row]) -> Row:
    """The first row of the commonest width. A title has one cell that is not empty."""
    if len(rows[0].cells) == 2 and not rows[0].cells[0].strip() and rows[-1].fits(2):
        return rows[0]  # an index with no name, and one column
    table = rows[next((n for n, row in enumerate(rows) if len(row.names) > 1), 0) :]
    widths = Counter(len(row.cells) for row in table)
    widest = next(row for row in table if len(row.cells) == max(widths))
    is_wider = len(widest.names) > len(table[0].names)
    if is_wider and widest.is_apart and widths[max(widths)] > 1:
        return widest  # under a summary that is longer than the table
    width = max(widths, key=lambda each: (widths[each], each == len(table[0].cells)))
    fitting = [row for row in table if len(row.cells) == width]
    before = table[table.index(fitting[0]) - 1]
    if before.line < fitting[0].line and not fitting[0].is_apart and len(before.names) == width - 1:
        # Only the rows end with a separator.
        fitting[:0] = [before] * all(row.fits(width - 1) for row in fitting)
    return next((row for row in fitting if len(row.names) > 1), fitting[0])


def _over_data(cells: list[str], below: list[list[str]]) -> list[str]:
    """The cells that stand over columns of numbers, dates or addresses."""
    columns = zip(cells, *below, strict=False) if below else ()
    return [own for own, *rest in columns if all(map(_is_data, rest))]


def _heads(row: Row, below: list[Row]) -> bool:
    """Whether it has a word over such a column."""
    own = _over_data(row.cells, [each.cells for each in below])
    return any(cell.strip() and not _is_data(cell) for cell in own)


def _doubt(layout: Layout) -> str | None:
    header, below = layout.header, layout.below
    if number := next(filter(_is_number, header.names), None):
        return f"line {header.line} holds the number {number}, so it may be a row and no header"
    rival = None
    if below and (below[0].is_apart or layout.is_spaced) and _heads(below[0], below[1:]):
        rival = below[0]  # under a title that is as wide as the table
    elif layout.above and not header.is_apart:
        above = max(reversed(layout.above), key=lambda row: len(row.names))
        # One column whose values hold a comma, or two of which one has no name.
        is_as_wide = layout.is_spaced or len(above.cells) == len(header.cells) == 2
        if len(above.names) > 1 or not layout.fitting or (is_as_wide and not _heads(header, below)):
            rival = above
    if not rival:
        return None
    first, second = sorted([header.line, rival.line])
    return f"line {first} or line {second} could be the header"
