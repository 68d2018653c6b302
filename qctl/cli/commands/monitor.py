"""check, metrics, doctor"""

import re
import signal
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Annotated, Any, cast

import typer

from qctl.cli import error_handling, global_options, options, output, thresholds
from qctl.cli.render import findings
from qctl.errors import InvalidInput
from qctl.health.overview import Judged
from qctl.input.thresholds import DURATIONS, FIGURES, among
from qctl.text import counted

_PLUGIN_CODES = {"ok": 0, "warning": 1, "critical": 2, "unknown": error_handling.PLUGIN_UNKNOWN}
_NAMED = 20  # problems in the line
_OPTIONAL_SERIES = ("max_job_time", "min_workers", "max_blocked_keys")


def check(
    queues: options.Queues = None,
    match: options.Match = None,
    max_pending: thresholds.MaxPending = None,
    max_age: thresholds.MaxAge = None,
    max_expired: thresholds.MaxExpired = None,
    max_failed: thresholds.MaxFailed = None,
    max_quarantined: thresholds.MaxQuarantined = None,
    max_blocked_keys: thresholds.MaxBlockedKeys = None,
    max_job_time: thresholds.MaxJobTime = None,
    min_workers: thresholds.MinWorkers = None,
    max_pause: thresholds.MaxPause = None,
    max_ids: thresholds.MaxIds = None,
    max_missing: thresholds.MaxMissing = None,
    unreachable: Annotated[
        str, typer.Option(metavar="STATUS", help="If Redis is away: unknown or critical.")
    ] = "unknown",
    foreign: options.Foreign = False,
    older_than: options.StuckAfter = None,
) -> None:
    """A monitoring plugin: exits 0 for ok, 1 for a warning, 2 for critical, 3 for unknown.

    Work that has stopped is critical. Failed messages, a long pause and a server that may evict
    keys are warnings. A threshold replaces only its own default, or the value that config stored.

    Example: qctl check

    Example: qctl check mail --max-age 5m,15m --min-workers 1 --max-failed off
    """
    given: dict[str, Any] = among(locals())
    result = global_options.client().check(
        *queues or [],
        match=match,
        unreachable=cast(Any, unreachable),
        foreign=foreign,
        older_than=older_than,
        **given,
    )
    data: list[tuple[str, Judged]] = [(view.name, view) for view in result.queues]
    data += ((row.title, row) for row in result.foreign)
    said = "; ".join(result.problems[:_NAMED]) or f"{counted(len(data), 'queue')} within bounds"
    if len(result.problems) > _NAMED:
        said += f"; and {len(result.problems) - _NAMED:,} more"
    if result.unchecked:
        said += f"; not counted: {', '.join(result.unchecked[:_NAMED])}"
    items = " ".join(item for each in data for item in _performance(*each, given))
    line = f"QCTL {result.status.upper()} - {output.concealed(said).replace('|', '/')} | {items}"
    record = {"status": result.status, "problems": result.problems, "unchecked": result.unchecked}
    output.result(record | {"findings": findings.records(result.findings)}, line.rstrip(" |"))
    raise typer.Exit(_PLUGIN_CODES[result.status])


def _performance(name: str, queue: Judged, flags: Collection[str]) -> Iterator[str]:
    label = re.sub(r"['=|]", "_", name)
    # A round-robin database that is being fed takes no new series, so these need their flags.
    left_out = {FIGURES[flag] for flag in _OPTIONAL_SERIES if flag not in flags}
    for figure, value in queue.totals.items():
        if value is not None and figure not in left_out:
            unit, end = "s" * (figure in DURATIONS), ":" * (figure == "workers")  # N: is a least
            bounds = ("" if b is None else f"{b:.15g}{end}" for b in queue.threshold(figure))
            yield f"'{label}_{figure}'={value:.0f}{unit};{';'.join(bounds)};0"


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
        output.write(
            global_options.client().metrics(foreign=foreign, older_than=older_than).encode()
        )
        return
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", listen)
    if not match or int(match[2]) > 65535:
        raise InvalidInput("--listen takes PORT or HOST:PORT")
    host = match[1] or "127.0.0.1"
    port = global_options.client().serve_metrics(
        int(match[2]), host, foreign=foreign, older_than=older_than
    )
    with suppress(KeyboardInterrupt):
        output.note(f"serving metrics on {host}:{port}")
        while True:
            signal.pause()


def doctor() -> None:
    """Report every finding, and whether the server's setup is safe for queues.

    Example: qctl doctor
    """
    found = global_options.client().doctor()
    if output.as_json:
        output.write(b"".join(map(output.json_line, findings.records(found))))
    else:
        from qctl.cli.render import table

        table.draw(*table.findings(found))
    if any(finding.is_problem for finding in found):
        raise typer.Exit(error_handling.NEEDS_ATTENTION)
