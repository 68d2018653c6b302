"""Failures, counted by the pattern of their reason."""

from collections.abc import Sequence
from datetime import datetime

from qctl.cli import output
from qctl.cli.render.listing import ago
from qctl.storage.listing import ReasonGroup


def show(groups: Sequence[tuple[str, ReasonGroup]], now: datetime, with_queue: bool) -> None:
    """A pattern ends its line, so that it is easy to copy into --reason."""
    for queue, group in groups:
        pattern, count = group
        record = {"queue": queue, "reason": pattern, "count": count, "example": group.example}
        output.result(
            record | {"first_at": group.first_at, "last_at": group.last_at},
            f"{count:>9,}  {f'{queue}: ' * with_queue}{pattern}",
        )
        for said in () if output.as_json else details(group, now):
            output.line(f"{'':13}{said}")


def details(group: ReasonGroup, now: datetime) -> list[str]:
    said = [f"example: {group.example}"] if group.example not in ("", group[0]) else []
    first, last = ago(group.first_at, now), ago(group.last_at, now)
    if first:
        said.append(first if first == last else f"first {first}, last {last}")
    return said
