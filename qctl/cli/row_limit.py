"""The --limit option of listings.

Only a terminal has a default limit. A program that reads a listing gets every row, unless it
gives --limit.
"""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from qctl.cli import options, output

_DEFAULT_ON_TERMINAL = 50
_MAX_OMITTED_ROWS_COUNTED = 1000

RowLimit = Annotated[
    int | None,
    options.number(
        f"List at most this many rows; 0 lists all. Default: {_DEFAULT_ON_TERMINAL} on a terminal, "
        "and all in a pipe or with --json.",
        minimum=0,
    ),
]


def effective_limit(limit: int | None) -> int | None:
    """Return how many rows to show, or None to show all."""
    if limit is None and os.isatty(output.STDOUT) and not output.as_json:
        return _DEFAULT_ON_TERMINAL
    return limit or None


def note_omitted_rows(remaining_rows: Iterator[object], limit: int | None) -> bool:
    """Print a note if the limit has cut the listing short, and return whether it has.

    The omitted rows are counted only under the default limit, which the user did not ask for.
    """
    rows_to_read = _MAX_OMITTED_ROWS_COUNTED + 1 if limit is None else 1
    omitted = sum(1 for _ in islice(remaining_rows, rows_to_read))
    if not omitted:
        return False
    text = f"showing the first {effective_limit(limit):,}"
    if omitted > _MAX_OMITTED_ROWS_COUNTED:
        text += f", and leaving out over {_MAX_OMITTED_ROWS_COUNTED:,} more"
    elif limit is None:
        text += f", and leaving out {omitted:,} more"
    output.note(f"{text}; --limit 0 shows all")
    return True
