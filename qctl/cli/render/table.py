"""The table of queues, with what is wrong under it."""

import os
from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from qctl.cli import output, settings
from qctl.input import durations
from qctl.monitor.health import Finding
from qctl.monitor.overview import Overview
from qctl.text import printable

_MARKS = {"problem": ("!", "bold red"), "note": ("-", "yellow"), "ok": ("+", "green")}


def console() -> Console:
    """In a pipe nothing is folded, so that grep finds whole names."""
    return Console(width=None if os.isatty(1) or "COLUMNS" in os.environ else 1000, highlight=False)


def draw(*parts: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part, soft_wrap=isinstance(part, Text))
    output.write("".join(f"{row.rstrip()}\n" for row in captured.get().splitlines()).encode())


def amount(count: float, style: str = "") -> Text:
    """At most six characters."""
    if not count:
        return Text("0", "dim")
    if count < 100_000:
        return Text(f"{count:,.0f}", style)
    size, unit = (
        (1e3, "k") if count < 999_500 else (1e6, "M") if count < 999_500_000 else (1e9, "G")
    )
    return Text(f"{count / size:.3g}{unit}", style)


def new_table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold", collapse_padding=True)
    table.add_column("  QUEUE", overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def name_cell(view: Overview) -> Text:
    levels = {finding.level for finding in view.findings}
    mark, style = _MARKS["problem"] if view.error or "problem" in levels else (" ", "")
    paused = " (paused)" if view.summary and view.summary.paused else ""
    return Text.assemble((f"{mark} {printable(view.name)}", style), (paused, "yellow"))


def age_cell(seconds: float | None) -> Text:
    return Text("-", "dim") if seconds is None else Text(durations.rough(seconds))


def show(views: Sequence[Overview]) -> None:
    table = new_table("PENDING", "OLDEST", "DELAYED", "CLAIMED", "EXPIRED", "FAILED", "QUARANT.")
    php = new_table("PROCESSING", "FAILED", "DEAD", "POISON")
    php.columns[0].header = "  HELD BY PHP WORKERS"
    for view in views:
        if not (counts := view.summary):
            table.add_row(name_cell(view), Text("error", "red"))
            continue
        table.add_row(
            name_cell(view),
            amount(counts.pending),
            age_cell(counts.oldest_pending_seconds),
            amount(counts.delayed),
            amount(counts.claimed),
            amount(counts.expired, "bold red"),
            amount(counts.failed, "yellow"),
            amount(counts.quarantined, "bold red"),
        )
        if view.utopia and view.utopia.total:
            php.add_row(name_cell(view), *(amount(n, "yellow") for n in view.utopia.lists.values()))
    found = [finding for view in views for finding in view.findings]
    parts: list[RenderableType] = [table, "", php] if php.rows else [table]
    draw(*parts, *([""] if found else []), *findings(found))


def findings(found: Sequence[Finding]) -> list[RenderableType]:
    """Each finding, wrapped, and under it its fix. A command is left whole, for copying."""
    parts: list[RenderableType] = []
    for finding in found:
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True)
        row.add_column(overflow="fold")
        said = Text.assemble((printable(finding.subject), "bold"), f": {printable(finding.text)}")
        row.add_row(Text(*_MARKS[finding.level]), said)
        parts.append(row)
        if finding.fix.startswith("qctl "):
            parts.append(Text(f"    {printable(settings.aimed(finding.fix))}", "cyan"))
        elif finding.fix:
            parts.append(Padding(Text(printable(finding.fix), "cyan"), (0, 0, 0, 4), expand=False))
    return parts
