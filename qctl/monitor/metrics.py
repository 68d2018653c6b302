"""Every queue's figures, for Prometheus."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qctl.connection import blocking
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError
from qctl.models import WHOLE_STATES
from qctl.monitor import discover, overview
from qctl.monitor.overview import Overview, Views
from qctl.monitor.shared import Shared
from qctl.text import printable

if TYPE_CHECKING:
    from qctl.foreign.survey import Survey
    from qctl.monitor.others import Others

S = TypeVar("S")
T = TypeVar("T")

_WAIT_FOR_A_SCAN = 1.0  # seconds, after which a scrape uses the names that the last one found
_REST_OF_A_SCAN = 4  # times its length, so that scans take at most a fifth of the time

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


class _Queues(Collector):
    """`look` gives None if Redis could not be read."""

    def __init__(self, namespace: str, look: Callable[[], Views | None]) -> None:
        self._namespace = namespace
        self._look = look

    def collect(self) -> Iterator[Metric]:
        found = self._look()
        is_up = found is not None and not found.down
        yield GaugeMetricFamily("qctl_up", "1 if all of Redis could be read.", int(is_up))
        if found and found.down:
            yield GaugeMetricFamily(
                "qctl_shards_down", "Primaries whose queues are missing here.", found.down.count
            )
        yield from self._families(found.views if found else [])

    def _families(self, views: list[Overview]) -> list[Metric]:
        def gauge(name: str, help: str, *more: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(
                f"qctl_{name}", help, labels=["queue_namespace", "queue", *more]
            )

        readable = gauge("queue_readable", "0 for a wrong key type, a newer format and the like.")
        messages = gauge("messages", "Messages by state.", "state")
        simple = {field: gauge(name, help) for name, (field, help) in _GAUGES.items()}
        unserved = gauge("unserved", "1 while messages could run, and nobody takes them.")
        limited = gauge("limited", "1 while a limit holds messages back.")
        held = gauge("utopia_entries", "Entries in the lists of PHP workers.", "state")
        unattended = gauge("utopia_unattended", "Entries in processing with no heartbeat.")
        reserved = gauge("utopia_reserved", "Messages that PHP workers are about to claim.")
        expired = gauge("utopia_expired", "The part of those whose reservation has run out.")
        events = CounterMetricFamily(
            "qctl_events", "What qctl has done.", labels=["queue_namespace", "queue", "event"]
        )
        for view in views:
            labels = [printable(self._namespace), printable(view.name)]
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


class _Others(Collector):
    """What a system does not store has no series. `look` gives None if Redis could not be read."""

    def __init__(self, look: Callable[[], Survey | None]) -> None:
        self._look = look

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, help: str, *more: str) -> GaugeMetricFamily:
            labels = ["system", "prefix", "queue", "group", *more]
            return GaugeMetricFamily(f"qctl_foreign_{name}", help, labels=labels)

        survey = self._look()
        is_up = survey is not None and not survey.errors
        yield GaugeMetricFamily("qctl_foreign_up", "1 if every key could be surveyed.", int(is_up))
        readable = gauge("readable", "0 for a wrong key type, an unknown edition and the like.")
        jobs = gauge("jobs", "Jobs by state. Stuck and doubtful are parts of held.", "state")
        simple = {field: gauge(field, help) for field, help in _FOREIGN_GAUGES.items()}
        for row in survey.queues if survey else ():
            labels = [
                printable(each) for each in (row.system, row.prefix, row.queue, row.group or "")
            ]
            readable.add_metric(labels, int(row.held is not None))
            for state in ("pending", "delayed", "held", "stuck", "doubtful", "failed"):
                if (count := getattr(row, state)) is not None:
                    jobs.add_metric([*labels, state], count)
            for field, family in simple.items():
                if (value := getattr(row, field)) is not None:
                    family.add_metric(labels, value)
        yield from (readable, jobs, *simple.values())


def _registry(*collectors: Collector) -> CollectorRegistry:
    registry = CollectorRegistry()
    for collector in collectors:
        registry.register(collector)
    return registry


async def text(transport: Transport, others: Others | None) -> str:
    found = await overview.of(transport)
    collectors: list[Collector] = [_Queues(transport.settings.namespace, lambda: found)]
    if others:
        survey = await others.look(transport)
        collectors.append(_Others(lambda: survey))
    return generate_latest(_registry(*collectors)).decode()


def _shared(
    scan: Callable[[], Coroutine[Any, Any, S]], look: Callable[[S], Coroutine[Any, Any, T]]
) -> Callable[[], T | None]:
    """Scrapes that overlap share a look, and many looks share a slow scan."""
    found = Shared(lambda: blocking.run(scan()), rest=_REST_OF_A_SCAN)

    def look_once() -> T | None:
        with suppress(QctlError):
            return blocking.run(look(found.get(_WAIT_FOR_A_SCAN)))
        return None

    return Shared(look_once).get


def serve(transport: Transport, host: str, port: int, others: Others | None) -> int:
    """Serve from a background thread, and return the port. An outage shows as `qctl_up 0`."""
    brief = transport.blocking().with_timeouts(1, 4)  # within Prometheus's default scrape timeout
    names = partial(discover.names, brief, with_workers=True)
    look = _shared(names, partial(overview.of_found, brief))
    collectors: list[Collector] = [_Queues(transport.settings.namespace, look)]
    if others:
        collectors.append(
            _Others(_shared(partial(others.scan, brief), partial(others.look, brief)))
        )
    try:
        server, _ = start_http_server(port, host, _registry(*collectors))
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error}") from None
    return server.server_port
