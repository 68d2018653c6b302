"""BullMQ. An active job has a lock, which its worker renews, and without which it cannot finish."""

import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import Page
from qctl.connection.transport import Keyed
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, bytes_of, name_of, pages_of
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
    number,
    oldest_first,
)

_KNOWN = re.compile(rb"bullmq:[56]\.").match
_SIGN = re.compile(rb".*:.+:(meta|wait|paused|active|failed|delayed)", re.DOTALL).fullmatch
_ENDINGS = (b":meta", b":wait", b":paused", b":active", b":failed", b":delayed")
_SCORE_OF_A_MS = 4096
_MARKER = b"0:"  # begins an entry that only wakes a worker, before version 5


class _Fields(NamedTuple):
    """Of a job's hash."""

    name: bytes | None
    timestamp: bytes | None
    processedOn: bytes | None
    finishedOn: bytes | None
    pb: bytes | None  # processed by
    parentKey: bytes | None


class _Handle(NamedTuple):
    depth: int  # in active
    taken: bytes  # its processedOn
    parent: bytes | None


class BullMQ(OtherSystem):
    name = "bullmq"
    usual_prefix = "bull"
    evidence = "active, and their worker's lock has run out"
    risk = (
        "An old worker can no longer finish these, but what it has done so far is done again. Each "
        "counts as one stall."
    )

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self._version = b""
        self._is_paused = False
        self.need_one_slot(*map(self._key, ("meta", "wait", "active")))

    def _key(self, part: str) -> bytes:
        return bytes_of(f"{self.prefix}:{self.queue}:{part}")

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        """By its meta hash, or by a listed job, since classic Bull has no such hash."""
        keys = [key for key in page.keys if key.endswith(_ENDINGS) and _SIGN(key)]
        bases, jobs = [], []
        for key, reply in zip(keys, await server.probe(list(map(_question, keys))), strict=True):
            base, _, part = key.rpartition(b":")
            if reply and part != b"meta":
                jobs.append((base, reply[0]))
            elif reply and (reply[0] or (reply[1] or b"").startswith(b"bullmq")):
                bases.append(base)
        rows = await server.probe([("HMGET", b":".join(j), "opts", "timestamp") for j in jobs])
        bases += (base for (base, _), row in zip(jobs, rows, strict=True) if row and all(row))
        names = (name_of(base).rpartition(":") for base in bases)
        return [Sign(prefix, name) for prefix, _, name in names]

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        (version, paused, events), groups = await server.each(
            [
                ("HMGET", queue._key("meta"), "version", "paused", "opts.maxLenEvents"),
                ("TYPE", queue._key("groups")),
            ]
        )
        queue._version, queue._is_paused = version or b"", bool(paused)
        if groups == b"zset" or b"pro" in queue._version:
            queue.unsupported, queue.is_readable = "qctl does not know BullMQ Pro", False
        elif not version:
            queue.unsupported = (
                "it names no version. From 5.21.2 on, BullMQ for Node.js writes that whenever a "
                "Queue object is opened"
                if events
                else "it is of classic Bull, which qctl can only read"
            )
        elif not _KNOWN(version):
            said = f"qctl does not know the version {name_of(version[:40])}"
            queue.unsupported, queue.is_readable = said, False
        return [queue]

    async def counts(self, choice: Choice) -> Counts:
        lists, sets = ("wait", "paused"), ("prioritized", "delayed", "waiting-children", "failed")
        *lengths, prioritized, delayed, parents, failed = await self.server.each(
            [("LLEN", self._key(part)) for part in lists] + [("ZCARD", self._key(p)) for p in sets]
        )
        ends = await self.server.each([("LINDEX", self._key(p), n) for p in lists for n in (0, -1)])
        markers = len({end for end in ends if end and end.startswith(_MARKER)})
        pending = max(0, sum(lengths) - markers) + prioritized
        firsts = [*ends[1::2], *await self.server.ask("ZRANGE", self._key("prioritized"), 0, 0)]
        oldest = min(filter(None, await self._ready_times(filter(None, firsts))), default=None)
        due = (
            None if self._is_paused else await self.due_since(self._key("delayed"), _SCORE_OF_A_MS)
        )
        is_limited = bool(await self.server.ask("EXISTS", self._key("limiter")))  # by a worker
        return Counts(
            pending, delayed + parents, failed, None, oldest, due, self._is_paused, is_limited
        )

    async def _ready_times(self, ids: Iterable[bytes]) -> list[float]:
        """As far as that is stored: the end of a backoff, or of a wait for children, is not."""
        keys, times = (self._key(name_of(id)) for id in ids), []
        asked: list[Keyed] = [("HMGET", k, "timestamp", "processedOn", "opts") for k in keys]
        for added, taken, options in await self.server.each(asked):
            times.append(max((number(added) or 0) + _delay(options), number(taken) or 0))
        return times

    async def _fields(self, ids: Sequence[bytes]) -> list[_Fields]:
        keys = (self._key(name_of(id)) for id in ids)
        rows = await self.server.each([("HMGET", key, *_Fields._fields) for key in keys])
        return [_Fields(*row) for row in rows]

    async def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        if not choice.failed:
            yield oldest_first(await self._held(choice))
            return
        failed = await self.server.scores(self._key("failed"))
        for ids in pages_of([id for id in failed if choice.wants(name_of(id))]):
            found = zip(ids, await self._fields(ids), strict=True)
            yield [_job(id, fields, "stuck", 0)._replace(since=failed[id]) for id, fields in found]

    async def _active(self) -> dict[bytes, int]:
        """Ids, with their depths."""
        pages = self.server.pages(self._key("active"), 1000)
        return {id: n async for page in pages for n, id in page if not id.startswith(_MARKER)}

    async def _held(self, choice: Choice) -> list[Job]:
        """A job that has just finished has no lock either. So one without is looked at again."""
        depths, jobs, unlocked = await self._active(), [], {}
        for ids in pages_of([id for id in depths if choice.wants(name_of(id))]):
            found = await self._fields(ids)
            locks = await self.server.each([("PTTL", self._key(f"{name_of(i)}:lock")) for i in ids])
            for id, fields, left in zip(ids, found, locks, strict=True):
                if left != -2:
                    jobs.append(_job(id, fields, "live", depths[id])._replace(live_for=left))
                else:
                    unlocked[id] = fields
        depths = await self._active() if unlocked else {}
        for ids in pages_of([id for id in unlocked if id in depths]):
            for id, fields in zip(ids, await self._fields(ids), strict=True):
                jobs.append(
                    _job(id, fields, "stuck" if fields == unlocked[id] else "live", depths[id])
                )
        return jobs

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        found = await hashes(self.server, [self._key(job.id) for job in jobs])
        return [Stored(fields, fields.get(b"data")) for fields in found]

    async def reasons(self, jobs: Sequence[Job]) -> list[str | None]:
        found = await self.server.each([("HGET", self._key(j.id), "failedReason") for j in jobs])
        return [reason and name_of(reason) for reason in found]

    def is_for_the_front(self, choice: Choice) -> bool:
        return not choice.failed

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        parts = "meta wait paused active failed prioritized pc marker events stalled"
        keys = list(map(self._key, parts.split()))
        arguments: list[Argument] = [self._version, int(choice.failed)]
        for job in jobs:
            depth, taken, parent = job.handle
            own = self._key(job.id)
            parent = parent if parent and choice.failed else own
            keys += (own, own + b":lock", parent)
            keys += (parent + part for part in (b":unsuccessful", b":failed", b":dependencies"))
            arguments += (bytes_of(job.id), taken, depth)
        count_each(tally, jobs, await self.server.run("bullmq", keys, *arguments, durable=True))


def _delay(options: bytes | None) -> float:
    with suppress(ValueError, LookupError, TypeError, RecursionError, OverflowError):
        return max(0, min(float(json.loads(options or b"")["delay"]), 1e15))
    return 0


def _question(key: bytes) -> Keyed:
    if key.endswith(b":meta"):
        return "HMGET", key, "opts.maxLenEvents", "version"
    return "ZRANGE" if key.endswith((b":failed", b":delayed")) else "LRANGE", key, 0, 0


def _job(id: bytes, fields: _Fields, verdict: Verdict, depth: int) -> Job:
    return Job(
        name_of(id),
        verdict,
        _Handle(depth, fields.processedOn or b"", fields.parentKey),
        number(fields.processedOn),
        name_of(fields.name or b"") or None,
        name_of(fields.pb or b"") or None,
        outcome="requeued" if fields.timestamp else "missing",
    )
