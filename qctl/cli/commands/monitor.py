"""check, metrics, doctor"""

import re
import signal
from contextlib import suppress
from typing import Annotated

import typer

from qctl.cli import absence, boundary, options, output, settings
from qctl.cli.options import duration, number
from qctl.errors import InvalidInput
from qctl.monitor import health, overview
from qctl.text import counted

_CRITICAL = 2


def check(
    queues: options.Queues = None,
    max_pending: Annotated[int | None, number("Most pending messages.", 0)] = None,
    max_age: Annotated[float | None, duration("Greatest age of a pending message.")] = None,
    max_expired: Annotated[int | None, number("Most expired leases.", 0)] = None,
    max_failed: Annotated[int | None, number("Most failed messages.", 0)] = None,
    max_quarantined: Annotated[int | None, number("Most quarantined messages.", 0)] = None,
) -> None:
    """A monitoring plugin: exits 0 for ok, 2 for critical, 3 for unknown.

    With no threshold, any expired or quarantined message is critical.

    Example: qctl check mail --max-age 10m --max-expired 0
    """
    given = {
        "pending": max_pending,
        "age": max_age,
        "expired": max_expired,
        "failed": max_failed,
        "quarantined": max_quarantined,
    }
    thresholds = {name: most for name, most in given.items() if most is not None}
    thresholds = thresholds or health.DEFAULT_THRESHOLDS
    views = overview.survey(settings.transport(), settings.namespace(), queues or [])
    if not views:
        raise absence.error()
    breaches = [text for view in views for text in health.breaches(view, thresholds)]
    unknown = [
        f"{view.name}: {view.error.cause if view.error else 'no such queue'}"
        for view in views
        if view.error or not view.exists
    ]
    status = "CRITICAL" if breaches else "UNKNOWN" if unknown else "OK"
    said = "; ".join(breaches + unknown) or f"{counted(len(views), 'queue')} within bounds"
    data = " ".join(_performance(view, thresholds) for view in views if view.summary)
    output.result(
        {"status": status.lower(), "problems": breaches + unknown},
        f"QCTL {status} - {output.concealed(said).replace('|', '/')} | {data}".rstrip(" |"),
    )
    raise typer.Exit(_CRITICAL if breaches else boundary.PLUGIN_UNKNOWN if unknown else 0)


def _performance(view: overview.View, thresholds: dict[str, float]) -> str:
    label = re.sub(r"['=|]", "_", view.name)
    return " ".join(
        f"'{label}_{name}'={value:.0f}{'s' if name == 'age' else ''};;"
        f"{format(thresholds[name], '.15g') if name in thresholds else ''};0"
        for name, value in health.totals(view).items()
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
    from qctl.monitor import metrics as exporter

    transport, namespace = settings.transport(), settings.namespace()
    if listen is None:
        output.write(exporter.text(transport, namespace))
        return
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", listen)
    if not match or int(match[2]) > 65535:
        raise InvalidInput("--listen takes PORT or HOST:PORT")
    host = match[1] or "127.0.0.1"
    port = exporter.serve(transport, namespace, host, int(match[2]))
    with suppress(KeyboardInterrupt):
        output.note(f"serving metrics on {host}:{port}")
        while True:
            signal.pause()


def doctor() -> None:
    """Say whether this server is safe for queues, and their state whole.

    Example: qctl doctor
    """
    from qctl.monitor.doctor import examine

    found = examine(settings.transport(), settings.namespace(), settings.command)
    if output.as_json:
        output.write(b"".join(output.json_line(finding._asdict()) for finding in found))
    else:
        from qctl.cli.render import table

        table.draw(*table.findings(found))
    if any(finding.level == "problem" for finding in found):
        raise typer.Exit(boundary.NEEDS_ATTENTION)
