"""Sends and reads the status reports of workers, which lua/report.lua stores."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from qctl.connection.store import Store, decode_text
from qctl.models import State, datetime_from_ms
from qctl.storage import walks
from qctl.storage.filters import Filter

ProgressByReceipt = Mapping[str, tuple[int, str]]  # a time in ms, and the job's progress text

# Any client may have written a report, so parsing one can raise any of these.
_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError)
_MAX_TIME_DIGITS = 19


@dataclass(frozen=True, slots=True)
class WorkerReport:
    """The latest report of one worker on one queue, which it sent at `seen_at`.

    A worker that is not `alive` has either `stopped` or died. `running` counts its jobs from this
    queue. Its `slots` are shared with any other queues that it serves.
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


async def send_report(
    store: Store,
    worker: str,
    alive_ms: int,
    report: Mapping[str, Any],
    progress: ProgressByReceipt,
    timings: tuple[Sequence[float], Sequence[float]] = ((), ()),
) -> int:
    """Store a worker's report, and return the server's time in milliseconds.

    The worker counts as alive for `alive_ms` more. `timings` are the wait times and the run times
    since its previous report.
    """
    waits, run_times = timings
    latest_progress_ms = max((time for time, _ in progress.values()), default=0)
    now = await store.write(
        "report",
        worker,
        alive_ms,
        json.dumps(report),
        json.dumps(progress) if progress else "",
        latest_progress_ms,
        json.dumps(waits),
        json.dumps(run_times),
    )
    return int(now)


async def read_reports(store: Store) -> list[WorkerReport]:
    """The reports of all workers. Living workers come first, and each group is sorted by owner."""
    by_worker = {
        worker: _parse_report(store.name, worker, alive, stored)
        async for worker, alive, stored, _ in _scan_workers(store, with_progress=False)
    }
    return sorted(
        by_worker.values(), key=lambda report: (not report.alive, report.owner or "", report.worker)
    )


class DeadWorker(NamedTuple):
    """A worker that is gone, how many of its leases are still valid, and when the last one ends."""

    owner: str
    leases: int
    seconds_left: float


async def dead_workers_with_leases(store: Store) -> list[DeadWorker]:
    """The workers that are gone and whose claims cannot be reclaimed yet."""
    all_reports = await read_reports(store)
    # A restarted worker can have the same HOST:PID as before, as in a container.
    living_owners = {report.owner for report in all_reports if report.alive}
    gone = [
        report
        for report in all_reports
        if report.owner not in living_owners and (report.running or not report.stopped)
    ]
    if not gone:
        return []
    now = await store.now_ms() / 1000
    dead: dict[str, DeadWorker] = {}
    for report in gone:
        if not (report.owner and report.seen_at):
            continue
        if now >= report.seen_at.timestamp() + 2 * (report.lease_seconds or 0):
            continue  # its leases have ended, so skip the walk
        pages = walks.claim_rows(store, State.CLAIMED, Filter(owner=report.owner), "receipts")
        deadlines = [float(deadline_ms) / 1000 async for rows in pages for _, deadline_ms in rows]
        if valid := [deadline for deadline in deadlines if deadline > now]:
            dead[report.owner] = DeadWorker(report.owner, len(valid), max(valid) - now)
    return list(dead.values())


async def read_progress(store: Store) -> dict[str, tuple[datetime | None, str]]:
    """The time and the text of each job's latest progress, by receipt."""
    by_receipt: dict[str, tuple[datetime | None, str]] = {}
    async for *_, stored in _scan_workers(store, with_progress=True):
        with suppress(*_PARSE_ERRORS):
            by_receipt |= {
                receipt: (datetime_from_ms(time), str(note))
                for receipt, (time, note) in json.loads(stored).items()
            }
    return by_receipt


async def _scan_workers(store: Store, with_progress: bool) -> AsyncIterator[list[Any]]:
    """Yield each worker's id, whether it is alive, its report and its progress. Ids may repeat."""
    cursor = b"0"
    while True:
        cursor, rows = await store.read("inspect.workers", cursor, int(with_progress))
        for row in rows:
            yield row
        if cursor == b"0":
            return


def _parse_report(queue: str, worker: bytes, alive: int, stored: bytes) -> WorkerReport:
    """`stored` is a time in ms, a tab, and JSON. A field that is missing or invalid is None."""
    seen_ms, _, report_json = stored.partition(b"\t")
    has_time = seen_ms.isdigit() and len(seen_ms) <= _MAX_TIME_DIGITS
    try:
        fields = dict(json.loads(report_json))
    except _PARSE_ERRORS:
        fields = {}

    def field(name: str, expected_type: type) -> Any:
        return fields[name] if isinstance(fields.get(name), expected_type) else None

    return WorkerReport(
        queue=queue,
        worker=decode_text(worker),
        owner=field("owner", str),
        alive=alive == 1,
        stopped=bool(fields.get("stopped")),
        version=field("version", str),
        slots=field("slots", int),
        running=field("running", int),
        lease_seconds=(field("lease_ms", int) or 0) / 1000 or None,
        started_at=datetime_from_ms(field("started_at", int) or 0),
        seen_at=datetime_from_ms(int(seen_ms)) if has_time else None,
        last_finished_at=datetime_from_ms(field("last_finished_at", int) or 0),
    )
