"""The cells of the table of workers."""

from datetime import datetime

from qctl.cli.render.listing import relative
from qctl.ops.workers import Report
from qctl.text import printable


def cells(report: Report, now: datetime) -> dict[str, str]:
    def ago(time: datetime | None) -> str | None:
        return relative(time and min(time, now), now)

    jobs = "/".join("?" if n is None else str(n) for n in (report.running, report.slots))
    found = {
        "QUEUE": report.queue,
        "OWNER": report.owner,
        "STATE": "alive" if report.alive else "stopped" if report.stopped else "dead",
        "JOBS": jobs,
        "STARTED": ago(report.started_at),
        "SEEN": ago(report.seen_at),
        "LAST JOB": ago(report.last_finished_at),
        "VERSION": report.version,
    }
    return {name: printable(cell or "-") for name, cell in found.items()}
