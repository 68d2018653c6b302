"""Heuristics that tell a row of data from a header or a footer.

They all rest on one distinction. A cell is a "value" if it is a number, a date, an address or the
like, which is hardly ever the name of a column. Any other cell with content is a "word".
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_VALUE = re.compile(
    # a number, an amount of money, a date or a time
    r"[-+(]?[$€£]? ?[0-9][-0-9 .,:/+'()]*(?:[tze][-0-9 .,:+]*)*(?:[%$€£]|[ap]m|utc)?"
    r"|[^@\s]+@[^@\s]+\.\w+|\w+://\S+|[.~]*/\S+"  # an e-mail address, a URL or a path
    r"|(?=.*[0-9])[-0-9a-f]{16,}|true|false",  # a UUID, a hash or a boolean
    re.IGNORECASE,
)
_NULL_MARKERS = frozenset(
    {"", "-", "?", "n/a", "na", "nan", "nil", "none", "null", "unknown", "\\n"}
)
# The label of a row of totals, such as "Grand total" or "Average", in several languages.
_TOTAL_LABEL = re.compile(
    r"(?:\w+ )?(?:sub-?)?"
    r"(?:totaa?l[ei]?s?|sum|summe|gesamt\w*|somme|suma|razem|итого|合計|合计)\b.*"
    r"|(?:all|overall|average|mean|vat)\b[^a-z]*",
    re.IGNORECASE,
)
# The last line that a database client prints, such as "(2 rows)".
_ROW_COUNT = re.compile(r"\(?[0-9]+ (rows?|records?)( affected| selected)?\.?\)?", re.I)

_MAX_CELL_CHARACTERS = 200  # the heuristics read only this much of a cell
_MIN_ID_LENGTH = 10
_MIN_SENTENCE_SPACES = 4


class TableRow(NamedTuple):
    """A row that is not empty. A quoted cell can make it span from `line` to `last_line`."""

    line: int
    last_line: int
    cells: list[str]
    follows_empty_row: bool

    @property
    def trimmed_cells(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def filled_cells(self) -> list[str]:
        return list(filter(None, self.trimmed_cells))

    @property
    def width(self) -> int:
        """The number of cells, not counting the empty cells at the end."""
        return max(number for number, cell in enumerate(self.trimmed_cells, 1) if cell)

    @property
    def has_spaces_after_separators(self) -> bool:
        """In a header, such spaces are either formatting, or a sign that the row is a sentence."""
        return all(cell[:1] == " " for cell in self.cells[1:] or [""])

    @property
    def is_label_and_value(self) -> bool:
        """Whether the row is a line of a summary above the table, as in `Account:,DE1`."""
        return self.filled_cells[0].endswith(":") and not self.filled_cells[-1].endswith(":")

    def fits(self, header: "TableRow") -> bool:
        """Whether this row has a cell for each name in `header`, and no data beyond them."""
        return header.width <= len(self.cells) and self.width <= len(header.cells)


def is_value(cell: str) -> bool:
    """Whether the cell is a number, a date, an address or the like."""
    return _VALUE.fullmatch(cell[:_MAX_CELL_CHARACTERS]) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in _NULL_MARKERS and not is_value(cell)


def _cells_with_columns(row: TableRow, below: Sequence[TableRow]) -> list[tuple[str, list[str]]]:
    """Pair each cell of `row` with the non-empty cells under it, ignoring repeats of `row`."""
    own_cells = row.trimmed_cells
    other_rows = [cells for other in below if (cells := other.trimmed_cells) != own_cells]
    return [
        (cell, [cells[index] for cells in other_rows if index < len(cells) and cells[index]])
        for index, cell in enumerate(own_cells)
    ]


def looks_like_header(row: TableRow, below: Sequence[TableRow], min_values: int = 1) -> bool:
    """Whether `row` contains no value, and has a word above a column that is mostly values."""
    if any(map(is_value, row.filled_cells)):
        return False
    for cell, column in _cells_with_columns(row, below):
        value_count = sum(map(is_value, column))
        word_count = sum(map(_is_word, column))
        if _is_word(cell) and value_count >= max(min_values, 2 * word_count):
            return True
    return False


def find_data_like_cell(row: TableRow, below: Sequence[TableRow]) -> str | None:
    """Return the first cell which suggests that `row` is data and not a header, for an error.

    Such a cell is a value, or occurs again in its column, or has the same shape as its column.
    """
    for index, (cell, column) in enumerate(_cells_with_columns(row, below)):
        if index > 0 and column and not cell:  # only the first column, an index, may lack a name
            return "an empty cell"
        shape = _shape(cell)
        has_column_shape = re.search("[9./]", shape) and {shape} == set(map(_shape, column))
        has_column_length = len(column) > 1 and {len(cell)} == set(map(len, column))
        is_id = has_column_length and len(cell) >= _MIN_ID_LENGTH and re.search("[0-9]", cell)
        if is_value(cell) or cell in column or has_column_shape or is_id or cell == "N/A":
            return cell
    return None


def _shape(cell: str) -> str:
    """Replace each run of letters by "a" and each run of digits by "9". INV-2041 becomes a-9."""
    return re.sub("[0-9]+", "9", re.sub(r"[^\W0-9]+", "a", cell[:_MAX_CELL_CHARACTERS]))


def may_be_units(row: TableRow) -> bool:
    """Whether the row could give units, as `,,EUR` does. Only the rows below can rule that out."""
    has_empty_or_bracketed = any(cell[:1] in ("", "(", "[") for cell in row.trimmed_cells)
    return has_empty_or_bracketed and not any(map(is_value, row.filled_cells))


def footer_description(
    row: TableRow, previous: TableRow | None, follows_footer: bool
) -> str | None:
    """Describe the footer that `row` could be if the file ends with it. None if it is plain data.

    `previous` is the latest row of data. `follows_footer` is true if the row before `row` could be
    a footer too.
    """
    label, *rest = row.filled_cells
    if not rest and _ROW_COUNT.fullmatch(label):
        return "a count of the rows"
    is_total_label = _TOTAL_LABEL.fullmatch(label[:_MAX_CELL_CHARACTERS])
    if is_total_label and (rest or label[-1].isdigit()) and all(map(is_value, rest)):
        return "a row of totals"

    # Any other footer has fewer filled cells than the data above it.
    if previous is None or len(row.filled_cells) >= len(previous.filled_cells):
        return None
    first = row.cells[0].strip()
    first_above = previous.cells[0].strip()
    if not rest and _is_word(label):
        stands_out = row.follows_empty_row or follows_footer or len(row.cells) < previous.width
        is_sentence = ": " in label or label.count(" ") >= _MIN_SENTENCE_SPACES
        return "a note" if stands_out or is_sentence or (first and is_value(first_above)) else None
    # Totals begin with a word where the data has its id, or they consist of numbers alone.
    starts_like_totals = (_is_word(first) and is_value(first_above)) if first else is_value(label)
    if starts_like_totals and first_above and all(map(is_value, rest)):
        return "a row of totals"
    return None
