"""Requeues, quarantines or purges the jobs in a list of pids, each job exactly once.

If all of the queue's keys share a cluster slot, one chunk is one run of move.lua. Otherwise a chunk
takes several steps: copy.lua, the deletion of the originals, and finish.lua. The scripts are in
lua/foreign/utopia/.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from qctl.connection.links import Argument
from qctl.connection.store import SAFE_TO_REPEAT, Store, decode_text
from qctl.errors import OutcomeUnknown, QctlError, Unavailable
from qctl.foreign.server import ForeignServer, digest_of
from qctl.foreign.utopia import bodies, state
from qctl.foreign.utopia.state import PhpJob, php_key
from qctl.format import checks
from qctl.format.envelope import IGBINARY_HEADER, UnreadableEnvelope
from qctl.storage.process_names import operator_name

_MAX_SHIFT = 250  # how far other clients may have shifted a list since it was read
_DELIVERED = ("requeued", "quarantined")  # the outcomes that put a message in qctl's keys


class MoveStep(NamedTuple):
    """What to do with one job: the fields that lua/foreign/utopia/lib/move_steps.lua reads."""

    pid: bytes
    outcome: str  # "requeued", "quarantined", "purged" or "missing"
    digest: str  # of the body as it was read, or "" if there was no body
    envelope: bytes = b""  # what to store in qctl's keys
    id: bytes = b""  # the id to store it under
    attempt: int = 0  # 0 for an unreadable envelope
    reason: bytes = b""  # for a quarantine


class ListStretch(NamedTuple):
    """The part of a list in which a script looks for the entries of a chunk."""

    depth: int
    length: int


def flatten(steps: Iterable[MoveStep]) -> list[Argument]:
    return [value for step in steps for value in step]


def stretch_around(depths: Sequence[int]) -> ListStretch:
    """The stretch that covers `depths`, with a margin on both sides.

    The depths are estimates. They fall below zero when another rescue removes the same jobs.
    """
    start = max(0, min(depths) - _MAX_SHIFT)
    end = max(0, *depths) + 1 + _MAX_SHIFT
    return ListStretch(start, end - start)


async def in_one_slot(store: Store) -> bool:
    """Whether one script can use both qctl's keys and the PHP workers' keys of this queue."""
    return store.keys.has_hash_tag or not await store.transport.detect_cluster()


async def run_on_php_keys(
    store: Store, script: str, keys: Sequence[bytes], *arguments: Argument
) -> Any:
    """Run a script of lua/foreign/utopia/ that uses none of qctl's own keys."""
    return await ForeignServer(store.transport).run_script(f"utopia.{script}", keys, *arguments)


async def delete_keys(store: Store, keys: Sequence[bytes]) -> list[int]:
    """Delete keys of any slots. After an error, some of the keys may be gone."""
    try:
        return await store.transport.run_pipelined([("DEL", key) for key in keys], writes=True)
    except QctlError as error:
        raise OutcomeUnknown(error.cause, SAFE_TO_REPEAT) from None


async def delete_marker(store: Store, coalescing_marker: bytes | None, pid: bytes) -> None:
    """Delete a coalescing marker, if its value is still `pid`."""
    if coalescing_marker:
        await run_on_php_keys(store, "free", [coalescing_marker], pid)


async def copy_across_slots(
    store: Store, steps: Sequence[MoveStep], read_at_ms: int, front: bool
) -> list[str]:
    """Copy jobs into qctl's keys, unless an earlier run did, and return their outcomes.

    The caller must then delete the originals, and call `finish_copy`.
    """
    arguments = [read_at_ms, int(front), operator_name(), *flatten(steps)]
    keys = state.bookkeeping_keys(store)
    reply = await store.run(store.build_call("foreign.utopia.copy", arguments, "durable", keys))
    if reply is None:
        raise Unavailable("this sweep stalled for over a minute", "Repeating it is safe.")
    return [decode_text(outcome) for outcome in reply]


async def finish_copy(store: Store, steps: Sequence[MoveStep]) -> None:
    """Record that the originals are deleted, so that the markers of the copy can expire soon."""
    arguments = [value for step in steps for value in (step.pid, step.digest)]
    keys = state.bookkeeping_keys(store)
    await store.run(store.build_call("foreign.utopia.finish", arguments, "writes", keys))


class _Plan(NamedTuple):
    """The plan for one chunk. Both dictionaries are keyed by the job's index in the chunk."""

    steps: dict[int, MoveStep]
    staying: dict[int, str]  # the outcomes of the jobs that stay in the list


class Mover:
    """Moves successive chunks of jobs out of one list. For orphans, `list_name` is None.

    A job is requeued, or quarantined if it is unreadable or has used `max_attempts`. With `purge`,
    it is deleted instead.
    """

    def __init__(
        self,
        store: Store,
        list_name: str | None,
        *,
        dry_run: bool = False,
        front: bool = False,
        max_attempts: int | None = None,
        purge: bool = False,
    ) -> None:
        self._store = store
        self._list_name = list_name
        self._dry_run = dry_run
        self._front = front
        self._max_attempts = max_attempts
        self._purge = purge
        self._moved_pids: set[bytes] = set()
        self._removed_count = 0
        self._coalescing_markers: dict[bytes, bytes | None] = {}  # of the current chunk, by pid

    async def move(self, chunk: Sequence[PhpJob]) -> list[str]:
        """Move one chunk, and return the outcome of each job.

        Jobs and chunks must come oldest first or, with `front`, newest first.
        """
        # Removing an older entry lowers the depth of every newer entry.
        shift = 0 if self._front else self._removed_count
        stretch = stretch_around([job.depth - shift for job in chunk])
        jobs = dict(enumerate(chunk))
        if self._dry_run:
            plan = await self._plan(jobs)
            step_outcomes = [step.outcome for step in plan.steps.values()]
        elif await in_one_slot(self._store):
            plan = await self._plan(jobs)
            step_outcomes = await self._move_atomically(list(plan.steps.values()), stretch)
        else:
            read_at_ms = await self._store.now_ms()
            plan = await self._plan_across_slots(jobs, stretch)
            steps = list(plan.steps.values())
            step_outcomes = await self._copy_then_delete(steps, stretch, read_at_ms)

        by_index = plan.staying | dict(zip(plan.steps, step_outcomes, strict=True))
        outcomes = []
        for index, job in jobs.items():
            outcome = by_index.get(index, "raced")
            if outcome in _DELIVERED:
                self._moved_pids.add(job.pid)
            elif outcome == "missing" and job.pid in self._moved_pids:
                outcome = "duplicate"  # the pid was listed twice
            if outcome not in ("live", "skipped"):
                self._removed_count += 1
            outcomes.append(outcome)
        return outcomes

    async def _plan(self, jobs: dict[int, PhpJob]) -> _Plan:
        """Read the bodies, and decide what to do with each job."""
        plan = _Plan(steps={}, staying={})
        markers = self._coalescing_markers
        markers.clear()
        job_bodies = await state.read_bodies(self._store, list(jobs.values()))
        for (index, job), body in zip(jobs.items(), job_bodies, strict=True):
            # A dry run deletes nothing, so it still finds the bodies of its earlier chunks.
            is_repeat = job.pid in markers or (self._dry_run and job.pid in self._moved_pids)
            if body is None or is_repeat:
                plan.steps[index] = MoveStep(job.pid, "missing", digest="")
            elif step := self._plan_step(job.pid, body):
                plan.steps[index] = step
                markers[job.pid] = state.coalescing_marker(self._store, body)
            else:
                plan.staying[index] = "skipped"
        return plan

    def _plan_step(self, pid: bytes, body: bytes) -> MoveStep | None:
        """Returns None for igbinary that qctl cannot parse. It stays, since PHP may parse it."""
        digest = digest_of(body)
        is_igbinary = body.startswith(IGBINARY_HEADER)
        if self._purge:
            return MoveStep(pid, "purged", digest, id=pid)
        try:
            attempt = bodies.parse_header(body).attempts + 1
        except UnreadableEnvelope as problem:
            if is_igbinary:
                return None
            reason = checks.encode_reason(f"unreadable: {problem}")
            return MoveStep(pid, "quarantined", digest, envelope=body, id=pid, reason=reason)
        new_pid = bodies.new_pid()
        envelope = bodies.with_new_pid(body, new_pid, attempt)
        step = MoveStep(pid, "requeued", digest, envelope, id=new_pid.encode(), attempt=attempt)
        if self._max_attempts and attempt >= self._max_attempts and not is_igbinary:
            why = f"out of attempts: a PHP worker left it in processing, as {decode_text(pid)}"
            return step._replace(outcome="quarantined", reason=checks.encode_reason(why))
        return step

    async def _move_atomically(self, steps: list[MoveStep], stretch: ListStretch) -> list[str]:
        if not steps:
            return []
        store = self._store
        keys = [
            store.keys.part("utopia-seen"),
            php_key(store, self._list_name or "processing"),
            php_key(store, "stats", b"processing"),
        ]
        for step in steps:
            owner_key = php_key(store, "owners", step.pid)
            keys += (
                php_key(store, "jobs", step.pid),
                php_key(store, "claims", step.pid),
                owner_key,
                self._coalescing_markers.get(step.pid) or owner_key,  # a repeat means no marker
            )
        arguments = [
            self._list_name or "",
            *stretch,
            int(self._front),
            operator_name(),
            *flatten(steps),
        ]
        reply = await store.run(store.build_call("foreign.utopia.move", arguments, "durable", keys))
        return [decode_text(outcome) for outcome in reply]

    async def _plan_across_slots(self, jobs: dict[int, PhpJob], stretch: ListStretch) -> _Plan:
        """Like `_plan`, with the checks of move.lua: the job is listed and has no heartbeat."""
        store = self._store
        server = ForeignServer(store.transport)
        if self._list_name:
            listed = set(await server.read_list_window(php_key(store, self._list_name), *stretch))
            jobs = {index: job for index, job in jobs.items() if job.pid in listed}
        plan = await self._plan(jobs)
        heartbeats = await server.ask_many(
            [("EXISTS", php_key(store, "claims", step.pid)) for step in plan.steps.values()]
        )
        for index, has_heartbeat in zip(list(plan.steps), heartbeats, strict=True):
            if has_heartbeat:
                del plan.steps[index]
                plan.staying[index] = "live"
        return plan

    async def _copy_then_delete(
        self, steps: list[MoveStep], stretch: ListStretch, read_at_ms: int
    ) -> list[str]:
        """A crash may follow any command. copy.lua leaves markers, so a later run can finish."""
        if not steps:
            return []
        store = self._store
        outcomes = await copy_across_slots(store, steps, read_at_ms, self._front)
        # A coalescing marker cannot pass to the new pid: an earlier run may have chosen that pid.
        for step in steps:
            await delete_marker(store, self._coalescing_markers.get(step.pid), step.pid)
        body_keys = [php_key(store, "jobs", step.pid) for step in steps if step.digest]
        owner_keys = [php_key(store, "owners", step.pid) for step in steps]
        await delete_keys(store, body_keys + owner_keys)
        if self._list_name:
            removed = await self._remove_from_list(self._list_name, steps, stretch)
            outcomes = [
                outcome if was_removed or outcome in _DELIVERED else "raced"
                for outcome, was_removed in zip(outcomes, removed, strict=True)
            ]
        await finish_copy(store, steps)
        return outcomes

    async def _remove_from_list(
        self, list_name: str, steps: list[MoveStep], stretch: ListStretch
    ) -> list[int]:
        """Returns 1 for each pid that was removed, and 0 for each pid that was already gone."""
        store = self._store
        pids = (step.pid for step in steps)
        removed = await run_on_php_keys(
            store, "unlist", [php_key(store, list_name)], *stretch, *pids
        )
        if list_name == "processing" and any(removed):
            counter_key = php_key(store, "stats", b"processing")
            await run_on_php_keys(store, "count", [counter_key], -sum(removed))
        return list(removed)
