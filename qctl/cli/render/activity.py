"""What a queue has done lately, as JSON and in words."""

from typing import Any

from qctl.health.overview import Overview
from qctl.input.durations import rough
from qctl.storage.activity import Activity
from qctl.storage.samples import Durations

_FIELDS = (
    *("in_per_second", "out_per_second", "paused_at", "paused_by", "pause_reason"),
    *("swept_at", "swept_by", "hands_on_to"),
)


def record_of(view: Overview, activity: Activity) -> dict[str, Any]:
    record = {name: getattr(activity, name) for name in _FIELDS}
    record["clears_in_seconds"] = view.clears_in_seconds
    for name, durations in (("wait", activity.wait), ("run", activity.run)):
        record[f"{name}_median_seconds"] = durations.median_seconds
        record[f"{name}_p95_seconds"] = durations.p95_seconds
    return record


def pace(view: Overview) -> str:
    """The rates, and where they lead. Empty for a queue in which nothing has moved lately."""
    activity, counts = view.activity, view.summary
    if not (activity and counts and (activity.in_per_second or activity.out_per_second)):
        return ""
    said = f"lately in {_rate(activity.in_per_second)}, out {_rate(activity.out_per_second)}"
    if view.clears_in_seconds is not None:
        return f"{said}; the backlog clears in about {rough(max(1, view.clears_in_seconds))}"
    return f"{said}; the backlog is not shrinking" if counts.pending else said


def timing(view: Overview) -> str:
    activity = view.activity
    kinds = (("wait", activity.wait, 1), ("run", activity.run, 0)) if activity else ()
    return "; ".join(_percentiles(*kind) for kind in kinds if kind[1].median_seconds is not None)


def route(view: Overview) -> str:
    queues = view.activity.hands_on_to if view.activity else ()
    return f"hands on to {', '.join(queues)}" if queues else ""


def lines(view: Overview) -> list[str]:
    """All that there is to say."""
    said, activity = [pace(view), timing(view), route(view)], view.activity
    if activity and (seconds := activity.seconds_since(activity.swept_at)) is not None:
        said.append(f"last swept {rough(seconds)} ago by {activity.swept_by}")
    elif view.summary and view.summary.claimed + view.summary.delayed:
        said.append("no sweep is on record")
    return list(filter(None, said))


def _rate(per_second: float | None) -> str:
    if per_second and per_second < 1:
        return f"{60 * per_second:.2g}/m"
    return f"{per_second or 0:.2g}/s" if (per_second or 0) < 10 else f"{per_second:,.0f}/s"


def _percentiles(verb: str, durations: Durations, precision: float) -> str:
    median, p95 = (
        _time(s or 0, precision) for s in (durations.median_seconds, durations.p95_seconds)
    )
    return f"jobs {verb} {median} (95%: {p95})"


def _time(seconds: float, precision: float) -> str:
    if seconds < precision:
        return f"under {precision}s"
    if seconds < 10:
        return f"{1000 * seconds:.0f}ms" if seconds < 1 else f"{seconds:.2g}s"
    return rough(seconds)
