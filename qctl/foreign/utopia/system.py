"""Utopia, as one system among the others. Its rescue makes the moves of `qctl utopia`."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Self

from qctl.connection.scan import Page
from qctl.connection.store import text
from qctl.foreign.qctl_queues import OnPendingList
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, pages_of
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
    Verdict,
)
from qctl.foreign.utopia import bodies, detect, listing, move_envelopes, state, sweep
from qctl.foreign.utopia.move import Mover
from qctl.format import envelope
from qctl.storage.filters import EVERYTHING
from qctl.storage.policy import read_policy

# As lua/lib/format/ready_at.lua has it.
_ready_at = re.compile(rb',"ready_at":([0-9]+)[\w":,\s]*}\s*$').search


class Utopia(OnPendingList, OtherSystem):
    """A job's handle is the name of its list, and its `state.Job` or, if reserved, its `Entry`."""

    name = "utopia"
    usual_prefix = state.NAMESPACES[0]
    least_age = CAUTIOUS_AGE
    evidence = (
        "in a reservation that has run out, or in processing with no heartbeat. Up to version 1.4, "
        "a job at work has none either"
    )
    risk = (
        "Up to version 1.4, nothing tells a live worker from a dead one: if one is still at work "
        "on these, its job runs twice. Ages count from when a rescue first saw a job."
    )

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self._job_keys = Sample()
        self._movers: dict[str, Mover] = {}

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        return await detect.recognize(server, page.keys, state.NAMESPACES)

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        """A pending list that only qctl has used is not Utopia's."""
        queue = cls(server, prefix, name)
        queue._job_keys, store = keys, queue.store
        is_theirs = (
            keys.count
            or await state.is_shared(store)
            or not await server.ask("EXISTS", *store.keys.all[1:])
            or (await state.count(store, server, None)).total
        )
        return [queue] if is_theirs else []

    async def counts(self, choice: Choice) -> Counts:
        stock = await state.count(self.store, self.server, self._job_keys)
        pending, workers = self.store.keys.pending, self.store.keys.part("workers")
        length, first, own_workers = await self.server.each(
            [
                ("LLEN", pending),
                ("LINDEX", pending, -1),
                ("ZCOUNT", workers, f"({self.server.now}", "+inf"),
            ]
        )
        is_in_order = stock.stuck and state.is_ordered(self.queue)
        return Counts(
            length,
            failed=stock.failed + stock.dead,
            oldest_pending=_ready_since(first or b""),
            is_served=bool(stock.processing or own_workers),
            remarks=(Remark("order", state.IN_ORDER),) if is_in_order else (),
            utopia=stock,
        )

    async def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        if choice.failed:
            in_flight = await state.pids(self.store, "processing")  # being rejected just now
            for name in ("failed", "dead"):
                jobs = await self._listed(name, choice)
                yield [
                    j._replace(verdict="live") if j.handle[1].pid in in_flight else j for j in jobs
                ]
            return
        jobs = await self._listed("processing", choice)
        still = await state.pids(self.store, "processing") if jobs else set()  # or done by now
        jobs = [job for job in jobs if job.handle[1].pid in still]
        yield jobs if choice.purpose == "look" else await self._aged(jobs, choice)
        async for page in listing.pages(self.store, "reserved", EVERYTHING):
            found = (
                Job(
                    e.message.id or "",
                    "live" if e.handle.left > 0 else "stuck",
                    ("reserved", e),
                    live_for=e.handle.left,
                )
                for e in page
            )
            yield [job for job in found if choice.wants(job.id)]

    async def _listed(self, name: str, choice: Choice) -> list[Job]:
        return [
            Job(
                text(job.pid),
                "live" if job.heartbeat else "stuck",
                (name, job),
                obstacle="its jobs key is no string" if job.is_broken else None,
                size=job.size,
                outcome="requeued" if job.size else "missing",
                live_for=job.heartbeat,
            )
            async for page in state.pages(self.store, name)
            for job in await state.probe(self.store, [e for e in page if choice.wants(text(e[1]))])
        ]

    async def _aged(self, jobs: list[Job], choice: Choice) -> list[Job]:
        aged, is_real = list[Job](), choice.purpose == "rescue"
        for some in pages_of(jobs):
            ages = await sweep.ages(self.store, [job.handle[1].pid for job in some], is_real)
            found = zip(some, ages, strict=True)
            aged += (job._replace(since=self.server.now - age) for job, age in found)
        if is_real and not choice.ids:
            await sweep.forget(self.store, self.server.now)
        return aged

    def verdict(self, job: Job, choice: Choice) -> Verdict:
        return job.verdict if job.handle[0] == "reserved" else super().verdict(job, choice)

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        found: list[bytes | None] = []
        for name, handles in _by_list(jobs):
            is_listed = name != "reserved"
            found += (
                await state.bodies(self.store, handles)
                if is_listed
                else [e.envelope for e in handles]
            )
        return list(map(self.stored_of, found))

    def is_for_the_front(self, choice: Choice) -> bool:
        return not choice.failed or bool(state.is_ordered(self.queue))

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        for name, handles in _by_list(jobs):
            if name == "reserved":
                for entries in move_envelopes.batches(handles):
                    await sweep.unreserve(self.store, entries, tally, dry_run=False)
                continue
            if name not in self._movers:
                most = None if choice.failed else (await read_policy(self.store)).max_attempts
                front = self.is_for_the_front(choice)
                self._movers[name] = Mover(self.store, name, front=front, max_attempts=most)
            for batch in state.batches(handles):
                await self._movers[name].move(batch, tally)


def _ready_since(data: bytes) -> float | None:
    """Since when a pending message could run, in ms."""
    with suppress(envelope.Unreadable):
        noted = _ready_at(data[-128:])
        return 1000 * (int(noted[1]) if noted else bodies.head(data).timestamp) or None
    return None


def _by_list(jobs: Sequence[Job]) -> list[tuple[str, list[Any]]]:
    runs = groupby((job.handle for job in jobs), lambda handle: handle[0])
    return [(name, [handle for _, handle in run]) for name, run in runs]
