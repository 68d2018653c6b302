"""Tells a row of data from a header or a footer, by what its cells look like."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_VALUE = re.compile(
    r"[-+(]?[$€£]? ?[0-9][-0-9 .,:/+'()]*(?:[tze][-0-9 .,:+]*)*(?:[%$€£]|[ap]m|utc)?"  # or a date
    r"|[^@\s]+@[^@\s]+\.\w+|\w+://\S+|[.~]*/\S+"  # an e-mail address, a URL or a path
    r"|(?=.*[0-9])[-0-9a-f]{16,}|true|false",  # a UUID, a hash or a truth value
    re.IGNORECASE,
)
_NO_VALUE = frozenset({"", "-", "?", "n/a", "na", "nan", "nil", "none", "null", "unknown", "\\n"})
_TOTAL = re.compile(
    r"(?:\w+ )?(?:sub-?)?"
    r"(?:totaa?l[ei]?s?|sum|summe|gesamt\w*|somme|suma|razem|итого|合計|合计)\b.*"
    r"|(?:all|overall|average|mean|vat)\b[^a-z]*",
    re.IGNORECASE,
)
_ROW_COUNT = re.compile(r"\(?[0-9]+ (rows?|records?)( affected| selected)?\.?\)?", re.I)


class Row(NamedTuple):
    """A row that is not empty. `is_apart` means that an empty row comes before it."""

    line: int
    last_line: int
    cells: list[str]
    is_apart: bool

    @property
    def trimmed(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.trimmed))

    @property
    def width(self) -> int:
        """Up to its last cell that is not empty."""
        return max(n for n, cell in enumerate(self.trimmed, 1) if cell)

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator. In a header that is layout, or a sentence."""
        return all(cell[:1] == " " for cell in self.cells[1:] or [""])

    @property
    def is_summary(self) -> bool:
        """Whether it is a label and its value, as in `Account:,DE1`."""
        return self.filled[0].endswith(":") and not self.filled[-1].endswith(":")

    def fits(self, header: "Row") -> bool:
        return header.width <= len(self.cells) and self.width <= len(header.cells)


def is_value(cell: str) -> bool:
    """Whether it is a number, a date, an address or the like, as hardly any column's name is."""
    return _VALUE.fullmatch(cell[:200]) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in _NO_VALUE and not is_value(cell)


def _columns(row: Row, below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Each cell of the row with the filled cells under it. Repeats of the row are left out."""
    others = [cells for each in below if (cells := each.trimmed) != row.trimmed]
    return [
        (cell, [cells[n] for cells in others if cells[n : n + 1] not in ([], [""])])
        for n, cell in enumerate(row.trimmed)
    ]


def labels_values(row: Row, below: Sequence[Row], least: int = 1) -> bool:
    """Whether the row has no value, and has a word over a column of at least so many values."""
    if any(map(is_value, row.filled)):
        return False
    for cell, column in _columns(row, below):
        values, words = sum(map(is_value, column)), sum(map(_is_word, column))
        if _is_word(cell) and values >= max(least, 2 * words):
            return True
    return False


def cell_like_data(row: Row, below: Sequence[Row]) -> str | None:
    """A cell that is a value, that stands again in its column, or that is formed like the rest."""
    for place, (cell, column) in enumerate(_columns(row, below)):
        if place and column and not cell:  # only an index has no name
            return "an empty cell"
        form = _form(cell)
        is_formed_alike = re.search("[9./]", form) and {form} == set(map(_form, column))
        is_as_long = len(cell) > 9 and column[1:] and {len(cell)} == set(map(len, column))
        is_an_id = is_as_long and re.search("[0-9]", cell)
        if is_value(cell) or cell in column or is_formed_alike or is_an_id or cell == "N/A":
            return cell
    return None


def _form(cell: str) -> str:
    """INV-2041 becomes a-9."""
    return re.sub("[0-9]+", "9", re.sub(r"[^\W0-9]+", "a", cell[:200]))


def may_be_units(row: Row) -> bool:
    """Whether only the rows below can tell that it is no row of units, such as `,,EUR`."""
    has_mark = any(cell[:1] in ("", "(", "[") for cell in row.trimmed)
    return has_mark and not any(map(is_value, row.filled))


def kind_of_footer(row: Row, previous: Row | None, follows_a_footer: bool) -> str | None:
    """What this row may be in place of data, if the file ends with it. `previous` is data."""
    label, *rest = row.filled
    if not rest and _ROW_COUNT.fullmatch(label):
        return "a count of the rows"
    if _TOTAL.fullmatch(label[:200]) and (rest or label[-1].isdigit()) and all(map(is_value, rest)):
        return "a row of totals"
    if previous is None or len(row.filled) >= len(previous.filled):
        return None
    first, first_above = row.cells[0].strip(), previous.cells[0].strip()
    if not rest and _is_word(label):
        stands_out = row.is_apart or follows_a_footer or len(row.cells) < previous.width
        is_sentence = ": " in label or label.count(" ") > 3
        return "a note" if stands_out or is_sentence or (first and is_value(first_above)) else None
    # Numbers alone, or a word where the rows above have their id.
    is_summary = _is_word(first) and is_value(first_above) if first else is_value(label)
    return "a row of totals" if is_summary and first_above and all(map(is_value, rest)) else None
