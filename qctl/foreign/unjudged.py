"""arq, Huey and Resque. qctl names their queues and counts the backlog, but judges nothing.

The jobs of arq and Huey are pickles, which qctl never reads.
"""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import ClassVar

from qctl.connection.scan import KeyPage
from qctl.errors import Refused
from qctl.foreign import json_text
from qctl.foreign.records import DetectedQueue, ForeignJob, QueueCounts, RescueOptions, StoredJob
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import ForeignServer, decode_name, encode_name
from qctl.foreign.system import ForeignQueue

_ARQ_HEALTH_KEY = b":health-check"
_RESQUE_QUEUES = b"resque:queues"
_match_huey_key = re.compile(rb"huey\.(?:redis|schedule|results)\.(\w+)").fullmatch
_match_resque_key = re.compile(rb"(.+?):queue:(.+)", re.DOTALL).fullmatch


class UnjudgedQueue(ForeignQueue):
    is_judged = False
    stuck_evidence = ""
    risk = ""
    display_name: ClassVar[str]

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self.unsupported_reason = f"qctl only counts the backlog of {self.display_name}"

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        is_sorted_set = await self.server.ask("TYPE", self.pending_key) == b"zset"
        return QueueCounts(
            await self.server.ask("ZCARD" if is_sorted_set else "LLEN", self.pending_key)
        )

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        yield []

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        raise Refused(str(self.unsupported_reason))

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        raise Refused(str(self.unsupported_reason))

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        raise Refused(str(self.unsupported_reason))


class ArqQueue(UnjudgedQueue):
    """A queue's name is the key of its sorted set, which has the running and delayed jobs too."""

    system_name = display_name = "arq"
    usual_prefix = ""

    @property
    def pending_key(self) -> bytes:
        return encode_name(self.queue_name)

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        """A queue is found by its worker's health check, or by a name that starts like arq's."""
        health_keys = page.keys_ending_with(_ARQ_HEALTH_KEY)
        reports = await server.probe([("GETRANGE", key, 0, 100) for key in health_keys])
        names = [
            key.removesuffix(_ARQ_HEALTH_KEY)
            for key, report in zip(health_keys, reports, strict=True)
            if report and b" j_complete=" in report
        ]
        keys = page.keys_starting_with(b"arq:queue")
        sizes = await server.probe([("ZCARD", key) for key in keys])
        names += [key for key, size in zip(keys, sizes, strict=True) if size]
        return [DetectedQueue(cls.usual_prefix, decode_name(name)) for name in names if name]


class HueyQueue(UnjudgedQueue):
    system_name = usual_prefix = "huey"
    display_name = "Huey"

    @property
    def pending_key(self) -> bytes:
        return encode_name(f"huey.redis.{self.queue_name}")

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        matches = map(_match_huey_key, page.keys_starting_with(b"huey."))
        return [DetectedQueue(cls.usual_prefix, match[1].decode()) for match in matches if match]


class ResqueQueue(UnjudgedQueue):
    """Resque names its lists as Sidekiq does, but its jobs have no `jid`."""

    system_name = usual_prefix = "resque"
    display_name = "Resque"

    @property
    def pending_key(self) -> bytes:
        return encode_name(f"{self.prefix}:queue:{self.queue_name}")

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        keys = page.lists.keys_containing(b":queue:")
        matches = [match for match in map(_match_resque_key, keys) if match]
        first_jobs = await server.probe([("LINDEX", match.string, 0) for match in matches])
        detected = [
            DetectedQueue(decode_name(match[1]), decode_name(match[2]))
            for match, job in zip(matches, map(json_text.parse_object, first_jobs), strict=True)
            if {"class", "args"} <= job.keys() and "jid" not in job
        ]
        if _RESQUE_QUEUES in page.keys_ending_with(_RESQUE_QUEUES):
            names = await server.probe_set(_RESQUE_QUEUES)
            detected += [DetectedQueue(cls.usual_prefix, decode_name(n)) for n in names if n]
        return detected
