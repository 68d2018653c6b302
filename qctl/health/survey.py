"""Reads the figures and findings of every queue that a scan has found, in any queue system."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from qctl.connection.scan import ShardsDown
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.foreign import scan
from qctl.foreign.scan import QueueRef, QueueSelection, ScanResult
from qctl.foreign.server import ForeignServer, decode_name
from qctl.foreign.server_info import read_server_notes
from qctl.foreign.system import ForeignQueue, SystemQueue, survey_options
from qctl.health import overview, read_foreign
from qctl.health.overview import QueueHealth
from qctl.health.read_foreign import SurveyReading
from qctl.health.read_server import ServerReader
from qctl.health.snapshot import ForeignDetails, QueueSnapshot
from qctl.ops.discover import DiscoveredQueues
from qctl.text import format_list

_MAX_NAMED_LISTS = 5


@dataclass(frozen=True, kw_only=True)
class SurveyedQueue(QueueHealth):
    """One queue, or one consumer group of a stream. A figure is None if not stored or unknown.

    `held` counts the in-flight jobs, which workers have taken and not finished. It includes the
    `stuck` jobs, and the `doubtful` jobs, for which qctl cannot tell whether they are stuck.
    `older_than_seconds` is the age at which a job counts as stuck, where only age can tell.
    `unsupported` says why qctl cannot rescue this queue's jobs.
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

    @property
    def is_judged(self) -> bool:
        """False for a queue of arq, Huey or Resque, of which qctl only counts the backlog."""
        return not self.snapshot.foreign or self.snapshot.foreign.is_judged


@dataclass(frozen=True, slots=True)
class Survey:
    """The result of a survey. `keys` is the number of Redis keys that were scanned.

    `errors` say what could not be read, and `notes` what else limits the result, such as large
    lists of an unknown system. `systems` has the names of the systems that qctl looked for.
    """

    queues: list[SurveyedQueue]
    keys: int
    errors: list[QctlError]
    notes: list[str]
    systems: list[str]

    @property
    def down(self) -> ShardsDown | None:
        """The error for the shards that could not be reached, if there are any."""
        return next((error for error in self.errors if isinstance(error, ShardsDown)), None)


async def run_survey(
    transport: Transport,
    servers: ServerReader,
    scanned: ScanResult,
    selection: QueueSelection,
    older_than: float | None,
) -> Survey:
    server = ForeignServer(transport.fail_fast() if scanned.down else transport)
    notes = []
    if not await server.read_clock():
        notes.append("TIME is denied, so ages are measured with this machine's clock")
    results: list[SurveyedQueue] = []

    def add_unreadable(location: QueueRef, error: QctlError) -> None:
        name = location.name or "*"
        title = location.queue_class.format_title(location.prefix, name)
        results.append(
            SurveyedQueue(
                QueueSnapshot(queue=name, title=title, error=error),
                system=location.queue_class.system_name,
                prefix=location.prefix,
                queue=name,
                title=title,
            )
        )

    queues = [queue async for queue in scan.load_queues(server, scanned, selection, add_unreadable)]
    readings = await _read_native_queues(server, servers, queues)
    readings |= await _read_foreign_queues(server, queues, older_than)
    primaries = tuple(await servers.read_primaries())
    for queue in queues:
        reading = readings[queue]
        if not reading.snapshot.exists:  # a worker waits on this name, but there is no queue yet
            continue
        if not reading.snapshot.servers:
            reading = reading._replace(snapshot=replace(reading.snapshot, servers=primaries))
        results.append(_to_surveyed_queue(queue, reading, older_than))

    database_notes, stale_replica_error = await read_server_notes(server.transport)
    errors = (scanned.down, scanned.denied or server.denied_keys_error(), stale_replica_error)
    return Survey(
        queues=results,
        keys=scanned.key_count,
        errors=[error for error in errors if error],
        notes=[*notes, *_describe_unknown_lists(scanned, queues), *scanned.notes, *database_notes],
        systems=[queue_class.system_name for queue_class in selection.queue_classes],
    )


def _describe_unknown_lists(scanned: ScanResult, queues: list[SystemQueue]) -> list[str]:
    """A note on the large lists that belong to no queue. They may be another system's backlog."""
    lengths = scanned.large_lists
    unknown = [key for key in lengths if not any(queue.owns_list(key) for queue in queues)]
    if not unknown:
        return []
    unknown.sort(key=lambda key: (-lengths[key], key))
    described = [f"{decode_name(key)} ({lengths[key]:,} entries)" for key in unknown]
    listed = format_list(described, _MAX_NAMED_LISTS)
    return [f"large lists that belong to no system that qctl knows: {listed}"]


async def _read_native_queues(
    server: ForeignServer, servers: ServerReader, queues: list[SystemQueue]
) -> dict[SystemQueue, SurveyReading]:
    """Read qctl's own queues among `queues`, in the same way as `inspect` does."""
    by_namespace: defaultdict[str, list[SystemQueue]] = defaultdict(list)
    for queue in queues:
        if queue.is_readable and not isinstance(queue, ForeignQueue):
            by_namespace[queue.prefix].append(queue)
    readings = {}
    for namespace, native_queues in by_namespace.items():
        transport = server.transport.in_namespace(namespace)
        names = DiscoveredQueues([queue.queue_name for queue in native_queues])
        overviews, _ = await overview.read_named(transport, servers, names)
        for queue, health in zip(native_queues, overviews, strict=True):
            snapshot = replace(health.snapshot, title=queue.title, namespace=namespace)
            if counts := health.summary:
                readings[queue] = SurveyReading(
                    snapshot, delayed=counts.delayed, in_flight=counts.claimed, doubtful=0
                )
            else:
                readings[queue] = SurveyReading(snapshot)
    return readings


async def _read_foreign_queues(
    server: ForeignServer, queues: list[SystemQueue], older_than: float | None
) -> dict[SystemQueue, SurveyReading]:
    """Read the queues of other systems among `queues`, and record those that are unreadable."""
    readings: dict[SystemQueue, SurveyReading] = {}

    def record_error(queue: SystemQueue, error: QctlError) -> None:
        snapshot = QueueSnapshot(queue=queue.queue_name, title=queue.title, error=error)
        readings[queue] = SurveyReading(snapshot)

    to_recheck: dict[ForeignQueue, float] = {}  # with the time of the first read
    for queue in queues:
        if not queue.is_readable:
            details = ForeignDetails(unsupported=queue.unsupported_reason, is_readable=False)
            snapshot = QueueSnapshot(queue=queue.queue_name, title=queue.title, foreign=details)
            readings[queue] = SurveyReading(snapshot)
        elif isinstance(queue, ForeignQueue):
            with scan.isolate_errors(server, partial(record_error, queue)):
                readings[queue] = await read_foreign.read(queue, older_than)
                if overview.needs_recheck(readings[queue].snapshot):
                    to_recheck[queue] = time.monotonic()
    for queue, first_read_at in to_recheck.items():
        with scan.isolate_errors(server, partial(record_error, queue)):
            readings[queue] = await _watch_backlog(
                queue, readings[queue], first_read_at, older_than
            )
    return readings


async def _watch_backlog(
    queue: ForeignQueue, first: SurveyReading, first_read_at: float, older_than: float | None
) -> SurveyReading:
    """Read the backlog again, until a worker has taken a job or an idle worker would have."""
    read_at = first_read_at
    while True:
        await overview.sleep_until_recheck(queue.server.transport, read_at)
        read_at = time.monotonic()
        reading = await _recheck(queue, first, older_than)
        if (
            reading.snapshot.unserved_seconds is None
            or read_at >= first_read_at + queue.poll_seconds
        ):
            return reading


async def _recheck(
    queue: ForeignQueue, first: SurveyReading, older_than: float | None
) -> SurveyReading:
    """See whether a worker has taken a job since the first read. See `overview.needs_recheck`."""
    counts = await queue.read_counts(survey_options(queue, older_than))
    second = replace(
        first.snapshot,
        pending=counts.pending,
        runnable=counts.pending,
        pending_seconds=queue.age_seconds(counts.oldest_pending_ms),
        utopia=counts.utopia,
    )
    if any(first.next_jobs - counts.next_jobs):
        second = replace(second, unserved_seconds=None)
    return first._replace(snapshot=overview.merge_recheck(first.snapshot, second))


def _to_surveyed_queue(
    queue: SystemQueue, reading: SurveyReading, older_than: float | None
) -> SurveyedQueue:
    snapshot = reading.snapshot
    stuck = None
    stuck_after_seconds = None
    was_read = reading.in_flight is not None
    if was_read:
        if snapshot.native:
            stuck = snapshot.native.summary.expired
        elif snapshot.foreign:
            stuck = snapshot.foreign.stuck
        if queue.judges_by_age:
            stuck_after_seconds = survey_options(queue, older_than).older_than
    # With an empty queue, `backlog_seconds` is 0, whereas a survey reports no age.
    age = snapshot.backlog_seconds if snapshot.overdue_seconds else snapshot.pending_seconds
    return SurveyedQueue(
        snapshot,
        system=queue.system_name,
        prefix=queue.prefix,
        queue=queue.queue_name,
        title=queue.title,
        group=queue.group,
        pending=snapshot.pending,
        delayed=reading.delayed,
        held=reading.in_flight,
        stuck=stuck,
        failed=snapshot.failed,
        workers=snapshot.workers,
        doubtful=reading.doubtful,
        oldest_pending_seconds=age,
        oldest_held_seconds=snapshot.oldest_claim_seconds if reading.in_flight else None,
        older_than_seconds=stuck_after_seconds,
        unsupported=queue.unsupported_reason,
    )
