"""Looks at every queue for Prometheus, once or for each scrape."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qctl.connection import blocking
from qctl.connection.scan import ShardsDown
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput, QctlError
from qctl.health import metrics, overview
from qctl.health.overview import Overview
from qctl.health.read_server import Servers
from qctl.health.single_flight import Shared
from qctl.health.snapshot import ServerSnapshot
from qctl.ops import discover

if TYPE_CHECKING:
    from qctl.foreign.scan import Scanned
    from qctl.health.foreign_queues import Others
    from qctl.health.survey import Survey

S = TypeVar("S")
T = TypeVar("T")

_WAIT_FOR_A_SCAN = 1.0  # seconds, after which a scrape uses the names that the last one found
_REST_OF_A_SCAN = 4  # times its length, so that scans take at most a fifth of the time


class _Look(NamedTuple):
    views: list[Overview]
    down: ShardsDown | None
    servers: Sequence[ServerSnapshot]


async def _look(transport: Transport, found: discover.Found) -> _Look:
    servers = Servers(transport)
    return _Look(*await overview.of_found(transport, servers, found), await servers.all())


async def _survey(transport: Transport, others: Others, found: Scanned | None = None) -> Survey:
    return await others.look(transport, Servers(transport), found)


class _Collector(Collector):
    """`look` and `survey` give None if Redis could not be read."""

    def __init__(
        self,
        namespace: str,
        look: Callable[[], _Look | None],
        survey: Callable[[], Survey | None] | None,
    ) -> None:
        self._namespace = namespace
        self._look = look
        self._survey = survey

    def collect(self) -> Iterator[Metric]:
        look = self._look()
        views, down, servers = look or _Look([], None, ())
        is_up = look is not None and not down and not any(s.is_stale_replica for s in servers)
        yield GaugeMetricFamily(
            "qctl_up", "1 if all of Redis could be read, and is current.", is_up
        )
        if down:
            help = "Primaries whose queues are missing here."
            yield GaugeMetricFamily("qctl_shards_down", help, down.count)
        yield from metrics.of_queues(self._namespace, views)
        yield from metrics.histograms(self._namespace, views)
        survey = self._survey() if self._survey else None
        rows = survey.queues if survey else []
        if self._survey:
            is_whole = survey is not None and not survey.errors
            yield GaugeMetricFamily(
                "qctl_foreign_up", "1 if every key could be surveyed.", is_whole
            )
            yield from metrics.of_foreign(rows)
        yield metrics.findings(self._namespace, views, rows, servers)

    def registry(self) -> CollectorRegistry:
        registry = CollectorRegistry()
        registry.register(self)
        return registry


async def text(transport: Transport, others: Others | None) -> str:
    look = await _look(transport, await discover.names(transport, with_workers=True))
    survey = await _survey(transport, others) if others else None
    collector = _Collector(transport.settings.namespace, lambda: look, others and (lambda: survey))
    return generate_latest(collector.registry()).decode()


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
    collector = _Collector(
        transport.settings.namespace,
        _shared(names, partial(_look, brief)),
        others and _shared(partial(others.scan, brief), partial(_survey, brief, others)),
    )
    try:
        server, _ = start_http_server(port, host, collector.registry())
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error}") from None
    return server.server_port
