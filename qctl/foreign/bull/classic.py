"""Classic Bull, version 4. `BullQueue.move_chunk` runs lua/foreign/bull.lua."""

from collections.abc import Iterable, Sequence
from typing import Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.foreign.bull import detect
from qctl.foreign.bull.base import BullFamilyQueue, JobFields, JobFilter
from qctl.foreign.records import DetectedQueue, ForeignJob, KeySample, RescueOptions
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.server import SECOND_LOOK_SECONDS, ForeignServer, encode_name
from qctl.foreign.system import count_outcomes

STALL_CHECK_SECONDS = 30.0  # for how long Bull itself lets an active job lack a lock

# The first KEYS of bull.lua.
_SCRIPT_PARTS = ("wait", "paused", "meta-paused", "active", "failed", "stalled")


class BullQueue(BullFamilyQueue):
    system_name = "bull"
    risk = (
        f"{BullFamilyQueue.risk} If this queue is n8n's, note that n8n keeps the state of an "
        "execution in its own database, which a rescue does not change."
    )

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        return await detect.detect_queues(server, page, bullmq=False)

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        queue = cls(server, prefix, name)
        queue._is_paused = bool(await server.ask("EXISTS", queue._key("meta-paused")))
        return [queue]

    async def _confirm_stuck(
        self, unlocked: list[ForeignJob], still_unlocked: JobFilter, options: RescueOptions
    ) -> list[ForeignJob]:
        """A worker makes a job active first, and locks the job once its event loop is free.

        That worker would run the job even after a rescue. So a rescue waits as long as Bull does,
        unless the job has certainly had its lock.
        """
        stuck = await self.server.look_again(unlocked, still_unlocked, SECOND_LOOK_SECONDS)
        if options.purpose != "rescue":
            return stuck
        certain = [job for job in stuck if _has_been_locked(job.handle.fields)]
        uncertain = [job for job in stuck if not _has_been_locked(job.handle.fields)]
        return certain + await self.server.look_again(
            uncertain, still_unlocked, STALL_CHECK_SECONDS
        )

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [self._key(part) for part in _SCRIPT_PARTS]
        arguments: list[Argument] = [int(options.failed)]
        for job in jobs:
            keys += (self._key(job.id), self._key(f"{job.id}:lock"))
            arguments += (encode_name(job.id), job.handle.fields.processedOn or b"")
        outcomes = await self.server.run_script("bull", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)


def _has_been_locked(fields: JobFields) -> bool:
    """`processedOn` is set along with the lock, but may be left from an earlier run of the job."""
    has_run_before = fields.stalledCounter or fields.attemptsMade not in (None, b"0")
    return not fields.timestamp or bool(fields.processedOn and not has_run_before)
