"""check, metrics, doctor"""

import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, cast

import typer

from qctl.cli import boundary, options, output, settings
from qctl.errors import InvalidInput
from qctl.input import durations
from qctl.text import counted

_PLUGIN_CODES = {"ok": 0, "warning": 1, "critical": 2, "unknown": boundary.PLUGIN_UNKNOWN}
_NAMED = 20  # problems in the line


def _count(text: str) -> int:
    if not re.fullmatch(r"\s*\+?[0-9]+(_[0-9]+)*\s*", text):
        raise InvalidInput(f"'{text[:80]}' is not a whole number, 0 or more")
    return int(text)


def _threshold(help: str, unit: str) -> Any:
    one = _count if unit == "N" else durations.parse

    def parse(text: str) -> object:
        warning, comma, critical = text.partition(",")
        try:
            with suppress(InvalidInput):  # a duration can have a comma of its own
                return one(text)
            if re.fullmatch("0[0-9][0-9]", critical):
                raise InvalidInput(f"write {text} with no separator")
            return (one(warning), one(critical)) if comma else one(text)
        except InvalidInput as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(parser=parse, metavar=f"[{unit},]{unit}", help=help, show_default=False)


def check(
    queues: options.Queues = None,
    match: options.Match = None,
    max_pending: Annotated[Any, _threshold("Most pending messages.", "N")] = None,
    max_age: Annotated[Any, _threshold("Longest wait since a message could run.", "D")] = None,
    max_expired: Annotated[Any, _threshold("Most expired leases.", "N")] = None,
    max_failed: Annotated[Any, _threshold("Most failed messages.", "N")] = None,
    max_quarantined: Annotated[Any, _threshold("Most quarantined messages.", "N")] = None,
    max_blocked_keys: Annotated[Any, _threshold("Most keys that a failure blocks.", "N")] = None,
    max_job_time: Annotated[Any, _threshold("Longest that a claim may be held.", "D")] = None,
    min_workers: Annotated[Any, _threshold("Fewest workers that are alive.", "N")] = None,
    unreachable: Annotated[
        str, typer.Option(metavar="STATUS", help="If Redis is away: unknown or critical.")
    ] = "unknown",
    foreign: options.Foreign = False,
    older_than: options.StuckAfter = None,
) -> None:
    """A monitoring plugin: exits 0 for ok, 1 for a warning, 2 for critical, 3 for unknown.

    A threshold is CRIT or WARN,CRIT. With none, any expired claim, quarantined message or blocked
    key is critical. So, always, is a server that refuses writes.

    Example: qctl check mail --max-age 5m,15m --max-job-time 1h --min-workers 1
    """
    result = settings.client().check(
        *queues or [],
        match=match,
        max_pending=max_pending,
        max_age=max_age,
        max_expired=max_expired,
        max_failed=max_failed,
        max_quarantined=max_quarantined,
        max_blocked_keys=max_blocked_keys,
        max_job_time=max_job_time,
        min_workers=min_workers,
        unreachable=cast(Any, unreachable),
        foreign=foreign,
        older_than=older_than,
    )
    views, status = result.queues, result.status
    queue_count = counted(len(views) + len(result.foreign), "queue")
    said = "; ".join(result.problems[:_NAMED]) or f"{queue_count} within bounds"
    if len(result.problems) > _NAMED:
        said += f"; and {len(result.problems) - _NAMED:,} more"
    if result.unchecked:
        said += f"; under no threshold: {', '.join(result.unchecked[:_NAMED])}"
    thresholds = dict(result.thresholds)
    if max_blocked_keys is None:
        thresholds.pop("blocked_keys", None)
    figures: list[tuple[str, Mapping[str, float | None]]] = [(v.name, v.totals) for v in views]
    figures += ((row.title, row.totals) for row in result.foreign)
    data = " ".join(
        item for each in figures for item in _performance(*each, result.warnings, thresholds)
    )
    line = f"QCTL {status.upper()} - {output.concealed(said).replace('|', '/')} | {data}"
    output.result(
        {"status": status, "problems": result.problems, "unchecked": result.unchecked},
        line.rstrip(" |"),
    )
    raise typer.Exit(_PLUGIN_CODES[status])


def _performance(
    queue: str, totals: Mapping[str, float | None], *levels: Mapping[str, float]
) -> list[str]:
    label, items = re.sub(r"['=|]", "_", queue), []
    for name, value in totals.items():
        if value is None:
            continue
        if name in ("job_time", "workers", "blocked_keys") and name not in levels[-1]:
            continue  # a round-robin database that is being fed takes no new series
        unit, end = "s" * (name in ("age", "job_time")), ":" * (name == "workers")  # N: is a least
        bounds = (f"{level[name]:.15g}{end}" if name in level else "" for level in levels)
        items.append(f"'{label}_{name}'={value:.0f}{unit};{';'.join(bounds)};0")
    return items


def metrics(
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve over HTTP. HOST defaults to 127.0.0.1."),
    ] = None,
    foreign: options.Foreign = False,
    older_than: options.StuckAfter = None,
) -> None:
    """Print or serve every queue's figures for Prometheus.

    Example: qctl metrics --listen 9478
    """
    if listen is None:
        output.write(settings.client().metrics(foreign=foreign, older_than=older_than).encode())
        return
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", listen)
    if not match or int(match[2]) > 65535:
        raise InvalidInput("--listen takes PORT or HOST:PORT")
    host = match[1] or "127.0.0.1"
    port = settings.client().serve_metrics(
        int(match[2]), host, foreign=foreign, older_than=older_than
    )
    with suppress(KeyboardInterrupt):
        output.note(f"serving metrics on {host}:{port}")
        while True:
            signal.pause()


def doctor() -> None:
    """Say whether this server is safe for queues, and their state whole.

    Example: qctl doctor
    """
    found = settings.client().doctor()
    if output.as_json:
        records = (asdict(finding) | {"fix": settings.aimed(finding.fix)} for finding in found)
        output.write(b"".join(map(output.json_line, records)))
    else:
        from qctl.cli.render import table

        table.draw(*table.findings(found))
    if any(finding.level == "problem" for finding in found):
        raise typer.Exit(boundary.NEEDS_ATTENTION)
