"""The flags that say how to read a CSV file where qctl cannot detect that itself."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any

from qctl.errors import InvalidInput
from qctl.format import checks

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}
# The separator for a file with one column. It splits no row, because input with a NUL is refused.
ONE_COLUMN = "\0"

_MAX_HEADER_LINE = 10_000
_MAX_SKIPPED_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Each field is the flag of the same name. None means that qctl detects the value."""

    separator: str | None = None
    header_line: int | None = None
    columns: tuple[str, ...] | None = None
    skip_first: int | None = None
    skip_last: int | None = None
    no_quotes: bool = False

    def __post_init__(self) -> None:
        checks.flags(no_quotes=self.no_quotes)
        if self.separator is not None and not (
            isinstance(self.separator, str)
            and re.fullmatch(r'[^"\r\n]', self.separator_character or "")
        ):
            raise InvalidInput(
                "the separator must be comma, semicolon, tab, or one other character"
            )
        if self.header_line is not None:
            checks.whole_number("header's line", self.header_line, _MAX_HEADER_LINE)
        for count in (self.skip_first, self.skip_last):
            if count is not None:
                checks.whole_number("number of rows to skip", count, _MAX_SKIPPED_ROWS, minimum=0)
        if self.columns is not None:
            if self.header_line is not None:
                raise InvalidInput("--columns is for a file with no header, so drop --header-line")
            if not self.columns or not all(self.columns):
                raise InvalidInput("--columns has an empty name", "Is a variable unset?")

    @property
    def separator_character(self) -> str | None:
        """The character that --separator names, or None if that flag was not given."""
        return (SEPARATORS | {r"\t": "\t"}).get(self.separator or "", self.separator)

    @property
    def given_flags(self) -> list[str]:
        """The flags that were given, as they are spelled on the command line."""
        return [
            f"--{field.name.replace('_', '-')}"
            for field in fields(self)
            if getattr(self, field.name) is not field.default
        ]

    def csv_reader(
        self, lines: Iterable[str], separator: str, **dialect: Any
    ) -> Iterator[list[str]]:
        if self.no_quotes:
            dialect["quoting"] = csv.QUOTE_NONE
        return csv.reader(lines, delimiter=separator, **dialect)
