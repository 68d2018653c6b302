"""The table of queues, with what is wrong under it."""

import os
from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from qctl.cli import global_options, output
from qctl.cli.render import activity
from qctl.health.finding import Finding, worst_first
from qctl.health.overview import Judged, Overview
from qctl.input import durations
from qctl.text import printable

MARKS = {
    "critical": ("!", "bold red"),
    "unknown": ("?", "bold magenta"),
    "warning": ("!", "bold yellow"),
    "note": ("-", "dim"),
    "ok": ("+", "green"),
}
_MOST_ROWS = 12  # on a screen, unless more queues have a problem
_STYLES = {"EXPIRED": "bold red", "FAILED": "yellow", "QUARANT.": "bold red"}
_DISPENSABLE = ("QUARANT.", "EXPIRED", "DELAYED", "FAILED")

Cells = dict[str, Text]  # by heading


def _is_for_a_screen() -> bool:
    """In a pipe nothing is folded, so that grep finds every name whole."""
    return os.isatty(1) or "COLUMNS" in os.environ


def console() -> Console:
    return Console(width=None if _is_for_a_screen() else 1000, highlight=False)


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


def grid(title: str, rows: Sequence[tuple[Text, Cells]]) -> list[RenderableType]:
    """A name is never cut. For room, columns of zeros go, and then it gets a line of its own."""
    headings = list(dict.fromkeys(heading for _, cells in rows for heading in cells))
    rows = [(Text(f"  {title}", "bold"), {name: Text(name, "bold") for name in headings}), *rows]
    widths = {h: max(cells[h].cell_len for _, cells in rows if h in cells) for h in headings}
    lengths, screen = [name.cell_len for name, _ in rows], console().width

    def room() -> int:
        return screen - sum(width + 1 for width in widths.values())

    for heading in _DISPENSABLE:
        is_empty = all(cells[heading].plain == "0" for _, cells in rows[1:] if heading in cells)
        if is_empty and max(lengths) > room():
            widths.pop(heading, None)
    if max(lengths) > room():
        widths.pop("TREND", None)
    first = max((length for length in lengths if length <= room()), default=0)
    lines: list[RenderableType] = []
    for name, cells in rows:
        lines += [name] if name.cell_len > first else []
        line = Text() if name.cell_len > first else Text.assemble(name)
        line.pad_right(first - line.cell_len)
        for heading, width in widths.items():
            cell = cells.get(heading, Text())
            line.append(" " * (1 + width - cell.cell_len)).append_text(cell)
        lines.append(line)
    return lines


def folded(
    views: Sequence[Overview], unfolded: bool
) -> tuple[list[Overview], list[RenderableType]]:
    """The queues that get a row, with the troubled first, and a line on the rest."""
    ranked = sorted(views, key=lambda view: view.urgency)
    count = max(_MOST_ROWS, sum(view.has_problem for view in ranked))
    if unfolded or not _is_for_a_screen() or len(ranked) <= count + 1:
        return ranked, []
    rest = [view.summary for view in ranked[count:] if view.summary]
    said = (
        f"{len(rest):,} more with no problem: {sum(each.pending for each in rest):,} pending, "
        f"{sum(each.failed for each in rest):,} failed. --all shows them"
    )
    return ranked[:count], [Text(f"  {said}", "dim")]


def abridged(found: Sequence[Finding], unfolded: bool) -> list[RenderableType]:
    """The findings, the worst first. Of those that many queues share, only the first few."""
    found = worst_first(found)
    if unfolded or not _is_for_a_screen():
        return findings(found)
    kinds: defaultdict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in found:
        kinds[finding.level, finding.topic].append(finding)
    parts: list[RenderableType] = []
    for (level, topic), alike in kinds.items():
        most = 1 if level == "note" else 3
        parts += findings(alike[:most] if len(alike) > 4 else alike)
        if len(alike) > 4:
            said = f" {topic}: also in {len(alike) - most:,} more queues. --all shows them"
            parts.append(Text.assemble(MARKS[level], said))
    return parts


def mark_of(queue: Judged) -> tuple[str, str]:
    """The mark and the style of a queue's name."""
    return MARKS[queue.queue_findings[0].level] if queue.has_problem else (" ", "")


def name_cell(view: Overview) -> Text:
    mark, style = mark_of(view)
    counts = view.summary
    why = counts and ("paused" if counts.paused else "limited" * bool(counts.limited_by))
    return Text.assemble(
        (f"{mark} {printable(view.name)}", style), (f" ({why})" if why else "", "yellow")
    )


def age_cell(seconds: float | None) -> Text:
    return Text("-", "dim") if seconds is None else Text(durations.rough(seconds))


def show(views: Sequence[Overview], unfolded: bool) -> None:
    shown, rest = folded(views, unfolded)
    parts = [*grid("QUEUE", [(name_cell(view), _counts(view)) for view in shown]), *rest]
    if php := [
        (name_cell(view), {n.upper(): amount(c, "yellow") for n, c in view.utopia.states.items()})
        for view in shown
        if view.utopia and view.utopia.total
    ]:
        parts += ["", *grid("HELD BY PHP WORKERS", php)]
    if lately := [line for view in shown for line in _activity(view, is_alone=len(views) == 1)]:
        parts += ["", *lately]
    ranked = sorted((view for view in views if not view.error), key=lambda view: view.urgency)
    found = [finding for view in ranked for finding in view.findings]
    draw(*parts, *([""] if found else []), *abridged(found, unfolded))


def _activity(view: Overview, is_alone: bool) -> list[RenderableType]:
    """Among many queues, only the pace of a backlog and where a queue hands on to."""
    has_backlog = view.summary and view.summary.pending
    lines = (
        activity.lines(view)
        if is_alone
        else [activity.pace(view) * bool(has_backlog), activity.route(view)]
    )
    return [
        Padding(Text(printable(f"{view.name}: {line}")), (0, 0, 0, 2), expand=False)
        for line in lines
        if line
    ]


def cell(heading: str, value: float | None) -> Text:
    return age_cell(value) if heading == "OLDEST" else amount(value or 0, _STYLES.get(heading, ""))


def _counts(view: Overview) -> Cells:
    if not (counts := view.summary):
        return {"PENDING": Text("error", "red")}
    values = {
        "PENDING": counts.pending,
        "OLDEST": view.totals["age"] if counts.runnable else None,
        "DELAYED": counts.delayed,
        "CLAIMED": counts.claimed,
        "EXPIRED": counts.expired,
        "FAILED": counts.failed,
        "QUARANT.": counts.quarantined,
        "WORKERS": counts.workers,
    }
    return {heading: cell(heading, value) for heading, value in values.items()}


def findings(found: Sequence[Finding]) -> list[RenderableType]:
    """Each finding, wrapped, and under it its fix. A command is left whole, for copying."""
    parts: list[RenderableType] = []
    for finding in found:
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True)
        row.add_column(overflow="fold")
        said = Text.assemble((printable(finding.subject), "bold"), f": {printable(finding.text)}")
        if finding.is_problem:  # the level must not be a matter of colour alone
            said.append(f" ({finding.level})", MARKS[finding.level][1])
        row.add_row(Text(*MARKS[finding.level]), said)
        parts.append(row)
        if finding.fix.startswith("qctl "):
            parts.append(Text(f"    {printable(global_options.aimed(finding.fix))}", "cyan"))
        elif finding.fix:
            parts.append(Padding(Text(printable(finding.fix), "cyan"), (0, 0, 0, 4), expand=False))
    return parts
