"""utopia orphans: lists, requeues or deletes the jobs keys that no list refers to.

An orphan is either the leftover of a retry or a dropped message, and Redis does not store which.
So only the orphans that the operator picks are requeued or deleted. In every function here, an
empty `ids` means all orphans.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.scan import scan
from qctl.connection.store import Store, decode_text
from qctl.errors import NotFound, attach_partial
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.server import encode_name
from qctl.foreign.utopia import bodies, listing, move, state
from qctl.foreign.utopia.state import PhpJob, php_key
from qctl.format import keys
from qctl.format.entry import Entry, Message, entry_from_envelope
from qctl.models import State
from qctl.ops import not_found
from qctl.storage import backup


@dataclass(frozen=True, slots=True)
class Orphan:
    message: Message
    bytes: int  # the size of its jobs key's value


@dataclass
class DeletedOrphans:
    deleted: int = 0
    unknown_ids: list[str] = field(default_factory=list)  # the requested ids that are no orphans


async def list_orphans(store: Store, ids: Sequence[str], payloads: bool) -> AsyncIterator[Orphan]:
    """After the last orphan, raises `NotFound` if any of `ids` is not an orphan."""
    jobs, unknown_ids = await _find(store, ids)
    async for entries in listing.read_entries(store, "orphan", jobs):
        for entry in entries:
            yield Orphan(listing.to_message(entry, payloads), entry.handle.size)
    if unknown_ids:
        raise NotFound(f"not orphans of {store.name}: {', '.join(unknown_ids)}")


async def requeue(store: Store, ids: Sequence[str], dry_run: bool) -> RescueCounts:
    jobs, unknown_ids = await _find(store, ids)
    counts = RescueCounts()
    mover = move.Mover(store, list_name=None, dry_run=dry_run)
    with attach_partial(counts):
        for chunk in state.chunks(jobs):
            for job, outcome in zip(chunk, await mover.move(chunk), strict=True):
                counts.count(decode_text(job.pid), outcome)
    counts.unknown_ids = unknown_ids
    return counts


async def delete(
    store: Store, ids: Sequence[str], backup_path: str, dry_run: bool
) -> DeletedOrphans:
    """Each orphan is first saved in the backup, as a pending message for `qctl import`."""
    jobs, unknown_ids = await _find(store, ids)
    if dry_run:
        return DeletedOrphans(len(jobs), unknown_ids)
    result = DeletedOrphans()
    with attach_partial(result):
        async with backup.create(backup_path, store) as file:
            for chunk in state.chunks(jobs):
                entries = [
                    entry_from_envelope(State.PENDING, job.pid, body)
                    for job, body in zip(chunk, await state.read_bodies(store, chunk), strict=True)
                    if body is not None
                ]
                deleted = await file.save_and_delete(
                    entries, partial(_delete_entries, store, entries)
                )
                result.deleted += sum(deleted)
    result.unknown_ids = unknown_ids
    return result


async def _delete_entries(store: Store, entries: Sequence[Entry]) -> list[int]:
    """Each entry's `handle` is its pid."""
    for entry in entries:
        marker = state.coalescing_marker(store, entry.envelope)
        await move.delete_marker(store, marker, entry.handle)
    job_keys = [php_key(store, "jobs", entry.handle) for entry in entries]
    return await move.delete_keys(store, job_keys)


async def _find(store: Store, ids: Sequence[str]) -> tuple[list[PhpJob], list[str]]:
    """Returns the orphans, sorted by pid, and the `ids` that are not orphans."""
    # The lists are read both before and after the keys. A pid that is moving between two lists
    # can be missed by one of those reads, but is then in the other.
    listed_before = await _read_listed_pids(store)
    pids = {encode_name(each) for each in ids} if ids else await _scan_pids(store)
    pids -= listed_before
    if pids:
        pids -= await _read_listed_pids(store)
    candidates = await state.probe_jobs(store, [PhpJob(pid, depth=0) for pid in sorted(pids)])
    orphans = [
        job
        for chunk in state.chunks(job for job in candidates if not job.heartbeat_ms)
        for job, body in zip(chunk, await state.read_bodies(store, chunk), strict=True)
        if body is not None and _belongs_to_queue(job.pid, body)
    ]
    if not orphans:
        await not_found.expect_ever_used(store)
    return orphans, sorted(set(ids) - {decode_text(job.pid) for job in orphans})


async def _scan_pids(store: Store) -> set[bytes]:
    """The pids of all jobs keys that are named like this queue's."""
    prefix = php_key(store, "jobs", b"")
    pages = scan(store.transport, f"{keys.escape_glob(decode_text(prefix))}*")
    return {key[len(prefix) :] async for page in pages for key in page}


async def _read_listed_pids(store: Store) -> set[bytes]:
    list_names = ("processing", "failed", "dead")
    return {pid for list_name in list_names for pid in await state.read_pids(store, list_name)}


def _belongs_to_queue(pid: bytes, body: bytes) -> bool:
    """The key jobs.a.b.X may be the pid b.X of queue a, or X of queue a.b. The body decides."""
    stored_pid = bodies.pid_of(body)
    if stored_pid is None:
        return bool(bodies.is_uniqid(pid))
    return stored_pid.encode() == pid
