"""Redis Streams. A group knows who was given each entry and when, but not what came of it."""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, Self

from qctl.connection.links import Argument
from qctl.connection.scan import Page
from qctl.errors import InvalidInput
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, bytes_of, fields_of, name_of, pages_of
from qctl.foreign.system import (
    CAUTIOUS_AGE,
    Choice,
    Counts,
    Job,
    OtherSystem,
    Remark,
    Sample,
    Sign,
    Stored,
    count_each,
)
from qctl.format import checks
from qctl.input.durations import exact
from qctl.text import counted, shell_word

_GONE = "its body was deleted or trimmed"
_BODIES_A_READ = 100


class Streams(OtherSystem):
    name = "streams"
    usual_prefix = ""
    goes_by_age = True
    least_age = CAUTIOUS_AGE
    evidence = "delivered, and not acked for over {age}. Only idle time tells"
    risk = (
        "If their consumer is alive, it may still process these too. The new one gets them only if "
        "it reads its own pending entries, with XREADGROUP from 0: reading > never brings them."
    )

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self._key = bytes_of(queue)
        self._info: dict[bytes, Any] = {}  # as XINFO has them
        self._consumers: list[dict[bytes, Any]] = []
        self._holders: set[str | None] = set()  # of stuck entries

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        groups = await server.probe([("XINFO", "GROUPS", key) for key in page.streams])
        return [Sign("", name_of(k)) for k, some in zip(page.streams, groups, strict=True) if some]

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        queues = []
        for flat in (await server.probe([("XINFO", "GROUPS", bytes_of(name))]))[0] or ():
            queues.append(queue := cls(server, prefix, name))
            queue._info = fields_of(flat)
            queue.group = name_of(queue._group)
            consumers = await server.ask("XINFO", "CONSUMERS", queue._key, queue._group)
            queue._consumers = sorted(map(fields_of, consumers), key=lambda each: each[b"idle"])
        return queues

    @property
    def _group(self) -> bytes:
        return bytes(self._info[b"name"])

    def _awake(self, seconds: float) -> list[dict[bytes, Any]]:
        return [each for each in self._consumers if each[b"idle"] < 1000 * seconds]

    async def counts(self, choice: Choice) -> Counts:
        after = b"(" + self._info[b"last-delivered-id"]
        (unread,) = await self.server.probe([("XRANGE", self._key, after, "+", "COUNT", 1)])
        oldest = float(unread[0][0].partition(b"-")[0]) if unread else None
        long = max(choice.older_than, CAUTIOUS_AGE)
        remarks = []
        if idle := sum(not c[b"pending"] and c[b"idle"] >= 1000 * long for c in self._consumers):
            said = f"{counted(idle, 'consumer')} with no entry, idle for over {exact(long)}"
            remarks.append(Remark("consumers", said, self.command("--drop-consumers")))
        pending = 0 if unread == [] else self._info.get(b"lag")
        return Counts(pending, None, None, len(self._awake(long)), oldest, remarks=tuple(remarks))

    async def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        if choice.drop_consumers:
            found = (self._consumer(each) for each in self._consumers[::-1] if not each[b"pending"])
            yield [job for job in found if choice.wants(job.id)]
            return
        left, after = 0 if choice.failed else self._info[b"pending"], b"-"
        while left > 0 and (  # with IDLE, one command could walk them all
            page := await self.server.ask(
                "XPENDING", self._key, self._group, after, "+", checks.BATCH_COUNT
            )
        ):
            left, after = left - len(page), b"(" + page[-1][0]
            jobs = [self._entry(*row) for row in page if choice.wants(name_of(row[0]))]
            old = [job for job in jobs if self.verdict(job, choice) == "stuck"]
            self._holders.update(job.holder for job in old)
            gone = {j.id for j, s in zip(old, await self.stored(old), strict=True) if not s.fields}
            yield [_for(choice, job, job.id in gone) for job in jobs]

    def _entry(self, id: bytes, consumer: bytes, idle: int, deliveries: int) -> Job:
        since = self.server.now - idle
        return Job(name_of(id), "stuck", (idle, deliveries), since, holder=name_of(consumer))

    def _consumer(self, info: dict[bytes, Any]) -> Job:
        since = self.server.now - info[b"idle"]
        return Job(name_of(info[b"name"]), "stuck", None, since, outcome="deleted")

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        found = []
        for some in pages_of(jobs, _BODIES_A_READ):
            if some[0].handle is None:  # consumers
                return [Stored({}, None)] * len(jobs)
            for reply in await self.server.each([("XRANGE", self._key, j.id, j.id) for j in some]):
                fields = fields_of(reply[0][1]) if reply else {}
                as_text = {name_of(name): name_of(value) for name, value in fields.items()}
                found.append(Stored(fields, json.dumps(as_text).encode() if reply else None))
        return found

    def check(self, choice: Choice) -> None:
        if choice.failed:
            raise InvalidInput("a stream keeps no failed entries")
        if (choice.to is not None) + choice.ack_gone + choice.drop_consumers != 1:
            raise InvalidInput(
                "a stream has no one right rescue: choose one",
                "--to CONSUMER hands entries over, --ack-gone acks those whose bodies are gone, "
                "and --drop-consumers deletes consumers that hold nothing.",
            )

    async def risk_of(self, choice: Choice) -> str:
        if choice.ack_gone:
            return "Their bodies are gone, so they cannot be run. After this, nothing names them."
        if choice.to is None:
            return "None holds an entry. One that is alive comes back with its next read."
        is_known = any(each[b"name"] == bytes_of(choice.to) for each in self._consumers)
        warning = (
            f" The group has no consumer {choice.to} yet: if that is a typo, nobody gets them."
        )
        return self.risk + warning * (not is_known)

    def remedy(self, obstacle: str | None, *flags: str) -> str:
        if obstacle:
            return self.command(*flags, "--ack-gone")
        names = (name_of(each[b"name"]) for each in self._awake(60))
        awake = [name for name in names if name not in self._holders]
        return self.command(*flags, f"--to {shell_word(awake[0]) if awake else 'CONSUMER'}")

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        arguments: list[Argument] = [self._group, jobs[0].outcome, bytes_of(choice.to or "")]
        for job in jobs:
            arguments += (bytes_of(job.id), bytes_of(job.holder or ""), *(job.handle or (0, 0)))
        reply = await self.server.run("streams", [self._key], *arguments, durable=True)
        count_each(tally, jobs, reply)


def _for(choice: Choice, job: Job, is_gone: bool) -> Job:
    if choice.ack_gone:
        reason = None if is_gone else "its body is still there"
    elif job.holder == choice.to:
        reason = "that consumer holds it already"
    else:
        reason = _GONE if is_gone else None
    return job._replace(obstacle=reason, outcome="acked" if choice.ack_gone else "handed")
