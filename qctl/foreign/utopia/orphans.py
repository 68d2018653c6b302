"""utopia orphans: jobs keys that no list refers to.

One may be the leftover of a retry or a message that was dropped, and nothing stored tells which.
So only those that the operator picks are requeued or deleted.
"""

import re
from collections.abc import Sequence
from functools import partial

from qctl.connection.store import Store, text
from qctl.errors import keeping
from qctl.foreign.utopia import move, state
from qctl.foreign.utopia.state import Job, key
from qctl.format import archive, envelope, keys
from qctl.models import State
from qctl.ops import listing

_is_uniqid = re.compile(rb"[0-9a-f]{14}\.[0-9]{8}").fullmatch


def find(store: Store, ids: Sequence[str] | None = None) -> tuple[list[Job], list[str]]:
    """The orphans, in the order of their pids, and those of `ids` that are none."""
    prefix = key(store, "jobs", b"")
    # The lists are read before and after the keys: a pid that moves is in one of the two reads.
    referenced = _referenced(store)
    if ids:
        pids = {id.encode(errors="surrogateescape") for id in ids}
    else:
        pids = {
            name[len(prefix) :] for name in store.transport.scan(f"{keys.literal(text(prefix))}*")
        }
    pids -= referenced
    pids -= _referenced(store) if pids else set()
    jobs = [
        job for job in state.probe(store, [(0, pid) for pid in sorted(pids)]) if not job.is_live
    ]
    found = [
        job
        for batch in state.batches(jobs)
        for job, body in zip(batch, state.bodies(store, batch), strict=True)
        if body is not None and _is_own(job.pid, body)
    ]
    return found, sorted(set(ids or ()) - {text(job.pid) for job in found})


def _referenced(store: Store) -> set[bytes]:
    return {pid for name in ("processing", "failed", "dead") for pid in state.pids(store, name)}


def _is_own(pid: bytes, body: bytes) -> bool:
    """jobs.a.b.PID is queue a.b's, not queue a's with the pid b.PID. The body tells."""
    try:
        return envelope.parse(body).id.encode() == pid
    except envelope.Unreadable:
        return bool(_is_uniqid(pid))


def requeue(store: Store, jobs: Sequence[Job], dry_run: bool = False) -> move.Tally:
    readable = [job for job in jobs if not job.is_foreign]
    tally = move.Tally(skipped=len(jobs) - len(readable))
    mover = move.Mover(store, None, tally, dry_run)
    with keeping(tally):
        for batch in state.batches(readable):
            mover.move(batch)
    return tally


def delete(store: Store, jobs: Sequence[Job], path: str) -> int:
    """Delete them once a backup holds them, as pending messages for `qctl import`."""
    deleted = 0
    with archive.backup(path, store) as backup:
        for batch in state.batches(jobs):
            found = zip(batch, state.bodies(store, batch), strict=True)
            entries = [
                listing.waiting(State.PENDING, j.pid, body) for j, body in found if body is not None
            ]
            names = [key(store, "jobs", entry.handle) for entry in entries]
            deleted += sum(backup.guard(entries, partial(move.delete, store, names)))
    return deleted
