"""Finds the queues of every system with one SCAN of the database."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from qctl.connection.scan import ShardsDown, scan_all
from qctl.connection.transport import Call, Transport
from qctl.errors import InvalidInput, QctlError, Refused, Unavailable
from qctl.foreign.asynq import AsynqQueue
from qctl.foreign.bull.bullmq import BullMQQueue
from qctl.foreign.bull.classic import BullQueue
from qctl.foreign.celery import CeleryQueue
from qctl.foreign.dramatiq import DramatiqQueue
from qctl.foreign.laravel import LaravelQueue
from qctl.foreign.qctl_queues import QctlQueue
from qctl.foreign.records import KeySample
from qctl.foreign.rq.system import RQQueue
from qctl.foreign.server import ForeignServer
from qctl.foreign.sidekiq.system import SidekiqQueue
from qctl.foreign.streams import StreamGroup
from qctl.foreign.system import SystemQueue
from qctl.foreign.unjudged import ArqQueue, HueyQueue, ResqueQueue
from qctl.foreign.utopia.system import UtopiaQueue
from qctl.format import checks
from qctl.models import ProgressCallback
from qctl.text import format_count

# The class of each supported system, in the order in which a survey lists their queues.
SYSTEMS: Sequence[type[SystemQueue]] = (
    QctlQueue,
    UtopiaQueue,
    CeleryQueue,
    RQQueue,
    BullMQQueue,
    StreamGroup,
    SidekiqQueue,
    LaravelQueue,
    BullQueue,
    DramatiqQueue,
    AsynqQueue,
    ArqQueue,
    HueyQueue,
    ResqueQueue,
)
LARGE_LIST_LENGTH = 1000

_MAX_MEASURED_LISTS = 50_000


class QueueRef(NamedTuple):
    """A `DetectedQueue`, together with the class of the system that detected it."""

    queue_class: type[SystemQueue]
    prefix: str
    name: str


@dataclass
class ScanResult:
    """The queues that a scan has detected, and the errors that make the result incomplete."""

    detected: dict[QueueRef, KeySample] = field(default_factory=dict)
    key_count: int = 0  # how many keys were scanned
    large_lists: dict[bytes, int] = field(default_factory=dict)  # the length of each, by key
    notes: list[str] = field(default_factory=list)  # what the scan has left out to stay fast
    denied: Refused | None = None  # set if an ACL denied some keys
    down: ShardsDown | None = None  # if set, the result covers only the reachable shards

    def add(self, ref: QueueRef, key: bytes) -> None:
        if ref not in self.detected:
            self.detected[ref] = KeySample(ref.queue_class.max_sampled_keys)
        self.detected[ref].add(key)


@dataclass(frozen=True)
class QueueSelection:
    """Selects queues by names or by a glob pattern, and by system. The default is all queues."""

    names: Sequence[str] = ()
    match: str | None = None
    system: str | None = None

    def __post_init__(self) -> None:
        if self.names and self.match is not None:
            raise InvalidInput("give either names of queues or a pattern")
        if not all(checks.strings("queues", self.names)):
            raise InvalidInput("the queue name is empty", "Is a variable unset?")
        if self.match is not None:
            checks.identifier("pattern", self.match, checks.MAX_NAME_BYTES)
        if not self.queue_classes:
            known = ", ".join(queue_class.system_name for queue_class in SYSTEMS)
            raise InvalidInput(f"'{self.system}' is not a system that qctl knows", f"Use {known}.")

    @property
    def queue_classes(self) -> list[type[SystemQueue]]:
        if self.system is None:
            return list(SYSTEMS)
        return [each for each in SYSTEMS if each.system_name == str(self.system).lower()]

    @property
    def is_everything(self) -> bool:
        return not self.names and self.match is None and self.system is None

    def includes(self, name: str) -> bool:
        return name in self.names if self.names else fnmatchcase(name, self.match or "*")

    def describe_missing(self, found_names: Collection[str], key_count: int) -> str | None:
        """A message if a requested queue was not found, or if no queue was found at all."""
        if missing := sorted(set(self.names) - set(found_names)):
            subject = f"no queue named {', '.join(missing)}"
        elif found_names:
            return None
        else:
            subject = "no queue that matches" if self.match else "no queue"
        if not key_count:
            return f"{subject} in this database, which is empty"
        return f"{subject} among {format_count(key_count, 'key')}"


async def scan_database(
    transport: Transport,
    selection: QueueSelection,
    on_progress: ProgressCallback | None = None,
    with_large_lists: bool = False,
) -> ScanResult:
    """Offer every page of keys to each selected system's `detect`."""
    result = ScanResult()
    total_keys = await _count_keys(transport) if on_progress else None
    server = ForeignServer(transport)
    queue_classes = selection.queue_classes
    try:
        async for page in scan_all(transport):
            for queue_class in queue_classes:
                with _tolerate_dead_shard(server, result):
                    for prefix, name, key in await queue_class.detect(server, page):
                        if not name or selection.includes(name):
                            result.add(QueueRef(queue_class, prefix, name), key)
            if with_large_lists:
                with _tolerate_dead_shard(server, result):
                    result.large_lists |= await _measure_large_lists(server, page.list_keys)
            result.key_count += len(page.keys)
            if on_progress:
                on_progress(result.key_count, total_keys)
    except ShardsDown as down:
        result.down = down
    result.denied = server.denied_keys_error()
    result.notes = sorted(server.notes)
    return result


@contextmanager
def _tolerate_dead_shard(server: ForeignServer, result: ScanResult) -> Iterator[None]:
    """`detect` may read a related key on a shard that is down. That does not end the scan."""
    try:
        yield
    except Unavailable as error:
        if not server.transport.is_known_cluster:
            raise
        server.transport = server.transport.fail_fast()
        result.down = ShardsDown({None: error})


async def _measure_large_lists(server: ForeignServer, keys: list[bytes]) -> dict[bytes, int]:
    note = f"qctl measured only {_MAX_MEASURED_LISTS:,} lists, so it may have missed a large list"
    keys = server.limit_probes(keys, _MAX_MEASURED_LISTS, note)
    lengths = await server.probe([("LLEN", key) for key in keys])
    return {
        key: length
        for key, length in zip(keys, lengths, strict=True)
        if length and length >= LARGE_LIST_LENGTH
    }


async def _count_keys(transport: Transport) -> int | None:
    """The total for a progress bar, or None if some node does not answer."""
    with suppress(QctlError):
        nodes = await transport.primaries()
        impatient = transport.fail_fast()
        return sum([await impatient.run(Call(("DBSIZE",), node=node)) for node in nodes])
    return None


async def load_queues(
    server: ForeignServer,
    scanned: ScanResult,
    selection: QueueSelection,
    on_error: Callable[[QueueRef, QctlError], object],
) -> AsyncIterator[SystemQueue]:
    """Load the detected queues, in the order of `SYSTEMS` and then by prefix and name."""
    refs = sorted(
        scanned.detected, key=lambda ref: (SYSTEMS.index(ref.queue_class), ref.prefix, ref.name)
    )
    for ref in refs:
        with isolate_errors(server, partial(on_error, ref)):
            loaded = await ref.queue_class.load(server, ref.prefix, ref.name, scanned.detected[ref])
            for queue in sorted(loaded, key=lambda each: (each.queue_name, each.group or "")):
                if selection.includes(queue.queue_name):
                    yield queue


@contextmanager
def isolate_errors(
    server: ForeignServer, on_error: Callable[[QctlError], object]
) -> Iterator[None]:
    """Pass the error of one queue to `on_error`, so that the caller can go on to the next queue.

    An unreachable server that is not a cluster still raises, since every queue would time out.
    """
    try:
        yield
    except Unavailable as error:
        if not server.transport.is_known_cluster:
            raise
        server.transport = server.transport.fail_fast()
        on_error(error)
    except (Refused, InvalidInput) as error:
        on_error(error)
