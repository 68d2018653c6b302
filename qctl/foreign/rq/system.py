"""RQ behind the `ForeignQueue` interface. `RQQueue.move_chunk` runs lua/foreign/rq.lua."""

import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.errors import Unavailable
from qctl.foreign import restore
from qctl.foreign.records import (
    DetectedQueue,
    ForeignJob,
    KeySample,
    QueueCounts,
    RescueOptions,
    StoredJob,
    Verdict,
)
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.rq import deferred, detect, job_hash
from qctl.foreign.rq.job_hash import (
    FAILED_STATUSES,
    JobFields,
    build_job,
    job_id_of,
    last_traceback_line,
    may_run_in_simple_worker,
    parse_time,
)
from qctl.foreign.server import (
    SECOND_LOOK_SECONDS,
    ForeignServer,
    decode_name,
    encode_name,
    pages_of,
    pairs_to_dict,
)
from qctl.foreign.system import ForeignQueue, count_outcomes, oldest_first
from qctl.format import checks
from qctl.input.durations import format_rough

_is_supported_version = re.compile(rb"[123]\.").match
# Up to 1.15.1, a worker never releases the lock of its cleanup, which expires after 899 seconds.
_never_releases_lock = re.compile(rb"1\.([0-9]|1[0-5])(\.|$)").match
_CLEANUP_LOCK_MS = 899_000
_CLEANUP_MS = 10_000  # how long such a worker's cleanup is assumed to take
_INTERMEDIATE_TIMEOUT_MS = 60_000  # RQ also gives up on an id in the intermediate list after this
# The script searches the whole queue for a job that never started. To keep such chunks small,
# each id in the queue adds this many bytes to the job's size.
_BYTES_PER_QUEUED_ID = 4
_MAX_RATE_LIMITED = 10_000  # how many rate-limited jobs a survey reads to find their queues
_CLEANUP_POLL_SECONDS = 0.1
_UNLISTED_OBSTACLE = (
    "it is queued, but in no list. A worker died just as it took the job, or a program removed the "
    "job on purpose. To run the job, name it with --id"
)
_SIMPLE_WORKER_OBSTACLE = (
    "it has no timeout, and a SimpleWorker does not renew deadlines. "
    "If its worker is dead, name the job with --id"
)


class RQQueue(ForeignQueue):
    system_name = "rq"
    usual_prefix = "rq"
    max_sampled_keys = detect.MAX_PROBED_JOBS
    reconnect_seconds = 40  # a worker renews a deadline every 30 seconds
    stuck_evidence = "their worker has stopped renewing their deadline, or they have no worker"
    risk = (
        "The failure callbacks of these jobs are not run. RQ has no fence: if a worker is only "
        "frozen or cut off, its job runs twice. The process that runs the job, RQ's work horse, "
        "can also outlive a killed worker."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._live_workers: dict[bytes, bytes] = {}  # the version of each worker, by its name
        self._queued_ids: set[bytes] = set()  # of the jobs that were queued during the scan
        self._intermediate_key = self.pending_key + b":intermediate"
        self.require_one_slot(self.pending_key, self._key("wip"), self._key("job", "any"))

    @property
    def pending_key(self) -> bytes:
        return self._key("queue")

    def _key(self, part: str, name: str | None = None) -> bytes:
        """PREFIX:PART:NAME, where NAME defaults to the queue's name."""
        return encode_name(f"{self.prefix}:{part}:{self.queue_name if name is None else name}")

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        return await detect.detect_queues(server, page)

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        queue._queued_ids = {key.removeprefix(queue._key("job", "")) for key in keys.keys}
        worker_keys = list(await server.read_set(queue._key("workers")))
        rows = await server.ask_many(
            [("HMGET", key, "birth", "death", "version") for key in worker_keys]
        )
        for key, (birth, death, version) in zip(worker_keys, rows, strict=True):
            if birth and not death:
                queue._live_workers[key.removeprefix(queue._key("worker", ""))] = version or b""
            if version and not _is_supported_version(version):
                queue.unsupported_reason = f"qctl does not know RQ {decode_name(version[:40])}"
        return [queue]

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if not options.failed:
            in_flight = await self._read_in_flight_jobs(options)
            unlisted = await self._read_unlisted_jobs(options, {job.id for job in in_flight})
            yield oldest_first(in_flight + unlisted)
            yield await deferred.read_blocked_jobs(
                self.server, self.prefix, self.queue_name, options
            )
            return
        failed = await self.server.read_sorted_set(self._key("failed"))
        for ids in pages_of([job_id for job_id in failed if options.includes(decode_name(job_id))]):
            yield [
                build_job(job_id, fields, "stuck", members=())
                for job_id, fields in zip(ids, await self._read_fields(ids), strict=True)
                if fields.status in (None, *FAILED_STATUSES) and not self._has_moved(fields)
            ]

    async def _read_in_flight_jobs(self, options: RescueOptions) -> list[ForeignJob]:
        """Also removes the workers of stuck jobs from `_live_workers`."""
        deadlines = await self.server.read_sorted_set(self._key("wip"))
        members = await self._group_by_job(list(deadlines))
        (queue_length,) = await self.server.ask_many([("LLEN", self.pending_key)])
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
                job = build_job(job_id, fields, verdict, members[job_id])
                if verdict == "live":
                    ms_left = max(deadlines_ms, default=0) - self.server.now_ms
                    job = job._replace(live_for_ms=ms_left)
                elif verdict == "stuck":
                    if fields.status == b"queued":
                        job = job._replace(size=_BYTES_PER_QUEUED_ID * queue_length)
                    elif may_run_in_simple_worker(fields, deadlines_ms) and not options.ids:
                        job = job._replace(verdict="doubtful", obstacle=_SIMPLE_WORKER_OBSTACLE)
                    elif fields.status == b"started":
                        self._live_workers.pop(fields.worker_name or b"", None)
                jobs.append(job)
        return jobs

    async def _read_unlisted_jobs(
        self, options: RescueOptions, in_flight_ids: set[str]
    ) -> list[ForeignJob]:
        """The queued jobs in no list. A worker of several queues uses no intermediate list."""
        ids = set(map(encode_name, options.ids)) or set(self._queued_ids)
        ids -= set(map(encode_name, in_flight_ids))
        await self._drop_listed(ids, self.pending_key)
        sorted_ids = sorted(ids)
        suspects = [
            (job_id, fields)
            for job_id, fields in zip(sorted_ids, await self._read_fields(sorted_ids), strict=True)
            if fields.status == b"queued" and fields.enqueued_at and not self._has_moved(fields)
        ]
        unlisted = await self.server.look_again(suspects, self._still_unlisted, SECOND_LOOK_SECONDS)
        size = _BYTES_PER_QUEUED_ID * await self.server.ask("LLEN", self.pending_key)
        jobs = [build_job(job_id, fields, "stuck", members=()) for job_id, fields in unlisted]
        obstacle = None if options.ids else _UNLISTED_OBSTACLE
        return [job._replace(size=size, obstacle=job.obstacle or obstacle) for job in jobs]

    async def _drop_listed(self, ids: set[bytes], key: bytes) -> None:
        """Remove from `ids` the ids that a list has. Stops reading once no id is left."""
        pages = self.server.read_queue_list(key, "RPUSH")
        while ids and (page := await anext(pages, None)):
            ids.difference_update(page)

    async def _still_unlisted(
        self, jobs: list[tuple[bytes, JobFields]]
    ) -> list[tuple[bytes, JobFields]]:
        """Reads the places in the order in which a job passes them, so no moving job is missed."""
        ids = {job_id for job_id, _ in jobs}
        for key in (self.pending_key, self._intermediate_key):
            await self._drop_listed(ids, key)
        started = await self.server.read_sorted_set(self._key("wip"))
        ids.difference_update(started, map(job_id_of, started))
        jobs = [job for job in jobs if job[0] in ids]
        rows = await self._read_fields([job_id for job_id, _ in jobs])
        return [job for job, fields in zip(jobs, rows, strict=True) if job[1] == fields]

    async def _group_by_job(self, members: Sequence[bytes]) -> dict[bytes, list[bytes]]:
        """Group the members of the started registry by job id.

        A member is JOB:EXECUTION. Before RQ 2 it was only the job's id, which may contain a colon.
        """
        by_job = defaultdict(list)
        for page in pages_of(members):
            job_keys = (self._key("job", decode_name(member)) for member in page)
            are_job_ids = await self.server.ask_many([("EXISTS", key) for key in job_keys])
            for member, is_job_id in zip(page, are_job_ids, strict=True):
                by_job[member if is_job_id else job_id_of(member)].append(member)
        return dict(by_job)

    async def _judge_in_flight(
        self, job_id: bytes, fields: JobFields, deadlines_ms: list[float]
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
            position = await self.server.ask("LPOS", self.pending_key, job_id)
            if position is not None:
                return "done"
        return "stuck"

    async def _has_timed_out_in_intermediate(self, job_id: bytes, fields: JobFields) -> bool:
        """Goes by the time at which RQ's own cleanup first saw the id in the intermediate list."""
        first_seen_key = b"%s:first_seen:%s" % (self._intermediate_key, job_id)
        first_seen = await self.server.ask("GET", first_seen_key)
        with suppress(TypeError, ValueError):
            enqueued_ms = parse_time(fields.enqueued_at) or 0
            cutoff_ms = self.server.now_ms - _INTERMEDIATE_TIMEOUT_MS
            return enqueued_ms <= 1000 * float(first_seen) < cutoff_ms
        return False

    def _has_moved(self, fields: JobFields) -> bool:
        """Whether the job was enqueued in another queue. RQ leaves it in this one's registries."""
        return fields.origin not in (None, encode_name(self.queue_name))

    async def _read_fields(self, ids: Sequence[bytes]) -> list[JobFields]:
        return await job_hash.read_fields(self.server, self.prefix, ids)

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        (
            pending,
            first_id,
            last_id,
            failed,
            is_suspended,
            *delayed_counts,
        ) = await self.server.ask_many(
            [
                ("LLEN", self.pending_key),
                ("LINDEX", self.pending_key, 0),
                ("LINDEX", self.pending_key, -1),  # the oldest, if jobs are added at the front
                ("ZCARD", self._key("failed")),
                ("EXISTS", encode_name(f"{self.prefix}:suspended")),
                *(("ZCARD", self._key(part)) for part in ("scheduled", "deferred", "ready")),
            ]
        )
        ends = await self._read_fields(list(filter(None, (first_id, last_id))))
        enqueued_times = (parse_time(fields.enqueued_at) for fields in ends)
        rate_limited = await self._count_rate_limited()
        oldest_due = None
        if not is_suspended:
            oldest_due = await self.server.read_first_due(self._key("scheduled"), 0.001)
        return QueueCounts(
            pending=pending,
            delayed=None if rate_limited is None else sum(delayed_counts) + rate_limited,
            failed=failed,
            workers=len(self._live_workers),
            oldest_pending_ms=min(filter(None, enqueued_times), default=None),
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
            reasons.append(last_traceback_line(pairs_to_dict(last_result).get(b"exc_string")))
        return reasons

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [
            self.pending_key,
            self._key("wip"),
            self._key("failed"),
            self._intermediate_key,
            encode_name(f"{self.prefix}:queues"),
            self._key("clean_registries"),
            self._key("clean_started_registry"),
            self._key("deferred"),
        ]
        # The lock of a cleanup is ignored after a while, unless a live worker would release it.
        is_lock_released = not all(map(_never_releases_lock, self._live_workers.values()))
        ignored_ttl_ms = 0 if is_lock_released else _CLEANUP_LOCK_MS - _CLEANUP_MS
        arguments: list[Argument] = [int(options.failed), self._format_now(), ignored_ttl_ms]
        for job in jobs:
            fingerprint, members = job.handle
            keys += (self._key("job", job.id), self._key("executions", job.id))
            arguments += (encode_name(job.id), fingerprint, len(members), *members)
        count_outcomes(counts, jobs, await self._run_after_cleanup(keys, arguments))

    async def _run_after_cleanup(self, keys: list[bytes], arguments: list[Argument]) -> list[bytes]:
        """Run rq.lua. While RQ's own cleanup has its lock, the reply is the ms left to wait."""
        give_up_at = time.monotonic() + self.server.transport.timeout
        while True:
            reply = await self.server.run_script("rq", keys, *arguments, durable=True)
            if not isinstance(reply, int):
                return list(reply)
            if time.monotonic() > give_up_at and reply > _CLEANUP_MS:
                raise Unavailable(
                    f"RQ's own cleanup has locked {self.queue_name}",
                    "Run the rescue again. If the worker with the lock is dead, the lock expires "
                    f"in {format_rough(reply / 1000)}.",
                )
            await self.server.transport.sleep(_CLEANUP_POLL_SECONDS)

    def _format_now(self) -> str:
        return f"{datetime.fromtimestamp(self.server.now_ms / 1000, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        key = self._key("job", job.id)
        state = {b"status": b"queued", b"enqueued_at": self._format_now().encode()}
        state |= {b"started_at": b"", b"ended_at": b""}
        commands: list[restore.WriteCommand] = [
            restore.write_hash(key, {**job.fields, **state}),
            ("SADD", encode_name(f"{self.prefix}:queues"), self.pending_key),
            ("RPUSH", self.pending_key, encode_name(job.id)),
        ]
        return RestorePlan(commands, key, b"created_at")
