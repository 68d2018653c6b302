"""Moves jobs back to pending, each once, whether or not their keys share a cluster slot."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any, NamedTuple

from redis.crc import key_slot

from qctl.connection import scripts
from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT, Store, text
from qctl.connection.transport import Call
from qctl.errors import OutcomeUnknown, QctlError, Unavailable
from qctl.foreign.utopia import state
from qctl.foreign.utopia.state import Job, key
from qctl.format import checks, envelope
from qctl.ops.actors import operator

_SLACK = 250  # how far others may have shifted a list since it was read
_NAMED = 20


@dataclass
class Rescued:
    """docs/appwrite.md says what each count means."""

    requeued: int = 0
    quarantined: int = 0
    missing: int = 0
    duplicate: int = 0
    live: int = 0
    skipped: int = 0
    raced: int = 0
    remaining: int = 0
    too_young: int = 0
    run_again_seconds: int = 0
    missing_ids: list[str] = field(default_factory=list)
    unknown_ids: list[str] = field(default_factory=list)


class Step(NamedTuple):
    """What to do with one job: the fields that lua/foreign/utopia/place.lua reads."""

    pid: bytes
    outcome: str  # requeued, quarantined or missing
    digest: str  # of the body as it was read
    envelope: bytes = b""
    id: bytes = b""
    attempt: int = 0
    reason: bytes = b""


async def in_one_slot(store: Store) -> bool:
    return store.keys.tagged or not await store.transport.clustered()


async def run_on(store: Store, script: str, keys: Sequence[bytes], *arguments: Argument) -> Any:
    """Run a script on keys of Utopia's own, outside the queue's slot."""
    source, sha = scripts.load(f"foreign.utopia.{script}")
    command = ("EVALSHA", sha, len(keys), *keys, *arguments)
    return await store.run(Call(command, key_slot(keys[0]), writes=True, source=source))


async def delete(store: Store, keys: Sequence[bytes]) -> list[int]:
    """Delete keys of any slots. After an error, some may be gone."""
    try:
        return await store.transport.each([("DEL", name) for name in keys], writes=True)
    except QctlError as error:
        raise OutcomeUnknown(error.cause, SAFE_TO_REPEAT) from None


def renamed(body: bytes, pid: str, attempts: int) -> bytes:
    """The envelope under a new pid, with every other byte kept.

    Under the old pid, a slow worker's commit would delete the records of the new delivery.
    """
    source = body.decode()
    found = envelope.members(source)
    values = {"pid": pid, "recovered_from": found["pid"].value, "attempts": attempts}
    end = len(source.rstrip()) - 1
    edits = [(found[n].start, found[n].end, json.dumps(v)) for n, v in values.items() if n in found]
    added = "".join(f',"{n}":{json.dumps(v)}' for n, v in values.items() if n not in found)
    for start, stop, replacement in sorted([*edits, (end, end, added)], reverse=True):
        source = source[:start] + replacement + source[stop:]
    return source.encode()


def _fresh_pid() -> str:
    """Shaped like PHP's uniqid, which is what its tools expect."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    high, low = divmod(int.from_bytes(os.urandom(8)) % 10**9, 10**8)
    return f"{seconds:08x}{microseconds:05x}{high}.{low:08d}"


class Mover:
    """Moves jobs out of one list, or with no `source` jobs that are in none."""

    def __init__(
        self,
        store: Store,
        source: str | None,
        tally: Rescued,
        dry_run: bool,
        front: bool = False,
        max_attempts: int | None = None,
    ) -> None:
        self._store = store
        self._source = source
        self._tally = tally
        self._dry_run = dry_run
        self._front = front
        self._max_attempts = max_attempts
        self._moved: set[bytes] = set()
        self._removed = 0

    async def move(self, batch: list[Job]) -> None:
        """Batches come oldest first, or for the front newest first."""
        # Going oldest first, each removal brings the rest nearer to the end.
        depths = [job.depth - (0 if self._front else self._removed) for job in batch]
        start = max(0, min(depths) - _SLACK)
        stretch = start, max(depths) + 1 + _SLACK - start
        if self._dry_run:
            steps = await self._plan(batch)
            outcomes = [step.outcome for step in steps]
        elif await in_one_slot(self._store):
            steps = await self._plan(batch)
            outcomes = await self._move_at_once(steps, stretch)
        else:
            steps, outcomes = await self._copy_then_delete(batch, stretch)
        self._tally.raced += len(batch) - len(steps)
        self._removed += len(batch) - outcomes.count("live")
        for step, outcome in zip(steps, outcomes, strict=True):
            self._count(step.pid, outcome)

    def _count(self, pid: bytes, outcome: str) -> None:
        if outcome == "missing" and pid in self._moved:
            outcome = "duplicate"
        elif outcome == "missing" and len(self._tally.missing_ids) < _NAMED:
            self._tally.missing_ids.append(text(pid))
        elif outcome in ("requeued", "quarantined"):
            self._moved.add(pid)
        setattr(self._tally, outcome, getattr(self._tally, outcome) + 1)

    async def _plan(self, batch: Sequence[Job]) -> list[Step]:
        steps, planned = [], set()
        for job, body in zip(batch, await state.bodies(self._store, batch), strict=True):
            is_repeat = job.pid in planned or (self._dry_run and job.pid in self._moved)
            planned.add(job.pid)
            steps.append(
                Step(job.pid, "missing", "")
                if body is None or is_repeat
                else self._step(job.pid, body)
            )
        return steps

    def _step(self, pid: bytes, body: bytes) -> Step:
        digest = sha1(body, usedforsecurity=False).hexdigest()
        try:
            attempt = envelope.parse(body).attempts + 1
        except envelope.Unreadable as problem:
            return Step(
                pid, "quarantined", digest, body, pid, 0, checks.reason(f"unreadable: {problem}")
            )
        id = _fresh_pid()
        step = Step(pid, "requeued", digest, renamed(body, id, attempt), id.encode(), attempt)
        if self._max_attempts and attempt >= self._max_attempts:
            reason = f"out of attempts: a PHP worker left it in processing, as {text(pid)}"
            return step._replace(outcome="quarantined", reason=checks.reason(reason))
        return step

    async def _move_at_once(self, steps: list[Step], stretch: tuple[int, int]) -> list[str]:
        store = self._store
        keys = [
            store.keys.part("utopia-seen"),
            key(store, self._source or "processing"),
            key(store, "stats", b"processing"),
            *(
                key(store, part, step.pid)
                for step in steps
                for part in ("jobs", "claims", "owners")
            ),
        ]
        arguments: list[Argument] = [self._source or "", *stretch, int(self._front), operator()]
        arguments += (x for step in steps for x in step)
        return list(
            map(
                text, await store.run(store.call("foreign.utopia.move", arguments, "durable", keys))
            )
        )

    async def _copy_then_delete(
        self, batch: list[Job], stretch: tuple[int, int]
    ) -> tuple[list[Step], list[str]]:
        """Any step may be the last. The marker that the copy leaves lets a later sweep finish."""
        store, source = self._store, self._source
        read_at = await store.now()
        if source:
            listed = set(await state.window(store, source, *stretch))
            batch = [job for job in batch if job.pid in listed]
        planned = await self._plan(batch)
        beats = await store.transport.each(
            [("EXISTS", key(store, "claims", s.pid)) for s in planned]
        )
        live = [step for step, beat in zip(planned, beats, strict=True) if beat]
        steps = [step for step, beat in zip(planned, beats, strict=True) if not beat]
        if not steps:
            return live, ["live"] * len(live)

        own = [store.keys.part("utopia-seen"), store.keys.part("utopia-moved")]
        arguments = [read_at, int(self._front), operator(), *(x for step in steps for x in step)]
        reply = await store.run(store.call("foreign.utopia.copy", arguments, "durable", own))
        if reply is None:
            raise Unavailable("this sweep stalled for over a minute", "Repeating it is safe.")
        outcomes = list(map(text, reply))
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
        finished = [x for step in steps for x in (step.pid, step.digest)]
        await store.run(store.call("foreign.utopia.finish", finished, "writes", own))
        return steps + live, outcomes + ["live"] * len(live)
