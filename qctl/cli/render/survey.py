"""Prints a survey's table of queues, and its listing of stuck or failed jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from qctl.cli import output
from qctl.cli.render import findings, listing, table
from qctl.foreign.system import describe_age_rule
from qctl.format import json_lines
from qctl.health.finding import worst_first
from qctl.health.survey import SurveyedQueue
from qctl.input import durations
from qctl.ops.stuck import StuckJob
from qctl.text import escape_unprintable

# The fields of `SurveyedQueue` that are columns of the table.
_COUNT_FIELDS = ("pending", "delayed", "held", "stuck", "failed", "workers")
_STYLE_BY_FIELD = {"stuck": "bold red", "failed": "yellow"}
_JSON_FIELDS = (
    "system",
    "prefix",
    "queue",
    "group",
    *_COUNT_FIELDS,
    "doubtful",
    "oldest_pending_seconds",
    "oldest_held_seconds",
    "older_than_seconds",
    "unsupported",
)
_NOT_STORED = "-"


def _queue_record(queue: SurveyedQueue) -> dict[str, Any]:
    record = {name: getattr(queue, name) for name in _JSON_FIELDS}
    record["findings"] = findings.finding_records(queue.findings)
    if queue.error:
        record["error"] = queue.error.cause
    return record


def name_cell(queue: SurveyedQueue) -> Text:
    mark = table.problem_mark(queue)
    return Text(f"{mark.symbol} {escape_unprintable(queue.title)}", mark.style)


def field_cell(queue: SurveyedQueue, field: str) -> Text:
    """Format a count. "?" means that the count is unknown, and "-" that it is not stored."""
    count = getattr(queue, field)
    if count is not None:
        return table.count_cell(count, _STYLE_BY_FIELD.get(field, ""))
    if not queue.is_judged:
        return Text("?", "dim")
    is_unreadable = queue.held is None
    return Text("?", "red") if is_unreadable else Text(_NOT_STORED, "dim")


def show(queues: Sequence[SurveyedQueue]) -> None:
    if output.as_json:
        output.write(b"".join(json_lines.json_line(_queue_record(queue)) for queue in queues))
    elif queues:
        _show_table(queues)


def _show_table(queues: Sequence[SurveyedQueue]) -> None:
    problems_first = sorted(queues, key=lambda queue: not queue.has_problem)
    rows = [
        (name_cell(queue), {field.upper(): field_cell(queue, field) for field in _COUNT_FIELDS})
        for queue in problems_first
    ]
    legend = []
    if any(cell.plain == _NOT_STORED for _, cells in rows for cell in cells.values()):
        legend.append("a dash means that the queue's system does not store that figure")
    stuck_ages = {age for queue in queues if (age := queue.older_than_seconds) is not None}
    legend += [describe_age_rule(age) for age in stuck_ages]

    parts: list[RenderableType] = table.layout_grid("QUEUE", rows)
    parts += [Text(f"  {line}", "dim") for line in legend]
    readable = [queue for queue in problems_first if not queue.error]
    if all_findings := worst_first(finding for queue in readable for finding in queue.findings):
        parts += ["", *table.render_findings(all_findings)]
    table.draw(*parts)


def job_cells(job: StuckJob) -> dict[str, str]:
    cells = {
        "SYSTEM": job.system,
        "PREFIX": job.prefix,
        "QUEUE": job.queue,
        "GROUP": job.group,
        "ID": job.id,
        "TASK": job.task,
        "AGE": None if job.age_seconds is None else durations.format_rough(job.age_seconds),
        "OWNER": job.holder,
        "REASON": job.reason,
        "WHY NOT RESCUABLE": job.obstacle,
    }
    return {heading: escape_unprintable(cell or "") for heading, cell in cells.items()}


def show_jobs(jobs: Iterator[StuckJob], with_payloads: bool) -> int:
    """Print jobs as they are read, and return how many there were."""
    printer = listing.TablePrinter()
    count = 0
    for chunk in listing.in_chunks(jobs, with_payloads):
        count += len(chunk)
        if output.as_json:
            output.write(b"".join(_json_line(job) for job in chunk))
            continue
        printer.print_rows([job_cells(job) for job in chunk])
        first = chunk[0]
        if first.encoding and first.payload is not None:  # then this is the chunk's only job
            payload = json_lines.payload_as_json(first.encoding, first.payload)
            output.line(f"  {first.encoding}: {payload}")
    return count


def _json_line(job: StuckJob) -> bytes:
    record = asdict(job)
    del record["encoding"], record["payload"]
    if job.encoding is None or job.payload is None:
        return json_lines.json_line(record)
    return json_lines.json_line_with_payload(record, job.encoding, job.payload)
