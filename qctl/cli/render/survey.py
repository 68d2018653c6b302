"""A survey's table of queues, and its listing of jobs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.text import Text

from qctl.cli import output
from qctl.cli.render import findings, listing, table
from qctl.foreign.system import age_rule
from qctl.health.finding import worst_first
from qctl.health.survey import Surveyed
from qctl.input import durations
from qctl.ops.stuck import Stuck
from qctl.text import printable

_STYLES = {"pending": "", "delayed": "", "held": "", "stuck": "bold red", "failed": "yellow"}
_FIELDS = (
    *("system", "prefix", "queue", "group", *_STYLES, "workers", "doubtful"),
    *("oldest_pending_seconds", "oldest_held_seconds", "older_than_seconds", "unsupported"),
)
_ROWS_A_WRITE = 200


def record_of(row: Surveyed) -> dict[str, Any]:
    record = {name: getattr(row, name) for name in _FIELDS}
    record["findings"] = findings.records(row.findings)
    return record | ({"error": row.error.cause} if row.error else {})


def name_cell(row: Surveyed) -> Text:
    mark, style = table.mark_of(row)
    return Text(f"{mark} {printable(row.title)}", style)


def cell(row: Surveyed, name: str) -> Text:
    if (count := getattr(row, name)) is None:
        return Text("?", "red") if row.held is None else Text("-", "dim")
    return table.amount(count, _STYLES.get(name, ""))


def show(rows: Sequence[Surveyed]) -> None:
    if output.as_json:
        output.write(b"".join(output.json_line(record_of(row)) for row in rows))
    elif rows:
        ranked = sorted(rows, key=lambda row: not row.has_problem)
        names = (*_STYLES, "workers")
        cells = [(name_cell(row), {n.upper(): cell(row, n) for n in names}) for row in ranked]
        legend = ["a dash is a figure that its system does not store"] * any(
            c.plain == "-" for _, each in cells for c in each.values()
        )
        ages = {age for row in rows if (age := row.older_than_seconds) is not None}
        legend = [f"  {said}" for said in (*legend, *map(age_rule, ages))]
        found = worst_first(each for row in ranked if not row.error for each in row.findings)
        table.draw(
            *table.grid("QUEUE", cells),
            *(Text(said, "dim") for said in legend),
            *([""] if found else []),
            *table.findings(found),
        )


def job_cells(job: Stuck) -> dict[str, str]:
    said = {
        "SYSTEM": job.system,
        "PREFIX": job.prefix,
        "QUEUE": job.queue,
        "GROUP": job.group,
        "ID": job.id,
        "TASK": job.task,
        "AGE": None if job.age_seconds is None else durations.rough(job.age_seconds),
        "HOLDER": job.holder,
        "REASON": job.reason,
        "NOT RESCUED, SINCE": job.obstacle,
    }
    return {name: printable(text or "") for name, text in said.items()}


def show_jobs(jobs: Iterator[Stuck], payloads: bool) -> int:
    """Returns how many there were. The header comes again if the columns change."""
    size, count, widths = 1 if payloads else _ROWS_A_WRITE, 0, dict[str, int]()
    for chunk in iter(lambda: list(itertools.islice(jobs, size)), []):
        count += len(chunk)
        if output.as_json:
            output.write(b"".join(map(_json_line, chunk)))
            continue
        rows = list(map(job_cells, chunk))
        if any(text and name not in widths for row in rows for name, text in row.items()):
            widths = listing.widths_of(rows)
            output.line(listing.line({name: name for name in widths}, widths))
        output.write("".join(listing.line(row, widths) + "\n" for row in rows).encode())
        if (job := chunk[0]).encoding and job.payload is not None:
            output.line(f"  {job.encoding}: {output.payload_as_json(job.encoding, job.payload)}")
    return count


def _json_line(job: Stuck) -> bytes:
    record = asdict(job)
    del record["encoding"], record["payload"]
    if job.encoding is None or job.payload is None:
        return output.json_line(record)
    return output.json_line_with_payload(record, job.encoding, job.payload)
