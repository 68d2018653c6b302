"""Sidekiq's Redis keys and jobs."""

from typing import Any, Literal, NamedTuple

from qctl.foreign import json_text
from qctl.foreign.records import ForeignJob, Verdict
from qctl.foreign.server import digest_of, encode_name

NOT_A_JOB = "it is not a job of Sidekiq"  # an obstacle

_FIRST_TIME_IN_MS = 1e11  # Sidekiq 8 stores times in ms, and earlier versions in seconds


class Handle(NamedTuple):
    """Where a job is stored."""

    place: Literal["hash", "list", "set"]  # a work hash, a working list or a set of failed jobs
    key: bytes
    job: bytes
    field: bytes = b""  # in a work hash
    digest: str = ""  # of that field's value, so that the script can detect a change
    heartbeat_key: bytes = b""  # of the process that owns a working list


def namespaced(prefix: str, name: str | bytes) -> bytes:
    """The Redis key for `name`. The prefix is a namespace of the gem redis-namespace, or empty."""
    key = name if isinstance(name, bytes) else encode_name(name)
    return b"%s:%s" % (encode_name(prefix), key) if prefix else key


def is_job(data: bytes | None) -> bool:
    return {"jid", "class"} <= json_text.parse_object(data).keys()


def queue_name_of(job: bytes) -> str:
    return json_text.as_text(json_text.parse_object(job).get("queue")) or "default"


def id_of(job: bytes) -> str:
    return json_text.as_text(json_text.parse_object(job).get("jid")) or digest_of(job)


def build_job(handle: Handle, verdict: Verdict, **details: Any) -> ForeignJob:
    members = json_text.parse_object(handle.job)
    task = json_text.as_text(members.get("wrapped") or members.get("class"))  # ActiveJob wraps jobs
    return ForeignJob(
        id_of(handle.job), verdict, handle, task=task, size=2 * len(handle.job), **details
    )


def to_milliseconds(time: object) -> float | None:
    number = json_text.as_number(time)
    return number if number is None or number >= _FIRST_TIME_IN_MS else 1000 * number


def as_retried(job: bytes, now_ms: int) -> bytes:
    """The job with the edits that Sidekiq makes when a user retries a dead job."""
    members = json_text.parse_object(job)
    edits = {}
    if (retry_count := json_text.as_number(members.get("retry_count"))) is not None:
        edits["retry_count"] = f"{retry_count - 1:.0f}"
    if (enqueued_at := json_text.as_number(members.get("enqueued_at"))) is not None:
        is_in_ms = enqueued_at >= _FIRST_TIME_IN_MS
        edits["enqueued_at"] = str(now_ms) if is_in_ms else f"{now_ms / 1000:.3f}"
    return json_text.with_members(job, edits)
