"""Compares queues with thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import Unavailable
from qctl.input.durations import rough
from qctl.monitor import absence, overview, writes
from qctl.monitor.overview import Overview
from qctl.monitor.writes import Level

_DEFAULT_THRESHOLDS: dict[str, float] = {"expired": 0, "quarantined": 0}


@dataclass(frozen=True, slots=True)
class Checked:
    """`thresholds` are those that applied, by the names in each queue's `totals`."""

    status: Literal["ok", "critical", "unknown"]
    problems: tuple[str, ...]
    thresholds: Mapping[str, float]
    queues: tuple[Overview, ...]


async def check(
    transport: Transport, names: Sequence[str], thresholds: Mapping[str, float], unreachable: Level
) -> Checked:
    thresholds = thresholds or dict(_DEFAULT_THRESHOLDS)
    found: dict[Level, list[str]] = {"critical": [], "unknown": []}
    views: list[Overview] = []
    try:
        views, down = await overview.of(transport, names)
        if not (views or down):
            raise await absence.error(transport)
        found[unreachable] += [down.cause] if down else []
        for view in views:
            found["critical"] += _breaches(view, thresholds)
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
        tuple(dict.fromkeys(found["critical"] + found["unknown"])),
        thresholds,
        tuple(views),
    )


def _breaches(view: Overview, thresholds: Mapping[str, float]) -> Iterator[str]:
    for name, value in view.totals.items():
        if value <= thresholds.get(name, value):
            continue
        if name == "age":
            yield f"{view.name} oldest pending {rough(value)} > {rough(thresholds[name])}"
        else:
            yield f"{view.name} {name} {value} > {thresholds[name]}"
    if view.summary and view.summary.inconsistent:
        yield f"{view.name} has lost a key"
