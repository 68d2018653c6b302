"""Formats schedules: as the result of a change, and as rows of a table."""

from dataclasses import asdict
from datetime import datetime
from zoneinfo import ZoneInfo

from qctl.cli import output
from qctl.cli.render.listing import relative_time, time_ago
from qctl.input.durations import format_exact
from qctl.ops.schedule import Schedule, ScheduleChange, describe_timing
from qctl.text import escape_unprintable


def _format_time(time: datetime, schedule: Schedule) -> str:
    """Format a time in the schedule's own zone."""
    zone = ZoneInfo("UTC" if schedule.error else schedule.tz or "UTC")
    return f"{time.astimezone(zone):%a %F %T %Z}"


def _describe(schedule: Schedule) -> str:
    """Describe when the schedule runs, and the options that differ from their defaults."""
    parts = [describe_timing(schedule)]
    if schedule.jitter:
        parts.append(f"jitter {format_exact(schedule.jitter)}")
    if schedule.missed in ("skip", "all"):
        parts.append(f"missed {schedule.missed}")
    if schedule.overlap == "allow":
        parts.append("overlap allow")
    return ", ".join(parts)


def print_change(change: ScheduleChange) -> None:
    status, schedule, changed = change
    output.result(
        {"status": status, **asdict(schedule), "changed": changed},
        f"{status} {schedule.name}: {_describe(schedule)}",
    )
    if not output.as_json:
        if changed:
            output.line(f"  changed: {', '.join(changed)}")
        for time in schedule.next_times:
            output.line(f"  next: {_format_time(time, schedule)}")


def schedule_cells(schedule: Schedule, now: datetime) -> dict[str, str]:
    if schedule.error:
        next_time = f"never: {schedule.error}"
    elif schedule.next_times:
        first = schedule.next_times[0]
        prefix = "overdue, " if schedule.overdue else ""
        next_time = f"{_format_time(first, schedule)} ({prefix}{relative_time(first, now)})"
    else:
        next_time = "paused"
    row = {
        "QUEUE": schedule.queue,
        "NAME": schedule.name,
        "WHEN": _describe(schedule),
        "LAST": time_ago(schedule.last_at, now) or "-",
        "OUTCOME": schedule.last_outcome or "-",
        "LAST SKIP": time_ago(schedule.skipped_at, now) or "",
        "NEXT": next_time,
    }
    return {heading: escape_unprintable(cell) for heading, cell in row.items()}
