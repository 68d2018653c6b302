"""Compares queues with thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from qctl.connection.transport import Transport
from qctl.input.durations import rough
from qctl.monitor import absence, overview
from qctl.monitor.overview import Overview

_DEFAULT_THRESHOLDS: dict[str, float] = {"expired": 0, "quarantined": 0}


@dataclass(frozen=True, slots=True)
class Checked:
    """`thresholds` are those that applied, by the names in each queue's `totals`."""

    status: Literal["ok", "critical", "unknown"]
    problems: tuple[str, ...]
    thresholds: Mapping[str, float]
    queues: tuple[Overview, ...]


async def check(
    transport: Transport, names: Sequence[str], thresholds: Mapping[str, float]
) -> Checked:
    thresholds = thresholds or dict(_DEFAULT_THRESHOLDS)
    views = await overview.of(transport, names)
    if not views:
        raise await absence.error(transport)
    breaches = [text for view in views for text in _breaches(view, thresholds)]
    unknown = [
        f"{view.name}: {view.error.cause if view.error else 'no such queue'}"
        for view in views
        if view.error or not view.exists
    ]
    return Checked(
        "critical" if breaches else "unknown" if unknown else "ok",
        (*breaches, *unknown),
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
