"""Draws the table of queues, with the findings below it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from qctl.cli import global_options, output
from qctl.cli.render import activity
from qctl.health.finding import Finding, worst_first
from qctl.health.overview import Overview, QueueHealth
from qctl.input import durations
from qctl.text import escape_unprintable


class LevelMark(NamedTuple):
    symbol: str
    style: str


MARK_BY_LEVEL = {
    "critical": LevelMark("!", "bold red"),
    "unknown": LevelMark("?", "bold magenta"),
    "warning": LevelMark("!", "bold yellow"),
    "note": LevelMark("-", "dim"),
    "ok": LevelMark("+", "green"),
}
_NO_MARK = LevelMark(" ", "")

_STDOUT = 1
_PIPE_WIDTH = 1000  # wide enough that nothing wraps
_MAX_SCREEN_ROWS = 12  # but every queue with a problem gets a row
# On a screen, a longer run of findings with the same level and topic is cut to its first few.
_MAX_SIMILAR_FINDINGS = 4
_NOTES_KEPT = 1
_PROBLEMS_KEPT = 3
_STYLE_BY_HEADING = {"EXPIRED": "bold red", "FAILED": "yellow", "QUARANT.": "bold red"}
_DROPPABLE_IF_ZERO = ("QUARANT.", "EXPIRED", "DELAYED", "FAILED")  # in the order of dropping

CellsByHeading = dict[str, Text]
GridRow = tuple[Text, CellsByHeading]  # a name, and the cells to its right


def _is_screen() -> bool:
    """Whether to fit a screen. In a pipe nothing is wrapped or left out, so that grep works."""
    return os.isatty(_STDOUT) or "COLUMNS" in os.environ


def make_console() -> Console:
    return Console(width=None if _is_screen() else _PIPE_WIDTH, highlight=False)


def draw(*parts: RenderableType) -> None:
    """Print Rich renderables through `output`. A plain `Text` is never wrapped."""
    console = make_console()
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text))
    output.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()).encode())


def count_cell(count: float, style: str = "") -> Text:
    """Format a count in at most six characters."""
    if not count:
        return Text("0", "dim")
    if count < 100_000:
        return Text(f"{count:,.0f}", style)
    # With three digits, 999,500 would round to "1e+03k", so the next unit starts there.
    if count < 999_500:
        return Text(f"{count / 1e3:.3g}k", style)
    if count < 999_500_000:
        return Text(f"{count / 1e6:.3g}M", style)
    return Text(f"{count / 1e9:.3g}G", style)


def age_cell(seconds: float | None) -> Text:
    return Text("-", "dim") if seconds is None else Text(durations.format_rough(seconds))


def figure_cell(heading: str, value: float | None) -> Text:
    """Format a value for the column `heading` of the table of queues."""
    if heading == "OLDEST":
        return age_cell(value)
    return count_cell(value or 0, _STYLE_BY_HEADING.get(heading, ""))


def error_cells() -> CellsByHeading:
    """Return the cells of a queue that cannot be read."""
    return {"PENDING": Text("error", "red")}


def problem_mark(queue: QueueHealth) -> LevelMark:
    """Return the mark of the queue's worst problem, or a blank mark if it has no problem."""
    return MARK_BY_LEVEL[queue.queue_findings[0].level] if queue.has_problem else _NO_MARK


def name_cell(queue: Overview) -> Text:
    mark = problem_mark(queue)
    suffix = ""
    if queue.summary and queue.summary.paused:
        suffix = " (paused)"
    elif queue.summary and queue.summary.limited_by:
        suffix = " (limited)"
    return Text.assemble(
        (f"{mark.symbol} {escape_unprintable(queue.name)}", mark.style), (suffix, "yellow")
    )


def layout_grid(title: str, rows: Sequence[GridRow]) -> list[RenderableType]:
    """Lay out a header and rows as lines, with names on the left and right-aligned cells.

    A name is never cut. If the longest name does not fit, columns of zeros are dropped, and then
    TREND. A name that still does not fit gets a line of its own, above its cells.
    """
    widths: dict[str, int] = {}
    for _, cells in rows:
        for heading, cell in cells.items():
            widths[heading] = max(widths.get(heading, len(heading)), cell.cell_len)
    header = Text(f"  {title}", "bold"), {heading: Text(heading, "bold") for heading in widths}
    all_rows = [header, *rows]
    name_lengths = [name.cell_len for name, _ in all_rows]
    screen_width = make_console().width

    def room_for_names() -> int:
        return screen_width - sum(width + 1 for width in widths.values())

    for heading in _DROPPABLE_IF_ZERO:
        is_all_zero = all(cells[heading].plain == "0" for _, cells in rows if heading in cells)
        if is_all_zero and max(name_lengths) > room_for_names():
            widths.pop(heading, None)
    if max(name_lengths) > room_for_names():
        widths.pop("TREND", None)
    name_width = max((length for length in name_lengths if length <= room_for_names()), default=0)

    lines: list[RenderableType] = []
    for name, cells in all_rows:
        if name.cell_len > name_width:
            lines.append(name)
            line = Text()
        else:
            line = Text.assemble(name)
        line.pad_right(name_width - line.cell_len)
        for heading, width in widths.items():
            cell = cells.get(heading, Text())
            line.append(" " * (1 + width - cell.cell_len))
            line.append_text(cell)
        lines.append(line)
    return lines


def select_rows(
    queues: Sequence[Overview], show_all: bool
) -> tuple[list[Overview], list[RenderableType]]:
    """Return the queues that get a row, the most urgent first, and a footer on the others."""
    ranked = sorted(queues, key=lambda queue: queue.urgency)
    problem_count = sum(1 for queue in ranked if queue.has_problem)
    row_count = max(_MAX_SCREEN_ROWS, problem_count)
    # The footer takes a line itself, so hiding a single queue would save nothing.
    if show_all or not _is_screen() or len(ranked) <= row_count + 1:
        return ranked, []
    hidden = [queue.summary for queue in ranked[row_count:] if queue.summary]
    pending = sum(summary.pending for summary in hidden)
    failed = sum(summary.failed for summary in hidden)
    footer = (
        f"  {len(hidden):,} more with no problem: {pending:,} pending, {failed:,} failed. "
        "--all shows them"
    )
    return ranked[:row_count], [Text(footer, "dim")]


def show(queues: Sequence[Overview], show_all: bool) -> None:
    """Print the output of `qctl inspect`: counts, jobs of PHP workers, activity and findings."""
    shown, footer = select_rows(queues, show_all)
    parts = layout_grid("QUEUE", [(name_cell(queue), _summary_cells(queue)) for queue in shown])
    parts += footer

    php_rows = []
    for queue in shown:
        if queue.utopia and queue.utopia.total:
            states = queue.utopia.states.items()
            cells = {state.upper(): count_cell(count, "yellow") for state, count in states}
            php_rows.append((name_cell(queue), cells))
    if php_rows:
        parts += ["", *layout_grid("TAKEN BY PHP WORKERS", php_rows)]

    in_detail = len(queues) == 1
    if activity_lines := [line for queue in shown for line in _activity_lines(queue, in_detail)]:
        parts += ["", *activity_lines]

    readable = [queue for queue in queues if not queue.error]
    readable.sort(key=lambda queue: queue.urgency)
    if all_findings := [finding for queue in readable for finding in queue.findings]:
        parts += ["", *render_abridged_findings(all_findings, show_all)]
    draw(*parts)


def _summary_cells(queue: Overview) -> CellsByHeading:
    if not (summary := queue.summary):
        return error_cells()
    values = {
        "PENDING": summary.pending,
        "OLDEST": queue.totals["age"] if summary.runnable else None,
        "DELAYED": summary.delayed,
        "CLAIMED": summary.claimed,
        "EXPIRED": summary.expired,
        "FAILED": summary.failed,
        "QUARANT.": summary.quarantined,
        "WORKERS": summary.workers,
    }
    return {heading: figure_cell(heading, value) for heading, value in values.items()}


def _activity_lines(queue: Overview, in_detail: bool) -> list[RenderableType]:
    """Without `in_detail`, show only the hand-ons, and the rates of a queue with a backlog."""
    if in_detail:
        lines = activity.describe_all(queue)
    elif queue.summary and queue.summary.pending:
        lines = [activity.describe_rates(queue), activity.describe_hand_ons(queue)]
    else:
        lines = [activity.describe_hand_ons(queue)]
    return [
        Padding.indent(Text(escape_unprintable(f"{queue.name}: {line}")), 2)
        for line in lines
        if line
    ]


def render_abridged_findings(
    all_findings: Sequence[Finding], show_all: bool
) -> list[RenderableType]:
    """Render findings, the worst first. On a screen, shorten long runs of similar findings."""
    ranked = worst_first(all_findings)
    if show_all or not _is_screen():
        return render_findings(ranked)
    groups: defaultdict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in ranked:
        groups[finding.level, finding.topic].append(finding)
    parts: list[RenderableType] = []
    for (level, topic), group in groups.items():
        if len(group) <= _MAX_SIMILAR_FINDINGS:
            parts += render_findings(group)
            continue
        kept = _NOTES_KEPT if level == "note" else _PROBLEMS_KEPT
        parts += render_findings(group[:kept])
        remainder = f" {topic}: also in {len(group) - kept:,} more queues. --all shows them"
        parts.append(Text.assemble(MARK_BY_LEVEL[level], remainder))
    return parts


def render_findings(all_findings: Sequence[Finding]) -> list[RenderableType]:
    """Render each finding as wrapped text, with its fix below it."""
    parts: list[RenderableType] = []
    for finding in all_findings:
        mark = MARK_BY_LEVEL[finding.level]
        text = Text.assemble(
            (escape_unprintable(finding.subject), "bold"), f": {escape_unprintable(finding.text)}"
        )
        if finding.is_problem:  # colour alone must not be what shows the level
            text.append(f" ({finding.level})", mark.style)
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True)
        row.add_column(overflow="fold")
        row.add_row(Text(mark.symbol, mark.style), text)
        parts.append(row)
        if finding.fix.startswith("qctl "):  # a command is not wrapped, so that it can be copied
            parts.append(
                Text(
                    f"    {escape_unprintable(global_options.with_connection_flags(finding.fix))}",
                    "cyan",
                )
            )
        elif finding.fix:
            parts.append(Padding.indent(Text(escape_unprintable(finding.fix), "cyan"), 4))
    return parts
