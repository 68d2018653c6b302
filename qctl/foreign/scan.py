"""Finds the queues of every system, in one pass over the keys."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from qctl.connection.scan import Page, ShardsDown, scan_all
from qctl.connection.transport import Call, Transport
from qctl.errors import InvalidInput, QctlError, Refused, Unavailable
from qctl.foreign.bullmq import BullMQ
from qctl.foreign.celery import Celery
from qctl.foreign.qctl_queues import Own
from qctl.foreign.rq import RQ
from qctl.foreign.server import Server
from qctl.foreign.streams import Streams
from qctl.foreign.system import Sample, Sign, System
from qctl.foreign.utopia.system import Utopia
from qctl.format import checks
from qctl.models import Progress
from qctl.text import counted

SYSTEMS: Sequence[type[System]] = (Own, Utopia, Celery, RQ, BullMQ, Streams)


class Place(NamedTuple):
    system: type[System]
    prefix: str
    name: str


@dataclass
class Scanned:
    """`denied` keys could not be read. With `down`, the places are those of the other shards."""

    places: dict[Place, Sample] = field(default_factory=dict)
    keys: int = 0
    denied: Refused | None = None
    down: ShardsDown | None = None


@dataclass(frozen=True)
class Wanted:
    """Which queues to look at. By default all."""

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
        if not self.systems:
            known = ", ".join(each.name for each in SYSTEMS)
            raise InvalidInput(f"'{self.system}' is not a system that qctl knows", f"Use {known}.")

    @property
    def systems(self) -> list[type[System]]:
        return [s for s in SYSTEMS if self.system is None or s.name == str(self.system).lower()]

    def takes(self, name: str) -> bool:
        return name in self.names if self.names else fnmatchcase(name, self.match or "*")

    def absence(self, found: Collection[str], keys: int) -> str | None:
        """What to say if a name that was asked for is not among the `found`, or none at all."""
        missing = sorted(set(self.names) - set(found))
        which = f" named {', '.join(missing)}" if missing else " that matches" * bool(self.match)
        where = f"among {counted(keys, 'key')}" if keys else "in this database, which is empty"
        return f"no queue{which} {where}" if missing or not found else None


async def scan(
    transport: Transport, wanted: Wanted, on_progress: Progress | None = None
) -> Scanned:
    found, total = Scanned(), await _key_count(transport) if on_progress else None
    server = Server(transport)
    try:
        async for page in scan_all(transport):
            for system in wanted.systems:
                for prefix, name, key in await _signs(system, server, page, found):
                    if not name or wanted.takes(name):
                        place = Place(system, prefix, name)
                        found.places.setdefault(place, Sample(system.keys_kept)).add(key)
            found.keys += len(page.keys)
            if on_progress:
                on_progress(found.keys, total)
    except ShardsDown as down:
        found.down = down
    found.denied = server.denial()
    return found


async def _signs(
    system: type[System], server: Server, page: Page, found: Scanned
) -> Iterable[Sign]:
    """A key may refer to one on a shard that is down."""
    try:
        return await system.recognize(server, page)
    except Unavailable as error:
        if not server.transport.is_known_cluster:
            raise
        server.transport, found.down = server.transport.impatient(), ShardsDown({None: error})
        return ()


async def _key_count(transport: Transport) -> int | None:
    with suppress(QctlError):
        nodes, quick = await transport.primaries(), transport.impatient()
        return sum([await quick.run(Call(("DBSIZE",), node=node)) for node in nodes])
    return None


async def queues(
    server: Server, found: Scanned, wanted: Wanted, on_error: Callable[[Place, QctlError], object]
) -> AsyncIterator[System]:
    """In the order of `SYSTEMS`, and then by name."""
    for place in sorted(found.places, key=lambda each: (SYSTEMS.index(each.system), *each[1:])):
        with isolated(server, partial(on_error, place)):
            there = await place.system.at(server, place.prefix, place.name, found.places[place])
            for queue in sorted(there, key=lambda each: (each.queue, each.group or "")):
                if wanted.takes(queue.queue):
                    yield queue


@contextmanager
def isolated(server: Server, on_error: Callable[[QctlError], object]) -> Iterator[None]:
    """A queue that cannot be read stops no other, unless the next would wait as long."""
    try:
        yield
    except Unavailable as error:
        if not server.transport.is_known_cluster:
            raise
        server.transport = server.transport.impatient()
        on_error(error)
    except (Refused, InvalidInput) as error:
        on_error(error)
