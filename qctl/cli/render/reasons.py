"""Prints failures, grouped by the pattern of their reason."""

from collections.abc import Sequence
from datetime import datetime

from qctl.cli import output
from qctl.cli.render.listing import time_ago
from qctl.storage.listing import ReasonGroup

_DETAIL_INDENT = " " * 13  # two columns deeper than the pattern


def show(groups: Sequence[tuple[str, ReasonGroup]], now: datetime, with_queue: bool) -> None:
    """Print each pair of a queue's name and a group.

    The pattern comes last on its line, so that it is easy to copy into --reason.
    """
    for queue, group in groups:
        pattern, count = group
        record = {
            "queue": queue,
            "reason": pattern,
            "count": count,
            "example": group.example,
            "first_at": group.first_at,
            "last_at": group.last_at,
        }
        prefix = f"{queue}: " if with_queue else ""
        output.result(record, f"{count:>9,}  {prefix}{pattern}")
        if not output.as_json:
            for detail in detail_lines(group, now):
                output.line(_DETAIL_INDENT + detail)


def detail_lines(group: ReasonGroup, now: datetime) -> list[str]:
    """Return an example, if it differs from the pattern, and when the failures happened."""
    pattern, _ = group
    lines = []
    if group.example and group.example != pattern:
        lines.append(f"example: {group.example}")
    first = time_ago(group.first_at, now)
    last = time_ago(group.last_at, now)
    if first:
        lines.append(first if first == last else f"first {first}, last {last}")
    return lines
