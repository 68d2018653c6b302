"""Celery. What its workers hold is in one hash for all queues, with no owner and no deadline."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from hashlib import sha1
from math import inf
from typing import NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import Page
from qctl.errors import InvalidInput
from qctl.foreign import kombu
from qctl.foreign.kombu import Binding
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, bytes_of, name_of
from qctl.foreign.system import (
    CAUTIOUS_AGE,
    Choice,
    Counts,
    Job,
    OtherSystem,
    Sample,
    Sign,
    Stored,
    Verdict,
    count_each,
    oldest_first,
)

_BINDINGS = b"_kombu.binding."
_USUAL_QUEUE = b"celery"
_USUAL_STEPS = {0, 3, 6, 9}
_NO_QUEUE = "(unknown)"
_is_for_control = re.compile(r"celeryev(\..*)?|.*\.pidbox", re.DOTALL).fullmatch


class _Handle(NamedTuple):
    tag: bytes
    score: bytes  # when it was delivered, as stored; empty if that is lost
    digest: bytes
    priority: int


class Celery(OtherSystem):
    name = "celery"
    usual_prefix = ""
    goes_by_age = True
    least_age = CAUTIOUS_AGE
    keys_kept = inf  # its bindings
    evidence = "taken, and not acked for over {age}. Celery stores no owner, so only age tells"
    risk = (
        "Celery has no fence: if a worker is alive and still holds one of these, running or "
        "prefetched, that task runs twice."
    )

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self._separators = [kombu.SEPARATOR]  # bindings outlast a change of it
        self._held: list[Job] = []
        self._unacked = bytes_of(f"{prefix}unacked")
        self._index = self._unacked + b"_index"
        self.need_one_slot(self._unacked, self._index, self._lists()[0])

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        sets = [key for key in page.keys if _BINDINGS in key]
        hashes = [key for key in page.keys if key.endswith(b"unacked")]
        members = await server.probe([("SRANDMEMBER", key) for key in sets])
        entries = await server.probe([("HRANDFIELD", key, 3, "WITHVALUES") for key in hashes])
        signs = [
            Sign(name_of(key.partition(_BINDINGS)[0]), "", key)
            for key, member in zip(sets, members, strict=True)
            if member and kombu.binding(member)
        ]
        signs += (
            Sign(name_of(key.removesuffix(b"unacked")), "")
            for key, flat in zip(hashes, entries, strict=True)
            if flat and any(map(kombu.delivery, flat[1::2]))
        )
        if _USUAL_QUEUE in page.keys:  # its binding may have been evicted
            (entry,) = await server.probe([("LINDEX", _USUAL_QUEUE, -1)])
            signs += [Sign("", "", _USUAL_QUEUE)] if kombu.is_message(entry) else []
        return signs

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        bindings: dict[str, list[Binding]] = {}
        for key in keys.keys - {_USUAL_QUEUE}:
            found = filter(None, map(kombu.binding, await server.members(key)))
            bindings[name_of(key.partition(_BINDINGS)[2])] = list(found)
        held = await _held(server, bytes_of(f"{prefix}unacked"), bindings)
        bound = [b for name, some in bindings.items() if not _is_for_control(name) for b in some]
        names = {*held, *(each.queue for each in bound), *map(name_of, keys.keys & {_USUAL_QUEUE})}
        separators = defaultdict(set)
        for each in bound:
            separators[each.queue].add(each.separator)
        queues = [cls(server, prefix, name) for name in names if not _is_for_control(name)]
        for queue in queues:
            queue._held = oldest_first(held.get(queue.queue, ()))
            queue._separators = sorted(separators[queue.queue]) or queue._separators
            if prefix and not bindings:  # it may be an unacked_key of another name
                queue.unsupported = "no binding has its prefix, so its list is unknown"
        return queues

    def _lists(self, separator: str = "") -> list[bytes]:
        """By priority."""
        steps = ("", *(f"{separator}{step}" for step in range(1, 10)))
        return [bytes_of(self.prefix + self.queue + step) for step in steps]

    async def _lengths(self, separator: str) -> list[int]:
        """From priority 1 on. With a separator of its own, a key of such a name may be anything."""
        found = await self.server.probe([("LLEN", key) for key in self._lists(separator)[1:]])
        return [length or 0 for length in found]

    async def _steps(self) -> set[int]:
        """The priorities whose lists workers can be taken to read."""
        separator, *others = self._separators
        in_use = {n for n, length in enumerate(await self._lengths(separator), 1) if length}
        is_usual = separator == kombu.SEPARATOR and in_use <= _USUAL_STEPS
        return {0} if others else _USUAL_STEPS if is_usual else in_use | {0}

    async def counts(self, choice: Choice) -> Counts:
        scheduled = sum(job.verdict == "scheduled" for job in self._held)
        (pending,) = await self.server.each([("LLEN", self._lists()[0])])
        for separator in self._separators:
            pending += sum(await self._lengths(separator))
        return Counts(pending, scheduled)

    async def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        yield [] if choice.failed else [job for job in self._held if choice.wants(job.id)]

    async def _entries(self, jobs: Sequence[Job]) -> list[bytes | None]:
        return list(await self.server.ask("HMGET", self._unacked, *(j.handle.tag for j in jobs)))

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        return [
            Stored({job.handle.tag: entry}, kombu.body(entry)) if entry else Stored({}, None)
            for job, entry in zip(jobs, await self._entries(jobs), strict=True)
        ]

    def check(self, choice: Choice) -> None:
        super().check(choice)
        if choice.failed:
            raise InvalidInput("Celery keeps no failed tasks in its broker")

    async def risk_of(self, choice: Choice) -> str:
        has_priority = any(job.handle.priority >= 3 for job in self._held)
        if not has_priority or await self._steps() != _USUAL_STEPS:
            return self.risk
        return f"{self.risk} If its priority_steps lack 3, 6 or 9, no worker reads those lists."

    def is_for_the_front(self, choice: Choice) -> bool:
        return True

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        steps = await self._steps()
        arguments: list[Argument] = []
        for job, entry in zip(jobs, await self._entries(jobs), strict=True):
            tag, score, digest, priority = job.handle
            message = kombu.redelivered(entry) if entry and _digest(entry) == digest else b""
            arguments += (tag, score, digest, max(s for s in steps if s <= priority), message)
        keys = [self._unacked, self._index, *self._lists(self._separators[0])]
        count_each(tally, jobs, await self.server.run("celery", keys, *arguments, durable=True))


def _digest(entry: bytes) -> bytes:
    return sha1(entry, usedforsecurity=False).hexdigest().encode()


async def _held(
    server: Server, unacked: bytes, bindings: Mapping[str, list[Binding]]
) -> dict[str, list[Job]]:
    """By queue. Only its message tells whose a task is, and whether it is scheduled."""
    found: defaultdict[str, dict[bytes, Job]] = defaultdict(dict)
    async for page in server.scan("HSCAN", unacked, 200):
        tags = page[::2]
        scores = await server.ask("ZMSCORE", unacked + b"_index", *tags) if tags else []
        for tag, entry, score in zip(tags, page[1::2], scores, strict=True):
            if score or await server.ask("HEXISTS", unacked, tag):  # else it has just been acked
                queues, job = _job(tag, entry, score or b"", bindings, server.now)
                for queue in queues:
                    found[queue][tag] = job
    return {queue: list(jobs.values()) for queue, jobs in found.items()}


def _job(
    tag: bytes, entry: bytes, score: bytes, bindings: Mapping[str, list[Binding]], now: int
) -> tuple[list[str], Job]:
    delivery, taken = kombu.delivery(entry), 1000 * float(score) if score else None
    handle = _Handle(tag, score, _digest(entry), delivery.priority if delivery else 0)
    if not delivery:
        obstacle: str | None = "it is no message of kombu's"
        return [_NO_QUEUE], Job(name_of(tag), "doubtful", handle, taken, obstacle=obstacle)
    queues = kombu.queues_of(delivery, bindings.get(delivery.exchange, ()))
    verdict: Verdict = "doubtful" if delivery.doubt else "stuck"
    obstacle = delivery.doubt
    if len(queues) != 1:
        obstacle = f"its exchange routes it to {'several queues' if queues else 'no queue'}"
    since = None if taken is None else max(taken, delivery.eta)
    verdict = "scheduled" if delivery.eta > now else verdict
    id = delivery.id or name_of(tag)
    job = Job(id, verdict, handle, since, delivery.task, None, obstacle, len(entry))
    return [queue or _NO_QUEUE for queue in queues or [delivery.routing_key]], job
