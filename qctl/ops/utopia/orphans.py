"""utopia orphans: jobs keys that no list refers to.

One may be the leftover of a retry or a message that was dropped, and nothing stored tells which.
So only those that the operator picks are requeued or deleted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.scan import scan
from qctl.connection.store import Store, text
from qctl.errors import keeping
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.utopia import bodies, move, state
from qctl.foreign.utopia.state import Job, key
from qctl.format import keys
from qctl.format.entry import Entry, Message, waiting
from qctl.models import State
from qctl.storage import backup


@dataclass(frozen=True, slots=True)
class Orphan:
    message: Message
    bytes: int


@dataclass
class Deleted:
    deleted: int = 0
    unknown_ids: list[str] = field(default_factory=list)


async def find(store: Store, ids: Sequence[str] = ()) -> tuple[list[Job], list[str]]:
    """The orphans, in the order of their pids, and those of `ids` that are none."""
    prefix = key(store, "jobs", b"")
    # The lists are read before and after the keys: a pid that moves is in one of the two reads.
    referenced = await _referenced(store)
    pids = {id.encode(errors="surrogateescape") for id in ids}
    if not ids:
        async for page in scan(store.transport, f"{keys.literal(text(prefix))}*"):
            pids.update(name[len(prefix) :] for name in page)
    pids -= referenced
    pids -= await _referenced(store) if pids else set()
    jobs = await state.probe(store, [(0, pid) for pid in sorted(pids)])
    found = [
        job
        for batch in state.batches(job for job in jobs if not job.heartbeat)
        for job, body in zip(batch, await state.bodies(store, batch), strict=True)
        if body is not None and _is_own(job.pid, body)
    ]
    return found, sorted(set(ids) - {text(job.pid) for job in found})


async def _referenced(store: Store) -> set[bytes]:
    names = ("processing", "failed", "dead")
    return {pid for name in names for pid in await state.pids(store, name)}


def _is_own(pid: bytes, body: bytes) -> bool:
    """jobs.a.b.PID is queue a.b's, not queue a's with the pid b.PID. The body tells."""
    own = bodies.pid_of(body)
    return bool(bodies.is_uniqid(pid)) if own is None else own.encode() == pid


async def requeue(store: Store, jobs: Sequence[Job], dry_run: bool = False) -> Rescued:
    tally, mover = Rescued(), move.Mover(store, None, dry_run)
    with keeping(tally):
        for batch in state.batches(jobs):
            await mover.move(batch, tally)
    return tally


async def delete(store: Store, jobs: Sequence[Job], path: str) -> Deleted:
    """Delete them once a backup holds them, as pending messages for `qctl import`."""
    result = Deleted()
    with keeping(result):
        async with backup.create(path, store) as file:
            for batch in state.batches(jobs):
                found = zip(batch, await state.bodies(store, batch), strict=True)
                entries = [waiting(State.PENDING, j.pid, b) for j, b in found if b is not None]
                result.deleted += sum(await file.guard(entries, partial(_delete, store, entries)))
    return result


async def _delete(store: Store, entries: Sequence[Entry]) -> list[int]:
    for entry in entries:
        await move.free(store, state.marker(store, entry.envelope), entry.handle)
    return await move.delete(store, [key(store, "jobs", entry.handle) for entry in entries])
