"""`qctl check`: reduces all findings to one status, for a monitoring system."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NotFound, QctlError, Unavailable
from qctl.health import overview, server_rules
from qctl.health.finding import Finding, Level, worst_first
from qctl.health.levels import DEFAULT_THRESHOLDS
from qctl.health.overview import Overview, QueueHealth
from qctl.health.read_server import ServerReader
from qctl.health.verdict import judge
from qctl.input import thresholds
from qctl.input.thresholds import Thresholds
from qctl.ops import not_found
from qctl.text import format_list

if TYPE_CHECKING:
    from qctl.health.foreign_queues import ForeignQueueSource
    from qctl.health.survey import SurveyedQueue

_MAX_NAMED_QUEUES = 5


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The result of a check. `status` is the level of the worst problem, or "ok".

    `problems` has one line of text for each finding that is worse than a note.
    `thresholds` has the critical bounds and `warnings` the warning bounds, by figure, for a queue
    that stores no thresholds of its own. `unchecked` lists the subject and topic of whatever did
    not affect the status, because its threshold is off, its figure is not stored or its
    queue is not judged.
    """

    status: Level
    problems: tuple[str, ...]
    thresholds: Mapping[str, float]
    queues: tuple[Overview, ...]
    warnings: Mapping[str, float]
    unchecked: tuple[str, ...]
    foreign: tuple[SurveyedQueue, ...] = ()
    findings: tuple[Finding, ...] = ()


async def check(
    transport: Transport,
    names: Sequence[str],
    match: str | None,
    threshold_arguments: Mapping[str, object],
    unreachable_level: Literal["unknown", "critical"],
    foreign_source: ForeignQueueSource | None = None,
) -> CheckResult:
    """Check the named queues, or else all queues that fit `match`.

    `threshold_arguments` has unparsed thresholds by parameter name, such as "max_age".
    `unreachable_level` is the level of the finding for a server that cannot be reached.
    """
    overrides = {
        thresholds.METRIC_BY_PARAMETER[parameter]: thresholds.parse(parameter, value)
        for parameter, value in threshold_arguments.items()
    }
    servers = ServerReader(transport)
    queues: list[Overview] = []
    foreign_queues: list[SurveyedQueue] = []
    findings: list[Finding] = []
    try:
        queues, down = await overview.read_overviews(transport, servers, names, match)
        queues = [replace(queue, threshold_overrides=overrides) for queue in queues]
        if down:
            findings.append(_error_finding("down", down))

        if foreign_source:
            foreign_source = foreign_source.restricted_to(names, match)
            survey = await foreign_source.read(transport, servers)
            foreign_queues = [replace(q, threshold_overrides=overrides) for q in survey.queues]
            # A name that belongs to a foreign queue must not be reported as "no such queue".
            foreign_names = {queue.queue for queue in foreign_queues}
            queues = [queue for queue in queues if queue.exists or queue.name not in foreign_names]
            for error in survey.errors:
                findings.append(_error_finding("down" if error is survey.down else "unseen", error))
            if foreign_queues:
                # A survey makes no test write for foreign queues. Make one under a dummy name.
                findings += server_rules.judge(await servers.read_for_queue(Store(transport, "-")))
                if not queues and not any(queue.is_judged for queue in foreign_queues):
                    findings.append(_nothing_judged(foreign_queues))
            elif not (queues or findings):
                reasons = [
                    foreign_source.selection.describe_missing((), survey.keys),
                    *survey.notes,
                ]
                raise NotFound("; ".join(reason for reason in reasons if reason))

        if not (queues or foreign_queues or findings):
            if match:
                raise not_found.no_matching_queue(transport, match)
            raise await not_found.error_with_suggestions(transport)
    except Unavailable as error:
        if unreachable_level == "unknown" and not queues:
            raise
        findings.append(_error_finding("down", error))

    for queue in (*queues, *foreign_queues):
        findings += queue.findings
    findings = worst_first(
        replace(finding, level=unreachable_level) if finding.topic == "down" else finding
        for finding in findings
    )
    return _build_result(queues, foreign_queues, findings, overrides)


def _error_finding(topic: str, error: QctlError) -> Finding:
    """Build the finding for an error that hides whole queues, and so has no single subject."""
    return Finding("unknown", topic, subject="", text=error.cause, fix=error.hint)


def _nothing_judged(queues: Sequence[SurveyedQueue]) -> Finding:
    backlogs = [f"{queue.title} ({queue.pending:,} pending)" for queue in queues]
    text = f"no queue that qctl can judge, only {format_list(backlogs, _MAX_NAMED_QUEUES)}"
    return Finding("unknown", "not-judged", subject="", text=text, fix="")


def _build_result(
    queues: list[Overview],
    foreign_queues: list[SurveyedQueue],
    findings: list[Finding],
    overrides: Thresholds,
) -> CheckResult:
    """`findings` must be sorted with the worst first."""
    problems = [finding for finding in findings if finding.is_problem]
    unchecked = [item for queue in (*queues, *foreign_queues) for item in _unchecked_topics(queue)]
    critical_bounds = {}
    warning_bounds = {}
    for figure, threshold in {**DEFAULT_THRESHOLDS, **overrides}.items():
        if threshold.critical is not None:
            critical_bounds[figure] = threshold.critical
        if threshold.warning is not None:
            warning_bounds[figure] = threshold.warning
    return CheckResult(
        status=problems[0].level if problems else "ok",
        problems=tuple(f"{p.subject}: {p.text}" if p.subject else p.text for p in problems),
        thresholds=critical_bounds,
        queues=tuple(queues),
        warnings=warning_bounds,
        unchecked=tuple(dict.fromkeys(unchecked)),
        foreign=tuple(foreign_queues),
        findings=tuple(findings),
    )


def _unchecked_topics(queue: QueueHealth) -> Iterator[str]:
    """Yield "SUBJECT TOPIC" for each figure that is not stored, and each problem that "off" hides.

    To find the hidden problems, judge the queue again with the default in place of each "off".
    """
    enabled = {
        figure: threshold
        for figure, threshold in queue.explicit_thresholds.items()
        if threshold.first_bound is not None
    }
    reported_topics = {finding.topic for finding in queue.findings if finding.is_problem}
    for finding in judge(queue.snapshot, enabled):
        is_relevant = finding.is_problem or finding.topic in ("not-stored", "not-judged")
        if is_relevant and finding.topic not in reported_topics:
            yield f"{finding.subject} {finding.topic}"
