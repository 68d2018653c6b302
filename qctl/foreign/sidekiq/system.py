"""Sidekiq behind the `ForeignQueue` interface.

A rescue first runs lua/foreign/sidekiq_keep.lua, so that the work hashes of silent processes do not
expire. `ops/rescue.py` then waits for a late heartbeat, which would replace the hash. Finally
`SidekiqQueue.move_chunk` runs lua/foreign/sidekiq.lua.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from math import inf
from typing import Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.foreign import json_text
from qctl.foreign.records import (
    DetectedQueue,
    ForeignJob,
    KeySample,
    QueueCounts,
    RescueOptions,
    StoredJob,
)
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import ForeignServer, decode_name, encode_name
from qctl.foreign.sidekiq import detect, job_format, shared_sets
from qctl.foreign.sidekiq.job_format import namespaced
from qctl.foreign.sidekiq.running import HEARTBEAT_TTL_MS, SILENT_TTL_MS, RunningJobs
from qctl.foreign.sidekiq.shared_sets import SetCounts
from qctl.foreign.system import ForeignQueue, count_outcomes, oldest_first

_KEEP_MS = 7 * 86_400_000


class SidekiqQueue(ForeignQueue):
    system_name = "sidekiq"
    usual_prefix = ""
    max_sampled_keys = inf  # `load` needs every work hash and every working list
    rescue_window_seconds = SILENT_TTL_MS / 1000
    stuck_evidence = (
        "their process has stopped sending heartbeats. Rescue them now: Sidekiq forgets them 60 "
        "seconds after the last heartbeat"
    )
    risk = (
        "Sidekiq records its running jobs only at each heartbeat. A job that ended after the last "
        "heartbeat runs twice, and a job that began after it cannot be rescued. If a process is "
        "only frozen or cut off, its jobs run twice. A rescue keeps the jobs from expiring, which "
        "a dry run does not, and then waits 20 seconds for a late heartbeat."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        # Read by `load`, once for all queues of the namespace.
        self._running = RunningJobs(server, prefix, ())
        self._set_counts: SetCounts | None = None
        self._queues_key = namespaced(prefix, "queues")
        self.require_one_slot(self.pending_key, self._queues_key, namespaced(prefix, "dead"))

    @property
    def pending_key(self) -> bytes:
        return namespaced(self.prefix, f"queue:{self.queue_name}")

    def owns_list(self, key: bytes) -> bool:
        stems = (namespaced(self.prefix, stem) for stem in ("working:queue:", "queue:sq|"))
        return key == self.pending_key or key.startswith(tuple(stems))

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        return await detect.detect_namespaces(server, page)

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """Build every queue of the namespace. If `name` is given, other queues may be left out."""
        key_names = sorted(key.removeprefix(namespaced(prefix, "")) for key in keys.keys)
        running = RunningJobs(server, prefix, key_names)
        await running.read()
        queue_names = {*running.by_queue, *running.workers}
        queue_names.update(map(decode_name, await server.read_set(namespaced(prefix, "queues"))))
        for key_name in key_names:
            match = detect.QUEUE_LIST.fullmatch(key_name)
            if match and not detect.PRO_LIST.fullmatch(key_name):
                queue_names.add(decode_name(match["queue"]))
        set_counts = None
        if name not in queue_names:  # the sets can be large, and `--every` loads often
            set_counts = await shared_sets.count_jobs(server, prefix)
            queue_names.update(set_counts.failed, set_counts.delayed)
        queues = [cls(server, prefix, each) for each in queue_names if each]
        for queue in queues:
            queue._running = running
            queue._set_counts = set_counts
        return queues

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if options.failed:
            listed = [
                job_format.build_job(handle, "stuck", since_ms=failed_ms)
                for name in shared_sets.FAILED_SETS
                async for handle, failed_ms in shared_sets.read_set(self.server, self.prefix, name)
                if job_format.queue_name_of(handle.job) == self.queue_name
            ]
            listed = [
                job if job.task else job._replace(obstacle=job_format.NOT_A_JOB) for job in listed
            ]
        else:
            listed = self._running.by_queue[self.queue_name]
            if options.purpose == "rescue" and (hashes := self._running.silent_hashes):
                await self.server.run_script("sidekiq_keep", hashes, SILENT_TTL_MS, _KEEP_MS)
        yield oldest_first(job for job in listed if options.includes(job.id))

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        pending, next_job = await self.server.ask_many(
            [("LLEN", self.pending_key), ("LINDEX", self.pending_key, -1)]
        )
        paused_key = namespaced(self.prefix, "paused")  # Sidekiq Pro can pause a queue
        (is_paused,) = await self.server.probe(
            [("SISMEMBER", paused_key, encode_name(self.queue_name))]
        )
        sets = self._set_counts or await shared_sets.count_jobs(self.server, self.prefix)
        enqueued_at = json_text.parse_object(next_job).get("enqueued_at")
        return QueueCounts(
            pending,
            delayed=sets.delayed[self.queue_name] if sets.has_all_delayed else None,
            failed=sets.failed[self.queue_name],
            workers=self._running.workers[self.queue_name],
            oldest_pending_ms=job_format.to_milliseconds(enqueued_at),
            oldest_due_ms=sets.first_due_ms.get(self.queue_name),
            is_paused=bool(is_paused),
        )

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        stored = (job.handle.job for job in jobs)
        return [StoredJob({b"job": each}, json_text.member_text(each, "args")) for each in stored]

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        reasons = []
        for job in jobs:
            members = json_text.parse_object(job.handle.job)
            parts = (
                json_text.as_text(members.get(f"error_{part}")) for part in ("class", "message")
            )
            reasons.append(": ".join(filter(None, parts)) or None)
        return reasons

    def requeues_at_front(self, options: RescueOptions) -> bool:
        return not options.failed

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [self.pending_key, self._queues_key]
        arguments: list[Argument] = [encode_name(self.queue_name), HEARTBEAT_TTL_MS]
        for job in jobs:
            handle = job.handle
            keys += (handle.key, handle.heartbeat_key or handle.key)
            pushed = b"" if job.expected_outcome == "duplicate" else handle.job
            if options.failed:
                pushed = job_format.as_retried(pushed, self.server.now_ms)
            member = handle.field if handle.place == "hash" else handle.job
            arguments += (handle.place, member, handle.digest, pushed)
        outcomes = await self.server.run_script("sidekiq", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)

    async def read_known_ids(self) -> set[str]:
        pages = self.server.read_queue_list(self.pending_key, "LPUSH")
        ids = {job_format.id_of(job) async for page in pages for job in page}
        ids.update(job.id for job in self._running.by_queue[self.queue_name])
        for name in (*shared_sets.DELAYED_SETS, *shared_sets.FAILED_SETS):
            async for handle, _ in shared_sets.read_set(self.server, self.prefix, name):
                ids.add(job_format.id_of(handle.job))
        return ids

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        return RestorePlan(
            [
                ("SADD", self._queues_key, encode_name(self.queue_name)),
                ("LPUSH", self.pending_key, job.fields[b"job"]),
            ]
        )
