"""Prints messages as they come, so that a listing of any length takes constant memory."""

import itertools
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from qctl.cli import output
from qctl.format import reasons
from qctl.format.entry import Message
from qctl.input import durations
from qctl.text import printable

Row = tuple[str | None, Message]  # with its queue, in a listing of several

_FIELDS = (
    *("published_at", "receipt", "owner", "claimed_at", "lease_until"),
    *("due_at", "failed_at", "entry", "reason", "progress", "progress_at", "key"),
)
_ROWS_A_WRITE = 200


def show(rows: Iterator[Row], now: datetime, payloads: bool) -> None:
    # Payloads may be huge, so only the first row of a table is held back to size its columns.
    size = 1 if payloads else _ROWS_A_WRITE
    chunks = iter(lambda: list(itertools.islice(rows, size)), [])
    if output.as_json:
        for chunk in chunks:
            output.write(b"".join(_json_line(*row, now) for row in chunk))
    else:
        _table(chunks, columns(now))


def record_of(message: Message, now: datetime) -> dict[str, Any]:
    record: dict[str, Any] = {"state": message.state, "id": message.id, "attempt": message.attempt}
    for name in _FIELDS:
        value = getattr(message, name)
        if value is not None or (name == "lease_until" and message.receipt):
            record[name] = value
    record |= {name: True for name in ("behind", "blocking", "replaced") if getattr(message, name)}
    if message.progress_at:
        record["progress_seconds"] = max(0, round((now - message.progress_at).total_seconds(), 3))
    return record


def _json_line(queue: str | None, message: Message, now: datetime) -> bytes:
    record = record_of(message, now)
    record = record if queue is None else {"queue": queue} | record
    if message.encoding is None or message.payload is None:
        return output.json_line(record)
    return output.json_line_with_payload(record, message.encoding, message.payload)


def relative(time: datetime | None, now: datetime) -> str | None:
    if time is None:
        return None
    ahead = (time - now).total_seconds()
    return f"in {durations.rough(ahead)}" if ahead > 0 else f"{durations.rough(-ahead)} ago"


def ago(time: datetime | None, now: datetime) -> str | None:
    """Of what has happened, though it may have been read a moment after `now`."""
    return relative(time and min(time, now), now)


def columns(now: datetime) -> dict[str, Callable[[Message], str | None]]:
    def progress(m: Message) -> str | None:
        return m.progress and f"{m.progress} ({ago(m.progress_at or now, now)})"

    return {
        "STATE": lambda m: m.state,
        "ID": lambda m: m.id or "?",
        "TRY": lambda m: str(m.attempt),
        "KEY": lambda m: m.key and m.key + " (behind)" * m.behind + " (blocking)" * m.blocking,
        "PUBLISHED": lambda m: relative(m.published_at, now),
        "SINCE": lambda m: relative(m.failed_at or m.claimed_at, now),
        "DUE": lambda m: relative(m.due_at, now),
        "LEASE ENDS": lambda m: relative(m.lease_until, now) or (m.receipt and "never"),
        "OWNER": lambda m: m.owner,
        "HANDLE": lambda m: m.receipt or m.entry,
        "PROGRESS": progress,
        "REASON": lambda m: m.reason and reasons.summary(m.reason),
    }


def _table(chunks: Iterator[list[Row]], cells: dict[str, Callable[[Message], str | None]]) -> None:
    """Nothing is cut, since people copy ids. The header comes again if the columns change."""
    widths: dict[str, int] = {}
    for chunk in chunks:
        rows = [
            {"QUEUE": printable(queue or "")}
            | {name: printable(cell(message) or "") for name, cell in cells.items()}
            for queue, message in chunk
        ]
        first = chunk[0][1]
        if any(cell and name not in widths for row in rows for name, cell in row.items()):
            widths = widths_of(rows)
            handle = "RECEIPT" if first.receipt else "ENTRY"
            output.line(
                line({name: handle if name == "HANDLE" else name for name in widths}, widths)
            )
        lines = [line(row, widths) for row in rows]
        if first.encoding and first.payload is not None:
            shown = output.payload_as_json(first.encoding, first.payload)
            lines.append(f"  {first.encoding}: {shown}")
        output.write("\n".join(lines).encode() + b"\n")


def widths_of(rows: list[dict[str, str]]) -> dict[str, int]:
    """Of the columns that have anything in them."""
    longest = {name: max(len(row[name]) for row in rows) for name in rows[0]}
    return {name: min(40, max(len(name), n)) for name, n in longest.items() if n}


def line(cells: dict[str, str], widths: dict[str, int]) -> str:
    return "  ".join(cells[name].ljust(width) for name, width in widths.items()).rstrip()
