"""The fields of an RQ job's hash."""

import zlib
from binascii import a2b_base64
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

from qctl.foreign.records import ForeignJob, Verdict
from qctl.foreign.server import ForeignServer, decode_name, encode_name

FAILED_STATUSES = (b"failed", b"stopped")

_SIMPLE_WORKER_GAP_MS = 400_000  # only a SimpleWorker sets a deadline this far after a heartbeat
_MAX_TRACEBACK_BYTES = 2**20


class JobFields(NamedTuple):
    """The fields that are read from a job's hash."""

    status: bytes | None
    enqueued_at: bytes | None
    last_heartbeat: bytes | None
    origin: bytes | None  # the name of the job's queue
    started_at: bytes | None
    ended_at: bytes | None
    description: bytes | None
    worker_name: bytes | None
    rate_limit_key: bytes | None
    timeout: bytes | None
    dependency_ids: bytes | None  # a JSON array
    allow_dependency_failures: bytes | None

    @property
    def fingerprint(self) -> bytes:
        """Changes whenever a client takes or requeues the job. rq.lua builds the same string."""
        values = (self.status, self.enqueued_at, self.last_heartbeat, self.origin)
        return b"|".join(value or b"" for value in values)


class Handle(NamedTuple):
    fingerprint: bytes
    members: Sequence[bytes]  # the job's members in the started registry


async def read_fields(server: ForeignServer, prefix: str, ids: Sequence[bytes]) -> list[JobFields]:
    keys = (encode_name(f"{prefix}:job:") + job_id for job_id in ids)
    rows = await server.ask_many([("HMGET", key, *JobFields._fields) for key in keys])
    return [JobFields(*row) for row in rows]


def job_id_of(member: bytes) -> bytes:
    job_id, _, _ = member.partition(b":")
    return job_id


def build_job(
    job_id: bytes, fields: JobFields, verdict: Verdict, members: Sequence[bytes]
) -> ForeignJob:
    has_started = fields.status not in (b"queued", b"deferred")
    failed_ms = parse_time(fields.ended_at) if fields.status in FAILED_STATUSES else None
    function_name, _, _ = (fields.description or b"").partition(b"(")
    worker_name = fields.worker_name if has_started else None
    obstacle = "it has a rate limit, whose slot only RQ can free" if fields.rate_limit_key else None
    return ForeignJob(
        decode_name(job_id),
        verdict,
        Handle(fields.fingerprint, members),
        since_ms=failed_ms or parse_time(fields.started_at if has_started else fields.enqueued_at),
        task=decode_name(function_name) or None,
        owner=decode_name(worker_name) if worker_name else None,
        obstacle=obstacle,
        expected_outcome="requeued" if fields.status else "missing",
    )


def may_run_in_simple_worker(fields: JobFields, deadlines_ms: Sequence[float]) -> bool:
    """A SimpleWorker renews no deadline, so its job without a timeout can outlive the deadline."""
    gap_ms = max(deadlines_ms, default=0) - (parse_time(fields.last_heartbeat) or inf)
    return fields.timeout == b"-1" and gap_ms > _SIMPLE_WORKER_GAP_MS


def last_traceback_line(stored: bytes | None) -> str | None:
    """RQ stores a traceback compressed, and then in base64."""
    with suppress(ValueError, zlib.error):
        traceback = zlib.decompressobj().decompress(a2b_base64(stored or b""), _MAX_TRACEBACK_BYTES)
        _, _, last_line = traceback.strip().rpartition(b"\n")
        return decode_name(last_line) or None
    return None


def parse_time(stored: bytes | None) -> float | None:
    """An ISO time in UTC as ms, or None if the field is missing or damaged."""
    with suppress(ValueError, OverflowError):
        return (
            1000
            * datetime.fromisoformat(decode_name(stored or b"")).replace(tzinfo=UTC).timestamp()
        )
    return None
