"""check, metrics, doctor"""

import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, cast

import typer

from qctl.cli import boundary, options, output, settings
from qctl.cli.options import duration, number
from qctl.errors import InvalidInput
from qctl.monitor.overview import Overview
from qctl.text import counted

_PLUGIN_CODES = {"ok": 0, "critical": 2, "unknown": boundary.PLUGIN_UNKNOWN}


def check(
    queues: options.Queues = None,
    max_pending: Annotated[int | None, number("Most pending messages.", 0)] = None,
    max_age: Annotated[float | None, duration("Greatest age of a pending message.")] = None,
    max_expired: Annotated[int | None, number("Most expired leases.", 0)] = None,
    max_failed: Annotated[int | None, number("Most failed messages.", 0)] = None,
    max_quarantined: Annotated[int | None, number("Most quarantined messages.", 0)] = None,
    unreachable: Annotated[
        str, typer.Option(metavar="STATUS", help="If Redis is away: unknown or critical.")
    ] = "unknown",
) -> None:
    """A monitoring plugin: exits 0 for ok, 2 for critical, 3 for unknown.

    With no threshold, any expired or quarantined message is critical. So, always, is a server
    that refuses writes.

    Example: qctl check mail --max-age 10m --max-expired 0
    """
    result = settings.client().check(
        *queues or [],
        max_pending=max_pending,
        max_age=max_age,
        max_expired=max_expired,
        max_failed=max_failed,
        max_quarantined=max_quarantined,
        unreachable=cast(Any, unreachable),
    )
    views, status = result.queues, result.status
    said = "; ".join(result.problems) or f"{counted(len(views), 'queue')} within bounds"
    data = " ".join(_performance(view, result.thresholds) for view in views if view.summary)
    line = f"QCTL {status.upper()} - {output.concealed(said).replace('|', '/')} | {data}"
    output.result({"status": status, "problems": result.problems}, line.rstrip(" |"))
    raise typer.Exit(_PLUGIN_CODES[status])


def _performance(view: Overview, thresholds: Mapping[str, float]) -> str:
    label = re.sub(r"['=|]", "_", view.name)
    return " ".join(
        f"'{label}_{name}'={value:.0f}{'s' if name == 'age' else ''};;"
        f"{format(thresholds[name], '.15g') if name in thresholds else ''};0"
        for name, value in view.totals.items()
    )


def metrics(
    listen: Annotated[
        str | None,
        typer.Option(metavar="[HOST:]PORT", help="Serve over HTTP. HOST defaults to 127.0.0.1."),
    ] = None,
) -> None:
    """Print or serve every queue's figures for Prometheus.

    Example: qctl metrics --listen 9478
    """
    if listen is None:
        output.write(settings.client().metrics().encode())
        return
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", listen)
    if not match or int(match[2]) > 65535:
        raise InvalidInput("--listen takes PORT or HOST:PORT")
    host = match[1] or "127.0.0.1"
    port = settings.client().serve_metrics(int(match[2]), host)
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
