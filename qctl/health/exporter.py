"""`qctl metrics`: reads every queue for Prometheus, either once or for each scrape."""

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
from qctl.health.read_server import ServerReader
from qctl.health.single_flight import SingleFlight
from qctl.health.snapshot import ServerSnapshot
from qctl.ops import discover

if TYPE_CHECKING:
    from qctl.foreign.scan import ScanResult
    from qctl.health.foreign_queues import ForeignQueueSource
    from qctl.health.survey import Survey, SurveyedQueue

ScanT = TypeVar("ScanT")
ResultT = TypeVar("ResultT")

# A scrape waits this many seconds for a scan, and then uses the queue names of the previous scan.
_SCAN_WAIT_SECONDS = 1.0
# A slow scan is reused for this many times its duration, so scans take at most a fifth of the time.
_SCAN_REUSE_FACTOR = 4
# A scrape's calls to Redis have to give up within Prometheus's default scrape timeout.
_SCRAPE_RETRY_SECONDS = 1
_SCRAPE_TIMEOUT_SECONDS = 4


class _NamespaceReading(NamedTuple):
    queues: list[Overview]
    down: ShardsDown | None
    servers: Sequence[ServerSnapshot]


async def _read_namespace(
    transport: Transport, discovered: discover.DiscoveredQueues
) -> _NamespaceReading:
    servers = ServerReader(transport)
    queues, down = await overview.read_existing(transport, servers, discovered)
    return _NamespaceReading(queues, down, await servers.read_primaries())


async def _read_foreign(
    transport: Transport, foreign_source: ForeignQueueSource, scanned: ScanResult | None = None
) -> Survey:
    return await foreign_source.read(transport, ServerReader(transport), scanned)


class _QueueCollector(Collector):
    """Builds all metrics from two functions, each of which returns None if Redis is unreadable.

    Without --foreign, there is no `read_foreign`.
    """

    def __init__(
        self,
        namespace: str,
        read_namespace: Callable[[], _NamespaceReading | None],
        read_foreign: Callable[[], Survey | None] | None,
    ) -> None:
        self._namespace = namespace
        self._read_namespace = read_namespace
        self._read_foreign = read_foreign

    def collect(self) -> Iterator[Metric]:
        reading = self._read_namespace()
        queues, down, servers = reading or _NamespaceReading(queues=[], down=None, servers=())
        is_stale = any(server.is_stale_replica for server in servers)
        yield GaugeMetricFamily(
            "qctl_up",
            "1 if every shard could be read and none is a replica that has lost its primary.",
            value=reading is not None and not down and not is_stale,
        )
        if down:
            yield GaugeMetricFamily(
                "qctl_shards_down",
                "Primaries that cannot be reached. Their queues are missing from these metrics.",
                value=down.count,
            )
        yield from metrics.queue_metrics(self._namespace, queues)
        yield from metrics.duration_histograms(self._namespace, queues)

        foreign_queues: list[SurveyedQueue] = []
        if self._read_foreign:
            survey = self._read_foreign()
            if survey:
                foreign_queues = survey.queues
            yield GaugeMetricFamily(
                "qctl_foreign_up",
                "1 if the survey of other queue systems could read every Redis key.",
                value=survey is not None and not survey.errors,
            )
            yield from metrics.foreign_metrics(foreign_queues)
        yield metrics.finding_metric(self._namespace, queues, foreign_queues, servers)

    def build_registry(self) -> CollectorRegistry:
        registry = CollectorRegistry()
        registry.register(self)
        return registry


async def render_metrics(transport: Transport, foreign_source: ForeignQueueSource | None) -> str:
    """Read every queue once, and return the metrics in Prometheus's text format."""
    reading = await _read_namespace(
        transport, await discover.find_queues(transport, with_workers=True)
    )
    survey = await _read_foreign(transport, foreign_source) if foreign_source else None
    collector = _QueueCollector(
        transport.settings.namespace,
        read_namespace=lambda: reading,
        read_foreign=(lambda: survey) if foreign_source else None,
    )
    return generate_latest(collector.build_registry()).decode()


def _shared_reader(
    scan: Callable[[], Coroutine[Any, Any, ScanT]],
    read: Callable[[ScanT], Coroutine[Any, Any, ResultT]],
) -> Callable[[], ResultT | None]:
    """Build a blocking function that scans for queues and reads them. It returns None on failure.

    Scrapes that overlap share one read, and several reads in a row share one slow scan.
    """
    shared_scan = SingleFlight(lambda: blocking.run(scan()), reuse_factor=_SCAN_REUSE_FACTOR)

    def scan_and_read() -> ResultT | None:
        with suppress(QctlError):
            scanned = shared_scan.get(max_wait=_SCAN_WAIT_SECONDS)
            return blocking.run(read(scanned))
        return None

    return SingleFlight(scan_and_read).get


def serve(
    transport: Transport, host: str, port: int, foreign_source: ForeignQueueSource | None
) -> int:
    """Serve from a background thread, and return the port. An outage shows as `qctl_up 0`."""
    scrape_transport = transport.as_blocking().with_timeouts(
        _SCRAPE_RETRY_SECONDS, _SCRAPE_TIMEOUT_SECONDS
    )
    read_namespace = _shared_reader(
        scan=partial(discover.find_queues, scrape_transport, with_workers=True),
        read=partial(_read_namespace, scrape_transport),
    )
    read_foreign = None
    if foreign_source:
        read_foreign = _shared_reader(
            scan=partial(foreign_source.find, scrape_transport),
            read=partial(_read_foreign, scrape_transport, foreign_source),
        )
    collector = _QueueCollector(transport.settings.namespace, read_namespace, read_foreign)
    try:
        http_server, _ = start_http_server(port, host, collector.build_registry())
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error}") from None
    return http_server.server_port
