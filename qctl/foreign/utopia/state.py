"""Names and reads the keys of PHP workers. Changes nothing."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from redis.crc import key_slot

from qctl.connection.store import Store, text
from qctl.connection.transport import Call
from qctl.errors import Refused, Unavailable
from qctl.format import checks, envelope
from qctl.format.entry import Entry, waiting, with_payload
from qctl.models import Message
from qctl.ops.filters import EVERYTHING, Filter
from qctl.ops.seen import Seen

NAMESPACES = ("utopia-queue", "{utopia-queue}")
LISTS = ("processing", "failed", "dead", "poison")
BATCH = 250  # entries a script

_PAGE = 5000  # pids a read
_HEARTBEATS_CHECKED = 1000


@dataclass(frozen=True, slots=True)
class Stock:
    """`unattended` are the entries of processing that are not known to have a live heartbeat."""

    processing: int
    failed: int
    dead: int
    poison: int
    unattended: int
    succeeded: int

    @property
    def lists(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in LISTS}

    @property
    def total(self) -> int:
        return sum(self.lists.values())


class Job(NamedTuple):
    """A pid, where it was listed (from the oldest end), and what its keys say."""

    pid: bytes
    depth: int
    size: int
    is_live: bool
    is_foreign: bool  # igbinary or not a string: not for qctl to touch


def key(store: Store, part: str, suffix: bytes | None = None) -> bytes:
    name = f"{store.namespace}.{part}.{store.name}".encode()
    return name if suffix is None else b"%s.%s" % (name, suffix)


async def read(store: Store, command: str, name: bytes, *arguments: bytes | str | int) -> Any:
    return await store.transport.run(Call((command, name, *arguments), key_slot(name)))


def queue_of_list(namespace: str, name: str) -> str | None:
    """The queue that a key would be one of the lists of."""
    part, _, queue = name[len(namespace) + 1 :].partition(".")
    return queue if name.startswith(f"{namespace}.") and part in LISTS else None


async def stock(store: Store) -> Stock | None:
    """None in a namespace that is not Utopia's and shows no sign of it."""
    is_theirs = store.namespace in NAMESPACES
    # On a cluster these keys lie on other shards, and a dead one must not hold up this queue.
    transport = store.transport if is_theirs else store.transport.impatient()
    try:
        *lengths, succeeded = await transport.each(
            [
                *(("LLEN", key(store, name)) for name in LISTS),
                ("GET", key(store, "stats", b"success")),
            ]
        )
    except (Refused, Unavailable) as error:  # an ACL need not cover keys that nobody uses
        if is_theirs or (isinstance(error, Unavailable) and not transport.is_known_cluster):
            raise
        return None
    for name, length in zip(LISTS, lengths, strict=True):
        if isinstance(length, Refused):
            if is_theirs:
                raise Refused(f"key {text(key(store, name))} is not a list", "Rename or delete it.")
            return None
    if not (is_theirs or any(lengths)):
        return None
    newest = await read(store, "LRANGE", key(store, "processing"), 0, _HEARTBEATS_CHECKED - 1)
    live = sum(
        await store.transport.each([("EXISTS", key(store, "claims", pid)) for pid in newest])
    )
    processing, failed, dead, poison = lengths
    done = int(succeeded) if isinstance(succeeded, bytes) and succeeded.isdigit() else 0
    return Stock(processing, failed, dead, poison, max(0, processing - live), done)


async def keys_to_delete(store: Store) -> list[bytes]:
    """What qctl's rescues have stored. It refuses while PHP workers hold part of the queue."""
    if (held := await stock(store)) and held.total:
        raise Refused(
            f"PHP workers hold {held.total:,} of this queue's messages in their own lists",
            "Nothing was changed. qctl utopia reclaim and retry bring them to pending.",
        )
    return [store.keys.part("utopia-seen"), store.keys.part("utopia-moved")]


async def was_used(store: Store) -> bool:
    """Whether a PHP worker has ever taken a message from this queue."""
    return bool(await read(store, "EXISTS", key(store, "stats", b"total")))


async def is_shared(store: Store) -> bool:
    return store.namespace in NAMESPACES or await was_used(store)


async def window(store: Store, name: str, depth: int, count: int) -> list[bytes]:
    """Up to `count` entries from `depth` on, oldest first."""
    found: list[bytes] = await read(store, "LRANGE", key(store, name), -depth - count, -depth - 1)
    return found[::-1]


async def pages(
    store: Store, name: str, size: int = _PAGE
) -> AsyncIterator[list[tuple[int, bytes]]]:
    """A list's depths and entries, oldest first, and no more than it held at the start.

    Workers push at the back and remove anywhere, so entries only ever come nearer to the front. A
    page that does not begin with the last one's end is read again from further ahead.
    """
    left = await read(store, "LLEN", key(store, name))
    depth, last, seen = 0, None, Seen()
    while left > 0:
        start, back = max(0, depth - 1), 1
        found = await window(store, name, start, size + depth - start)
        skip = depth - start
        if depth and found[:1] != [last]:
            while start and not (found and found[0] in seen):
                start, back = max(0, start - back), 2 * back
                found = await window(store, name, start, size + 1)
            skip = next((n for n, entry in enumerate(found) if entry not in seen), len(found))
        if len(found) <= min(skip, 1):
            return
        page = list(enumerate(found, start))[skip:][:left]
        for _, entry in page:
            seen.add(entry)
        depth, last, left = start + len(found), found[-1], left - len(page)
        if skip == len(found):  # all were read before, and so may be the next
            last = None
        yield page


async def pids(store: Store, name: str) -> set[bytes]:
    return {pid async for page in pages(store, name) for _, pid in page}


async def probe(store: Store, entries: Sequence[tuple[int, bytes]]) -> list[Job]:
    """Learn the size, the format and the heartbeat of each, without fetching a body."""
    jobs = []
    for first in range(0, len(entries), checks.BATCH_COUNT):
        some = entries[first : first + checks.BATCH_COUNT]
        commands: list[Any] = []
        for _, pid in some:
            job = key(store, "jobs", pid)
            commands += (
                ("STRLEN", job),
                ("GETRANGE", job, 0, 3),
                ("EXISTS", key(store, "claims", pid)),
            )
        replies = iter(await store.transport.each(commands))
        for (depth, pid), size, head, live in zip(some, replies, replies, replies, strict=True):
            is_foreign = isinstance(size, Refused) or head == envelope.IGBINARY
            jobs.append(Job(pid, depth, 0 if isinstance(size, Refused) else size, live, is_foreign))
    return jobs


def batches(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Groups that are bounded by count, by bytes, and by the stretch of the list that they span."""
    batch: list[Job] = []
    size = 0
    for job in jobs:
        is_far = batch and abs(job.depth - batch[0].depth) >= checks.BATCH_COUNT
        if len(batch) >= BATCH or size >= checks.BATCH_BYTES or is_far:
            yield batch
            batch, size = [], 0
        batch.append(job)
        size += job.size
    if batch:
        yield batch


async def bodies(store: Store, batch: Sequence[Job]) -> list[bytes | None]:
    replies = await store.transport.each([("GET", key(store, "jobs", job.pid)) for job in batch])
    return [reply if isinstance(reply, bytes) else None for reply in replies]


async def described(
    store: Store, state: str, jobs: Iterable[Job], payloads: bool, wanted: Filter = EVERYTHING
) -> AsyncIterator[tuple[Job, Message]]:
    for batch in batches(jobs):
        for job, body in zip(batch, await bodies(store, batch), strict=True):
            if body is None:
                message = Message(state, text(job.pid), 0, reason="its jobs key is missing")
            else:
                message = replace(_message(state, body, payloads), id=text(job.pid))
                message = replace(message, owner="(live heartbeat)") if job.is_live else message
            if wanted.takes(Entry(message, None, body or b"", job.size)):
                yield job, message


async def messages(
    store: Store, name: str, wanted: Filter, payloads: bool
) -> AsyncIterator[Message]:
    state, wanted = f"utopia-{name}", await wanted.anchored(store)
    if name == "poison":  # holds envelopes, not pids
        async for page in pages(store, name, 8):
            for _, data in page:
                message = _message(state, data, payloads)
                if wanted.takes(Entry(message, None, data, len(data))):
                    yield message
        return
    async for page in pages(store, name, checks.BATCH_COUNT):
        chosen = [entry for entry in page if not wanted.ids or text(entry[1]) in wanted.ids]
        store.on_read(len(page))
        jobs = await probe(store, chosen)
        async for _, message in described(store, state, jobs, payloads, wanted):
            yield message


def _message(state: str, data: bytes, payloads: bool) -> Message:
    message = waiting(state, None, data).message
    return with_payload(message, data) if payloads else message
