"""Names and counts the keys of PHP workers. Changes nothing."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from qctl.connection.store import Store, text
from qctl.connection.transport import Keyed
from qctl.errors import Refused, Unavailable
from qctl.foreign.server import Server, batches_of, pages_of
from qctl.foreign.system import Sample
from qctl.foreign.utopia import bodies as envelopes
from qctl.format import checks
from qctl.text import counted

NAMESPACES = ("utopia-queue", "{utopia-queue}")
LISTS = ("processing", "failed", "dead", "poison")
IN_ORDER = "To keep this queue in order, stop its workers first"

is_ordered = re.compile(r"database_.*|v1-database").fullmatch  # Appwrite's schema changes

_PAGE = 5000  # pids a read
_HEARTBEATS_CHECKED = 1000


@dataclass(frozen=True, slots=True)
class Stock:
    """`unattended` are the entries of processing that are not known to have a live heartbeat.

    `expired` is the part of `reserved` that is past its deadline. There are at least so many
    `orphans`: only a scan finds them, and `job_keys` is what it has met.
    """

    processing: int
    failed: int
    dead: int
    poison: int
    unattended: int
    succeeded: int
    reserved: int = 0
    expired: int = 0
    orphans: int = 0
    job_keys: Sample = field(default_factory=Sample, repr=False, compare=False)

    @property
    def lists(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in LISTS}

    @property
    def states(self) -> dict[str, int]:
        return self.lists | {"reserved": self.reserved}

    @property
    def total(self) -> int:
        return sum(self.states.values())

    @property
    def exists(self) -> bool:
        return bool(self.total or self.orphans)

    @property
    def held(self) -> int:
        return self.processing + self.reserved

    @property
    def stuck(self) -> int:
        return self.unattended + self.expired


class Job(NamedTuple):
    """A pid, where it was listed (from the oldest end), and what its keys say."""

    pid: bytes
    depth: int
    size: int
    heartbeat: int  # the ms that it has left, or 0 if there is none
    is_broken: bool  # its jobs key is no string


class Reservation(NamedTuple):
    """The envelopes that a worker has popped and not yet claimed. `left` is in ms."""

    key: bytes
    left: float
    length: int


def key(store: Store, part: str, suffix: bytes | None = None) -> bytes:
    name = f"{store.namespace}.{part}.{store.name}".encode()
    return name if suffix is None else b"%s.%s" % (name, suffix)


def marker(store: Store, body: bytes | None) -> bytes | None:
    """The key that makes producers drop other messages with this one's coalescing key."""
    coalescing = body and envelopes.coalescing_key(body)
    return key(store, "pending", coalescing.hex().encode()) if coalescing else None


async def stock(store: Store, jobs: Sample | None = None) -> Stock | None:
    """None in a namespace that is not Utopia's and shows no sign of it."""
    if store.namespace in NAMESPACES:
        return await count(store, Server(store.transport), jobs)
    # On a cluster these keys lie on other shards, and a dead one must not hold up this queue.
    transport = store.transport.impatient()
    try:
        found = await count(store, Server(transport), jobs)
    except (Refused, Unavailable) as error:  # an ACL need not cover keys that nobody uses
        if isinstance(error, Unavailable) and not transport.is_known_cluster:
            raise
        return None
    return found if found.exists else None


async def count(store: Store, server: Server, jobs: Sample | None) -> Stock:
    *lengths, has_reservations, succeeded = await server.transport.each(
        [
            *(("LLEN", key(store, name)) for name in LISTS),
            ("EXISTS", key(store, "reservations")),
            ("GET", key(store, "stats", b"success")),
        ]
    )
    for name, length in zip(LISTS, lengths, strict=True):
        if isinstance(length, Refused):
            raise Refused(f"key {text(key(store, name))} is not a list", "Rename or delete it.")
    processing, failed, dead, poison = lengths
    newest = processing and await server.ask(
        "LRANGE", key(store, "processing"), 0, _HEARTBEATS_CHECKED - 1
    )
    live = sum(await server.each([("EXISTS", key(store, "claims", pid)) for pid in newest or ()]))
    held = await reservations(store, server) if has_reservations else []
    jobs = jobs or Sample()
    if (orphans := jobs.count - processing - failed - dead) > 0:  # unless those are done by now
        orphans -= (await server.each([("EXISTS", name) for name in jobs.keys])).count(0)
    return Stock(
        *(processing, failed, dead, poison),
        unattended=max(0, processing - live),
        succeeded=int(succeeded) if isinstance(succeeded, bytes) and succeeded.isdigit() else 0,
        reserved=sum(each.length for each in held),
        expired=sum(each.length for each in held if each.left <= 0),
        orphans=max(0, orphans),
        job_keys=jobs,
    )


async def reservations(store: Store, server: Server) -> list[Reservation]:
    """By deadline. An idle worker's holds nothing."""
    registry, found = key(store, "reservations"), []
    if not server.now:
        await server.set_clock()
    listed = [
        e for e in (await server.scores(registry)).items() if e[0].startswith(registry + b".")
    ]
    for page in pages_of(listed):
        lengths = await server.each([("LLEN", name) for name, _ in page])
        for (name, deadline), length in zip(page, lengths, strict=True):
            found.append(Reservation(name, min(deadline, 1e11) * 1000 - server.now, length))
    return found


async def size(store: Store, held: Stock) -> int:
    """In bytes. That of many jobs keys is judged from some."""
    server, jobs = Server(store.transport), held.job_keys

    async def usage(names: Iterable[bytes]) -> int:
        return sum(used or 0 for used in await server.each([("MEMORY", "USAGE", n) for n in names]))

    lists = [key(store, name) for name in LISTS]
    lists += (each.key for each in await reservations(store, server) if each.length)
    return await usage(lists) + await usage(jobs.keys) * jobs.count // (len(jobs.keys) or 1)


async def keys_to_delete(store: Store, jobs: Sample) -> list[bytes]:
    """What qctl's rescues have stored. It refuses while PHP workers hold part of the queue."""
    if (held := await stock(store, jobs)) and held.total:
        raise Refused(
            f"PHP workers hold {held.total:,} of this queue's messages in their own lists",
            "Nothing was changed. qctl utopia reclaim and retry bring them to pending.",
        )
    if held and held.orphans:
        raise Refused(
            f"PHP workers have left {counted(held.orphans, 'jobs key')} of this queue",
            "Nothing was changed. qctl utopia orphans requeues or deletes them.",
        )
    return [store.keys.part("utopia-seen"), store.keys.part("utopia-moved")]


async def was_used(store: Store) -> bool:
    """Whether a PHP worker has ever taken a message from this queue."""
    return bool(await Server(store.transport).ask("EXISTS", key(store, "stats", b"total")))


async def is_shared(store: Store) -> bool:
    return store.namespace in NAMESPACES or await was_used(store)


def pages(store: Store, name: str, size: int = _PAGE) -> AsyncIterator[list[tuple[int, bytes]]]:
    """One of the `LISTS`, oldest first."""
    return Server(store.transport).pages(key(store, name), size)


async def pids(store: Store, name: str) -> set[bytes]:
    return {pid async for page in pages(store, name) for _, pid in page}


async def probe(store: Store, entries: Sequence[tuple[int, bytes]]) -> list[Job]:
    """Learn the size and the heartbeat of each, without fetching a body."""
    jobs = []
    for some in pages_of(entries):
        commands: list[Keyed] = []
        for _, pid in some:
            commands += (("STRLEN", key(store, "jobs", pid)), ("PTTL", key(store, "claims", pid)))
        replies = iter(await store.transport.each(commands))
        for (depth, pid), size, left in zip(some, replies, replies, strict=True):
            is_broken, heartbeat = isinstance(size, Refused), 0 if left == -2 else max(1, left)
            jobs.append(Job(pid, depth, 0 if is_broken else size, heartbeat, is_broken))
    return jobs


def batches(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Each spans a bounded stretch of its list."""
    return batches_of(jobs, lambda first, job: abs(job.depth - first.depth) >= checks.BATCH_COUNT)


async def bodies(store: Store, batch: Sequence[Job]) -> list[bytes | None]:
    replies = await store.transport.each([("GET", key(store, "jobs", job.pid)) for job in batch])
    return [reply if isinstance(reply, bytes) else None for reply in replies]
