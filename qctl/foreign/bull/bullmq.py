"""BullMQ 5 and 6. `BullMQQueue.move_chunk` runs lua/foreign/bullmq.lua."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.foreign.bull import detect, flows
from qctl.foreign.bull.base import BullFamilyQueue, JobFields
from qctl.foreign.records import DetectedQueue, ForeignJob, KeySample, RescueOptions, Verdict
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import ForeignServer, decode_name, encode_name

_match_supported_version = re.compile(rb"bullmq:([56])\.([0-9]{1,9})").match
_FIRST_VERSION_WITH_STC = (5, 49)  # the stall count was renamed from `stalledCounter` to `stc`
_MAX_PARENTS_READ = 1000
_CHILD_STILL_FAILED = "a child job has failed. Requeue the child first"
_OLD_VERSION = "it was written by BullMQ 4 or earlier, which qctl can only read"
# The first KEYS of bullmq.lua.
_SCRIPT_PARTS = (
    *("meta", "wait", "paused", "active", "failed", "prioritized", "pc", "marker", "events"),
    *("stalled", "waiting-children"),
)
_FLOW_PARTS = (b":unsuccessful", b":failed", b":dependencies")  # after the key of a parent


class BullMQQueue(BullFamilyQueue):
    system_name = "bullmq"
    moves_due_jobs_on_fetch = True

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._version = b""  # BullMQ for Python stores none, and nor does Node.js before 5.21.2
        self._fix_by_obstacle: dict[str | None, str] = {}
        self._lost_parents: set[bytes] = set()  # of the jobs that are being restored

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        return await detect.detect_queues(server, page, bullmq=True)

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        (version, paused), groups_type = await server.ask_many(
            [("HMGET", queue._key("meta"), "version", "paused"), ("TYPE", queue._key("groups"))]
        )
        queue._version = version or b""
        queue._is_paused = bool(paused)
        if groups_type == b"zset" or b"pro" in queue._version:
            queue.unsupported_reason = "qctl does not know BullMQ Pro"
            queue.is_readable = False
        elif version and not _match_supported_version(version):
            queue.unsupported_reason = f"qctl does not know the version {decode_name(version[:40])}"
            queue.is_readable = False
        return [queue]

    def _build_job(self, job_id: str, fields: JobFields, verdict: Verdict) -> ForeignJob:
        job = super()._build_job(job_id, fields, verdict)
        is_old = not self._version and fields.attemptsMade and not fields.ats
        return job._replace(obstacle=_OLD_VERSION) if is_old else job

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        pages = super().list_jobs(options)
        async for page in self._with_parents_last(pages) if options.failed else pages:
            yield page
        if not options.failed:
            yield await self._read_blocked_parents(options)

    async def _with_parents_last(
        self, pages: AsyncIterator[list[ForeignJob]]
    ) -> AsyncIterator[list[ForeignJob]]:
        """Reorder failed jobs, so that a parent that has failed with its children follows them."""
        listed_keys = set()
        parents: dict[bytes, tuple[ForeignJob, list[bytes]]] = {}  # each with its failed children
        async for page in pages:
            keys = [self._key(job.id) for job in page]
            listed_keys.update(keys)
            children = await self.server.ask_many(
                [("ZRANGE", key + b":unsuccessful", 0, -1) for key in keys]
            )
            for key, job, child_keys in zip(keys, page, children, strict=True):
                if child_keys:
                    parents[key] = job, child_keys
            yield [job for key, job in zip(keys, page, strict=True) if key not in parents]
        parent_by_key = {key: job.handle.fields.parentKey for key, (job, _) in parents.items()}
        for key in sorted(parents, key=lambda key: -flows.depth_in_flow(key, parent_by_key)):
            job, child_keys = parents[key]
            if not listed_keys.issuperset(child_keys):
                job = job._replace(obstacle=_CHILD_STILL_FAILED)
                listed_keys.remove(key)
            yield [job]

    async def _read_blocked_parents(self, options: RescueOptions) -> list[ForeignJob]:
        """The parents that wait for a child that has failed or is gone, among the oldest."""
        waiting_key = self._key("waiting-children")
        waiting = await self.server.ask("ZRANGE", waiting_key, 0, _MAX_PARENTS_READ - 1)
        ids = [job_id for job_id in map(decode_name, waiting) if options.includes(job_id)]
        failed_children = await flows.find_ended_children(self.server, list(map(self._key, ids)))
        blocked_ids = [job_id for job_id in ids if self._key(job_id) in failed_children]
        return [
            job._replace(obstacle=self._describe_child(failed_children[self._key(job.id)]))
            for job in await self._read_jobs(blocked_ids, "blocked")
        ]

    def _describe_child(self, child_key: bytes | None) -> str:
        """Return why a parent is blocked, and remember the command that requeues its child."""
        if child_key is None:
            return "a child job is gone"
        base, _, _ = decode_name(child_key).rpartition(":")
        prefix, _, name = base.rpartition(":")
        obstacle = f"a child job in the queue {name} has failed"
        child_queue = BullMQQueue(self.server, prefix, name)
        self._fix_by_obstacle[obstacle] = child_queue.rescue_command("--failed")
        return obstacle

    def suggest_fix(self, obstacle: str | None, *flags: str) -> str:
        return self._fix_by_obstacle.get(obstacle) or super().suggest_fix(obstacle, *flags)

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [self._key(part) for part in _SCRIPT_PARTS]
        arguments: list[Argument] = [self._version, int(options.failed), self._stall_fields()]
        for job in jobs:
            fields, depth = job.handle
            job_key = self._key(job.id)
            # The job's own key tells the script that there is no parent to update.
            parent_key = (options.failed and fields.parentKey) or job_key
            keys += (
                job_key,
                job_key + b":lock",
                job_key + b":unsuccessful",
                job_key + b":dependencies",
            )
            keys += (parent_key, *(parent_key + part for part in _FLOW_PARTS))
            arguments += (encode_name(job.id), fields.processedOn or b"", depth)
        outcomes = await self.server.run_script("bullmq", keys, *arguments, durable=True)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome == b"skipped":
                counts.count_skipped(_CHILD_STILL_FAILED)
            else:
                counts.count(job.id, outcome.decode())

    async def restore_chunk(self, jobs: Sequence[SavedJob], progress_key: bytes) -> list[str]:
        parent_keys = list({job.fields[b"parentKey"] for job in jobs if b"parentKey" in job.fields})
        exist = await self.server.ask_many([("EXISTS", key) for key in parent_keys])
        self._lost_parents = {
            key for key, exists in zip(parent_keys, exist, strict=True) if not exists
        }
        return await super().restore_chunk(jobs, progress_key)

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        """If the job's parent is restored later, the parent has to wait for this job again."""
        plan = super().plan_restore(job)
        parent_key = job.fields.get(b"parentKey", b"")
        if parent_key not in self._lost_parents:
            return plan
        make_parent_wait = ("SADD", parent_key + b":dependencies", self._key(job.id))
        return plan._replace(commands=[*plan.commands, make_parent_wait])

    def _stall_fields(self) -> str:
        """The fields that count a job's stalls. Both are raised if the version is unknown."""
        version = _match_supported_version(self._version)
        if not version:
            return "stc stalledCounter"
        return (
            "stc"
            if tuple(map(int, version.groups())) >= _FIRST_VERSION_WITH_STC
            else "stalledCounter"
        )
