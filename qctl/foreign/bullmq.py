"""BullMQ.

A running job's id is in the list `active`, and the job has a lock key that its worker renews. A
worker cannot finish a job without the lock, so an active job with no lock is stuck.

`BullMQQueue.move_chunk` runs lua/foreign/bullmq.lua.
"""

import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.connection.transport import SingleKeyCommand
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.server import PTTL_NO_KEY, ForeignServer, decode_name, encode_name, pages_of
from qctl.foreign.system import (
    DetectedQueue,
    ForeignJob,
    ForeignQueue,
    KeySample,
    QueueCounts,
    RescueOptions,
    StoredJob,
    Verdict,
    count_outcomes,
    oldest_first,
)
from qctl.format import checks

_is_supported_version = re.compile(rb"bullmq:[56]\.").match
_is_queue_key = re.compile(rb".*:.+:(meta|wait|paused|active|failed|delayed)", re.DOTALL).fullmatch
# A fast test that comes before `_is_queue_key`.
_QUEUE_KEY_ENDINGS = (b":meta", b":wait", b":paused", b":active", b":failed", b":delayed")
_DELAYED_SCORE_PER_MS = 4096
_MARKER_PREFIX = b"0:"  # before version 5, a list entry that is no job and only wakes a worker
_MAX_TIME_DIGITS = 15
# The first KEYS of bullmq.lua.
_SCRIPT_PARTS = (
    "meta",
    "wait",
    "paused",
    "active",
    "failed",
    "prioritized",
    "pc",
    "marker",
    "events",
    "stalled",
)


class _JobFields(NamedTuple):
    """The fields that are read from a job's hash, under BullMQ's names."""

    name: bytes | None
    timestamp: bytes | None
    processedOn: bytes | None
    finishedOn: bytes | None
    pb: bytes | None  # "processed by": the worker's name
    parentKey: bytes | None


class _Handle(NamedTuple):
    depth: int  # the position in `active`, from the right end
    processed_on: bytes  # changes if another worker takes the job
    parent_key: bytes | None


class BullMQQueue(ForeignQueue):
    system_name = "bullmq"
    usual_prefix = "bull"
    stuck_evidence = "active, and their worker's lock has run out"
    risk = (
        "The old worker can no longer finish these jobs, but its work so far is done again. Each "
        "job counts as having stalled once more."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._version = b""
        self._is_paused = False
        self.require_one_slot(self._key("meta"), self._key("wait"), self._key("active"))

    def _key(self, part_or_job_id: str) -> bytes:
        return encode_name(f"{self.prefix}:{self.queue_name}:{part_or_job_id}")

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        """A queue is detected by its meta hash or, as classic Bull has none, by a listed job."""
        keys = [key for key in page.keys if key.endswith(_QUEUE_KEY_ENDINGS) and _is_queue_key(key)]
        replies = await server.probe([_probe_command(key) for key in keys])
        confirmed = []  # each is PREFIX:QUEUE
        listed_jobs = []
        for key, reply in zip(keys, replies, strict=True):
            if not reply:
                continue
            base, _, part = key.rpartition(b":")
            if part != b"meta":
                listed_jobs.append((base, reply[0]))
                continue
            max_events, version = reply
            if max_events or (version or b"").startswith(b"bullmq"):
                confirmed.append(base)
        rows = await server.probe(
            [("HMGET", base + b":" + job_id, "opts", "timestamp") for base, job_id in listed_jobs]
        )
        for (base, _), row in zip(listed_jobs, rows, strict=True):
            if row and all(row):
                confirmed.append(base)
        parts = (decode_name(base).rpartition(":") for base in confirmed)
        return [DetectedQueue(prefix, name) for prefix, _, name in parts]

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        (version, paused, max_events), groups_type = await server.ask_many(
            [
                ("HMGET", queue._key("meta"), "version", "paused", "opts.maxLenEvents"),
                ("TYPE", queue._key("groups")),
            ]
        )
        queue._version = version or b""
        queue._is_paused = bool(paused)
        if groups_type == b"zset" or b"pro" in queue._version:
            queue.unsupported_reason = "qctl does not know BullMQ Pro"
            queue.is_readable = False
        elif not version and max_events:
            queue.unsupported_reason = (
                "it names no version. From 5.21.2 on, BullMQ for Node.js stores its version "
                "whenever a Queue object is opened"
            )
        elif not version:
            queue.unsupported_reason = "it belongs to classic Bull, which qctl can only read"
        elif not _is_supported_version(version):
            queue.unsupported_reason = f"qctl does not know the version {decode_name(version[:40])}"
            queue.is_readable = False
        return [queue]

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if not options.failed:
            yield oldest_first(await self._read_active_jobs(options))
            return
        failed_at = await self.server.read_sorted_set(self._key("failed"))
        for ids in pages_of(
            [job_id for job_id in failed_at if options.includes(decode_name(job_id))]
        ):
            yield [
                _build_job(job_id, fields, "stuck", depth=0)._replace(since_ms=failed_at[job_id])
                for job_id, fields in zip(ids, await self._read_fields(ids), strict=True)
            ]

    async def _read_active_jobs(self, options: RescueOptions) -> list[ForeignJob]:
        """A job that has just finished has no lock either, so unlocked jobs are read twice."""
        jobs = []
        unlocked: dict[bytes, _JobFields] = {}
        depths = await self._read_active_depths()
        for ids in pages_of([job_id for job_id in depths if options.includes(decode_name(job_id))]):
            rows = await self._read_fields(ids)
            lock_keys = (self._key(f"{decode_name(job_id)}:lock") for job_id in ids)
            lock_ttls = await self.server.ask_many([("PTTL", key) for key in lock_keys])
            for job_id, fields, lock_ttl in zip(ids, rows, lock_ttls, strict=True):
                if lock_ttl == PTTL_NO_KEY:
                    unlocked[job_id] = fields
                else:
                    job = _build_job(job_id, fields, "live", depths[job_id])
                    jobs.append(job._replace(live_for_ms=lock_ttl))
        if not unlocked:
            return jobs

        depths = await self._read_active_depths()
        for ids in pages_of([job_id for job_id in unlocked if job_id in depths]):
            for job_id, fields in zip(ids, await self._read_fields(ids), strict=True):
                verdict: Verdict = "stuck" if fields == unlocked[job_id] else "live"
                jobs.append(_build_job(job_id, fields, verdict, depths[job_id]))
        return jobs

    async def _read_active_depths(self) -> dict[bytes, int]:
        """The depth of each job id in the list `active`."""
        return {
            job_id: depth
            async for page in self.server.list_pages(self._key("active"), checks.CHUNK_COUNT)
            for depth, job_id in page
            if not job_id.startswith(_MARKER_PREFIX)
        }

    async def _read_fields(self, ids: Sequence[bytes]) -> list[_JobFields]:
        keys = (self._key(decode_name(job_id)) for job_id in ids)
        rows = await self.server.ask_many([("HMGET", key, *_JobFields._fields) for key in keys])
        return [_JobFields(*row) for row in rows]

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        lists = [self._key("wait"), self._key("paused")]
        sets = map(self._key, ("prioritized", "delayed", "waiting-children", "failed"))
        *list_lengths, prioritized, delayed, waiting_parents, failed = await self.server.ask_many(
            [("LLEN", key) for key in lists] + [("ZCARD", key) for key in sets]
        )
        ends = await self.server.ask_many([("LINDEX", key, i) for key in lists for i in (0, -1)])
        markers = {end for end in ends if end and end.startswith(_MARKER_PREFIX)}
        _, next_waiting, _, next_paused = ends
        next_prioritized = await self.server.ask("ZRANGE", self._key("prioritized"), 0, 0)
        next_ids = filter(None, [next_waiting, next_paused, *next_prioritized])
        ready_times = await self._read_ready_times(next_ids)
        oldest_due = None
        if not self._is_paused:
            oldest_due = await self.read_oldest_due(self._key("delayed"), _DELAYED_SCORE_PER_MS)
        # Only a worker creates the rate limiter's key.
        is_rate_limited = bool(await self.server.ask("EXISTS", self._key("limiter")))
        return QueueCounts(
            pending=max(0, sum(list_lengths) - len(markers)) + prioritized,
            delayed=delayed + waiting_parents,
            failed=failed,
            oldest_pending_ms=min(filter(None, ready_times), default=None),
            oldest_due_ms=oldest_due,
            is_paused=self._is_paused,
            is_served=is_rate_limited,
        )

    async def _read_ready_times(self, ids: Iterable[bytes]) -> list[float]:
        """When each job became ready to run, in ms, or 0 if unknown.

        The result can be too early: the end of a backoff or of a wait for children is not stored.
        """
        keys = (self._key(decode_name(job_id)) for job_id in ids)
        rows = await self.server.ask_many(
            [("HMGET", key, "timestamp", "processedOn", "opts") for key in keys]
        )
        times = []
        for added_at, processed_on, job_options in rows:
            first_due = (_parse_time(added_at) or 0) + _parse_delay(job_options)
            times.append(max(first_due, _parse_time(processed_on) or 0))
        return times

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        hashes = await self.server.read_hashes([self._key(job.id) for job in jobs])
        return [StoredJob(fields, fields.get(b"data")) for fields in hashes]

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        keys = (self._key(job.id) for job in jobs)
        reasons = await self.server.ask_many([("HGET", key, "failedReason") for key in keys])
        return [reason and decode_name(reason) for reason in reasons]

    def requeues_at_front(self, options: RescueOptions) -> bool:
        return not options.failed

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [self._key(part) for part in _SCRIPT_PARTS]
        arguments: list[Argument] = [self._version, int(options.failed)]
        for job in jobs:
            depth, processed_on, parent_key = job.handle
            job_key = self._key(job.id)
            if not (parent_key and options.failed):
                parent_key = job_key  # tells the script that there is no parent to update
            keys += (job_key, job_key + b":lock", parent_key)
            keys += (parent_key + part for part in (b":unsuccessful", b":failed", b":dependencies"))
            arguments += (encode_name(job.id), processed_on, depth)
        outcomes = await self.server.run_script("bullmq", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)


def _probe_command(key: bytes) -> SingleKeyCommand:
    """The command that reads a meta hash, or one job id from a list or a sorted set."""
    if key.endswith(b":meta"):
        return "HMGET", key, "opts.maxLenEvents", "version"
    if key.endswith((b":failed", b":delayed")):
        return "ZRANGE", key, 0, 0
    return "LRANGE", key, 0, 0


def _build_job(job_id: bytes, fields: _JobFields, verdict: Verdict, depth: int) -> ForeignJob:
    return ForeignJob(
        decode_name(job_id),
        verdict,
        _Handle(depth, fields.processedOn or b"", fields.parentKey),
        since_ms=_parse_time(fields.processedOn),
        task=decode_name(fields.name or b"") or None,
        owner=decode_name(fields.pb or b"") or None,
        expected_outcome="requeued" if fields.timestamp else "missing",
    )


def _parse_time(stored: bytes | None) -> float | None:
    """A time in ms, or None if the field is missing or damaged."""
    if stored and stored.isdigit() and len(stored) <= _MAX_TIME_DIGITS:
        return float(stored)
    return None


def _parse_delay(job_options: bytes | None) -> float:
    """The delay in ms from a job's `opts` JSON, or 0."""
    with suppress(ValueError, LookupError, TypeError, RecursionError, OverflowError):
        delay = float(json.loads(job_options or b"")["delay"])
        return max(0, min(delay, 10.0**_MAX_TIME_DIGITS))
    return 0
