"""Prints a worker's events on stderr: in a fixed format for programs, and briefly for people."""

import json
import os
import threading
from collections.abc import Callable
from datetime import datetime
from time import monotonic
from typing import NamedTuple

from qctl.cli import output
from qctl.format import json_lines
from qctl.models import ProgressCallback
from qctl.text import escape_unprintable, format_count
from qctl.worker.consumer import FINAL_EVENTS
from qctl.worker.log import LogEvent

_MAX_ACK_LINES_PER_SECOND = 10  # on a terminal. Further acks are only counted


class EventPrinter(NamedTuple):
    """The callbacks for `Worker`."""

    on_event: Callable[[LogEvent], None]
    on_progress: ProgressCallback | None = None


def choose_log(has_several_queues: bool) -> EventPrinter:
    if output.as_json:
        return EventPrinter(_print_as_json)
    if not os.isatty(output.STDERR):
        return EventPrinter(_print_as_pairs)
    log = _TerminalLog(has_several_queues)
    return EventPrinter(log.on_event, log.on_progress)


def _redact(event: LogEvent) -> LogEvent:
    if "error" in event:
        event["error"] = output.redact_secrets(event["error"])
    return event


def _print_as_json(event: LogEvent) -> None:
    output.write_stderr(json_lines.json_line(_redact(event)))


def _print_as_pairs(event: LogEvent) -> None:
    prefix = f"{event.pop('time')} {event.pop('event')}"
    pairs = " ".join(f"{name}={_quote_if_needed(value)}" for name, value in _redact(event).items())
    output.write_stderr(f"{prefix} {escape_unprintable(pairs)}\n".encode())


def _quote_if_needed(value: object) -> str:
    text = str(value)
    if " " in text or '"' in text or "=" in text:
        return json.dumps(text, ensure_ascii=False)
    return text


class _TerminalLog:
    """Prints lines such as `14:02:11 [ 3/20] retrying welcome-42 (0.41s): exit 1`.

    The progress is part of each line. A bar would not survive, because jobs write to the same
    terminal.
    """

    def __init__(self, has_several_queues: bool) -> None:
        self._has_several_queues = has_several_queues
        self._lock = threading.Lock()  # a timer's thread prints too
        self._finished = 0
        self._total: int | None = None
        self._second_ends_at = 0.0
        self._ack_lines = 0  # in the current second
        self._unprinted_acks = 0

    def on_progress(self, finished: int, total: int | None) -> None:
        with self._lock:
            is_first = self._total is None
            self._total = total
            if is_first and total:
                self._print(datetime.now(), f"{format_count(total, 'message')} to run")

    def on_event(self, event: LogEvent) -> None:
        name = event["event"]
        if name == "started":
            return
        with self._lock:
            if name == "acked" and not self._may_print_ack():
                self._finished += 1
                self._unprinted_acks += 1
                return
            self._print_ack_count()
            self._finished += name in FINAL_EVENTS
            self._print(datetime.fromisoformat(event["time"]), self._describe(_redact(event)))

    def _may_print_ack(self) -> bool:
        """Count an ack. After a second with too many acks, the next second lists no ack at all."""
        now = monotonic()
        if now >= self._second_ends_at:
            had_too_many = self._ack_lines > _MAX_ACK_LINES_PER_SECOND
            is_flood = had_too_many and now < self._second_ends_at + 1
            self._ack_lines = _MAX_ACK_LINES_PER_SECOND if is_flood else 0
            self._second_ends_at = now + 1
        self._ack_lines += 1
        if self._ack_lines == _MAX_ACK_LINES_PER_SECOND + 1:
            timer = threading.Timer(self._second_ends_at - now, self._on_second_over)
            timer.daemon = True
            timer.start()
        return self._ack_lines <= _MAX_ACK_LINES_PER_SECOND

    def _on_second_over(self) -> None:
        with self._lock:
            self._print_ack_count()

    def _print_ack_count(self) -> None:
        if self._unprinted_acks:
            self._print(datetime.now(), f"acked {self._unprinted_acks:,} more")
            self._unprinted_acks = 0

    def _describe(self, event: LogEvent) -> str:
        del event["time"]
        name = event.pop("event")
        words = [name]
        queue = event.pop("queue")
        is_about_a_queue = name not in ("stopping", "stopped")
        if name in ("ready", "absent") or (self._has_several_queues and is_about_a_queue):
            words.append(queue)
        if "id" in event:
            words.append(event.pop("id"))
        if event.get("attempt") == 1:
            del event["attempt"]
        explanation = event.pop("reason", None) or event.pop("error", None)
        details = [_describe_field(field, value) for field, value in event.items()]
        if name == "stopped":
            explanation = ", ".join(details)
        elif details:
            words.append(f"({', '.join(details)})")
        return " ".join(words) + (f": {explanation}" if explanation else "")

    def _print(self, time: datetime, text: str) -> None:
        progress = ""
        if self._total or (self._total == 0 and self._finished):
            total = f"{max(self._total, self._finished):,}"
            progress = f"[{self._finished:>{len(total)},}/{total}] "
        line = f"{time.astimezone():%H:%M:%S} {progress}{escape_unprintable(text)}\n"
        output.write_stderr(line.encode())


def _describe_field(name: str, value: object) -> str:
    label = name.replace("_", " ")
    if name == "seconds":
        return f"{value:.2f}s"
    if name in ("delay", "lease"):
        return f"{label} {value:g}s"
    if value is True:
        return label
    if name in ("attempt", "concurrency", "key", "limit", "pid", "signal"):
        return f"{label} {value}"
    return f"{value:,}" if name == "count" else f"{value:,} {label}"
