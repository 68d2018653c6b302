"""Converts figures and findings to Prometheus metric families."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from qctl.health import server_rules
from qctl.health.finding import Finding
from qctl.health.overview import Overview
from qctl.health.snapshot import ServerSnapshot
from qctl.models import MAIN_STATES
from qctl.storage.samples import BUCKET_BOUNDS_MS, Durations
from qctl.text import escape_unprintable

if TYPE_CHECKING:
    from qctl.health.survey import SurveyedQueue

# No label is called job, instance, namespace, pod, service or group: a scrape often adds those.
_QUEUE_LABELS = ("queue_namespace", "queue")
_FOREIGN_LABELS = ("system", "prefix", "queue", "consumer_group")

# By metric name without "qctl_": the field of `Summary` that has the value, and the HELP text.
_SUMMARY_GAUGES = {
    "expired_claims": ("expired", "Claims whose lease has expired."),
    "unleased_claims": ("unleased", "Claims without a lease."),
    "oldest_pending_seconds": (
        "oldest_pending_seconds",
        "Seconds that the oldest pending message has waited since it could first run.",
    ),
    "oldest_expired_seconds": (
        "oldest_expired_seconds",
        "Seconds since the oldest expired lease ran out.",
    ),
    "due_messages": ("due", "Delayed messages that are due but not yet pending."),
    "oldest_due_seconds": (
        "oldest_due_seconds",
        "Seconds since the most overdue delayed message became due.",
    ),
    "oldest_claim_seconds": ("oldest_claim_seconds", "Age of the oldest claim, in seconds."),
    "workers": ("workers", "Workers that are alive."),
    "moving_messages": ("moving", "Messages in the outbox, on their way to another queue."),
    "oldest_moving_seconds": (
        "oldest_moving_seconds",
        "Seconds that the oldest message in the outbox has waited there.",
    ),
    "behind_key_messages": (
        "behind",
        "Pending messages that wait for an earlier message with the same ordering key.",
    ),
    "blocked_keys": ("blocked_keys", "Ordering keys blocked by a failed or quarantined message."),
    "stranded_keys": (
        "stranded_keys",
        "Ordering keys that have stopped because another client took their first message.",
    ),
    "schedules": ("schedules", "Schedules, including paused ones."),
    "late_schedule_seconds": (
        "late_schedule_seconds",
        "Seconds since the earliest tick that no worker or drain has fired became due.",
    ),
    "paused": ("paused", "1 while the queue is paused, so that no message can be claimed."),
    "id_records": ("ids", "Message ids that are stored, to find messages and to deduplicate."),
    "inconsistent_entries": (
        "inconsistent",
        "Messages whose body or index entry is gone because a Redis key was lost.",
    ),
}
# The HELP text by field of `SurveyedQueue`. The metric's name is "qctl_foreign_" and the field.
_FOREIGN_GAUGES = {
    "workers": "Workers that are registered with the queue's own system.",
    "oldest_pending_seconds": "Seconds that the next job has waited since it could first run.",
    "oldest_held_seconds": "Seconds since a worker took the oldest unfinished job.",
}
_FOREIGN_STATES = ("pending", "delayed", "held", "stuck", "doubtful", "failed")
# An envelope stores its time in whole seconds, so finer buckets for the wait would mislead.
_MIN_WAIT_BUCKET_MS = 1000


def _queue_gauge(name: str, help_text: str, *extra_labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"qctl_{name}", help_text, labels=[*_QUEUE_LABELS, *extra_labels])


def _foreign_gauge(name: str, help_text: str, *extra_labels: str) -> GaugeMetricFamily:
    labels = [*_FOREIGN_LABELS, *extra_labels]
    return GaugeMetricFamily(f"qctl_foreign_{name}", help_text, labels=labels)


def _queue_label_values(namespace: str, queue: Overview) -> list[str]:
    return [escape_unprintable(namespace), escape_unprintable(queue.name)]


def _foreign_label_values(queue: SurveyedQueue) -> list[str]:
    values = (queue.system, queue.prefix, queue.queue, queue.group or "")
    return [escape_unprintable(value) for value in values]


def queue_metrics(namespace: str, queues: list[Overview]) -> list[Metric]:
    """Build the gauges and counters of qctl's own queues."""
    readable = _queue_gauge(
        "queue_readable",
        "1 if the queue could be read. 0 for a Redis key of the wrong type, a newer format, etc.",
    )
    messages = _queue_gauge("messages", "Messages by state.", "state")
    gauge_by_field = {
        field: _queue_gauge(name, help_text) for name, (field, help_text) in _SUMMARY_GAUGES.items()
    }
    unserved = _queue_gauge("unserved", "1 while messages could run but no consumer takes them.")
    limited = _queue_gauge("limited", "1 while the rate or max-running limit delays messages.")
    events = CounterMetricFamily(
        "qctl_events",
        "Messages by event, such as published, acked or failed. Other clients are not counted.",
        labels=[*_QUEUE_LABELS, "event"],
    )
    for queue in queues:
        labels = _queue_label_values(namespace, queue)
        summary = queue.summary
        readable.add_metric(labels, int(summary is not None))
        if not summary:
            continue
        unserved.add_metric(labels, queue.unserved)
        limited.add_metric(labels, bool(summary.limited_by))
        for state in MAIN_STATES:
            messages.add_metric([*labels, state.value], getattr(summary, state))
        for field, gauge in gauge_by_field.items():
            gauge.add_metric(labels, float(getattr(summary, field) or 0))
        for event, count in summary.counters.items():
            if count is not None:
                events.add_metric([*labels, event], count)
    utopia = _utopia_metrics(namespace, queues)
    return [readable, messages, *gauge_by_field.values(), unserved, limited, *utopia, events]


def _utopia_metrics(namespace: str, queues: list[Overview]) -> list[Metric]:
    entries = _queue_gauge("utopia_entries", "Entries in each list of PHP workers.", "state")
    unattended = _queue_gauge(
        "utopia_unattended", "Entries in the processing list of PHP workers with no heartbeat."
    )
    reserved = _queue_gauge(
        "utopia_reserved", "Messages that PHP workers have reserved and not yet claimed."
    )
    expired = _queue_gauge(
        "utopia_expired", "Messages that PHP workers have reserved, whose reservation has expired."
    )
    for queue in queues:
        if php := queue.utopia:
            labels = _queue_label_values(namespace, queue)
            unattended.add_metric(labels, php.unattended)
            reserved.add_metric(labels, php.reserved)
            expired.add_metric(labels, php.expired)
            for name, count in php.lists.items():
                entries.add_metric([*labels, name], count)
    return [entries, unattended, reserved, expired]


def duration_histograms(namespace: str, queues: list[Overview]) -> list[Metric]:
    wait = HistogramMetricFamily(
        "qctl_wait_seconds",
        "Seconds from when a message could run until it was claimed.",
        labels=_QUEUE_LABELS,
    )
    run = HistogramMetricFamily(
        "qctl_run_seconds", "Seconds from a claim until its ack or reject.", labels=_QUEUE_LABELS
    )
    for queue in queues:
        if activity := queue.activity:
            labels = _queue_label_values(namespace, queue)
            wait_buckets = _cumulative_buckets(activity.wait, min_bound_ms=_MIN_WAIT_BUCKET_MS)
            wait.add_metric(labels, wait_buckets, activity.wait.sum_seconds)
            run.add_metric(labels, _cumulative_buckets(activity.run), activity.run.sum_seconds)
    return [wait, run]


def _cumulative_buckets(histogram: Durations, min_bound_ms: int = 0) -> list[tuple[str, float]]:
    """Return each bucket's upper bound in seconds, with the count of all values up to it."""
    return [
        ("+Inf" if bound_ms == math.inf else str(bound_ms / 1000), count)
        for bound_ms, count in zip(BUCKET_BOUNDS_MS, accumulate(histogram.counts), strict=True)
        if bound_ms >= min_bound_ms
    ]


def foreign_metrics(queues: Sequence[SurveyedQueue]) -> list[Metric]:
    """Build the gauges of surveyed queues. A figure that a system does not store has no series."""
    readable = _foreign_gauge(
        "readable",
        "1 if the queue could be read. 0 for a Redis key of the wrong type, an unsupported "
        "version or edition of its system, or a system that qctl does not judge.",
    )
    jobs = _foreign_gauge(
        "jobs",
        "Jobs by state. held means taken by a worker, and includes stuck and doubtful.",
        "state",
    )
    gauge_by_field = {
        field: _foreign_gauge(field, help_text) for field, help_text in _FOREIGN_GAUGES.items()
    }
    for queue in queues:
        labels = _foreign_label_values(queue)
        readable.add_metric(labels, int(queue.held is not None))
        for state in _FOREIGN_STATES:
            if (count := getattr(queue, state)) is not None:
                jobs.add_metric([*labels, state], count)
        for field, gauge in gauge_by_field.items():
            if (value := getattr(queue, field)) is not None:
                gauge.add_metric(labels, value)
    return [readable, jobs, *gauge_by_field.values()]


def finding_metric(
    namespace: str,
    queues: list[Overview],
    foreign_queues: Sequence[SurveyedQueue],
    servers: Sequence[ServerSnapshot],
) -> Metric:
    """Build `qctl_finding`. A server's series have the label `server` instead of queue labels."""
    family = GaugeMetricFamily(
        "qctl_finding", "1 for each current health finding, by code and level. See qctl check."
    )

    def add(names: Sequence[str], values: Sequence[str], findings: Iterable[Finding]) -> None:
        labels = dict(zip(names, values, strict=True))
        # Several findings can have the same code and level, but a series may appear only once.
        for code, level in dict.fromkeys((finding.topic, finding.level) for finding in findings):
            family.add_sample(family.name, labels | {"code": code, "level": level}, 1)

    for server in servers:
        add(["server"], [server.name], server_rules.judge(server))
    for queue in queues:
        add(_QUEUE_LABELS, _queue_label_values(namespace, queue), queue.queue_findings)
    for foreign in foreign_queues:
        add(_FOREIGN_LABELS, _foreign_label_values(foreign), foreign.queue_findings)
    return family
