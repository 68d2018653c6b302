"""`qctl check`: a monitoring plugin in the format of Nagios."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, cast

import typer

from qctl.cli import exit_codes, global_options, options, output
from qctl.cli.parsing import expand_option_groups
from qctl.cli.render import findings
from qctl.cli.thresholds import ThresholdOptions
from qctl.health.overview import QueueHealth
from qctl.input.thresholds import DURATION_METRICS, METRIC_BY_PARAMETER
from qctl.text import format_count

_MAX_LISTED_PROBLEMS = 20
# The figures of these thresholds are in the performance data only if their flag is given. A monitor
# may store the data in a round-robin database, which cannot take a new series once it exists.
_OPT_IN_THRESHOLDS = ("max_job_time", "min_workers", "max_blocked_keys")


@expand_option_groups
def check(
    *,
    queue_names: options.QueueNames = None,
    match: options.QueuePattern = None,
    thresholds: ThresholdOptions,
    unreachable: Annotated[
        str,
        options.choice(
            "STATUS", ("unknown", "critical"), "The status to report if Redis cannot be reached."
        ),
    ] = "unknown",
    foreign: options.ForeignFlag = False,
    older_than: options.StuckAfter = None,
) -> None:
    """Check the health of queues, as a Nagios-style monitoring plugin.

    Exits 0 for ok, 1 for a warning, 2 for critical and 3 for unknown. With no
    queue name, every queue in the namespace is checked.

    Work that has stopped is critical. Failed messages, a long pause and a
    server that may evict keys are warnings.

    A threshold flag overrides its default, and the value that qctl config has
    stored. The other thresholds still apply. --max-job-time, --min-workers and
    --max-blocked-keys each add their figure to the performance data.

    Example: qctl check

    Example: qctl check mail --max-age 5m,15m --min-workers 1 --max-failed off
    """
    given_thresholds = thresholds.given()
    result = global_options.client().check(
        *(queue_names or []),
        match=match,
        unreachable=cast(Any, unreachable),  # the library validates the value
        foreign=foreign,
        older_than=older_than,
        **given_thresholds,
    )
    queues: list[tuple[str, QueueHealth]] = [
        (overview.name, overview) for overview in result.queues
    ]
    queues += [(row.title, row) for row in result.foreign]
    judged_count = len(result.queues) + sum(row.is_judged for row in result.foreign)
    summary = _summarize(result.problems, result.unchecked, queue_count=judged_count)
    performance_data = " ".join(
        item for name, queue in queues for item in _performance_data(name, queue, given_thresholds)
    )
    line = f"QCTL {result.status.upper()} - {summary} | {performance_data}"
    record = {
        "status": result.status,
        "problems": result.problems,
        "unchecked": result.unchecked,
        "findings": findings.finding_records(result.findings),
    }
    output.result(record, line.rstrip(" |"))
    raise typer.Exit(exit_codes.MONITORING_PLUGIN[result.status])


def _summarize(problems: Sequence[str], unchecked: Sequence[str], queue_count: int) -> str:
    if problems:
        summary = "; ".join(problems[:_MAX_LISTED_PROBLEMS])
    else:
        summary = f"{format_count(queue_count, 'queue')} within bounds"
    if len(problems) > _MAX_LISTED_PROBLEMS:
        summary += f"; and {len(problems) - _MAX_LISTED_PROBLEMS:,} more"
    if unchecked:
        summary += f"; not counted: {', '.join(unchecked[:_MAX_LISTED_PROBLEMS])}"
    return output.redact_secrets(summary).replace("|", "/")  # "|" would start the performance data


def _performance_data(
    name: str, queue: QueueHealth, given_thresholds: Collection[str]
) -> Iterator[str]:
    """Yield each figure of a queue as 'label'=value;warning;critical;minimum."""
    label = re.sub(r"['=|]", "_", name)
    omitted = {
        METRIC_BY_PARAMETER[flag] for flag in _OPT_IN_THRESHOLDS if flag not in given_thresholds
    }
    for figure, value in queue.totals.items():
        if value is None or figure in omitted:
            continue
        unit = "s" if figure in DURATION_METRICS else ""
        warning, critical = (_format_bound(figure, bound) for bound in queue.threshold(figure))
        yield f"'{label}_{figure}'={value:.0f}{unit};{warning};{critical};0"


def _format_bound(figure: str, bound: float | None) -> str:
    if bound is None:
        return ""
    if figure == "workers":
        return f"{bound:.15g}:"  # the trailing colon makes the bound a minimum
    return f"{bound:.15g}"
