"""asynq, from version 0.22 on.

A running task's id is in the list `active` and in the sorted set `lease`, scored by a deadline that
its server renews. A task whose lease has expired is stuck. The task itself is a Protocol Buffers
message in a hash, which a rescue does not change.

`AsynqQueue.move_chunk` runs lua/foreign/asynq.lua.
"""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.foreign import json_text, protobuf, restore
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
from qctl.foreign.server import ForeignServer, decode_name, encode_name, pages_of
from qctl.foreign.system import ForeignQueue, count_outcomes

_QUEUES_KEY = b"asynq:queues"
_SERVERS_KEY = b"asynq:servers"
_PARTS = (b"pending", b"active", b"scheduled", b"retry", b"archived")
_match_queue_key = re.compile(rb"asynq:\{(.+)\}:\w+", re.DOTALL).fullmatch
# Deadlines come from the servers' clocks. asynq's own recovery allows the same time for that.
_CLOCK_SKEW_MS = 30_000
_TASKS_PER_READ = 200
# Field numbers in asynq's messages TaskMessage and ServerInfo, and in an entry of a map.
_TASK_TYPE, _TASK_PAYLOAD, _TASK_ERROR = 1, 2, 7
_SERVER_QUEUES = 5
_MAP_KEY = 1


class AsynqQueue(ForeignQueue):
    """A job's `handle` is its score: the end of its lease, or the time when it was archived."""

    system_name = "asynq"
    usual_prefix = "asynq"
    reconnect_seconds = 0  # a server gives up a task whose lease has expired
    stuck_evidence = "their lease ran out over 30 seconds ago"
    risk = (
        "The work done so far is done again. A live server cancels a task whose lease has run "
        "out, but a handler that ignores its context keeps running."
    )

    def _key(self, part: str) -> bytes:
        return encode_name(f"asynq:{{{self.queue_name}}}:{part}")

    @property
    def pending_key(self) -> bytes:
        return self._key("pending")

    def owns_list(self, key: bytes) -> bool:
        return key.startswith(self._key(""))

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        keys = page.keys_ending_with(_QUEUES_KEY, *(b"}:" + part for part in _PARTS))
        names = {match[1] for match in map(_match_queue_key, keys) if match}
        if _QUEUES_KEY in keys:
            names |= await server.probe_set(_QUEUES_KEY)
        return [DetectedQueue(cls.usual_prefix, decode_name(name)) for name in names if name]

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        if await server.ask("EXISTS", queue._key("deadlines")):
            queue.unsupported_reason = "asynq has no leases before version 0.22"
            queue.is_readable = False
        return [queue]

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        """The time when a task was taken is not stored, so its age counts from its lease's end."""
        scores = await self.server.read_sorted_set(
            self._key("archived" if options.failed else "lease")
        )
        jobs = []
        for task_id, score in scores.items():
            job = ForeignJob(decode_name(task_id), "stuck", score, since_ms=1000 * score)
            ms_left = 1000 * score + _CLOCK_SKEW_MS - self.server.now_ms
            if ms_left > 0 and not options.failed:
                job = job._replace(verdict="live", since_ms=None, live_for_ms=ms_left)
            if options.includes(job.id):
                jobs.append(job)
        for page in pages_of(jobs, _TASKS_PER_READ):
            yield list(map(_with_task, page, await self._read_tasks(page)))

    async def _read_tasks(self, jobs: Sequence[ForeignJob]) -> list[bytes | None]:
        return await self.server.ask_many([("HGET", self._key(f"t:{j.id}"), "msg") for j in jobs])

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        delayed_keys = [self._key("scheduled"), self._key("retry")]
        pending, next_id, failed, is_paused, *delayed = await self.server.ask_many(
            [
                ("LLEN", self.pending_key),
                ("LINDEX", self.pending_key, -1),
                ("ZCARD", self._key("archived")),
                ("EXISTS", self._key("paused")),
                *(("ZCARD", key) for key in delayed_keys),
            ]
        )
        since_ns = None
        if next_id:
            since = await self.server.ask("HGET", self._key("t:") + next_id, "pending_since")
            since_ns = json_text.as_number(decode_name(since or b""))
        due_times = [await self.server.read_first_due(key, 0.001) for key in delayed_keys]
        return QueueCounts(
            pending,
            sum(delayed),
            failed,
            workers=await self._count_servers(),
            oldest_pending_ms=since_ns and since_ns / 10**6,
            oldest_due_ms=min(filter(None, due_times), default=None),
            is_paused=bool(is_paused),
        )

    async def _count_servers(self) -> int:
        """How many live servers work on this queue. A server's record expires after 10 seconds."""
        keys = await self.server.ask("ZRANGE", _SERVERS_KEY, 0, -1)
        count = 0
        for record in await self.server.ask_many([("GET", key) for key in keys]):
            entries = protobuf.read_strings(record)[_SERVER_QUEUES]
            names = (protobuf.read_string(entry, _MAP_KEY) for entry in entries)
            count += encode_name(self.queue_name) in names
        return count

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        hashes = await self.server.read_hashes([self._key(f"t:{job.id}") for job in jobs])
        return [
            StoredJob(fields, protobuf.read_string(fields.get(b"msg"), _TASK_PAYLOAD) or None)
            for fields in hashes
        ]

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        tasks = await self._read_tasks(jobs)
        return [decode_name(protobuf.read_string(task, _TASK_ERROR)) or None for task in tasks]

    def requeues_at_front(self, options: RescueOptions) -> bool:
        return not options.failed

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [self._key(part) for part in ("pending", "active", "lease", "archived")]
        arguments: list[Argument] = [int(options.failed)]
        for job in jobs:
            keys.append(self._key(f"t:{job.id}"))
            arguments += (encode_name(job.id), repr(job.handle))
        outcomes = await self.server.run_script("asynq", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        key = self._key(f"t:{job.id}")
        state = {b"state": b"pending", b"pending_since": b"%d" % (self.server.now_ms * 10**6)}
        write_task = restore.write_hash(key, {**job.fields, **state})
        return RestorePlan([write_task, ("LPUSH", self.pending_key, encode_name(job.id))], key)

    async def restore_chunk(self, jobs: Sequence[SavedJob], progress_key: bytes) -> list[str]:
        """asynq's set of all queues is in another cluster slot, which the script cannot reach."""
        await self.server.write("SADD", _QUEUES_KEY, encode_name(self.queue_name))
        return await super().restore_chunk(jobs, progress_key)


def _with_task(job: ForeignJob, task: bytes | None) -> ForeignJob:
    return job._replace(
        task=decode_name(protobuf.read_string(task, _TASK_TYPE)) or None,
        expected_outcome="requeued" if task else "missing",
    )
