"""Laravel, with or without Horizon.

When a worker takes a job, it puts a copy with one more attempt in the sorted set `reserved`, scored
by the end of the reservation. No worker renews a reservation. Every poll of the queue moves the
expired reservations back, so an expired reservation means that no worker polls.

`LaravelQueue.move_chunk` runs lua/foreign/laravel.lua.
"""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.connection.transport import SingleKeyCommand
from qctl.foreign import json_text
from qctl.foreign.records import DetectedQueue, ForeignJob, QueueCounts, RescueOptions, StoredJob
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import ForeignServer, decode_name, digest_of, encode_name
from qctl.foreign.system import ForeignQueue, count_outcomes

_match_key = re.compile(
    rb"(?P<prefix>.*?)queues:(?P<name>.+?)(?::(?P<set>reserved|delayed))?", re.DOTALL
).fullmatch
_MAY_STILL_RUN = (
    "its own timeout lets it run past its reservation. "
    "If its worker is dead, name the job with --id"
)


class _Handle(NamedTuple):
    member: bytes  # the reserved copy of the job
    score: float


class LaravelQueue(ForeignQueue):
    system_name = "laravel"
    usual_prefix = "laravel_database_"
    moves_due_jobs_on_fetch = True
    poll_seconds = 3.5  # an idle worker sleeps for 3 s by default
    no_failed_jobs = (
        "Laravel keeps failed jobs in the application's database: use php artisan queue:failed "
        "and queue:retry"
    )
    stuck_evidence = "their reservation has run out, and no worker polls the queue"
    risk = (
        "If a worker is still running one of these jobs, that job runs twice. Each job gets its "
        "attempt back, so a job that has killed its worker can do so again."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._reserved_key = self.pending_key + b":reserved"
        self._delayed_key = self.pending_key + b":delayed"
        self._notify_key = self.pending_key + b":notify"  # has a token for each pending job
        self.require_one_slot(self.pending_key, self._reserved_key, self._notify_key)

    @property
    def pending_key(self) -> bytes:
        return encode_name(f"{self.prefix}queues:{self.queue_name}")

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        keys = page.lists.keys_containing(b"queues:") + page.keys_ending_with(
            b":reserved", b":delayed"
        )
        matches = [match for match in map(_match_key, keys) if match]
        commands: list[SingleKeyCommand] = [
            ("ZRANGE" if match["set"] else "LRANGE", match.string, 0, 0) for match in matches
        ]
        return [
            DetectedQueue(decode_name(match["prefix"]), decode_name(match["name"]))
            for match, first in zip(matches, await server.probe(commands), strict=True)
            if first and {"job", "attempts"} <= json_text.parse_object(first[0]).keys()
        ]

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if options.failed:
            return
        reserved = await self.server.read_sorted_set(self._reserved_key)
        jobs = (self._build_job(_Handle(*item), options) for item in reserved.items())
        yield [job for job in jobs if options.includes(job.id)]

    def _build_job(self, handle: _Handle, options: RescueOptions) -> ForeignJob:
        """Redis does not have the time when a job was taken. Its age counts from the expiry."""
        members = json_text.parse_object(handle.member)
        job = ForeignJob(
            _job_id(handle.member),
            "stuck",
            handle,
            task=json_text.as_text(members.get("displayName") or members.get("job")),
            size=2 * len(handle.member),
        )
        expired_for_ms = self.server.now_ms - 1000 * handle.score
        if expired_for_ms < 0:
            return job._replace(verdict="live", live_for_ms=-expired_for_ms)
        job = job._replace(since_ms=1000 * handle.score)
        # A job with no timeout of its own has the worker's, which is shorter than a reservation.
        timeout = json_text.as_number(members.get("timeout"))
        may_still_run = timeout is not None and (timeout == 0 or expired_for_ms < 1000 * timeout)
        if may_still_run and not options.ids:
            return job._replace(verdict="doubtful", obstacle=_MAY_STILL_RUN)
        return job

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        pending, next_job, delayed = await self.server.ask_many(
            [
                ("LLEN", self.pending_key),
                ("LINDEX", self.pending_key, 0),
                ("ZCARD", self._delayed_key),
            ]
        )
        return QueueCounts(
            pending,
            delayed,
            oldest_pending_ms=_ready_time(next_job),
            oldest_due_ms=await self.server.read_first_due(self._delayed_key, score_per_ms=0.001),
            next_jobs=frozenset([next_job]),
        )

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        members = (job.handle.member for job in jobs)
        return [StoredJob({b"job": each}, json_text.member_text(each, "data")) for each in members]

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        arguments: list[Argument] = []
        for job in jobs:
            member, score = job.handle
            arguments += (member, repr(score), _with_attempt_returned(member))
        keys = [self.pending_key, self._notify_key, self._reserved_key]
        outcomes = await self.server.run_script("laravel", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)

    async def read_known_ids(self) -> set[str]:
        pages = self.server.read_queue_list(self.pending_key, "RPUSH")
        ids = {_job_id(job) async for page in pages for job in page}
        for key in (self._reserved_key, self._delayed_key):
            ids.update(map(_job_id, await self.server.read_sorted_set(key)))
        return ids

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        restored = _with_attempt_returned(job.fields[b"job"])
        return RestorePlan([("RPUSH", self.pending_key, restored), ("RPUSH", self._notify_key, 1)])


def _job_id(job: bytes) -> str:
    members = json_text.parse_object(job)
    return json_text.as_text(members.get("uuid") or members.get("id")) or digest_of(job)


def _with_attempt_returned(job: bytes) -> bytes:
    """Laravel fails a job that has used up its tries, without running the job."""
    attempts = json_text.as_number(json_text.parse_object(job).get("attempts")) or 0
    return (
        json_text.with_members(job, {"attempts": f"{attempts - 1:.0f}"}) if attempts >= 1 else job
    )


def _ready_time(job: bytes | None) -> float | None:
    """When a job became ready to run, in ms. Only Horizon and recent versions store a time."""
    members = json_text.parse_object(job)
    added = json_text.as_number(members.get("pushedAt") or members.get("createdAt"))
    delay = json_text.as_number(members.get("delay")) or 0
    return None if added is None else 1000 * (added + delay)
