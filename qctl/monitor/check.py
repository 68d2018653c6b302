"""Compares queues with thresholds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from qctl.connection.scan import ShardsDown
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, NotFound, Unavailable
from qctl.finding import Finding
from qctl.format import checks
from qctl.input.durations import rough
from qctl.monitor import absence, health, overview, writes
from qctl.monitor.overview import Overview
from qctl.monitor.writes import Level

if TYPE_CHECKING:
    from qctl.foreign.survey import Survey, Surveyed
    from qctl.monitor.others import Others

_Trouble = Literal["critical", "unknown", "warning"]  # the most serious first

_DEFAULT_THRESHOLDS = {"expired": 0, "quarantined": 0, "blocked_keys": 0}
_DURATIONS = {"age": "oldest pending", "job_time": "longest job"}


@dataclass(frozen=True, slots=True)
class Checked:
    """`thresholds` and `warnings` are those that applied, by the names in each queue's `totals`.

    `unchecked` is what looks wrong with the service of a queue that met them all.
    """

    status: Literal["ok", _Trouble]
    problems: tuple[str, ...]
    thresholds: Mapping[str, float]
    queues: tuple[Overview, ...]
    warnings: Mapping[str, float]
    unchecked: tuple[str, ...]
    foreign: tuple[Surveyed, ...] = ()


def _bounds(given: Mapping[str, Any]) -> tuple[dict[str, float], dict[str, float]]:
    """The critical thresholds and those that warn, from single values and pairs."""
    critical, warnings = {}, {}
    for name, bound in given.items():
        what = f"{'min' if name == 'workers' else 'max'}_{name}"
        values = bound if isinstance(bound, tuple | list) and len(bound) == 2 else [bound]
        *warning, critical[name] = (
            checks.seconds(what, each) if name in _DURATIONS else checks.whole(what, each, least=0)
            for each in values
        )
        if warning:
            warnings[name] = warning[0]
            if _is_beyond(name, warning[0], critical[name]):
                raise InvalidInput(
                    f"{what.replace('_', '-')} would be critical before it warns",
                    "Write WARN,CRIT, with no separators in a number.",
                )
    return critical, warnings


def _is_beyond(name: str, value: float, bound: float) -> bool:
    return value < bound if name == "workers" else value > bound


async def check(
    transport: Transport,
    names: Sequence[str],
    match: str | None,
    given: Mapping[str, object],
    unreachable: Level,
    others: Others | None = None,
) -> Checked:
    given = {name: bound for name, bound in given.items() if bound is not None}
    thresholds, warnings = _bounds(given or _DEFAULT_THRESHOLDS)
    found: dict[_Trouble, list[str]] = {"critical": [], "unknown": [], "warning": []}
    views: list[Overview] = []
    unchecked: list[str] = []
    rows: list[Surveyed] = []
    try:
        views, down = await overview.of(transport, names, match)
        if others:
            survey = await others.among(names, match).look(transport)
            rows, named = survey.queues, {row.queue for row in survey.queues}
            views = [view for view in views if view.exists or view.name not in named]
            for status, text in _of_others(survey, thresholds, warnings, unreachable):
                found[status].append(text)
            unchecked += (
                f"{r.title} {f.topic}" for r in rows for f in r.findings if _is_unchecked(f)
            )
            if rows and (trouble := await writes.trouble(Store(transport, "-"))):
                found[trouble.status].append(trouble.text)
        if not (views or rows or down or any(found.values())):
            if others:
                said = others.among(names, match).wanted.absence((), survey.keys)
                raise NotFound("; ".join(filter(None, [said, *survey.notes])))
            raise absence.unmatched(transport, match) if match else await absence.error(transport)
        found[unreachable] += [down.cause] if down else []
        for view in views:
            breaches = list(_breaches(view, thresholds, warnings))
            for status, text in breaches:
                found[status].append(text)
            unchecked += [] if breaches else _unchecked(view)
            if view.error or not view.exists:
                level = unreachable if isinstance(view.error, Unavailable) else "unknown"
                cause = view.error.cause if view.error else "no such queue"
                found[level].append(f"{view.name}: {cause}")
            if view.summary and (trouble := await writes.trouble(Store(transport, view.name))):
                found[trouble.status].append(trouble.text)
    except Unavailable as error:
        if unreachable == "unknown" and not found["critical"]:
            raise
        found[unreachable].append(error.cause)
    return Checked(
        next((level for level, problems in found.items() if problems), "ok"),
        tuple(dict.fromkeys(problem for problems in found.values() for problem in problems)),
        thresholds,
        tuple(views),
        warnings,
        tuple(unchecked),
        tuple(rows),
    )


def _breaches(
    view: Overview, thresholds: Mapping[str, float], warnings: Mapping[str, float]
) -> Iterator[tuple[_Trouble, str]]:
    yield from _compared(view.name, view.totals, thresholds, warnings)
    if view.summary and view.summary.inconsistent:
        yield "critical", f"{view.name} has lost a key"


def _compared(
    subject: str,
    totals: Mapping[str, float | None],
    thresholds: Mapping[str, float],
    warnings: Mapping[str, float],
    words: Mapping[str, str] = _DURATIONS,
) -> Iterator[tuple[_Trouble, str]]:
    levels: dict[_Trouble, Mapping[str, float]] = {"critical": thresholds, "warning": warnings}
    for name in filter(thresholds.__contains__, totals):
        what = f"{subject} {words.get(name, name)}"
        if (value := totals[name]) is None:
            yield "unknown", f"{what} is unknown"
            continue
        for level, bounds in levels.items():
            if _is_beyond(name, value, bound := bounds.get(name, value)):
                shown = rough if name in _DURATIONS else str
                yield (
                    level,
                    f"{what} {shown(value)} {'<' if name == 'workers' else '>'} {shown(bound)}",
                )
                break


def _of_others(
    survey: Survey,
    thresholds: Mapping[str, float],
    warnings: Mapping[str, float],
    unreachable: Level,
) -> Iterator[tuple[_Trouble, str]]:
    for error in survey.errors:
        yield unreachable if isinstance(error, ShardsDown) else "unknown", error.cause
    for row in survey.queues:
        if row.error:
            level = unreachable if isinstance(row.error, Unavailable) else "unknown"
            yield level, f"{row.title}: {row.error.cause}"
        elif row.held is None:
            yield "unknown", f"{row.title}: {row.unsupported}"
        else:
            words = _DURATIONS | {"expired": "stuck"}
            yield from _compared(row.title, row.totals, thresholds, warnings, words)
            if row.doubtful and "expired" in thresholds:
                yield "unknown", f"{row.title}: {row.doubtful:,} may be stuck"


def _is_unchecked(finding: Finding) -> bool:
    topics = (*health.OF_SERVICE, "blocked-keys", "stranded-keys", "moving")
    return finding.level == "problem" and finding.topic in topics


def _unchecked(view: Overview) -> list[str]:
    found = filter(_is_unchecked, view.findings)
    return list(dict.fromkeys(f"{finding.subject} {finding.topic}" for finding in found))
