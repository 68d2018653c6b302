"""Formats one message's status and the journal's events, as JSON records and as text."""

from binascii import b2a_base64
from dataclasses import asdict
from datetime import datetime
from typing import Any

from qctl.cli import global_options
from qctl.cli.render import listing
from qctl.format import reasons
from qctl.format.entry import Message
from qctl.ops.status import MessageStatus
from qctl.storage.journal import JournalEvent
from qctl.text import format_bytes, shell_quote

_OUTCOME_FIELDS = (
    "queue",
    "id",
    "state",
    "attempt",
    "owner",
    "reason",
    "published_at",
    "ended_at",
    "purged",
    "moved_to",
)


def outcome_record(status: MessageStatus) -> dict[str, Any]:
    """Build the JSON record that `wait` prints: the message's state and its result."""
    record = {name: getattr(status, name) for name in _OUTCOME_FIELDS}
    record["result"], record["result_encoding"] = _encode_result(status.result)
    record["truncated"] = status.truncated
    if status.result_error:
        record["result_error"] = status.result_error
    return record


def _encode_result(result: bytes | None) -> tuple[str | None, str | None]:
    """Return the result as a string for JSON, and the name of its encoding."""
    if result is None:
        return None, None
    try:
        return result.decode(), "text"
    except UnicodeDecodeError:
        return b2a_base64(result, newline=False).decode(), "base64"


def status_record(status: MessageStatus, now: datetime) -> dict[str, Any]:
    """Build the JSON record that `status` prints: the outcome, the live message and its events."""
    record = outcome_record(status)
    if status.message:
        for name, value in listing.message_record(status.message, now).items():
            record.setdefault(name, value)
    events = [asdict(event) for event in status.events]
    return record | {"tracked": status.tracked, "events": events, "trimmed": status.trimmed}


def format_event(event: JournalEvent, with_queue_and_id: bool = True) -> str:
    words = [event.queue, event.id] if with_queue_and_id else []
    if event.attempt:
        words.append(f"attempt {event.attempt}")
    if event.owner:
        words.append(f"by {event.owner}")
    details = " ".join(word for word in words if word)
    if event.reason:
        details = f"{details}: {reasons.summary(event.reason)}".removeprefix(": ")
    return f"{event.time:%Y-%m-%dT%H:%M:%SZ} {event.event:<11} {details}"


def format_status(status: MessageStatus, now: datetime) -> list[str]:
    """Format a status as a headline, then labelled fields, then the message's events."""
    headline = f"{status.queue} {status.id}: {status.state}"
    if status.state == "gone":
        if status.moved_to:
            headline += f": moved to {status.moved_to}"
        else:
            headline += ": it has left the queue, and how it ended is not known"

    fields = {
        "published": listing.relative_time(status.published_at, now),
        "attempt": str(status.attempt) if status.attempt else None,
        "owner": status.owner,
        "ended": listing.relative_time(status.ended_at, now),
    }
    if status.message:
        fields |= _live_message_fields(status.queue, status.message, now)
    if status.result is not None or status.result_error:
        fields["result"] = status.result_error or format_bytes(len(status.result or b""))

    text = [headline]
    text += [_field_line(label, value) for label, value in fields.items() if value]
    if status.reason and not status.moved_to:
        first_line, *other_lines = status.reason.splitlines()
        text.append(_field_line("reason", first_line))
        text += [_field_line("", other_line) for other_line in other_lines]
    if status.events or status.trimmed:
        text.append("")
    if status.trimmed:
        text.append("(the journal was trimmed, so events may be missing)")
    text += [format_event(event, with_queue_and_id=False) for event in status.events]
    return text


def _live_message_fields(queue: str, message: Message, now: datetime) -> dict[str, str | None]:
    """Return the fields that only a message that is still in the queue has, by label."""
    cells = listing.message_cells(message, now)
    fields = {
        "claimed": cells["SINCE"] if message.receipt else None,
        "due": cells["DUE"],
        "lease ends": cells["LEASE ENDS"],
        "progress": cells["PROGRESS"],
        "replaced": "yes: the new payload runs after this claim" if message.replaced else None,
        "key": cells["KEY"],
    }
    if message.behind and message.key:
        flags = f"--key {shell_quote(message.key)}"
        fields["waits for"] = global_options.suggest_command("inspect", queue, flags)
    if message.state.startswith("utopia-"):
        fields["taken by"] = "PHP workers"
    return fields


def _field_line(label: str, value: str) -> str:
    return f"  {label:<10} {value}"
