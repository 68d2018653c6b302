"""Every queue's figures, for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qctl.connection import blocking
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError
from qctl.models import WHOLE_STATES
from qctl.monitor import discover, overview
from qctl.monitor.overview import Overview, Survey
from qctl.monitor.shared import Shared
from qctl.text import printable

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


class _Queues(Collector):
    """`look` gives None if Redis could not be read."""

    def __init__(self, namespace: str, look: Callable[[], Survey | None]) -> None:
        self._namespace = namespace
        self._look = look

    def collect(self) -> Iterator[Metric]:
        survey = self._look()
        is_up = survey is not None and not survey.down
        yield GaugeMetricFamily("qctl_up", "1 if all of Redis could be read.", int(is_up))
        if survey and survey.down:
            yield GaugeMetricFamily(
                "qctl_shards_down", "Primaries whose queues are missing here.", survey.down.count
            )
        yield from self._families(survey.views if survey else [])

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
                for name, count in view.utopia.lists.items():
                    held.add_metric([*labels, name], count)
        return [readable, messages, *simple.values(), unserved, limited, held, unattended, events]


def _registry(transport: Transport, look: Callable[[], Survey | None]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Queues(transport.settings.namespace, look))
    return registry


async def text(transport: Transport) -> str:
    survey = await overview.of(transport)
    return generate_latest(_registry(transport, lambda: survey)).decode()


def serve(transport: Transport, host: str, port: int) -> int:
    """Serve from a background thread, and return the port. An outage shows as `qctl_up 0`."""
    brief = transport.blocking().with_timeouts(1, 4)  # within Prometheus's default scrape timeout
    names = partial(discover.names, brief, with_workers=True)
    scan = Shared(lambda: blocking.run(names()), rest=_REST_OF_A_SCAN)

    def look() -> Survey | None:
        with suppress(QctlError):
            return blocking.run(overview.of_found(brief, scan.get(_WAIT_FOR_A_SCAN)))
        return None

    try:
        server, _ = start_http_server(port, host, _registry(brief, Shared(look).get))
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error}") from None
    return server.server_port
