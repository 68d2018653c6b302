"""The cells of the table of workers."""

from datetime import datetime

from qctl.cli.render.listing import ago
from qctl.storage.worker_reports import Report
from qctl.text import printable


def cells(report: Report, now: datetime) -> dict[str, str]:
    jobs = "/".join("?" if n is None else str(n) for n in (report.running, report.slots))
    found = {
        "QUEUE": report.queue,
        "OWNER": report.owner,
        "STATE": "alive" if report.alive else "stopped" if report.stopped else "dead",
        "JOBS": jobs,
        "STARTED": ago(report.started_at, now),
        "SEEN": ago(report.seen_at, now),
        "LAST JOB": ago(report.last_finished_at, now),
        "VERSION": report.version,
    }
    return {name: printable(cell or "-") for name, cell in found.items()}
