"""Names, counts and reads the keys of PHP workers. Writes nothing."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from qctl.connection.store import Store, decode_text
from qctl.connection.transport import SingleKeyCommand
from qctl.errors import Refused, Unavailable
from qctl.foreign.records import KeySample
from qctl.foreign.server import PTTL_NO_KEY, ForeignServer, chunks_of, pages_of
from qctl.foreign.utopia import bodies
from qctl.format import checks
from qctl.text import format_count

NAMESPACES = ("utopia-queue", "{utopia-queue}")
LISTS = ("processing", "failed", "dead", "poison")
ORDER_ADVICE = "To keep this queue in order, stop its workers first"
PIDS_PER_READ = 5000

# Matches the queues of Appwrite's schema changes, whose jobs must run in order.
is_ordered = re.compile(r"database_.*|v1-database").fullmatch

_MAX_HEARTBEATS_CHECKED = 1000
_MAX_DEADLINE_SECONDS = 1e11  # a score in a sorted set can be infinite


@dataclass(frozen=True, slots=True)
class UtopiaCounts:
    """How many of one queue's messages are in the keys of PHP workers."""

    processing: int
    failed: int
    dead: int
    poison: int
    unattended: int  # the part of `processing` that is not known to have a heartbeat
    succeeded: int
    reserved: int = 0
    expired: int = 0  # the part of `reserved` that is past its deadline
    orphans: int = 0  # a lower bound on the jobs keys in no list, which only a scan can find
    # The jobs keys that a scan has found.
    job_keys: KeySample = field(default_factory=KeySample, repr=False, compare=False)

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
    def in_flight(self) -> int:
        return self.processing + self.reserved

    @property
    def stuck(self) -> int:
        return self.unattended + self.expired


class PhpJob(NamedTuple):
    """A pid in one of the lists. `probe_jobs` reads the other fields from the job's own keys."""

    pid: bytes
    depth: int
    size: int = 0  # of the body, or 0 if there is none
    heartbeat_ms: int = 0  # until the heartbeat expires, or 0 if there is none
    has_wrong_type: bool = False  # the jobs key is not a string


class Reservation(NamedTuple):
    """A list of the envelopes that a worker has popped and not yet claimed."""

    key: bytes
    ms_left: float  # until the deadline. Negative after it
    length: int


def php_key(store: Store, part: str, suffix: bytes | None = None) -> bytes:
    """NAMESPACE.PART.QUEUE, or NAMESPACE.PART.QUEUE.SUFFIX."""
    key = f"{store.namespace}.{part}.{store.name}".encode()
    return key if suffix is None else b"%s.%s" % (key, suffix)


def bookkeeping_keys(store: Store) -> list[bytes]:
    """qctl's own keys for rescues: the first sightings, and the markers of cross-slot copies."""
    return [store.keys.part("utopia-seen"), store.keys.part("utopia-moved")]


def coalescing_marker(store: Store, body: bytes | None) -> bytes | None:
    """The Redis key that makes producers drop other messages with this body's coalescing key."""
    coalescing_key = body and bodies.coalescing_key(body)
    return php_key(store, "pending", coalescing_key.hex().encode()) if coalescing_key else None


async def read_counts_if_used(
    store: Store, job_keys: KeySample | None = None
) -> UtopiaCounts | None:
    """Like `read_counts`, but outside Utopia's namespaces, empty or unreadable keys give None."""
    if store.namespace in NAMESPACES:
        return await read_counts(store, ForeignServer(store.transport), job_keys)
    # On a cluster these keys are on other shards, and a dead shard must not delay this queue.
    transport = store.transport.fail_fast()
    try:
        counts = await read_counts(store, ForeignServer(transport), job_keys)
    except Refused:  # an ACL need not cover keys that nobody uses
        return None
    except Unavailable:
        if not transport.is_known_cluster:
            raise
        return None
    return counts if counts.exists else None


async def read_counts(
    store: Store, server: ForeignServer, job_keys: KeySample | None = None
) -> UtopiaCounts:
    """`job_keys` are the queue's jobs keys, if a scan has collected them. They reveal orphans."""
    *lengths, has_reservations, succeeded = await server.transport.run_pipelined(
        [
            *(("LLEN", php_key(store, name)) for name in LISTS),
            ("EXISTS", php_key(store, "reservations")),
            ("GET", php_key(store, "stats", b"success")),
        ]
    )
    for name, length in zip(LISTS, lengths, strict=True):
        if isinstance(length, Refused):
            raise Refused(
                f"key {decode_text(php_key(store, name))} is not a list", "Rename or delete it."
            )
    processing, failed, dead, poison = lengths
    live = await _count_heartbeats(store, server) if processing else 0
    reservations = await read_reservations(store, server) if has_reservations else []
    job_keys = job_keys or KeySample()
    orphans = job_keys.count - processing - failed - dead
    if orphans > 0:  # some of the jobs may have finished since the scan
        still_exist = await server.ask_many([("EXISTS", key) for key in job_keys.keys])
        orphans -= still_exist.count(0)
    return UtopiaCounts(
        processing=processing,
        failed=failed,
        dead=dead,
        poison=poison,
        unattended=max(0, processing - live),
        succeeded=int(succeeded) if isinstance(succeeded, bytes) and succeeded.isdigit() else 0,
        reserved=sum(each.length for each in reservations),
        expired=sum(each.length for each in reservations if each.ms_left <= 0),
        orphans=max(0, orphans),
        job_keys=job_keys,
    )


async def _count_heartbeats(store: Store, server: ForeignServer) -> int:
    """How many of the newest entries of processing have a heartbeat."""
    pids = await server.ask("LRANGE", php_key(store, "processing"), 0, _MAX_HEARTBEATS_CHECKED - 1)
    return sum(await server.ask_many([("EXISTS", php_key(store, "claims", pid)) for pid in pids]))


async def read_reservations(store: Store, server: ForeignServer) -> list[Reservation]:
    """Earliest deadline first. The reservation of an idle worker is empty."""
    if not server.now_ms:
        await server.read_clock()
    registry_key = php_key(store, "reservations")
    deadlines = await server.read_sorted_set(registry_key)
    reservations = []
    for keys in pages_of([key for key in deadlines if key.startswith(registry_key + b".")]):
        lengths = await server.ask_many([("LLEN", key) for key in keys])
        for key, length in zip(keys, lengths, strict=True):
            ms_left = min(deadlines[key], _MAX_DEADLINE_SECONDS) * 1000 - server.now_ms
            reservations.append(Reservation(key, ms_left, length))
    return reservations


async def memory_usage(store: Store, counts: UtopiaCounts) -> int:
    """The bytes that the PHP workers' keys use. The jobs keys are extrapolated from a sample."""
    server = ForeignServer(store.transport)

    async def total_usage(keys: Iterable[bytes]) -> int:
        usages = await server.ask_many([("MEMORY", "USAGE", key) for key in keys])
        return sum(usage or 0 for usage in usages)

    list_keys = [php_key(store, name) for name in LISTS]
    list_keys += (each.key for each in await read_reservations(store, server) if each.length)
    list_bytes = await total_usage(list_keys)
    sample = counts.job_keys
    job_bytes = await total_usage(sample.keys) * sample.count // (len(sample.keys) or 1)
    return list_bytes + job_bytes


async def keys_to_delete(store: Store, job_keys: KeySample) -> list[bytes]:
    """The extra keys for `qctl delete`. Raises `Refused` while PHP workers' keys have messages."""
    counts = await read_counts_if_used(store, job_keys)
    if counts and counts.total:
        raise Refused(
            f"PHP workers hold {counts.total:,} of this queue's messages in their own lists",
            "Nothing was changed. qctl utopia reclaim and retry bring them to pending.",
        )
    if counts and counts.orphans:
        raise Refused(
            f"PHP workers have left {format_count(counts.orphans, 'jobs key')} of this queue",
            "Nothing was changed. qctl utopia orphans requeues or deletes them.",
        )
    return bookkeeping_keys(store)


async def was_used(store: Store) -> bool:
    """Whether a PHP worker has ever taken a message from this queue."""
    return bool(
        await ForeignServer(store.transport).ask("EXISTS", php_key(store, "stats", b"total"))
    )


async def is_shared(store: Store) -> bool:
    """Whether the queue is in one of Utopia's namespaces, or PHP workers have used it."""
    return store.namespace in NAMESPACES or await was_used(store)


async def list_pages(
    store: Store, list_name: str, page_size: int = PIDS_PER_READ
) -> AsyncIterator[list[PhpJob]]:
    """Yield the jobs in a list of pids, oldest first. Only their `pid` and `depth` are set."""
    async for page in ForeignServer(store.transport).list_pages(
        php_key(store, list_name), page_size
    ):
        yield [PhpJob(pid, depth) for depth, pid in page]


async def read_pids(store: Store, list_name: str) -> set[bytes]:
    pages = ForeignServer(store.transport).list_pages(php_key(store, list_name), PIDS_PER_READ)
    return {pid async for page in pages for _, pid in page}


async def probe_jobs(store: Store, jobs: Sequence[PhpJob]) -> list[PhpJob]:
    """Return the jobs with their sizes and heartbeats, without fetching any body."""
    probed = []
    for page in pages_of(jobs):
        commands: list[SingleKeyCommand] = []
        for job in page:
            commands.append(("STRLEN", php_key(store, "jobs", job.pid)))
            commands.append(("PTTL", php_key(store, "claims", job.pid)))
        replies = await store.transport.run_pipelined(commands)
        for job, length, ttl in zip(page, replies[::2], replies[1::2], strict=True):
            has_wrong_type = isinstance(length, Refused)
            body_size = 0 if has_wrong_type else length
            heartbeat_ms = 0 if ttl == PTTL_NO_KEY else max(1, ttl)  # -1 is a key with no expiry
            probed.append(PhpJob(job.pid, job.depth, body_size, heartbeat_ms, has_wrong_type))
    return probed


def are_far_apart(first: PhpJob, job: PhpJob) -> bool:
    """A script reads the whole stretch of the list between its jobs, so that must be short."""
    return abs(job.depth - first.depth) >= checks.CHUNK_COUNT


def chunks(jobs: Iterable[PhpJob]) -> Iterator[list[PhpJob]]:
    return chunks_of(jobs, are_far_apart)


async def read_bodies(store: Store, jobs: Sequence[PhpJob]) -> list[bytes | None]:
    """A body is None if its jobs key is missing or is not a string."""
    replies = await store.transport.run_pipelined(
        [("GET", php_key(store, "jobs", job.pid)) for job in jobs]
    )
    return [reply if isinstance(reply, bytes) else None for reply in replies]
