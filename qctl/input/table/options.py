"""What a user can say about a CSV file, to settle each doubt."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any

from qctl.errors import InvalidInput
from qctl.format import checks

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}
ONE_COLUMN = "\0"  # as the separator, since input that holds NUL bytes is refused

_MOST_LINES = 10_000


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Each field is the flag of that name. None leaves the question to the file."""

    separator: str | None = None
    header_line: int | None = None
    columns: tuple[str, ...] | None = None
    skip_first: int | None = None
    skip_last: int | None = None
    no_quotes: bool = False

    def __post_init__(self) -> None:
        checks.flags(no_quotes=self.no_quotes)
        if self.separator is not None and not (
            isinstance(self.separator, str) and re.fullmatch(r'[^"\r\n]', self.character or "")
        ):
            raise InvalidInput("the separator is comma, semicolon, tab, or one other character")
        if self.header_line is not None:
            checks.whole("header's line", self.header_line, _MOST_LINES)
        for count in (self.skip_first, self.skip_last):
            if count is not None:
                checks.whole("number of rows to skip", count, 100, least=0)
        if self.columns is not None:
            if self.header_line is not None:
                raise InvalidInput("--columns is for a file with no header, so drop --header-line")
            if not self.columns or not all(self.columns):
                raise InvalidInput("--columns has an empty name", "Is a variable unset?")

    @property
    def character(self) -> str | None:
        """The separator that was given."""
        return (SEPARATORS | {r"\t": "\t"}).get(self.separator or "", self.separator)

    @property
    def given(self) -> list[str]:
        """The flags that were given."""
        names = (each.name for each in fields(self) if getattr(self, each.name) is not each.default)
        return [f"--{name.replace('_', '-')}" for name in names]

    def reader(self, lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[list[str]]:
        if self.no_quotes:
            dialect["quoting"] = csv.QUOTE_NONE
        return csv.reader(lines, delimiter=separator, **dialect)
