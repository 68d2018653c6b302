"""Formats a worker's report as a row of the table of workers."""

from datetime import datetime

from qctl.cli.render.listing import time_ago
from qctl.storage.worker_reports import WorkerReport
from qctl.text import escape_unprintable


def worker_cells(report: WorkerReport, now: datetime) -> dict[str, str]:
    if report.alive:
        state = "alive"
    elif report.stopped:
        state = "stopped"
    else:
        state = "dead"
    running = "?" if report.running is None else report.running
    slots = "?" if report.slots is None else report.slots
    row = {
        "QUEUE": report.queue,
        "OWNER": report.owner,
        "STATE": state,
        "JOBS": f"{running}/{slots}",
        "STARTED": time_ago(report.started_at, now),
        "SEEN": time_ago(report.seen_at, now),
        "LAST JOB": time_ago(report.last_finished_at, now),
        "VERSION": report.version,
    }
    return {heading: escape_unprintable(cell or "-") for heading, cell in row.items()}
