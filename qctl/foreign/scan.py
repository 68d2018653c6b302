"""Finds the queues of every system with one SCAN of the database."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from qctl.connection.scan import Page, ShardsDown, scan_all
from qctl.connection.transport import Call, Transport
from qctl.errors import InvalidInput, QctlError, Refused, Unavailable
from qctl.foreign.bullmq import BullMQQueue
from qctl.foreign.celery import CeleryQueue
from qctl.foreign.qctl_queues import QctlQueue
from qctl.foreign.rq import RQQueue
from qctl.foreign.server import Server
from qctl.foreign.streams import StreamGroup
from qctl.foreign.system import Sample, Sign, System
from qctl.foreign.utopia.system import UtopiaQueue
from qctl.format import checks
from qctl.models import Progress
from qctl.text import counted

# The class of each supported system, in the order in which a survey lists their queues.
SYSTEMS: Sequence[type[System]] = (
    QctlQueue,
    UtopiaQueue,
    CeleryQueue,
    RQQueue,
    BullMQQueue,
    StreamGroup,
)


class Place(NamedTuple):
    """A `DetectedQueue`, together with the class of the system that detected it."""

    system: type[System]
    prefix: str
    name: str


@dataclass
class Scanned:
    """The queues that a scan has detected, and the errors that make the result incomplete."""

    places: dict[Place, Sample] = field(default_factory=dict)
    keys: int = 0  # how many keys were scanned
    denied: Refused | None = None  # set if an ACL denied some keys
    down: ShardsDown | None = None  # if set, the result covers only the reachable shards


@dataclass(frozen=True)
class Wanted:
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
            checks.label("pattern", self.match, checks.NAME_BYTES)
        if not self.queue_classes:
            known = ", ".join(queue_class.name for queue_class in SYSTEMS)
            raise InvalidInput(f"'{self.system}' is not a system that qctl knows", f"Use {known}.")

    @property
    def queue_classes(self) -> list[type[System]]:
        if self.system is None:
            return list(SYSTEMS)
        return [each for each in SYSTEMS if each.name == str(self.system).lower()]

    def includes(self, name: str) -> bool:
        return name in self.names if self.names else fnmatchcase(name, self.match or "*")

    def absence(self, found_names: Collection[str], key_count: int) -> str | None:
        """A message if a requested queue was not found, or if no queue was found at all."""
        if missing := sorted(set(self.names) - set(found_names)):
            subject = f"no queue named {', '.join(missing)}"
        elif found_names:
            return None
        else:
            subject = "no queue that matches" if self.match else "no queue"
        if not key_count:
            return f"{subject} in this database, which is empty"
        return f"{subject} among {counted(key_count, 'key')}"


async def scan(
    transport: Transport, selection: Wanted, on_progress: Progress | None = None
) -> Scanned:
    """Offer every page of keys to each selected system's `detect`."""
    result = Scanned()
    total_keys = await _count_keys(transport) if on_progress else None
    server = Server(transport)
    try:
        async for page in scan_all(transport):
            for queue_class in selection.queue_classes:
                for prefix, name, key in await _detect(queue_class, server, page, result):
                    if not name or selection.includes(name):
                        ref = Place(queue_class, prefix, name)
                        result.places.setdefault(ref, Sample(queue_class.max_sampled_keys)).add(key)
            result.keys += len(page.keys)
            if on_progress:
                on_progress(result.keys, total_keys)
    except ShardsDown as down:
        result.down = down
    result.denied = server.denial()
    return result


async def _detect(
    queue_class: type[System], server: Server, page: Page, result: Scanned
) -> Iterable[Sign]:
    """`detect` may read a related key on a shard that is down. That does not end the scan."""
    try:
        return await queue_class.detect(server, page)
    except Unavailable as error:
        if not server.transport.is_known_cluster:
            raise
        server.transport = server.transport.impatient()
        result.down = ShardsDown({None: error})
        return ()


async def _count_keys(transport: Transport) -> int | None:
    """The total for a progress bar, or None if some node does not answer."""
    with suppress(QctlError):
        nodes = await transport.primaries()
        impatient = transport.impatient()
        return sum([await impatient.run(Call(("DBSIZE",), node=node)) for node in nodes])
    return None


async def queues(
    server: Server,
    scanned: Scanned,
    selection: Wanted,
    on_error: Callable[[Place, QctlError], object],
) -> AsyncIterator[System]:
    """Load the detected queues, in the order of `SYSTEMS` and then by prefix and name."""
    refs = sorted(scanned.places, key=lambda ref: (SYSTEMS.index(ref.system), ref.prefix, ref.name))
    for ref in refs:
        with isolated(server, partial(on_error, ref)):
            loaded = await ref.system.load(server, ref.prefix, ref.name, scanned.places[ref])
            for queue in sorted(loaded, key=lambda each: (each.queue, each.group or "")):
                if selection.includes(queue.queue):
                    yield queue


@contextmanager
def isolated(server: Server, on_error: Callable[[QctlError], object]) -> Iterator[None]:
    """Pass the error of one queue to `on_error`, so that the caller can go on to the next queue.

    An unreachable server that is not a cluster still raises, since every queue would time out.
    """
    try:
        yield
    except Unavailable as error:
        if not server.transport.is_known_cluster:
            raise
        server.transport = server.transport.impatient()
        on_error(error)
    except (Refused, InvalidInput) as error:
        on_error(error)
