"""The --limit of a listing. A program that reads a listing gets all of it, unless it asks."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from qctl.cli import options, output

_ON_A_TERMINAL = 50
_MOST_COUNTED = 1000  # of the rows that are left out

Option = Annotated[
    int | None,
    options.number("List this many; 0 is all. Default: all, but 50 on a terminal.", least=0),
]


def in_effect(limit: int | None) -> int | None:
    """How many rows to show, or None for all."""
    if limit is None and os.isatty(1) and not output.as_json:
        return _ON_A_TERMINAL
    return limit or None


def note_the_rest(rest: Iterator[object], limit: int | None) -> bool:
    """Say what was left out, and return whether anything was. Only the default limit counts it."""
    count = sum(1 for _ in islice(rest, _MOST_COUNTED + 1 if limit is None else 1))
    if count:
        amount = f"{count:,}" if count <= _MOST_COUNTED else f"over {_MOST_COUNTED:,}"
        left_out = f", and leaving out {amount} more" if limit is None else ""
        output.note(f"showing the first {in_effect(limit):,}{left_out}; --limit 0 shows all")
    return bool(count)
