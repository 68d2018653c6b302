"""Presents figures and findings as Prometheus's metric families."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from qctl.health import server_rules
from qctl.health.overview import Overview
from qctl.health.snapshot import ServerSnapshot
from qctl.models import WHOLE_STATES
from qctl.storage.samples import BOUNDS, Durations
from qctl.text import printable

if TYPE_CHECKING:
    from qctl.health.survey import Surveyed

# No label is called job, instance, namespace, pod, service or group: a scrape often adds those.
_LABELS = ("queue_namespace", "queue")
_FOREIGN_LABELS = ("system", "prefix", "queue", "consumer_group")

# Metric name, then the field of a Summary and what it means.
_GAUGES = {
    "expired_claims": ("expired", "Claims whose lease has run out."),
    "unleased_claims": ("unleased", "Claims without a lease."),
    "oldest_pending_seconds": ("oldest_pending_seconds", "Since the oldest could first run."),
    "oldest_expired_seconds": ("oldest_expired_seconds", "Since the earliest lease ran out."),
    "due_messages": ("due", "Delayed messages whose time has passed."),
    "oldest_due_seconds": ("oldest_due_seconds", "Since the earliest of those was due."),
    "oldest_claim_seconds": ("oldest_claim_seconds", "Age of the oldest claim."),
    "workers": ("workers", "Workers that are alive."),
    "moving_messages": ("moving", "Messages on their way to another queue."),
    "oldest_moving_seconds": ("oldest_moving_seconds", "Since the earliest of those set out."),
    "behind_key_messages": ("behind", "Pending messages that wait behind their key."),
    "blocked_keys": ("blocked_keys", "Keys that a failed or quarantined message blocks."),
    "stranded_keys": ("stranded_keys", "Keys whose next message another client has taken."),
    "paused": ("paused", "1 while claims are stopped."),
    "id_records": ("ids", "Ids kept for publishing once."),
    "inconsistent_entries": ("inconsistent", "Entries that a lost key has left half there."),
}
_FOREIGN_GAUGES = {
    "workers": "Workers that its system knows of.",
    "oldest_pending_seconds": "Since the next job could first run.",
    "oldest_held_seconds": "Since the oldest job was taken.",
}


def of_queues(namespace: str, views: list[Overview]) -> list[Metric]:
    def gauge(name: str, help: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"qctl_{name}", help, labels=[*_LABELS, *more])

    readable = gauge("queue_readable", "0 for a wrong key type, a newer format and the like.")
    messages = gauge("messages", "Messages by state.", "state")
    simple = {field: gauge(name, help) for name, (field, help) in _GAUGES.items()}
    unserved = gauge("unserved", "1 while messages could run, and nobody takes them.")
    limited = gauge("limited", "1 while a limit holds messages back.")
    held = gauge("utopia_entries", "Entries in the lists of PHP workers.", "state")
    unattended = gauge("utopia_unattended", "Entries in processing with no heartbeat.")
    reserved = gauge("utopia_reserved", "Messages that PHP workers are about to claim.")
    expired = gauge("utopia_expired", "The part of those whose reservation has run out.")
    events = CounterMetricFamily("qctl_events", "What qctl has done.", labels=[*_LABELS, "event"])
    for view in views:
        labels = [printable(namespace), printable(view.name)]
        readable.add_metric(labels, int(view.summary is not None))
        if not view.summary:
            continue
        unserved.add_metric(labels, view.unserved)
        limited.add_metric(labels, bool(view.summary.limited_by))
        for state in WHOLE_STATES:
            messages.add_metric([*labels, state.value], getattr(view.summary, state))
        for field, family in simple.items():
            family.add_metric(labels, float(getattr(view.summary, field) or 0))
        for event, count in view.summary.counters.items():
            if count is not None:
                events.add_metric([*labels, event], count)
        if view.utopia:
            unattended.add_metric(labels, view.utopia.unattended)
            reserved.add_metric(labels, view.utopia.reserved)
            expired.add_metric(labels, view.utopia.expired)
            for name, count in view.utopia.lists.items():
                held.add_metric([*labels, name], count)
    of_php = held, unattended, reserved, expired
    return [readable, messages, *simple.values(), unserved, limited, *of_php, events]


def histograms(namespace: str, views: list[Overview]) -> list[Metric]:
    wait = HistogramMetricFamily(
        "qctl_wait_seconds", "From when a message could run until its claim.", labels=_LABELS
    )
    run = HistogramMetricFamily(
        "qctl_run_seconds", "From a claim until its ack or its reject.", labels=_LABELS
    )
    for view in views:
        if activity := view.activity:
            labels = [printable(namespace), printable(view.name)]
            # An envelope's time is in whole seconds, so finer buckets would mislead.
            wait.add_metric(labels, _buckets(activity.wait, 1000), activity.wait.sum_seconds)
            run.add_metric(labels, _buckets(activity.run, 0), activity.run.sum_seconds)
    return [wait, run]


def _buckets(durations: Durations, least_ms: int) -> list[tuple[str, float]]:
    return [
        ("+Inf" if bound == math.inf else str(bound / 1000), count)
        for bound, count in zip(BOUNDS, accumulate(durations.counts), strict=True)
        if bound >= least_ms
    ]


def _labels_of(row: Surveyed) -> list[str]:
    return [printable(each) for each in (row.system, row.prefix, row.queue, row.group or "")]


def of_foreign(rows: Sequence[Surveyed]) -> Iterator[Metric]:
    """What a system does not store has no series."""

    def gauge(name: str, help: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"qctl_foreign_{name}", help, labels=[*_FOREIGN_LABELS, *more])

    readable = gauge("readable", "0 for a wrong key type, an unknown edition and the like.")
    jobs = gauge("jobs", "Jobs by state. Stuck and doubtful are parts of held.", "state")
    simple = {field: gauge(field, help) for field, help in _FOREIGN_GAUGES.items()}
    for row in rows:
        labels = _labels_of(row)
        readable.add_metric(labels, int(row.held is not None))
        for state in ("pending", "delayed", "held", "stuck", "doubtful", "failed"):
            if (count := getattr(row, state)) is not None:
                jobs.add_metric([*labels, state], count)
        for field, family in simple.items():
            if (value := getattr(row, field)) is not None:
                family.add_metric(labels, value)
    yield from (readable, jobs, *simple.values())


def findings(
    namespace: str,
    views: list[Overview],
    rows: Sequence[Surveyed],
    servers: Sequence[ServerSnapshot],
) -> Metric:
    """A server's findings have the label `server` in place of a queue's labels."""
    family = GaugeMetricFamily("qctl_finding", "1 for each finding, by its code and its level.")
    subjects = [
        *(({"server": each.name}, server_rules.judge(each)) for each in servers),
        *(
            (dict(zip(_LABELS, map(printable, (namespace, v.name)), strict=True)), v.queue_findings)
            for v in views
        ),
        *((dict(zip(_FOREIGN_LABELS, _labels_of(r), strict=True)), r.queue_findings) for r in rows),
    ]
    for labels, found in subjects:
        for code, level in dict.fromkeys((finding.topic, finding.level) for finding in found):
            family.add_sample(family.name, labels | {"code": code, "level": level}, 1)
    return family
