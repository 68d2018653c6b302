"""What the queues of BullMQ and of classic Bull have in common."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from qctl.foreign import json_text, restore
from qctl.foreign.records import ForeignJob, QueueCounts, RescueOptions, StoredJob, Verdict
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import PTTL_NO_KEY, ForeignServer, decode_name, encode_name, pages_of
from qctl.foreign.system import ForeignQueue, oldest_first
from qctl.format import checks

_DELAYED_SCORE_PER_MS = 4096
_MARKER_PREFIX = b"0:"  # before BullMQ 5, a list entry that is no job and only wakes a worker
_MAX_DIGITS = 15
_RESTORED_SCORE = 2**52  # in `failed`, marks a job that an import has yet to requeue

JobFilter = Callable[[list[ForeignJob]], Awaitable[list[ForeignJob]]]


class JobFields(NamedTuple):
    """The fields that are read from a job's hash, under their own names."""

    name: bytes | None
    timestamp: bytes | None
    processedOn: bytes | None
    pb: bytes | None  # "processed by": the worker's name
    parentKey: bytes | None
    ats: bytes | None  # "attempts started", from BullMQ 5 on
    attemptsMade: bytes | None  # in Bull, and before BullMQ 5
    stalledCounter: bytes | None


class Handle(NamedTuple):
    fields: JobFields
    depth: int = 0  # the position in `active`, from the right end


class BullFamilyQueue(ForeignQueue):
    usual_prefix = "bull"
    reconnect_seconds = 0  # a worker cannot get back a lock that has expired
    stuck_evidence = "active, and their worker's lock has run out"
    risk = (
        "The old worker can no longer finish these jobs, but its work so far is done again. Each "
        "job counts as having stalled once more."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._is_paused = False
        self.require_one_slot(self._key("meta"), self._key("wait"), self._key("active"))

    def _key(self, part_or_job_id: str) -> bytes:
        return encode_name(f"{self.prefix}:{self.queue_name}:{part_or_job_id}")

    @property
    def pending_key(self) -> bytes:
        return self._key("wait")

    def owns_list(self, key: bytes) -> bool:
        return key.startswith(self._key(""))

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if not options.failed:
            yield oldest_first(await self._read_active_jobs(options))
            return
        failed_at = await self.server.read_sorted_set(self._key("failed"))
        for ids in pages_of(
            [each for each in map(decode_name, failed_at) if options.includes(each)]
        ):
            jobs = await self._read_jobs(ids)
            yield [job._replace(since_ms=failed_at[encode_name(job.id)]) for job in jobs]

    async def _read_active_jobs(self, options: RescueOptions) -> list[ForeignJob]:
        """A job that has just finished has no lock either, so unlocked jobs are read again."""
        depths = await self._read_active_depths()
        jobs = []
        for ids in pages_of([job_id for job_id in depths if options.includes(job_id)]):
            jobs += await self._with_locks(await self._read_jobs(ids))

        async def still_unlocked(suspects: list[ForeignJob]) -> list[ForeignJob]:
            nonlocal depths
            unchanged = []
            for page in pages_of(suspects):
                again = await self._with_locks(await self._read_jobs([job.id for job in page]))
                unchanged += [job for job, now in zip(page, again, strict=True) if job == now]
            depths = await self._read_active_depths()
            return [job for job in unchanged if job.id in depths]

        unlocked = [job for job in jobs if job.verdict == "stuck"]
        stuck = await self._confirm_stuck(unlocked, still_unlocked, options)
        stuck_ids = {job.id for job in stuck}
        return [
            job._replace(
                verdict="stuck" if job.id in stuck_ids else "live",
                handle=job.handle._replace(depth=depths.get(job.id, 0)),
            )
            for job in jobs
            if job.verdict == "live" or job.id in depths
        ]

    async def _confirm_stuck(
        self, unlocked: list[ForeignJob], still_unlocked: JobFilter, options: RescueOptions
    ) -> list[ForeignJob]:
        """The `unlocked` jobs that are really stuck. By default, one more look decides."""
        return await self.server.look_again(unlocked, still_unlocked, seconds=0)

    async def _with_locks(self, jobs: list[ForeignJob]) -> list[ForeignJob]:
        ttls = await self.server.ask_many([("PTTL", self._key(f"{job.id}:lock")) for job in jobs])
        return [
            job if ttl == PTTL_NO_KEY else job._replace(verdict="live", live_for_ms=ttl)
            for job, ttl in zip(jobs, ttls, strict=True)
        ]

    async def _read_active_depths(self) -> dict[str, int]:
        """The depth of each job id in the list `active`."""
        return {
            decode_name(job_id): depth
            async for page in self.server.list_pages(self._key("active"), checks.CHUNK_COUNT)
            for depth, job_id in page
            if not job_id.startswith(_MARKER_PREFIX)
        }

    async def _read_jobs(self, ids: Sequence[str], verdict: Verdict = "stuck") -> list[ForeignJob]:
        rows = await self.server.ask_many(
            [("HMGET", self._key(job_id), *JobFields._fields) for job_id in ids]
        )
        return [
            self._build_job(job_id, JobFields(*row), verdict)
            for job_id, row in zip(ids, rows, strict=True)
        ]

    def _build_job(self, job_id: str, fields: JobFields, verdict: Verdict) -> ForeignJob:
        return ForeignJob(
            job_id,
            verdict,
            Handle(fields),
            since_ms=_parse_number(fields.processedOn),
            task=decode_name(fields.name or b"") or None,
            owner=decode_name(fields.pb or b"") or None,
            expected_outcome="requeued" if fields.timestamp else "missing",
        )

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        """Classic Bull has no `prioritized` and no `waiting-children`, so those count as empty."""
        lists = [self._key("wait"), self._key("paused")]
        sets = map(self._key, ("prioritized", "delayed", "waiting-children", "failed"))
        *list_lengths, prioritized, delayed, waiting_parents, failed = await self.server.ask_many(
            [("LLEN", key) for key in lists] + [("ZCARD", key) for key in sets]
        )
        ends = await self.server.ask_many([("LINDEX", key, i) for key in lists for i in (0, -1)])
        markers = {end for end in ends if end and end.startswith(_MARKER_PREFIX)}
        # Read both ends of each list, because a job can be added at the front.
        next_prioritized = await self.server.ask("ZRANGE", self._key("prioritized"), 0, 0)
        ready_times = await self._read_ready_times(filter(None, [*ends, *next_prioritized]))
        oldest_due = None
        if not self._is_paused:
            oldest_due = await self.server.read_first_due(
                self._key("delayed"), _DELAYED_SCORE_PER_MS
            )
        # Only a worker creates these keys, and they expire.
        worker_signs = [("EXISTS", self._key(part)) for part in ("stalled-check", "limiter")]
        return QueueCounts(
            pending=max(0, sum(list_lengths) - len(markers)) + prioritized,
            delayed=delayed + waiting_parents,
            failed=failed,
            oldest_pending_ms=min(filter(None, ready_times), default=None),
            oldest_due_ms=oldest_due,
            is_paused=self._is_paused,
            is_served=any(await self.server.ask_many(worker_signs)),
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
            delay = json_text.as_number(json_text.parse_object(job_options).get("delay")) or 0
            first_due = (_parse_number(added_at) or 0) + max(0, delay)
            times.append(max(first_due, _parse_number(processed_on) or 0))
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

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        """Restores the job as a failed job, which `restore_chunk` then requeues."""
        key = self._key(job.id)
        list_as_failed = ("ZADD", self._key("failed"), _RESTORED_SCORE, encode_name(job.id))
        return RestorePlan([restore.write_hash(key, job.fields), list_as_failed], key, b"timestamp")

    async def restore_chunk(self, jobs: Sequence[SavedJob], progress_key: bytes) -> list[str]:
        """The script of a rescue does the last step, because it knows pauses and priorities."""
        await self._reserve_ids([job.id for job in jobs])
        outcomes = await super().restore_chunk(jobs, progress_key)
        # An interrupted import may also have left some of these jobs.
        scores = await self.server.ask(
            "ZMSCORE", self._key("failed"), *(encode_name(job.id) for job in jobs)
        )
        ids = [
            job.id
            for job, score in zip(jobs, scores, strict=True)
            if float(score or 0) == _RESTORED_SCORE
        ]
        if ids:
            options = RescueOptions(failed=True, purpose="rescue")
            await self.move_chunk(await self._read_jobs(ids), options, RescueCounts())
        return outcomes

    async def _reserve_ids(self, ids: Iterable[str]) -> None:
        """Raise the queue's counter. A new job that got a restored job's id would be dropped."""
        numbers = (_parse_number(encode_name(job_id)) for job_id in ids)
        highest = max(filter(None, numbers), default=0)
        counter = _parse_number(await self.server.ask("GET", self._key("id"))) or 0
        if highest > counter:
            await self.server.write("INCRBY", self._key("id"), round(highest - counter))


def _parse_number(stored: bytes | None) -> float | None:
    """A whole number, such as a time in ms, or None if the value is missing or damaged."""
    if stored and stored.isdigit() and len(stored) <= _MAX_DIGITS:
        return float(stored)
    return None
