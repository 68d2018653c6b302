"""Presents the figures and the findings of every queue that a scan has found. Writes nothing."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from qctl.connection.scan import ShardsDown
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.foreign import scan
from qctl.foreign.scan import Place, Scanned, Wanted
from qctl.foreign.server import Server
from qctl.foreign.server_info import surroundings
from qctl.foreign.system import OtherSystem, System, choice_for
from qctl.health import overview, read_foreign
from qctl.health.overview import Judged
from qctl.health.read_foreign import Reading
from qctl.health.read_server import Servers
from qctl.health.snapshot import Foreign, Snapshot
from qctl.ops.discover import Found


@dataclass(frozen=True, kw_only=True)
class Surveyed(Judged):
    """One queue, or one group of a stream. None is what its system does not store, or is unknown.

    `stuck` is a part of `held`. So are the `doubtful`, of which qctl cannot tell.
    """

    system: str
    prefix: str
    queue: str
    title: str
    group: str | None = None
    pending: int | None = None
    delayed: int | None = None
    held: int | None = None
    stuck: int | None = None
    failed: int | None = None
    workers: int | None = None
    doubtful: int | None = None
    oldest_pending_seconds: float | None = None
    oldest_held_seconds: float | None = None
    older_than_seconds: float | None = None
    unsupported: str | None = None


@dataclass(frozen=True, slots=True)
class Survey:
    """`errors` say what could not be looked at, and `notes` what else limits the result."""

    queues: list[Surveyed]
    keys: int
    errors: list[QctlError]
    notes: list[str]

    @property
    def down(self) -> ShardsDown | None:
        return next((error for error in self.errors if isinstance(error, ShardsDown)), None)


async def survey(
    transport: Transport, servers: Servers, found: Scanned, wanted: Wanted, older_than: float | None
) -> Survey:
    server = Server(transport.impatient() if found.down else transport)
    has_clock = await server.set_clock()
    notes = [] if has_clock else ["TIME is denied, so ages go by this machine's clock"]
    rows: list[Surveyed] = []

    def unreadable(place: Place, error: QctlError) -> None:
        name, prefix = place.name or "*", place.prefix
        title = place.system.title_of(prefix, name)
        snapshot = Snapshot(queue=name, title=title, error=error)
        rows.append(
            Surveyed(snapshot, system=place.system.name, prefix=prefix, queue=name, title=title)
        )

    queues = [queue async for queue in scan.queues(server, found, wanted, unreadable)]
    readings = await _read_own(server, servers, queues) | await _read_others(
        server, queues, older_than
    )
    all_servers = tuple(await servers.all())
    for queue in queues:
        reading = readings[queue]
        snapshot = replace(reading.snapshot, servers=reading.snapshot.servers or all_servers)
        if snapshot.exists:  # or it is only a name that a worker waits on
            rows.append(_row(queue, reading._replace(snapshot=snapshot), older_than))
    around, stale = await surroundings(server.transport)
    errors = found.down, found.denied or server.denial(), stale
    return Survey(rows, found.keys, list(filter(None, errors)), notes + around)


async def _read_own(
    server: Server, servers: Servers, queues: list[System]
) -> dict[System, Reading]:
    """qctl's own queues are read as `inspect` reads them."""
    by_namespace: defaultdict[str, list[System]] = defaultdict(list)
    for queue in queues:
        if queue.is_readable and not isinstance(queue, OtherSystem):
            by_namespace[queue.prefix].append(queue)
    readings = {}
    for namespace, own in by_namespace.items():
        transport = server.transport.in_namespace(namespace)
        views, _ = await overview.of_names(transport, servers, Found([each.queue for each in own]))
        for queue, view in zip(own, views, strict=True):
            snapshot = replace(view.snapshot, title=queue.title, namespace=namespace)
            figures = (view.summary.delayed, view.summary.claimed, 0) if view.summary else ()
            readings[queue] = Reading(snapshot, *figures)
    return readings


async def _read_others(
    server: Server, queues: list[System], older_than: float | None
) -> dict[System, Reading]:
    """A backlog that seems long unserved gets a second look, since a worker may leave no trace."""
    readings: dict[System, Reading] = {}

    def note(queue: System, error: QctlError | None, foreign: Foreign | None = None) -> None:
        snapshot = Snapshot(queue=queue.queue, title=queue.title, error=error, foreign=foreign)
        readings[queue] = Reading(snapshot)

    began, doubtful = time.monotonic(), []
    for queue in queues:
        if not queue.is_readable:
            note(queue, None, Foreign(unsupported=queue.unsupported, is_readable=False))
        elif isinstance(queue, OtherSystem):
            with scan.isolated(server, partial(note, queue)):
                readings[queue] = await read_foreign.read(queue, older_than)
                doubtful += [queue] if overview.needs_second_look(readings[queue].snapshot) else []
    if doubtful:
        await server.transport.sleep(max(0, began + overview.SECOND_LOOK - time.monotonic()))
    for queue in doubtful:
        with scan.isolated(server, partial(note, queue)):
            first, counts = (
                readings[queue].snapshot,
                await queue.counts(choice_for(queue, older_than)),
            )
            later = replace(
                first,
                pending=counts.pending,
                pending_seconds=queue.age(counts.oldest_pending),
                utopia=counts.utopia,
            )
            readings[queue] = readings[queue]._replace(snapshot=overview.compared(first, later))
    return readings


def _row(queue: System, reading: Reading, older_than: float | None) -> Surveyed:
    s, is_read = reading.snapshot, reading.held is not None
    stuck = s.own.summary.expired if s.own else s.foreign.stuck if s.foreign else None
    goes_by_age = queue.goes_by_age and is_read
    return Surveyed(
        s,
        system=queue.name,
        prefix=queue.prefix,
        queue=queue.queue,
        title=queue.title,
        group=queue.group,
        pending=s.pending,
        delayed=reading.delayed,
        held=reading.held,
        stuck=stuck if is_read else None,
        failed=s.failed,
        workers=s.workers,
        doubtful=reading.doubtful,
        oldest_pending_seconds=s.backlog_seconds if s.overdue_seconds else s.pending_seconds,
        oldest_held_seconds=s.job_seconds if reading.held else None,
        older_than_seconds=choice_for(queue, older_than).older_than if goes_by_age else None,
        unsupported=queue.unsupported,
    )
