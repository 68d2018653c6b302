"""Finds RQ's deferred jobs that can never run.

A deferred job waits for its parents. Only the worker that finishes a parent enqueues the job. So
the job waits for ever if a parent fails, or expires before it has run.
"""

from collections.abc import Mapping
from itertools import chain

from qctl.foreign import json_text
from qctl.foreign.records import ForeignJob, RescueOptions
from qctl.foreign.rq.job_hash import JobFields, build_job, read_fields
from qctl.foreign.server import ForeignServer, decode_name, encode_name

_MAX_JOBS_READ = 1000
_MAX_PARENTS_READ = 10_000  # in all
_PARENT_IS_GONE = "its parent job is gone. To run the job all the same, name it with --id"


async def read_blocked_jobs(
    server: ForeignServer, prefix: str, queue_name: str, options: RescueOptions
) -> list[ForeignJob]:
    """Reads the jobs in `options.ids`, or else the oldest deferred jobs."""
    registry = encode_name(f"{prefix}:deferred:{queue_name}")
    ids = sorted(map(encode_name, options.ids))
    ids = ids or await server.ask("ZRANGE", registry, 0, _MAX_JOBS_READ - 1)
    deferred = {
        job_id: fields
        for job_id, fields in zip(ids, await read_fields(server, prefix, ids), strict=True)
        if fields.status == b"deferred" and decode_name(fields.origin or b"") == queue_name
    }
    all_parents = dict.fromkeys(chain.from_iterable(map(_parent_ids, deferred.values())))
    parent_ids = list(all_parents)[:_MAX_PARENTS_READ]
    parents = await read_fields(server, prefix, parent_ids)
    statuses = {job_id: each.status for job_id, each in zip(parent_ids, parents, strict=True)}
    obstacles = {job_id: _find_obstacle(fields, statuses) for job_id, fields in deferred.items()}
    blocked_ids = [job_id for job_id, obstacle in obstacles.items() if obstacle]

    jobs = []
    # A parent may have finished, enqueued its child and been deleted between the reads above.
    for job_id, fields in zip(
        blocked_ids, await read_fields(server, prefix, blocked_ids), strict=True
    ):
        if fields != deferred[job_id]:
            continue
        job = build_job(job_id, fields, "stuck", members=())
        if not (options.ids and obstacles[job_id] == _PARENT_IS_GONE):
            job = job._replace(verdict="blocked", obstacle=obstacles[job_id])
        jobs.append(job)
    return jobs


def _parent_ids(fields: JobFields) -> list[bytes]:
    ids = json_text.parse(fields.dependency_ids)
    names = map(json_text.as_text, ids) if isinstance(ids, list) else ()
    return [name.encode() for name in names if name]


def _find_obstacle(fields: JobFields, statuses: Mapping[bytes, bytes | None]) -> str | None:
    """A parent that is gone has no status. RQ passes over such a parent when another finishes."""
    parent_statuses = {statuses.get(parent_id, b"not read") for parent_id in _parent_ids(fields)}
    accepted = (
        {b"finished", b"failed"} if fields.allow_dependency_failures == b"1" else {b"finished"}
    )
    unmet = parent_statuses - accepted
    if unmet & {b"failed", b"stopped", b"canceled"}:
        return "its parent job has failed, or was stopped or canceled"
    return _PARENT_IS_GONE if unmet == {None} else None
