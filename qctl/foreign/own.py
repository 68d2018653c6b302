"""qctl's own queues, as one system among the others. Unlike `inspect`, it looks with no script."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from math import inf
from typing import Self

from qctl.connection.scan import Page
from qctl.connection.store import Store, text
from qctl.foreign.server import Server, fields_of, name_of, pages_of
from qctl.foreign.system import Choice, Counts, Job, Sample, Sign, Stored, System, number
from qctl.foreign.tally import Rescued
from qctl.foreign.utopia import bodies
from qctl.foreign.utopia import state as utopia
from qctl.format import envelope, keys
from qctl.format.receipts import claimed_at
from qctl.ops import reclaim
from qctl.ops.actors import operator
from qctl.text import command, counted, shell_word

_FAILURES_A_READ = 100
_ready_at = re.compile(
    rb',"ready_at":([0-9]+)[\w":,\s]*}\s*$'
).search  # as lua/lib/ready.lua has it


class OnPendingList(System):
    """A system whose prefix is a namespace, and whose messages are envelopes."""

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self.store = Store(server.transport.in_namespace(prefix), queue)

    @classmethod
    def likely_prefixes(cls, server: Server) -> Sequence[str]:
        return [server.transport.settings.namespace, cls.usual_prefix]

    async def backlog(self) -> tuple[int, float | None]:
        """The length of the pending list, and since when its first message could run."""
        pending = self.store.keys.pending
        length, first = await self.server.each([("LLEN", pending), ("LINDEX", pending, -1)])
        with suppress(envelope.Unreadable):
            noted = _ready_at((first or b"")[-128:])
            return length, 1000 * (
                int(noted[1]) if noted else bodies.head(first or b"").timestamp
            ) or None
        return length, None

    def own_command(self, verb: str, flags: str = "") -> str:
        return command(f"-n {shell_word(self.prefix)} {verb}", self.queue, flags)

    @staticmethod
    def stored_of(data: bytes | None) -> Stored:
        with suppress(envelope.Unreadable):
            data = data or b""
            return Stored({b"envelope": data}, envelope.parse(data).payload)
        return Stored({b"envelope": data} if data else {}, data or None)


class Own(OnPendingList):
    name = "qctl"
    usual_prefix = "qctl"
    evidence = "their lease has run out"
    risk = "An old holder can no longer settle these, but what it has done so far is done again."

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        own = [name_of(key) for key in page.keys if key.startswith(b"qctl:")]
        lists = {pending for key in own if (pending := keys.pending_key_of(key)) != key}
        names = (pending.partition(".queue.") for pending in lists)
        return [Sign(namespace, name) for namespace, _, name in names if namespace and name]

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        """A queue of PHP workers counts here too only while qctl holds part of it."""
        queue = cls(server, prefix, name)
        part = queue.store.keys.part
        version = await server.ask("HGET", part("meta"), "version")
        if version not in (None, b"1", b"2"):
            queue.unsupported = f"it has format {text(version[:20])}, which needs a later qctl"
            queue.is_readable = False
        parts = "leases", "delayed", "failed", "quarantine", "followers", "workers"
        is_in_use = await server.ask("EXISTS", *map(part, parts))
        return [queue] if is_in_use or not await utopia.is_shared(queue.store) else []

    async def counts(self, choice: Choice) -> Counts:
        part = self.store.keys.part
        (
            behind,
            delayed,
            failed,
            quarantined,
            blocked,
            unleased,
            workers,
            paused,
        ) = await self.server.each(
            [
                ("HLEN", part("followers")),
                ("ZCARD", part("delayed")),
                ("XLEN", part("failed")),
                ("XLEN", part("quarantine")),
                ("ZCOUNT", part("blocked"), 1, 2),
                ("ZCOUNT", part("leases"), "+inf", "+inf"),
                ("ZCOUNT", part("workers"), f"({self.server.now}", "+inf"),
                ("HGET", part("meta"), "paused"),
            ]
        )
        troubles = {
            f"{quarantined:,} quarantined": quarantined,
            f"{counted(blocked, 'key')} blocked": blocked,
            f"{counted(unleased, 'claim')} without a lease": unleased,
        }
        said, fix = ", ".join(filter(troubles.get, troubles)), self.own_command("inspect")
        found = [self.finding("problem", "inspect", said, fix)] if said else []
        if paused == b"1":
            found.append(self.finding("note", "paused", "paused", self.own_command("resume")))
        more = {"quarantined": quarantined, "blocked_keys": blocked}
        listed, oldest = await self.backlog()
        due = None if paused == b"1" else await self.due_since(part("delayed"))
        return Counts(listed + behind, delayed, failed, workers, oldest, found, more, due)

    def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        return self._failed(choice) if choice.failed else self._claims(choice)

    async def _claims(self, choice: Choice) -> AsyncIterator[list[Job]]:
        deadlines = await self.server.scores(self.store.keys.part("leases"))
        for receipts in pages_of(list(deadlines)):
            headers = await self.server.ask("HMGET", self.store.keys.part("claims"), *receipts)
            jobs = []
            for receipt, header in zip(receipts, headers, strict=True):
                *_, owner, id = ["", *text(header or b"").split("\t", 4)]
                left = deadlines[receipt] - self.server.now
                since, holder = (
                    claimed_at(text(receipt)) or None,
                    owner.partition("\x1f")[0] or None,
                )
                job = Job(id, "live" if left > 0 else "stuck", receipt, since, holder=holder)
                jobs.append(job._replace(live_for=left if 0 < left < inf else 0))
            yield [job for job in jobs if choice.wants(job.id)]

    async def _failed(self, choice: Choice) -> AsyncIterator[list[Job]]:
        key, after = self.store.keys.part("failed"), b"-"
        left = await self.server.ask("XLEN", key)
        while left > 0 and (
            page := await self.server.ask("XRANGE", key, after, "+", "COUNT", _FAILURES_A_READ)
        ):
            left, after = left - len(page), b"(" + page[-1][0]
            jobs = (_failed_job(entry, fields_of(flat)) for entry, flat in page)
            yield [job for job in jobs if choice.wants(job.id)]

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        part, found = self.store.keys.part, []
        for job in jobs:
            if job.handle.count(b"-") == 1:  # an entry id, and no receipt
                data = (await self._failure(job)).get(b"envelope")
            else:
                data = await self.server.ask("HGET", part("claims"), job.handle + b":envelope")
            found.append(self.stored_of(data))
        return found

    async def _failure(self, job: Job) -> dict[bytes, bytes]:
        found = await self.server.ask("XRANGE", self.store.keys.part("failed"), *[job.handle] * 2)
        return fields_of(found[0][1]) if found else {}

    async def reasons(self, jobs: Sequence[Job]) -> list[str | None]:
        return [text((await self._failure(job)).get(b"reason", b"")) or None for job in jobs]

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        """Either script may stop early, at its bound of bytes."""
        await (self._retry if choice.failed else self._reclaim)(jobs, tally)

    async def _retry(self, jobs: Sequence[Job], tally: Rescued) -> None:
        while jobs:
            moved = await self.store.write("retry", operator(), "failed", *(j.handle for j in jobs))
            for job, has_moved in zip(jobs, moved, strict=False):
                tally.count(job.id, "requeued" if has_moved else "raced")
            jobs = jobs[len(moved) :]

    async def _reclaim(self, jobs: Sequence[Job], tally: Rescued) -> None:
        receipts, left = [job.handle for job in jobs], len(jobs)
        while left > 0:
            done = await reclaim.sweep(self.store, len(receipts), mode="chosen", receipts=receipts)
            if not (done.requeued or done.quarantined):
                tally.raced += left
                return
            for outcome, ids in (("requeued", done.requeued), ("quarantined", done.quarantined)):
                left -= len(ids)
                for id in ids:
                    tally.count(text(id), outcome)


def _failed_job(entry: bytes, fields: dict[bytes, bytes]) -> Job:
    since = number(fields.get(b"origin", entry).partition(b"-")[0])
    obstacle = "it is unreadable" if fields.get(b"unreadable") == b"1" else None
    holder = text(fields.get(b"owner", b"")) or None
    return Job(text(fields.get(b"id", b"")), "stuck", entry, since, None, holder, obstacle)
