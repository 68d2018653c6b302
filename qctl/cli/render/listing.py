"""Prints messages as they are read, so that a listing of any length takes constant memory."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TypeVar

from qctl.cli import output
from qctl.format import json_lines, reasons
from qctl.format.entry import Message
from qctl.input import durations
from qctl.text import escape_unprintable

T = TypeVar("T")

ListedMessage = tuple[
    str | None, Message
]  # the queue's name is given only in a listing of several queues

_OPTIONAL_JSON_FIELDS = (
    "published_at",
    "receipt",
    "owner",
    "claimed_at",
    "lease_until",
    "due_at",
    "failed_at",
    "entry",
    "reason",
    "progress",
    "progress_at",
    "key",
)
_JSON_FLAGS = ("behind", "blocking", "replaced")  # present only when true
_ROWS_PER_WRITE = 200
_MAX_COLUMN_WIDTH = 40  # a longer cell is not cut, but shifts the rest of its own row


def show(rows: Iterator[ListedMessage], now: datetime, with_payloads: bool) -> None:
    printer = TablePrinter()
    for chunk in in_chunks(rows, with_payloads):
        if output.as_json:
            output.write(b"".join(_json_line(queue, message, now) for queue, message in chunk))
        else:
            _print_chunk(printer, chunk, now)


def in_chunks(items: Iterator[T], with_payloads: bool) -> Iterator[list[T]]:
    """Group items for printing. Payloads may be huge, so with payloads a chunk has one item."""
    chunk_size = 1 if with_payloads else _ROWS_PER_WRITE
    while chunk := list(itertools.islice(items, chunk_size)):
        yield chunk


def message_record(message: Message, now: datetime) -> dict[str, Any]:
    """Build the JSON record of a message, without its payload."""
    record: dict[str, Any] = {"state": message.state, "id": message.id, "attempt": message.attempt}
    for name in _OPTIONAL_JSON_FIELDS:
        value = getattr(message, name)
        # A claim always has "lease_until". Null means that the claim has no lease.
        if value is not None or (name == "lease_until" and message.receipt):
            record[name] = value
    for name in _JSON_FLAGS:
        if getattr(message, name):
            record[name] = True
    if message.progress_at:
        record["progress_seconds"] = max(0, round((now - message.progress_at).total_seconds(), 3))
    return record


def _json_line(queue: str | None, message: Message, now: datetime) -> bytes:
    record = message_record(message, now)
    if queue is not None:
        record = {"queue": queue} | record
    if message.encoding is None or message.payload is None:
        return json_lines.json_line(record)
    return json_lines.json_line_with_payload(record, message.encoding, message.payload)


def relative_time(time: datetime | None, now: datetime) -> str | None:
    """Format a time as "in 5m" or "5m ago"."""
    if time is None:
        return None
    seconds = (time - now).total_seconds()
    return (
        f"in {durations.format_rough(seconds)}"
        if seconds > 0
        else f"{durations.format_rough(-seconds)} ago"
    )


def time_ago(time: datetime | None, now: datetime) -> str | None:
    """Format a past time as "5m ago", even if it was read a moment after `now` and is later."""
    return None if time is None else relative_time(min(time, now), now)


def message_cells(message: Message, now: datetime) -> dict[str, str | None]:
    """Return the cells of a message by heading. A cell that does not apply is None or empty."""
    ordering_key = message.key
    if ordering_key:
        if message.behind:
            ordering_key += " (behind)"
        if message.blocking:
            ordering_key += " (blocking)"
    lease_ends = relative_time(message.lease_until, now)
    if message.receipt and not lease_ends:
        lease_ends = "never"
    progress = message.progress
    if progress:
        progress += f" ({time_ago(message.progress_at or now, now)})"
    return {
        "STATE": message.state,
        "ID": message.id or "?",
        "ATTEMPT": str(message.attempt),
        "KEY": ordering_key,
        "PUBLISHED": relative_time(message.published_at, now),
        "SINCE": relative_time(message.failed_at or message.claimed_at, now),
        "DUE": relative_time(message.due_at, now),
        "LEASE ENDS": lease_ends,
        "OWNER": message.owner,
        "HANDLE": message.receipt or message.entry,  # printed under the heading RECEIPT or ENTRY
        "PROGRESS": progress,
        "REASON": reasons.summary(message.reason) if message.reason else None,
    }


class TablePrinter:
    """Prints a table chunk by chunk, without empty columns. No cell is cut, as people copy ids.

    If a chunk needs a column that the header lacks, a new header is printed for that chunk.
    """

    def __init__(self) -> None:
        self._widths: dict[str, int] = {}

    def print_rows(self, rows: list[dict[str, str]], labels: dict[str, str] | None = None) -> None:
        """Print rows of cells by heading. `labels` has the text to show for some headings."""
        has_new_column = any(
            cell and heading not in self._widths for row in rows for heading, cell in row.items()
        )
        if has_new_column:
            self._widths = column_widths(rows)
            header = {heading: heading for heading in self._widths} | (labels or {})
            output.line(format_row(header, self._widths))
        output.write("".join(format_row(row, self._widths) + "\n" for row in rows).encode())


def _print_chunk(printer: TablePrinter, chunk: list[ListedMessage], now: datetime) -> None:
    rows = []
    for queue, message in chunk:
        cells = {"QUEUE": queue} | message_cells(message, now)
        rows.append({heading: escape_unprintable(cell or "") for heading, cell in cells.items()})
    _, first = chunk[0]
    printer.print_rows(rows, labels={"HANDLE": "RECEIPT" if first.receipt else "ENTRY"})
    if first.encoding and first.payload is not None:  # then this is the chunk's only message
        payload = json_lines.payload_as_json(first.encoding, first.payload)
        output.write(f"  {first.encoding}: {payload}\n".encode())


def column_widths(rows: list[dict[str, str]]) -> dict[str, int]:
    """Return the width of each column by heading, omitting columns that are empty in every row."""
    widths = {}
    for heading in rows[0]:
        if longest := max(len(row[heading]) for row in rows):
            widths[heading] = min(_MAX_COLUMN_WIDTH, max(len(heading), longest))
    return widths


def format_row(cells: dict[str, str], widths: dict[str, int]) -> str:
    return "  ".join(cells[heading].ljust(width) for heading, width in widths.items()).rstrip()
