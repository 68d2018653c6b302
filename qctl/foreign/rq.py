"""RQ.

A running job is in the started registry, the sorted set `wip`, scored by a deadline that its worker
renews. A job whose deadline has passed is stuck. Between the queue and the registry, a job's id is
briefly in the queue's intermediate list, where it stays if its worker dies at that moment.

`RQQueue.move_chunk` runs lua/foreign/rq.lua.
"""

import re
import time
import zlib
from binascii import a2b_base64
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from math import inf
from typing import NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.connection.transport import SingleKeyCommand
from qctl.errors import Unavailable
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.server import ForeignServer, decode_name, encode_name, pages_of, pairs_to_dict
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
from qctl.input.durations import format_rough

_is_supported_version = re.compile(rb"[123]\.").match
# Matches the colon after the prefix in one of RQ's keys. A prefix may itself contain ":queue:", so
# the pattern is a lookahead, which finds every possible split.
_find_prefix_ends = re.compile(
    rb":(?=queues$|(?P<part>queue|wip|failed):(?P<name>.+?)(?::intermediate)?$)", re.DOTALL
).finditer
_INTERMEDIATE_TIMEOUT_MS = 60_000  # RQ also gives up on an id in the intermediate list after this
_SIMPLE_WORKER_GAP_MS = 400_000  # only a SimpleWorker sets a deadline this far after a heartbeat
# The script searches the whole queue for a job that never started. To keep such chunks small,
# each id in the queue adds this many bytes to the job's size.
_BYTES_PER_QUEUED_ID = 4
_MAX_RATE_LIMITED = 10_000  # how many rate-limited jobs a survey reads to find their queues
_MAX_TRACEBACK_BYTES = 2**20
_CLEANUP_POLL_SECONDS = 0.1
_FAILED_STATUSES = (b"failed", b"stopped")
_SIMPLE_WORKER_OBSTACLE = (
    "it has no timeout, and a SimpleWorker does not renew deadlines. "
    "If its worker is dead, name the job with --id"
)


class _JobFields(NamedTuple):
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

    @property
    def fingerprint(self) -> bytes:
        """Changes whenever a client takes or requeues the job. rq.lua builds the same string."""
        values = (self.status, self.enqueued_at, self.last_heartbeat, self.origin)
        return b"|".join(value or b"" for value in values)


class _Handle(NamedTuple):
    fingerprint: bytes
    members: Sequence[bytes]  # the job's members in the started registry


class RQQueue(ForeignQueue):
    system_name = "rq"
    usual_prefix = "rq"
    stuck_evidence = "their worker has stopped renewing their deadline"
    risk = (
        "The failure callbacks of these jobs are not run. RQ has no fence: if a worker is only "
        "frozen or cut off, its job runs twice."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._live_workers: set[bytes] = set()
        self._list_key = self._key("queue")
        self._intermediate_key = self._list_key + b":intermediate"
        self.require_one_slot(self._list_key, self._key("wip"), self._key("job", "any"))

    def _key(self, part: str, name: str | None = None) -> bytes:
        """PREFIX:PART:NAME, where NAME defaults to the queue's name."""
        return encode_name(f"{self.prefix}:{part}:{self.queue_name if name is None else name}")

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        """A queue is in the set PREFIX:queues, or it lists a job whose `origin` is that queue."""
        detected = []
        candidates = []
        for match in chain.from_iterable(map(_find_prefix_ends, page.keys)):
            key = match.string
            prefix = key[: match.start()]
            if match["part"]:
                read_first: SingleKeyCommand = (
                    "LRANGE" if match["part"] == b"queue" else "ZRANGE",
                    key,
                    0,
                    0,
                )
                candidates.append(_Candidate(prefix, match["name"], read_first))
            else:
                detected += await _read_registered_queues(server, prefix, key)
        return detected + await _confirm_candidates(server, candidates)

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        worker_keys = list(await server.read_set(queue._key("workers")))
        rows = await server.ask_many(
            [("HMGET", key, "birth", "death", "version") for key in worker_keys]
        )
        for key, (birth, death, version) in zip(worker_keys, rows, strict=True):
            if birth and not death:
                queue._live_workers.add(key.removeprefix(queue._key("worker", "")))
            if version and not _is_supported_version(version):
                queue.unsupported_reason = f"qctl does not know RQ {decode_name(version[:40])}"
        return [queue]

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if not options.failed:
            yield oldest_first(await self._read_in_flight_jobs(options))
            return
        failed = await self.server.read_sorted_set(self._key("failed"))
        for ids in pages_of([job_id for job_id in failed if options.includes(decode_name(job_id))]):
            yield [
                _build_job(job_id, fields, "stuck", members=())
                for job_id, fields in zip(ids, await self._read_fields(ids), strict=True)
                if fields.status in (None, *_FAILED_STATUSES) and not self._has_moved(fields)
            ]

    async def _read_in_flight_jobs(self, options: RescueOptions) -> list[ForeignJob]:
        """Also removes the workers of stuck jobs from `_live_workers`."""
        deadlines = await self.server.read_sorted_set(self._key("wip"))
        members = await self._group_by_job(list(deadlines))
        (queue_length,) = await self.server.ask_many([("LLEN", self._list_key)])
        async for page in self.server.list_pages(self._intermediate_key, checks.CHUNK_COUNT):
            for _, job_id in page:
                members.setdefault(job_id, [])

        jobs = []
        for ids in pages_of(
            [job_id for job_id in members if options.includes(decode_name(job_id))]
        ):
            for job_id, fields in zip(ids, await self._read_fields(ids), strict=True):
                deadlines_ms = [1000 * deadlines[member] for member in members[job_id]]
                verdict = await self._judge_in_flight(job_id, fields, deadlines_ms)
                job = _build_job(job_id, fields, verdict, members[job_id])
                if verdict == "live":
                    ms_left = max(deadlines_ms, default=0) - self.server.now_ms
                    job = job._replace(live_for_ms=ms_left if ms_left < inf else 0)
                elif verdict == "stuck":
                    if fields.status == b"queued":
                        job = job._replace(size=_BYTES_PER_QUEUED_ID * queue_length)
                    elif _may_run_in_simple_worker(fields, deadlines_ms) and not options.ids:
                        job = job._replace(verdict="doubtful", obstacle=_SIMPLE_WORKER_OBSTACLE)
                    elif fields.status == b"started":
                        self._live_workers.discard(fields.worker_name or b"")
                jobs.append(job)
        return jobs

    async def _group_by_job(self, members: Sequence[bytes]) -> dict[bytes, list[bytes]]:
        """Group the members of the started registry by job id.

        A member is JOB:EXECUTION. Before RQ 2 it was only the job's id, which may contain a colon.
        """
        by_job = defaultdict(list)
        for page in pages_of(members):
            job_keys = (self._key("job", decode_name(member)) for member in page)
            are_job_ids = await self.server.ask_many([("EXISTS", key) for key in job_keys])
            for member, is_job_id in zip(page, are_job_ids, strict=True):
                by_job[member if is_job_id else _job_id_of(member)].append(member)
        return dict(by_job)

    async def _judge_in_flight(
        self, job_id: bytes, fields: _JobFields, deadlines_ms: list[float]
    ) -> Verdict:
        """`deadlines_ms` is empty for a job that is only in the intermediate list."""
        if not all(0 <= deadline <= self.server.now_ms for deadline in deadlines_ms):
            return "live"  # a negative deadline never expires
        if fields.status not in (None, b"queued", b"started") or self._has_moved(fields):
            return "done"
        may_be_starting = self._live_workers and not deadlines_ms
        if may_be_starting and not await self._has_timed_out_in_intermediate(job_id, fields):
            return "live"
        if fields.status == b"queued":
            position = await self.server.ask("LPOS", self._list_key, job_id)
            if position is not None:
                return "done"
        return "stuck"

    async def _has_timed_out_in_intermediate(self, job_id: bytes, fields: _JobFields) -> bool:
        """Goes by the time at which RQ's own cleanup first saw the id in the intermediate list."""
        first_seen_key = b"%s:first_seen:%s" % (self._intermediate_key, job_id)
        first_seen = await self.server.ask("GET", first_seen_key)
        with suppress(TypeError, ValueError):
            enqueued_ms = _parse_time(fields.enqueued_at) or 0
            cutoff_ms = self.server.now_ms - _INTERMEDIATE_TIMEOUT_MS
            return enqueued_ms <= 1000 * float(first_seen) < cutoff_ms
        return False

    def _has_moved(self, fields: _JobFields) -> bool:
        """Whether the job was enqueued in another queue. RQ leaves it in this one's registries."""
        return fields.origin not in (None, encode_name(self.queue_name))

    async def _read_fields(self, ids: Sequence[bytes]) -> list[_JobFields]:
        keys = (self._key("job", decode_name(job_id)) for job_id in ids)
        rows = await self.server.ask_many([("HMGET", key, *_JobFields._fields) for key in keys])
        return [_JobFields(*row) for row in rows]

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        pending, next_id, failed, is_suspended, *delayed_counts = await self.server.ask_many(
            [
                ("LLEN", self._list_key),
                ("LINDEX", self._list_key, 0),
                ("ZCARD", self._key("failed")),
                ("EXISTS", encode_name(f"{self.prefix}:suspended")),
                *(("ZCARD", self._key(part)) for part in ("scheduled", "deferred", "ready")),
            ]
        )
        oldest_pending = None
        if next_id:
            (next_job,) = await self._read_fields([next_id])
            oldest_pending = _parse_time(next_job.enqueued_at)
        rate_limited = await self._count_rate_limited()
        oldest_due = None
        if not is_suspended:
            oldest_due = await self.read_oldest_due(self._key("scheduled"), score_per_ms=0.001)
        return QueueCounts(
            pending=pending,
            delayed=None if rate_limited is None else sum(delayed_counts) + rate_limited,
            failed=failed,
            workers=len(self._live_workers),
            oldest_pending_ms=oldest_pending,
            oldest_due_ms=oldest_due,
            is_paused=bool(is_suspended),
        )

    async def _count_rate_limited(self) -> int | None:
        """How many of this queue's jobs wait for a rate limit, or None if too many jobs do.

        All queues share the rate limits, so each waiting job has to be read to find its queue.
        """
        limits = await self.server.read_set(encode_name(f"{self.prefix}:rl-keys"))
        keys = [self._key("rl", f"{decode_name(limit)}:rate_limited") for limit in limits]
        if sum(await self.server.ask_many([("ZCARD", key) for key in keys])) > _MAX_RATE_LIMITED:
            return None
        ids = await self.server.ask_many([("ZRANGE", key, 0, _MAX_RATE_LIMITED) for key in keys])
        rows = await self._read_fields(list(chain.from_iterable(ids)))
        return sum(1 for row in rows if row.status == b"rate_limited" and not self._has_moved(row))

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        """A job's `data` is a pickle, so its `description`, the call as text, is the payload."""
        hashes = await self.server.read_hashes([self._key("job", job.id) for job in jobs])
        return [StoredJob(fields, fields.get(b"description")) for fields in hashes]

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        keys = (self._key("results", job.id) for job in jobs)
        replies = await self.server.probe([("XREVRANGE", k, "+", "-", "COUNT", 1) for k in keys])
        reasons = []
        for reply in replies:
            _, last_result = reply[0] if reply else (None, [])
            reasons.append(_last_traceback_line(pairs_to_dict(last_result).get(b"exc_string")))
        return reasons

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [
            self._list_key,
            self._key("wip"),
            self._key("failed"),
            self._intermediate_key,
            encode_name(f"{self.prefix}:queues"),
            self._key("clean_registries"),
            self._key("clean_started_registry"),
        ]
        now = datetime.fromtimestamp(self.server.now_ms / 1000, UTC)
        arguments: list[Argument] = [int(options.failed), f"{now:%Y-%m-%dT%H:%M:%S.%fZ}"]
        for job in jobs:
            fingerprint, members = job.handle
            keys += (self._key("job", job.id), self._key("executions", job.id))
            arguments += (encode_name(job.id), fingerprint, len(members), *members)
        count_outcomes(counts, jobs, await self._run_after_cleanup(keys, arguments))

    async def _run_after_cleanup(self, keys: list[bytes], arguments: list[Argument]) -> list[bytes]:
        """Run rq.lua. While RQ's own cleanup has its lock, the reply is the lock's TTL in ms."""
        give_up_at = time.monotonic() + self.server.transport.timeout
        while True:
            reply = await self.server.run_script("rq", keys, *arguments, durable=True)
            if not isinstance(reply, int):
                return list(reply)
            if time.monotonic() > give_up_at:
                raise Unavailable(
                    f"RQ's own cleanup has locked {self.queue_name}",
                    "Run the rescue again. If the worker with the lock is dead, the lock expires "
                    f"in {format_rough(reply / 1000)}.",
                )
            await self.server.transport.sleep(_CLEANUP_POLL_SECONDS)


class _Candidate(NamedTuple):
    """A key that is named like a queue's list or registry."""

    prefix: bytes
    name: bytes
    read_first: SingleKeyCommand  # the command that reads its first member


async def _read_registered_queues(
    server: ForeignServer, prefix: bytes, key: bytes
) -> list[DetectedQueue]:
    """The queues in `key`, if it is RQ's set of queue keys."""
    (size,) = await server.probe([("SCARD", key)])
    if not size:
        return []
    parts = (member.partition(prefix + b":queue:") for member in await server.read_set(key))
    return [
        DetectedQueue(decode_name(prefix), decode_name(name))
        for before, _, name in parts
        if name and not before
    ]


async def _confirm_candidates(
    server: ForeignServer, candidates: list[_Candidate]
) -> list[DetectedQueue]:
    """Keep the candidates whose first member is a job with the right `origin`."""
    replies = await server.probe([candidate.read_first for candidate in candidates])
    nonempty = []
    commands: list[SingleKeyCommand] = []
    for candidate, reply in zip(candidates, replies, strict=True):
        if reply:
            job_key = b"%s:job:%s" % (candidate.prefix, _job_id_of(reply[0]))
            nonempty.append(candidate)
            commands.append(("HGET", job_key, "origin"))
    return [
        DetectedQueue(decode_name(candidate.prefix), decode_name(candidate.name))
        for candidate, origin in zip(nonempty, await server.probe(commands), strict=True)
        if origin == candidate.name
    ]


def _job_id_of(member: bytes) -> bytes:
    job_id, _, _ = member.partition(b":")
    return job_id


def _build_job(
    job_id: bytes, fields: _JobFields, verdict: Verdict, members: Sequence[bytes]
) -> ForeignJob:
    has_started = fields.status != b"queued"
    failed_ms = _parse_time(fields.ended_at) if fields.status in _FAILED_STATUSES else None
    function_name, _, _ = (fields.description or b"").partition(b"(")
    worker_name = fields.worker_name if has_started else None
    obstacle = "it has a rate limit, whose slot only RQ can free" if fields.rate_limit_key else None
    return ForeignJob(
        decode_name(job_id),
        verdict,
        _Handle(fields.fingerprint, members),
        since_ms=failed_ms or _parse_time(fields.started_at if has_started else fields.enqueued_at),
        task=decode_name(function_name) or None,
        owner=decode_name(worker_name) if worker_name else None,
        obstacle=obstacle,
        expected_outcome="requeued" if fields.status else "missing",
    )


def _may_run_in_simple_worker(fields: _JobFields, deadlines_ms: Sequence[float]) -> bool:
    """A SimpleWorker renews no deadline, so its job without a timeout can outlive the deadline."""
    gap_ms = max(deadlines_ms, default=0) - (_parse_time(fields.last_heartbeat) or inf)
    return fields.timeout == b"-1" and gap_ms > _SIMPLE_WORKER_GAP_MS


def _last_traceback_line(stored: bytes | None) -> str | None:
    """RQ stores a traceback compressed, and then in base64."""
    with suppress(ValueError, zlib.error):
        traceback = zlib.decompressobj().decompress(a2b_base64(stored or b""), _MAX_TRACEBACK_BYTES)
        _, _, last_line = traceback.strip().rpartition(b"\n")
        return decode_name(last_line) or None
    return None


def _parse_time(stored: bytes | None) -> float | None:
    """An ISO time in UTC as ms, or None if the field is missing or damaged."""
    with suppress(ValueError, OverflowError):
        return (
            1000
            * datetime.fromisoformat(decode_name(stored or b"")).replace(tzinfo=UTC).timestamp()
        )
    return None
