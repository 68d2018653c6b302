"""RQ. A started job has a deadline, which its worker renews."""

import re
import time
import zlib
from binascii import a2b_base64
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from math import inf
from typing import NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import Page
from qctl.connection.transport import Keyed
from qctl.errors import Unavailable
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, bytes_of, fields_of, name_of, pages_of
from qctl.foreign.system import (
    Choice,
    Counts,
    Job,
    OtherSystem,
    Sample,
    Sign,
    Stored,
    Verdict,
    count_each,
    hashes,
    oldest_first,
)
from qctl.input.durations import rough

_KNOWN = re.compile(rb"[123]\.").match
# A prefix may have such a word too, so each place where one stands is tried.
_SIGNS = re.compile(
    rb":(?=queues$|(queue|wip|failed):(.+?)(?::intermediate)?$)", re.DOTALL
).finditer
_IN_TRANSIT = 60_000  # ms, after which RQ too gives up on an id in the intermediate list
_UNRENEWED = 400_000  # ms from a heartbeat to a deadline. Only a SimpleWorker takes so long
_ENTRY_SIZE = 4  # what each id of the queue weighs in a batch, for a job that is looked for there
_MOST_LIMITED = 10_000  # jobs behind rate limits that are read, to tell their queues
_MAY_RUN = (
    "it has no timeout, and a SimpleWorker renews no deadline. "
    "If its worker is dead, name it with --id"
)


class _Fields(NamedTuple):
    """Of a job's hash. Whoever takes up the job changes one of the first four."""

    status: bytes | None
    enqueued_at: bytes | None
    last_heartbeat: bytes | None
    origin: bytes | None
    started_at: bytes | None
    ended_at: bytes | None
    description: bytes | None
    worker_name: bytes | None
    rate_limit_key: bytes | None
    timeout: bytes | None


class _Handle(NamedTuple):
    fingerprint: bytes
    members: Sequence[bytes]  # of the started registry


class RQ(OtherSystem):
    name = "rq"
    usual_prefix = "rq"
    evidence = "their worker has stopped renewing their deadline"
    risk = (
        "Their failure callbacks are not run. RQ has no fence: if a worker is only frozen or cut "
        "off, its job runs twice."
    )

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self._workers: set[bytes] = set()
        self._list = self._key("queue")
        self._intermediate = self._list + b":intermediate"
        self.need_one_slot(self._list, self._key("wip"), self._key("job", "any"))

    def _key(self, part: str, name: str | None = None) -> bytes:
        return bytes_of(f"{self.prefix}:{part}:{self.queue if name is None else name}")

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        """A queue is in the set of queues, or it has a job that names it as its origin."""
        signs, others = list[Sign](), []
        for match in chain.from_iterable(map(_SIGNS, page.keys)):
            key, prefix = match.string, match.string[: match.start()]
            if match[1]:
                first: Keyed = ("LRANGE" if match[1] == b"queue" else "ZRANGE", key, 0, 0)
                others.append((prefix, match[2], first))
            elif (await server.probe([("SCARD", key)]))[0]:
                names = (m.partition(prefix + b":queue:") for m in await server.members(key))
                signs += (Sign(name_of(prefix), name_of(n)) for x, _, n in names if n and not x)
        firsts = await server.probe([first for _, _, first in others])
        jobs = [(*o[:2], f[0].partition(b":")[0]) for o, f in zip(others, firsts, strict=True) if f]
        origins = await server.probe(
            [("HGET", b"%s:job:%s" % (p, id), "origin") for p, _, id in jobs]
        )
        found = zip(jobs, origins, strict=True)
        return signs + [Sign(name_of(p), name_of(name)) for (p, name, _), o in found if o == name]

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        registered = list(await server.members(queue._key("workers")))
        rows = await server.each([("HMGET", k, "birth", "death", "version") for k in registered])
        for key, (birth, death, version) in zip(registered, rows, strict=True):
            if birth and not death:
                queue._workers.add(key.removeprefix(queue._key("worker", "")))
            if version and not _KNOWN(version):
                queue.unsupported = f"qctl does not know RQ {name_of(version[:40])}"
        return [queue]

    async def counts(self, choice: Choice) -> Counts:
        pending, first, failed, is_suspended, *waiting = await self.server.each(
            [
                ("LLEN", self._list),
                ("LINDEX", self._list, 0),
                ("ZCARD", self._key("failed")),
                ("EXISTS", bytes_of(f"{self.prefix}:suspended")),
                *(("ZCARD", self._key(part)) for part in ("scheduled", "deferred", "ready")),
            ]
        )
        oldest = _ms((await self._fields([first]))[0].enqueued_at) if first else None
        limited = await self._limited()
        delayed = None if limited is None else sum(waiting) + limited
        due = None if is_suspended else await self.due_since(self._key("scheduled"), 0.001)
        return Counts(pending, delayed, failed, len(self._workers), oldest, due, bool(is_suspended))

    async def _limited(self) -> int | None:
        """How many wait for a rate limit, which all queues share."""
        limits = await self.server.members(bytes_of(f"{self.prefix}:rl-keys"))
        keys = [self._key("rl", f"{name_of(limit)}:rate_limited") for limit in limits]
        if sum(await self.server.each([("ZCARD", key) for key in keys])) > _MOST_LIMITED:
            return None
        found = await self.server.each([("ZRANGE", key, 0, _MOST_LIMITED) for key in keys])
        waiting = await self._fields([*chain(*found)])
        return sum(f.status == b"rate_limited" and not self._has_left(f) for f in waiting)

    def _has_left(self, fields: _Fields) -> bool:
        """A job that is enqueued again, in another queue, stays in the registries of this one."""
        return fields.origin not in (None, bytes_of(self.queue))

    async def _fields(self, ids: Sequence[bytes]) -> list[_Fields]:
        keys = (self._key("job", name_of(id)) for id in ids)
        rows = await self.server.each([("HMGET", key, *_Fields._fields) for key in keys])
        return [_Fields(*row) for row in rows]

    async def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        if not choice.failed:
            yield oldest_first(await self._held(choice))
            return
        failed = await self.server.scores(self._key("failed"))
        for ids in pages_of([id for id in failed if choice.wants(name_of(id))]):
            yield [
                _job(id, fields, "stuck", ())
                for id, fields in zip(ids, await self._fields(ids), strict=True)
                if fields.status in (None, b"failed", b"stopped") and not self._has_left(fields)
            ]

    async def _held(self, choice: Choice) -> list[Job]:
        deadlines, jobs = await self.server.scores(self._key("wip")), []
        members = await self._by_job(list(deadlines))
        (length,) = await self.server.each([("LLEN", self._list)])
        async for page in self.server.pages(self._intermediate, 1000):
            members |= {id: [] for _, id in page if id not in members}
        for ids in pages_of([id for id in members if choice.wants(name_of(id))]):
            for id, fields in zip(ids, await self._fields(ids), strict=True):
                own = [1000 * deadlines[member] for member in members[id]]
                job = _job(id, fields, await self._verdict(id, fields, own), members[id])
                left = max(own, default=0) - self.server.now
                if job.verdict == "live":
                    job = job._replace(live_for=left if left < inf else 0)
                elif job.verdict == "stuck" and fields.status == b"queued":
                    job = job._replace(size=_ENTRY_SIZE * length)
                elif job.verdict == "stuck" and _may_run(fields, own) and not choice.ids:
                    job = job._replace(verdict="doubtful", obstacle=_MAY_RUN)
                jobs.append(job)
                if job.verdict == "stuck" and fields.status == b"started":
                    self._workers.discard(fields.worker_name or b"")
        return jobs

    async def _by_job(self, members: Sequence[bytes]) -> dict[bytes, list[bytes]]:
        """A member is JOB:EXECUTION, but before RQ 2 a job's id, which could hold a colon."""
        found = defaultdict(list)
        for some in pages_of(members):
            are_ids = await self.server.each(
                [("EXISTS", self._key("job", name_of(m))) for m in some]
            )
            for member, is_id in zip(some, are_ids, strict=True):
                found[member if is_id else member.partition(b":")[0]].append(member)
        return dict(found)

    async def _verdict(self, id: bytes, fields: _Fields, deadlines: list[float]) -> Verdict:
        if not all(0 <= deadline <= self.server.now for deadline in deadlines):
            return "live"
        if fields.status not in (None, b"queued", b"started") or self._has_left(fields):
            return "done"
        if self._workers and not (deadlines or await self._is_left_in_transit(id, fields)):
            return "live"
        if fields.status == b"queued" and await self.server.ask("LPOS", self._list, id) is not None:
            return "done"
        return "stuck"

    async def _is_left_in_transit(self, id: bytes, fields: _Fields) -> bool:
        """Every job passes through that list. RQ's cleanup notes those that it meets there."""
        seen = await self.server.ask("GET", b"%s:first_seen:%s" % (self._intermediate, id))
        with suppress(TypeError, ValueError):
            enqueued = _ms(fields.enqueued_at) or 0
            return enqueued <= 1000 * float(seen) < self.server.now - _IN_TRANSIT
        return False

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        """Its data is a pickle. Its description has the arguments, as far as text can."""
        found = await hashes(self.server, [self._key("job", job.id) for job in jobs])
        return [Stored(fields, fields.get(b"description")) for fields in found]

    async def reasons(self, jobs: Sequence[Job]) -> list[str | None]:
        keys = (self._key("results", job.id) for job in jobs)
        found = await self.server.probe([("XREVRANGE", k, "+", "-", "COUNT", 1) for k in keys])
        return [
            _last_line(fields_of(last[0][1]).get(b"exc_string")) if last else None for last in found
        ]

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        keys = [self._list, self._key("wip"), self._key("failed"), self._intermediate]
        keys += (bytes_of(f"{self.prefix}:queues"), self._key("clean_registries"))
        keys.append(self._key("clean_started_registry"))
        now = datetime.fromtimestamp(self.server.now / 1000, UTC)
        arguments: list[Argument] = [int(choice.failed), f"{now:%Y-%m-%dT%H:%M:%S.%fZ}"]
        for job in jobs:
            fingerprint, members = job.handle
            keys += (self._key("job", job.id), self._key("executions", job.id))
            arguments += (bytes_of(job.id), fingerprint, len(members), *members)
        give_up = time.monotonic() + self.server.transport.timeout
        while isinstance(reply := await self.server.run("rq", keys, *arguments, durable=True), int):
            if time.monotonic() > give_up:
                raise Unavailable(
                    f"RQ's own cleanup holds {self.queue}",
                    f"Run it again. The lock of a dead worker ends in {rough(reply / 1000)}.",
                )
            await self.server.transport.sleep(0.1)
        count_each(tally, jobs, reply)


def _job(id: bytes, fields: _Fields, verdict: Verdict, members: Sequence[bytes]) -> Job:
    is_started = fields.status != b"queued"
    since = fields.started_at if is_started else fields.enqueued_at
    return Job(
        name_of(id),
        verdict,
        _Handle(b"|".join(value or b"" for value in fields[:4]), members),
        _ms(fields.ended_at if fields.status in (b"failed", b"stopped") else None) or _ms(since),
        name_of((fields.description or b"").partition(b"(")[0]) or None,  # without its arguments
        name_of(fields.worker_name or b"") or None if is_started else None,
        "it has a rate limit, whose slot only RQ can free" if fields.rate_limit_key else None,
        outcome="requeued" if fields.status else "missing",
    )


def _may_run(fields: _Fields, deadlines: Sequence[float]) -> bool:
    lead = max(deadlines, default=0) - (_ms(fields.last_heartbeat) or inf)
    return fields.timeout == b"-1" and lead > _UNRENEWED


def _last_line(traceback: bytes | None) -> str | None:
    with suppress(ValueError, zlib.error):
        text = zlib.decompressobj().decompress(a2b_base64(traceback or b""), 2**20)
        return name_of(text.strip().rpartition(b"\n")[2]) or None
    return None


def _ms(stored: bytes | None) -> float | None:
    with suppress(ValueError, OverflowError):
        return 1000 * datetime.fromisoformat(name_of(stored or b"")).replace(tzinfo=UTC).timestamp()
    return None
