"""What workers say of themselves and of their jobs. lua/report.lua stores it."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from qctl.connection.store import Store, text
from qctl.models import State, moment
from qctl.storage import walks
from qctl.storage.filters import Filter

Progress = Mapping[str, tuple[int, str]]  # by receipt: a time in ms, and the text

_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True, slots=True)
class Report:
    """One worker on one queue, as of `seen_at`. One that is not alive has `stopped`, or died.

    `running` are its jobs of this queue. Its `slots` also serve its other queues.
    """

    queue: str
    worker: str
    owner: str | None
    alive: bool
    stopped: bool
    version: str | None
    slots: int | None
    running: int | None
    lease_seconds: float | None
    started_at: datetime | None
    seen_at: datetime | None
    last_finished_at: datetime | None


async def send(
    store: Store,
    worker: str,
    alive_ms: int,
    said: Mapping[str, Any],
    progress: Progress,
    timings: tuple[Sequence[float], Sequence[float]] = ((), ()),
) -> int:
    """Returns the server's time. `timings` are the waits and the run times to record."""
    latest = max((time for time, _ in progress.values()), default=0)
    details = json.dumps(said), json.dumps(progress) if progress else "", latest
    return int(await store.write("report", worker, alive_ms, *details, *map(json.dumps, timings)))


async def reports(store: Store) -> list[Report]:
    """The living first, and then by owner."""
    found = {row[0]: _report(store.name, *row[:3]) async for row in _rows(store, False)}
    return sorted(found.values(), key=lambda each: (not each.alive, each.owner or "", each.worker))


class DeadWorker(NamedTuple):
    """A worker that has gone, how many leases it still holds, and when the last of them ends."""

    owner: str
    leases: int
    seconds_left: float


async def dead_with_leases(store: Store) -> list[DeadWorker]:
    everyone, found = await reports(store), dict[str, DeadWorker]()
    alive = {report.owner for report in everyone if report.alive}  # a restart may have the same pid
    gone = [r for r in everyone if r.owner not in alive and (r.running or not r.stopped)]
    now = await store.now() / 1000 if gone else 0
    for r in gone:
        if r.owner and r.seen_at and now < r.seen_at.timestamp() + 2 * (r.lease_seconds or 0):
            pages = walks.claim_rows(store, State.CLAIMED, Filter(owner=r.owner), "receipts")
            left = [float(row[1]) / 1000 - now async for rows in pages for row in rows]
            if running := [seconds for seconds in left if seconds > 0]:
                found[r.owner] = DeadWorker(r.owner, len(running), max(running))
    return list(found.values())


async def progress(store: Store) -> dict[str, tuple[datetime | None, str]]:
    """The latest of each job that has told of any, by receipt."""
    found: dict[str, tuple[datetime | None, str]] = {}
    async for *_, stored in _rows(store, True):
        with suppress(*_UNREADABLE):
            found |= {
                r: (moment(time), str(said)) for r, (time, said) in json.loads(stored).items()
            }
    return found


async def _rows(store: Store, with_progress: bool) -> AsyncIterator[list[Any]]:
    cursor = None
    while cursor != b"0":
        cursor, rows = await store.read("inspect.workers", cursor or 0, int(with_progress))
        for row in rows:
            yield row


def _report(queue: str, worker: bytes, alive: int, stored: bytes) -> Report:
    seen, _, rest = stored.partition(b"\t")
    try:
        said = dict(json.loads(rest))
    except _UNREADABLE:
        said = {}

    def known(name: str, kind: type) -> Any:
        return said[name] if isinstance(said.get(name), kind) else None

    return Report(
        queue=queue,
        worker=text(worker),
        owner=known("owner", str),
        alive=alive == 1,
        stopped=bool(said.get("stopped")),
        version=known("version", str),
        slots=known("slots", int),
        running=known("running", int),
        lease_seconds=(known("lease_ms", int) or 0) / 1000 or None,
        started_at=moment(known("started_at", int) or 0),
        seen_at=moment(int(seen)) if seen.isdigit() and len(seen) < 20 else None,
        last_finished_at=moment(known("last_finished_at", int) or 0),
    )
