"""Moves jobs back to pending, each once, whether or not their keys share a cluster slot."""

from collections.abc import Sequence
from hashlib import sha1
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT, Store, text
from qctl.errors import OutcomeUnknown, QctlError, Unavailable
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server
from qctl.foreign.utopia import bodies, state
from qctl.foreign.utopia.state import Job, key
from qctl.format import checks
from qctl.format.envelope import IGBINARY, Unreadable
from qctl.storage.process_names import operator

_SLACK = 250  # how far others may have shifted a list since it was read


class Step(NamedTuple):
    """What to do with one job: the fields that lua/foreign/utopia/lib/move_steps.lua reads."""

    pid: bytes
    outcome: str  # requeued, quarantined, purged or missing
    digest: str  # of the body as it was read
    envelope: bytes = b""
    id: bytes = b""
    attempt: int = 0
    reason: bytes = b""


def digest_of(body: bytes) -> str:
    return sha1(body, usedforsecurity=False).hexdigest()


def stretch_of(depths: Sequence[int]) -> tuple[int, int]:
    """Where to look for these in their list: a depth and a length.

    A depth is a guess, which falls below zero when another sweep removes the same jobs.
    """
    start = max(0, min(depths) - _SLACK)
    return start, max(0, *depths) + 1 + _SLACK - start


async def in_one_slot(store: Store) -> bool:
    return store.keys.tagged or not await store.transport.clustered()


async def run_on(store: Store, script: str, keys: Sequence[bytes], *arguments: Argument) -> Any:
    """Run a script on keys of Utopia's own, outside the queue's slot."""
    return await Server(store.transport).run(f"utopia.{script}", keys, *arguments)


async def delete(store: Store, keys: Sequence[bytes]) -> list[int]:
    """Delete keys of any slots. After an error, some may be gone."""
    try:
        return await store.transport.each([("DEL", name) for name in keys], writes=True)
    except QctlError as error:
        raise OutcomeUnknown(error.cause, SAFE_TO_REPEAT) from None


async def free(store: Store, marker: bytes | None, pid: bytes) -> None:
    """Delete a coalescing marker, if this pid still holds it."""
    if marker:
        await run_on(store, "free", [marker], pid)


async def copy(store: Store, steps: Sequence[Step], read_at: int, front: bool) -> list[str]:
    """Place what lies in other slots, once. Delete the originals, and then call `finish`."""
    arguments = [read_at, int(front), operator(), *(x for step in steps for x in step)]
    reply = await store.run(store.call("foreign.utopia.copy", arguments, "durable", _own(store)))
    if reply is None:
        raise Unavailable("this sweep stalled for over a minute", "Repeating it is safe.")
    return list(map(text, reply))


async def finish(store: Store, steps: Sequence[Step]) -> None:
    finished = [x for step in steps for x in (step.pid, step.digest)]
    await store.run(store.call("foreign.utopia.finish", finished, "writes", _own(store)))


def _own(store: Store) -> list[bytes]:
    return [store.keys.part("utopia-seen"), store.keys.part("utopia-moved")]


class Mover:
    """Moves jobs out of one list of pids, or with no `source` jobs that are in none."""

    def __init__(
        self,
        store: Store,
        source: str | None,
        dry_run: bool = False,
        front: bool = False,
        max_attempts: int | None = None,
        purges: bool = False,
    ) -> None:
        self._store = store
        self._source = source
        self._dry_run = dry_run
        self.front = front
        self._max_attempts = max_attempts
        self._purges = purges
        self._moved: set[bytes] = set()
        self._markers: dict[bytes, bytes | None] = {}  # of one batch, by pid
        self._removed = 0

    async def move(self, batch: Sequence[Job], tally: Rescued) -> None:
        for job, outcome in zip(batch, await self.outcomes(batch), strict=True):
            tally.count(text(job.pid), outcome)

    async def outcomes(self, batch: Sequence[Job]) -> list[str]:
        """Move a batch. Those come oldest first, or for the front newest first."""
        # Going oldest first, each removal brings the rest nearer to the end.
        stretch = stretch_of([job.depth - (0 if self.front else self._removed) for job in batch])
        if self._dry_run:
            steps, left = await self._plan(dict(enumerate(batch)))
            done = [step.outcome for step in steps.values()]
        elif await in_one_slot(self._store):
            steps, left = await self._plan(dict(enumerate(batch)))
            done = await self._move_at_once(list(steps.values()), stretch)
        else:
            read_at = await self._store.now()
            steps, left = await self._plan_apart(batch, stretch)
            done = await self._copy_then_delete(list(steps.values()), stretch, read_at)
        found = left | dict(zip(steps, done, strict=True))
        outcomes = [self._noted(job.pid, found.get(n, "raced")) for n, job in enumerate(batch)]
        self._removed += len(batch) - outcomes.count("live") - outcomes.count("skipped")
        return outcomes

    def _noted(self, pid: bytes, outcome: str) -> str:
        if outcome in ("requeued", "quarantined"):
            self._moved.add(pid)
        return "duplicate" if outcome == "missing" and pid in self._moved else outcome

    async def _plan(self, jobs: dict[int, Job]) -> tuple[dict[int, Step], dict[int, str]]:
        """By their place in the batch: the steps, and the outcomes of the jobs that stay."""
        steps, left, self._markers = {}, {}, {}
        found = await state.bodies(self._store, list(jobs.values()))
        for (number, job), body in zip(jobs.items(), found, strict=True):
            is_repeat = job.pid in self._markers or (self._dry_run and job.pid in self._moved)
            if body is None or is_repeat:
                steps[number] = Step(job.pid, "missing", "")
            elif step := self._step(job.pid, body):
                steps[number], self._markers[job.pid] = step, state.marker(self._store, body)
            else:
                left[number] = "skipped"
        return steps, left

    def _step(self, pid: bytes, body: bytes) -> Step | None:
        """None for igbinary that qctl cannot follow, since PHP may."""
        digest, is_binary = digest_of(body), body.startswith(IGBINARY)
        if self._purges:
            return Step(pid, "purged", digest, b"", pid)
        try:
            attempt = bodies.head(body).attempts + 1
        except Unreadable as problem:
            reason = checks.reason(f"unreadable: {problem}")
            return None if is_binary else Step(pid, "quarantined", digest, body, pid, 0, reason)
        id = bodies.fresh_pid()
        step = Step(
            pid, "requeued", digest, bodies.renamed(body, id, attempt), id.encode(), attempt
        )
        if self._max_attempts and attempt >= self._max_attempts and not is_binary:
            why = f"out of attempts: a PHP worker left it in processing, as {text(pid)}"
            return step._replace(outcome="quarantined", reason=checks.reason(why))
        return step

    async def _move_at_once(self, steps: list[Step], stretch: tuple[int, int]) -> list[str]:
        store = self._store
        keys = [
            store.keys.part("utopia-seen"),
            key(store, self._source or "processing"),
            key(store, "stats", b"processing"),
        ]
        for step in steps:
            keys += (key(store, part, step.pid) for part in ("jobs", "claims", "owners"))
            keys.append(self._markers.get(step.pid) or keys[-1])
        arguments: list[Argument] = [self._source or "", *stretch, int(self.front), operator()]
        arguments += (x for step in steps for x in step)
        call = store.call("foreign.utopia.move", arguments, "durable", keys)
        return list(map(text, await store.run(call))) if steps else []

    async def _plan_apart(
        self, batch: Sequence[Job], stretch: tuple[int, int]
    ) -> tuple[dict[int, Step], dict[int, str]]:
        """Makes the checks that no script can, where the keys lie in several slots."""
        store, server, jobs = self._store, Server(self._store.transport), dict(enumerate(batch))
        if self._source:
            listed = set(await server.window(key(store, self._source), *stretch))
            jobs = {number: job for number, job in jobs.items() if job.pid in listed}
        steps, left = await self._plan(jobs)
        beats = await server.each([("EXISTS", key(store, "claims", s.pid)) for s in steps.values()])
        left |= {number: "live" for number, beat in zip(steps, beats, strict=True) if beat}
        return {number: step for number, step in steps.items() if number not in left}, left

    async def _copy_then_delete(
        self, steps: list[Step], stretch: tuple[int, int], read_at: int
    ) -> list[str]:
        """Any step may be the last. The marker that the copy leaves lets a later sweep finish."""
        store, source = self._store, self._source
        if not steps:
            return []
        outcomes = await copy(store, steps, read_at, self.front)
        for step in steps:  # not passed on, since an earlier run may have chosen the new pid
            await free(store, self._markers.get(step.pid), step.pid)
        parts = [("jobs", s.pid) for s in steps if s.digest] + [("owners", s.pid) for s in steps]
        await delete(store, [key(store, *part) for part in parts])
        if source:
            removed = await run_on(
                store, "unlist", [key(store, source)], *stretch, *(s.pid for s in steps)
            )
            if source == "processing" and any(removed):
                await run_on(store, "count", [key(store, "stats", b"processing")], -sum(removed))
            outcomes = [
                outcome if gone or outcome in ("requeued", "quarantined") else "raced"
                for outcome, gone in zip(outcomes, removed, strict=True)
            ]
        await finish(store, steps)
        return outcomes
