"""The rescue engine: gives the stuck or failed jobs of one queue back to that queue's workers.

`rescue` finds the queue with a scan, and then takes two steps:

1. `select_jobs` picks jobs from the queue's `list_jobs`, by verdict, age and limit.
2. `move_jobs` passes them in chunks to the queue's `move_chunk`, which runs a Lua script.

The queue is a `SystemQueue`, whose class is in qctl/foreign/. For Celery, the path is
`move_jobs` -> `CeleryQueue.move_chunk` in foreign/celery.py -> lua/foreign/celery.lua.

`qctl utopia reclaim` and `qctl utopia retry` call the two steps directly, from ops/utopia/.
"""

import copy
import math
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from qctl.connection.transport import Call, Transport
from qctl.errors import InvalidInput, NotFound, QctlError, Refused, attach_partial
from qctl.foreign import scan
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.scan import QueueSelection, ScanResult
from qctl.foreign.server import ForeignServer, pages_of
from qctl.foreign.server_info import read_server_notes
from qctl.foreign.system import UNKNOWN_AGE, ForeignJob, RescueOptions, SystemQueue
from qctl.format import checks, export_file
from qctl.models import Duration, FilePath, ProgressCallback, datetime_from_ms
from qctl.storage import backup as backups
from qctl.text import shell_quote, suggest_similar

_SUCCESSFUL_OUTCOMES = ("requeued", "handed", "acked", "deleted")
_JOBS_PER_BACKUP_READ = 25
_MAX_SUGGESTIONS = 10


@dataclass(kw_only=True)
class RescueResult(RescueCounts):
    """The result of `qctl rescue`: the counts, and the queue that they belong to."""

    system: str
    prefix: str
    queue: str
    group: str | None
    title: str
    risk: str
    older_than_seconds: float
    handed: int = 0
    acked: int = 0
    deleted: int = 0
    scheduled: int = 0
    ids: list[str] = field(default_factory=list)  # of the rescued jobs, oldest first
    obstacles: dict[str, int] = field(default_factory=dict)  # `skipped`, split by reason

    def count(self, job_id: str, outcome: str) -> None:
        super().count(job_id, outcome)
        if outcome in _SUCCESSFUL_OUTCOMES:
            self.ids.append(job_id)

    def count_skipped(self, obstacle: str) -> None:
        super().count_skipped(obstacle)
        self.obstacles[obstacle] = self.obstacles.get(obstacle, 0) + 1


async def rescue(
    transport: Transport,
    system: str,
    queue: str,
    *,
    prefix: str | None,
    group: str | None,
    older_than: Duration | None,
    ids: Iterable[str] | None,
    failed: bool,
    limit: int | None,
    to: str | None,
    ack_gone: bool,
    drop_consumers: bool,
    backup: FilePath | None,
    dry_run: bool,
    confirm: Callable[[RescueResult], bool] | None,
    on_progress: ProgressCallback | None,
) -> RescueResult:
    checks.flags(failed=failed, ack_gone=ack_gone, drop_consumers=drop_consumers, dry_run=dry_run)
    checks.callbacks(confirm=confirm, on_progress=on_progress)
    optional_names = [name for name in (prefix, group, to) if name is not None]
    checks.strings("name", [system, queue, *optional_names])
    id_set = frozenset(checks.strings("ids", ids))
    age = checks.age_in_seconds(older_than)
    if to == "" or "" in id_set or (ids is not None and not id_set):
        raise InvalidInput("the consumer, an id or the ids are empty", "Is a variable unset?")
    max_jobs = math.inf if limit is None else checks.whole_number("limit", limit)
    backup_path = None if backup is None else checks.path("backup", backup)

    found = await _find_queue(transport, system, queue, prefix, group, on_progress)
    if age is None:
        age = 0 if failed else found.default_older_than
    purpose: Literal["dry run", "rescue"] = "dry run" if dry_run else "rescue"
    options = RescueOptions(
        age, bool(failed), id_set, purpose, to, bool(ack_gone), bool(drop_consumers)
    )
    return await _run_rescue(found, options, max_jobs, backup_path, confirm, on_progress)


async def _run_rescue(
    queue: SystemQueue,
    options: RescueOptions,
    limit: float,
    backup_path: str | None,
    confirm: Callable[[RescueResult], bool] | None,
    on_progress: ProgressCallback | None,
) -> RescueResult:
    """Select up to `limit` jobs, call `confirm` with the predicted result, and move the jobs."""
    queue.validate_options(options)
    if queue.unsupported_reason:
        raise Refused(
            f"{queue.title} is not rescued: {queue.unsupported_reason}", "Nothing was changed."
        )
    result = RescueResult(
        system=queue.system_name,
        prefix=queue.prefix,
        queue=queue.queue_name,
        group=queue.group,
        title=queue.title,
        risk=await queue.describe_risk(options),
        older_than_seconds=options.older_than,
    )
    jobs = await select_jobs(queue, options, limit, result)
    prediction = _predict_result(result, jobs)
    if options.purpose == "dry run":
        return prediction
    if jobs and confirm and not confirm(prediction):
        raise InvalidInput("not confirmed, so nothing was changed")
    await queue.server.read_clock()  # the confirmation may have taken a long time
    with attach_partial(result):
        async with _open_backup(queue, backup_path) as backup:
            await move_jobs(queue, jobs, options, result, on_progress, backup)
    if queue.requeues_at_front(options):
        result.ids.reverse()  # the jobs were moved newest first
    return result


async def select_jobs(
    queue: SystemQueue, options: RescueOptions, limit: float | None, counts: RescueCounts
) -> list[ForeignJob]:
    """Return the oldest jobs that can be rescued, up to `limit`.

    Every job that can be rescued is added to `counts.remaining`, until `move_jobs` subtracts it.
    Every other job is counted by the reason why it stays.
    """
    selected: list[ForeignJob] = []
    unknown_ids = set(options.ids)

    def has_room() -> bool:
        return limit is None or len(selected) < limit

    async for page in queue.list_jobs(options):
        jobs = await queue.check_candidates(page, options) if has_room() else page
        for job in jobs:
            verdict = queue.judge(job, options)
            if verdict == "done":
                continue
            unknown_ids.discard(job.id)
            if verdict in ("live", "too_young", "scheduled"):
                counts.count(job.id, verdict)
                counts.record_wait(queue.ms_until_rescuable(job, options))
            elif verdict == "doubtful" or job.obstacle:
                counts.count_skipped(job.obstacle or UNKNOWN_AGE)
            else:
                counts.remaining += 1
                if has_room():
                    selected.append(job)
    counts.unknown_ids = sorted(unknown_ids)
    return selected


async def move_jobs(
    queue: SystemQueue,
    jobs: Sequence[ForeignJob],
    options: RescueOptions,
    counts: RescueCounts,
    on_progress: ProgressCallback | None = None,
    backup: backups.DurableFile | None = None,
) -> None:
    """Move the `jobs` that `select_jobs` returned, in chunks, and count their outcomes."""
    if queue.requeues_at_front(options):
        jobs = jobs[::-1]  # each job lands ahead of the job that was moved before it
    handled = 0
    for chunk in queue.split_into_chunks(jobs):
        if backup:
            await _back_up(queue, chunk, backup)
        await queue.move_chunk(chunk, options, counts)
        counts.remaining -= len(chunk)
        handled += len(chunk)
        if on_progress:
            on_progress(handled, len(jobs))


def _predict_result(result: RescueResult, jobs: Sequence[ForeignJob]) -> RescueResult:
    """A copy of `result`, as it will be if no job changes before it is moved."""
    prediction = copy.deepcopy(result)
    for job in jobs:
        prediction.count(job.id, job.expected_outcome)
    prediction.remaining -= len(jobs)
    return prediction


@asynccontextmanager
async def _open_backup(
    queue: SystemQueue, path: str | None
) -> AsyncIterator[backups.DurableFile | None]:
    """Create the backup file and write its header. Yields None if there is no `path`."""
    if path is None:
        yield None
        return
    header = {
        "type": export_file.RESCUE_BACKUP_TYPE,
        "version": 1,
        "system": queue.system_name,
        "prefix": queue.prefix,
        "queue": queue.queue_name,
        "group": queue.group,
        "created_at": f"{datetime_from_ms(queue.server.now_ms):%Y-%m-%dT%H:%M:%SZ}",
    }
    with backups.open_file(path, queue.server.transport) as file:
        file.append(export_file.encode_lines([header]))
        await file.sync()
        yield file


async def _back_up(
    queue: SystemQueue, chunk: Sequence[ForeignJob], file: backups.DurableFile
) -> None:
    for jobs in pages_of(chunk, _JOBS_PER_BACKUP_READ):
        records = []
        for job, stored in zip(jobs, await queue.read_stored(jobs), strict=True):
            fields = [
                export_file.encode_bytes_field("name", name)
                | export_file.encode_bytes_field("value", value)
                for name, value in stored.fields.items()
            ]
            records.append({"type": "job", "id": job.id, "holder": job.owner, "stored": fields})
        file.append(export_file.encode_lines(records))
    await file.sync()


async def _find_queue(
    transport: Transport,
    system: str,
    name: str,
    prefix: str | None,
    group: str | None,
    on_progress: ProgressCallback | None,
) -> SystemQueue:
    """Scan the database for the one queue that the arguments of `qctl rescue` name.

    Without a `prefix`, the first of the system's `likely_prefixes` that has the queue is used.
    If none has it, the queue must exist under exactly one prefix.
    """
    selection = QueueSelection([name], system=system)
    scanned = await scan.scan_database(transport, QueueSelection(system=system), on_progress)
    candidates = {
        ref: keys
        for ref, keys in scanned.detected.items()
        if ref.name in ("", name) and prefix in (None, ref.prefix)
    }
    # `read_clock` falls back on the local clock. A rescue must fail instead if TIME is denied.
    await transport.run(Call(("TIME",)))
    server = ForeignServer(transport)
    await server.read_clock()
    errors: list[QctlError] = []
    narrowed = replace(scanned, detected=candidates)
    loading = scan.load_queues(server, narrowed, selection, lambda _, error: errors.append(error))
    queues = [queue async for queue in loading]
    if errors:
        raise errors[0]
    if not queues:
        raise await _not_found_error(transport, scanned, system, name, prefix)
    for likely_prefix in queues[0].likely_prefixes(server):
        queues = [queue for queue in queues if queue.prefix == likely_prefix] or queues
    return _pick_one(queues, group)


async def _not_found_error(
    transport: Transport, scanned: ScanResult, system: str, name: str, prefix: str | None
) -> QctlError:
    """If the scan was incomplete, the queue may exist, so the scan's own error is returned."""
    other_names = sorted({ref.name for ref in scanned.detected} - {name})
    hint = suggest_similar(name, other_names) or "qctl survey lists all queues."
    notes, _ = await read_server_notes(transport)
    hint += "".join(f" Also, {note}." for note in notes)
    where = "" if prefix is None else f" under the prefix {prefix}"
    not_found = NotFound(f"{system} has no queue named {name}{where}", hint)
    return scanned.down or scanned.denied or not_found


def _pick_one(queues: list[SystemQueue], group: str | None) -> SystemQueue:
    """Pick among queues of the same name, or raise an error that lists the flags to choose by."""
    name = queues[0].queue_name
    is_stream = queues[0].group is not None
    if group is not None and not is_stream:
        raise InvalidInput("--group is for streams only")
    matching = [queue for queue in queues if group in (None, queue.group)]
    if len(matching) == 1:
        return matching[0]
    option = "group" if is_stream else "prefix"
    flags = " or ".join(
        f"--{option} {shell_quote(getattr(queue, option))}" for queue in queues[:_MAX_SUGGESTIONS]
    )
    if not matching:
        raise NotFound(f"{name} has no group named {group}", f"Give {flags}.")
    raise InvalidInput(f"{name} exists with more than one {option}", f"Give {flags}.")
