"""Sums up the findings as one status, for a monitor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import NotFound, QctlError, Unavailable
from qctl.health import overview, server_rules
from qctl.health.finding import Finding, Level, worst_first
from qctl.health.levels import DEFAULTS
from qctl.health.overview import Judged, Overview
from qctl.health.read_server import Servers
from qctl.health.verdict import judge
from qctl.input import thresholds
from qctl.ops import not_found

if TYPE_CHECKING:
    from qctl.health.foreign_queues import Others
    from qctl.health.survey import Surveyed


@dataclass(frozen=True, slots=True)
class Checked:
    """`problems` has a line for each of the `findings` that is more than a note.

    `thresholds` and `warnings` are the bounds that apply to a queue that stores none, by figure.
    `unchecked` is what has not counted, because its threshold is off or its figure is not stored.
    """

    status: Level
    problems: tuple[str, ...]
    thresholds: Mapping[str, float]
    queues: tuple[Overview, ...]
    warnings: Mapping[str, float]
    unchecked: tuple[str, ...]
    foreign: tuple[Surveyed, ...] = ()
    findings: tuple[Finding, ...] = ()


async def check(
    transport: Transport,
    names: Sequence[str],
    match: str | None,
    given: Mapping[str, object],
    unreachable: Literal["unknown", "critical"],
    others: Others | None = None,
) -> Checked:
    """`given` has the thresholds by parameter."""
    flags = {thresholds.FIGURES[name]: thresholds.parse(name, it) for name, it in given.items()}
    servers, views, rows = Servers(transport), list[Overview](), list["Surveyed"]()
    found: list[Finding] = []
    try:
        views, down = await overview.of(transport, servers, names, match)
        views = [replace(view, flags=flags) for view in views]
        found += [_of_error("down", down)] if down else []
        if others:
            others = others.among(names, match)
            survey = await others.look(transport, servers)
            rows = [replace(row, flags=flags) for row in survey.queues]
            named = {row.queue for row in rows}
            views = [view for view in views if view.exists or view.name not in named]
            found += (_of_error("down" if e is survey.down else "unseen", e) for e in survey.errors)
            if rows:
                found += server_rules.judge(await servers.of_queue(Store(transport, "-")))
            elif not (views or found):
                said = others.wanted.absence((), survey.keys)
                raise NotFound("; ".join(filter(None, [said, *survey.notes])))
        if not (views or rows or found):
            raise (
                not_found.unmatched(transport, match) if match else await not_found.error(transport)
            )
    except Unavailable as error:
        if unreachable == "unknown" and not views:
            raise
        found.append(_of_error("down", error))
    found += (finding for queue in (*views, *rows) for finding in queue.findings)
    found = worst_first(replace(f, level=unreachable) if f.topic == "down" else f for f in found)
    problems = [finding for finding in found if finding.is_problem]
    in_force = {**DEFAULTS, **flags}
    return Checked(
        problems[0].level if problems else "ok",
        tuple(f"{f.subject}: {f.text}" if f.subject else f.text for f in problems),
        {name: each.critical for name, each in in_force.items() if each.critical is not None},
        tuple(views),
        {name: each.warning for name, each in in_force.items() if each.warning is not None},
        tuple(dict.fromkeys(said for queue in (*views, *rows) for said in _unchecked(queue))),
        tuple(rows),
        tuple(found),
    )


def _of_error(topic: str, error: QctlError) -> Finding:
    """For what keeps queues from being seen at all."""
    return Finding("unknown", topic, "", error.cause, error.hint)


def _unchecked(queue: Judged) -> Iterator[str]:
    still_on = {name: each for name, each in queue.thresholds.items() if each.first is not None}
    counted = {finding.topic for finding in queue.findings if finding.is_problem}
    for finding in judge(queue.snapshot, still_on):
        if (finding.is_problem or finding.topic == "not-stored") and finding.topic not in counted:
            yield f"{finding.subject} {finding.topic}"
