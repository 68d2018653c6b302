"""Prints messages as they come, so that a listing of any length takes constant memory."""

import itertools
from collections.abc import Callable, Iterator
from datetime import datetime

from qctl.cli import output
from qctl.input import durations
from qctl.models import Message
from qctl.text import brief, printable

_FIELDS = (
    *("published_at", "receipt", "owner", "claimed_at", "lease_until"),
    *("due_at", "failed_at", "entry", "reason"),
)
_ROWS_A_WRITE = 200


def show(messages: Iterator[Message], now: datetime, payloads: bool) -> None:
    # Payloads may be huge, so only the first row of a table is held back to size its columns.
    size = 1 if payloads else _ROWS_A_WRITE
    chunks = iter(lambda: list(itertools.islice(messages, size)), [])
    if output.as_json:
        for chunk in chunks:
            output.write(b"".join(map(_json_line, chunk)))
    else:
        _table(chunks, _columns(now.timestamp()))


def _json_line(message: Message) -> bytes:
    record: dict[str, object] = {
        "state": message.state,
        "id": message.id,
        "attempt": message.attempt,
    }
    for name in _FIELDS:
        value = getattr(message, name)
        if value is not None or (name == "lease_until" and message.receipt):
            record[name] = value
    if message.encoding is None or message.payload is None:
        return output.json_line(record)
    return output.json_line_with_payload(record, message.encoding, message.payload)


def _columns(now: float) -> dict[str, Callable[[Message], str | None]]:
    def relative(time: datetime | None) -> str | None:
        if time is None:
            return None
        ahead = time.timestamp() - now
        return f"in {durations.rough(ahead)}" if ahead > 0 else f"{durations.rough(-ahead)} ago"

    return {
        "STATE": lambda m: m.state,
        "ID": lambda m: m.id or "?",
        "TRY": lambda m: str(m.attempt),
        "PUBLISHED": lambda m: relative(m.published_at),
        "SINCE": lambda m: relative(m.failed_at or m.claimed_at),
        "DUE": lambda m: relative(m.due_at),
        "LEASE ENDS": lambda m: relative(m.lease_until) or (m.receipt and "never"),
        "OWNER": lambda m: m.owner,
        "HANDLE": lambda m: m.receipt or m.entry,
        "REASON": lambda m: m.reason and brief(m.reason),
    }


def _table(
    chunks: Iterator[list[Message]], columns: dict[str, Callable[[Message], str | None]]
) -> None:
    """Nothing is cut, since people copy ids. The header comes again if the columns change."""
    widths: dict[str, int] = {}
    for chunk in chunks:
        rows = [{name: printable(cell(m) or "") for name, cell in columns.items()} for m in chunk]
        if any(row[name] and name not in widths for row in rows for name in columns):
            longest = {name: max(len(row[name]) for row in rows) for name in columns}
            widths = {name: min(40, max(len(name), n)) for name, n in longest.items() if n}
            handle = "RECEIPT" if chunk[0].receipt else "ENTRY"
            output.line(
                _row({name: handle if name == "HANDLE" else name for name in widths}, widths)
            )
        lines = [_row(row, widths) for row in rows]
        if chunk[0].encoding and chunk[0].payload is not None:
            shown = output.payload_as_json(chunk[0].encoding, chunk[0].payload)
            lines.append(f"  {chunk[0].encoding}: {shown}")
        output.write("\n".join(lines).encode() + b"\n")


def _row(cells: dict[str, str], widths: dict[str, int]) -> str:
    return "  ".join(cells[name].ljust(width) for name, width in widths.items()).rstrip()
