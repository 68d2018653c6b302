"""Formats a queue's recent activity, as JSON and as text."""

from typing import Any

from qctl.health.overview import Overview
from qctl.input.durations import format_rough
from qctl.storage.activity import Activity
from qctl.storage.samples import Durations

_JSON_FIELDS = (
    "in_per_second",
    "out_per_second",
    "paused_at",
    "paused_by",
    "pause_reason",
    "swept_at",
    "swept_by",
    "hands_on_to",
)
_WAIT_RESOLUTION_SECONDS = 1  # an envelope stores its time in whole seconds


def activity_record(queue: Overview, activity: Activity) -> dict[str, Any]:
    record = {name: getattr(activity, name) for name in _JSON_FIELDS}
    record["clears_in_seconds"] = queue.clears_in_seconds
    for name, histogram in (("wait", activity.wait), ("run", activity.run)):
        record[f"{name}_median_seconds"] = histogram.median_seconds
        record[f"{name}_p95_seconds"] = histogram.p95_seconds
    return record


def describe_rates(queue: Overview) -> str:
    """Describe the rates in and out, and the backlog's trend. Empty if nothing moved lately."""
    activity = queue.activity
    if not (activity and queue.summary and (activity.in_per_second or activity.out_per_second)):
        return ""
    rate_in = _format_rate(activity.in_per_second or 0)
    rate_out = _format_rate(activity.out_per_second or 0)
    text = f"lately in {rate_in}, out {rate_out}"
    if queue.clears_in_seconds is not None:
        text += f"; the backlog clears in about {format_rough(max(1, queue.clears_in_seconds))}"
    elif queue.summary.pending:
        text += "; the backlog is not shrinking"
    return text


def describe_durations(queue: Overview) -> str:
    """Describe how long jobs wait and run. Empty if no durations are recorded."""
    if not (activity := queue.activity):
        return ""
    parts = []
    if activity.wait.median_seconds is not None:
        parts.append(f"jobs wait {_format_percentiles(activity.wait, _WAIT_RESOLUTION_SECONDS)}")
    if activity.run.median_seconds is not None:
        parts.append(f"jobs run {_format_percentiles(activity.run)}")
    return "; ".join(parts)


def describe_hand_ons(queue: Overview) -> str:
    """Name the queues that this queue has handed on to. Empty if there are none."""
    targets = queue.activity.hands_on_to if queue.activity else ()
    return f"hands on to {', '.join(targets)}" if targets else ""


def describe_all(queue: Overview) -> list[str]:
    """Return the lines on rates, durations, hand-ons and the last sweep, where there is data."""
    lines = [describe_rates(queue), describe_durations(queue), describe_hand_ons(queue)]
    activity = queue.activity
    if activity and (seconds := activity.seconds_since(activity.swept_at)) is not None:
        lines.append(f"last swept {format_rough(seconds)} ago by {activity.swept_by}")
    elif queue.summary and (queue.summary.claimed or queue.summary.delayed):
        lines.append("no sweep is on record")
    return [line for line in lines if line]


def _format_rate(per_second: float) -> str:
    if 0 < per_second < 1:
        return f"{60 * per_second:.2g}/m"
    if per_second < 10:
        return f"{per_second:.2g}/s"
    return f"{per_second:,.0f}/s"


def _format_percentiles(histogram: Durations, resolution: float = 0) -> str:
    median = _format_seconds(histogram.median_seconds or 0, resolution)
    p95 = _format_seconds(histogram.p95_seconds or 0, resolution)
    return f"{median} (95%: {p95})"


def _format_seconds(seconds: float, resolution: float) -> str:
    if seconds < resolution:
        return f"under {resolution}s"
    if seconds < 1:
        return f"{1000 * seconds:.0f}ms"
    if seconds < 10:
        return f"{seconds:.2g}s"
    return format_rough(seconds)
