"""One row of top's table, and helpers that build its cells and details."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from rich.text import Text

from qctl.cli import global_options
from qctl.cli.render import table
from qctl.cli.top.actions import Actions
from qctl.health.overview import QueueHealth
from qctl.text import escape_unprintable

if TYPE_CHECKING:
    from qctl.cli.top.pages import TopPage


@dataclass
class TableRow:
    """One row. Its callbacks run only when the cursor is on the row, so they cost nothing else."""

    identity: object  # stays equal across refreshes, so that the cursor can follow the row
    cells: dict[str, Text]  # by heading
    sort_values: Mapping[str, float | None] = field(default_factory=dict)  # for numeric columns
    details: Callable[[], Sequence[Text]] = tuple  # the lines of the panel below the table
    actions: Callable[[], Actions] = dict
    child_page: Callable[[], TopPage] | None = None  # the page that Enter opens
    payload_page: Callable[[], TopPage] | None = None  # the page that v opens


def safe_text(text: str | None, style: str = "") -> Text:
    """Make untrusted text safe to show: control characters are escaped, and markup is ignored."""
    return Text(escape_unprintable(text or ""), style)


def seconds_between(time: datetime | None, now: datetime) -> float | None:
    return abs(now - time).total_seconds() if time else None


def fixed_details(*lines: str | None) -> Callable[[], list[Text]]:
    """Build a `TableRow.details` callback that shows the non-empty lines."""
    return lambda: [safe_text(line) for line in lines if line]


def finding_details(title: str, queue: QueueHealth, *extra_lines: str) -> list[Text]:
    """Build a queue's details: its title, its problems, the `extra_lines`, and then its notes."""
    problems: list[Text] = []
    notes: list[Text] = []
    for finding in queue.findings:
        section = problems if finding.is_problem else notes
        server = "" if finding in queue.queue_findings else f"{finding.subject}: "
        style = table.MARK_BY_LEVEL[finding.level].style
        section.append(safe_text(f"{finding.level}: {server}{finding.text}", style))
        if finding.fix:
            section.append(
                safe_text(f"  {global_options.with_connection_flags(finding.fix)}", "cyan")
            )
    extras = [safe_text(line) for line in extra_lines if line]
    return [safe_text(title, "bold"), *problems, *extras, *notes]
