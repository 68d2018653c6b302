"""Utopia behind the `ForeignQueue` interface. `move.py` and `move_envelopes.py` run its scripts.

`UtopiaQueue` serves `qctl survey` and `qctl rescue utopia`. Its subclass `StreamingUtopiaQueue`
serves `qctl utopia reclaim` and `qctl utopia retry`.
"""

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple, Self

from qctl.connection.scan import KeyPage
from qctl.connection.store import Store, decode_text
from qctl.foreign.qctl_queues import NamespacedQueue
from qctl.foreign.records import (
    DetectedQueue,
    ForeignJob,
    KeySample,
    QueueCounts,
    Remark,
    RescueOptions,
    StoredJob,
    Verdict,
)
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import ForeignServer, chunks_of
from qctl.foreign.system import DEFAULT_STUCK_AGE, ForeignQueue
from qctl.foreign.utopia import bodies, detect, listing, move_envelopes, sightings, state
from qctl.foreign.utopia.move import Mover
from qctl.foreign.utopia.state import PhpJob
from qctl.format import checks, envelope
from qctl.storage.complete_walk import CompleteWalk
from qctl.storage.filters import MATCH_ALL
from qctl.storage.policy import read_policy

# Finds `ready_at` at the end of an envelope, as lua/lib/format/ready_at.lua does.
_find_ready_at = re.compile(rb',"ready_at":([0-9]+)[\w":,\s]*}\s*$').search
_READY_AT_SEARCH_BYTES = 128


class _Handle(NamedTuple):
    list_name: str  # "processing", "failed", "dead" or "reserved"
    item: Any  # an `Entry` if the job is reserved, and otherwise a `PhpJob`


class UtopiaQueue(NamespacedQueue, ForeignQueue):
    system_name = "utopia"
    usual_prefix = state.NAMESPACES[0]
    default_older_than = DEFAULT_STUCK_AGE
    stuck_evidence = (
        "in a reservation that has run out, or in processing with no heartbeat. Up to version 1.4, "
        "a running job has no heartbeat either"
    )
    risk = (
        "Up to version 1.4, a live worker looks the same as a dead one: if a worker is still "
        "running one of these jobs, that job runs twice. Ages count from when a rescue first saw "
        "a job."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._job_keys = KeySample()
        self._movers: dict[str, Mover] = {}  # by list name
        self._identities: set[str] = set()  # of the queue's jobs, for a restore

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        return await detect.detect_queues(
            server, page.keys_containing(*detect.KEY_FRAGMENTS), state.NAMESPACES
        )

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """qctl's pending list has the same name, so skip a queue that only qctl has used."""
        queue = cls(server, prefix, name)
        queue._job_keys = keys
        _, *qctl_keys = queue.store.keys.all  # all but the pending list
        is_utopia_queue = (
            keys.count
            or await state.is_shared(queue.store)
            or not await server.ask("EXISTS", *qctl_keys)
            or (await state.read_counts(queue.store, server)).total
        )
        return [queue] if is_utopia_queue else []

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        counts = await state.read_counts(self.store, self.server, self._job_keys)
        pending, oldest_envelope, qctl_workers = await self.server.ask_many(
            [
                ("LLEN", self.store.keys.pending),
                ("LINDEX", self.store.keys.pending, -1),
                ("ZCOUNT", self.store.keys.part("workers"), f"({self.server.now_ms}", "+inf"),
            ]
        )
        is_order_at_risk = counts.stuck and state.is_ordered(self.queue_name)
        return QueueCounts(
            pending,
            failed=counts.failed + counts.dead,
            oldest_pending_ms=_ready_time(oldest_envelope or b""),
            is_served=bool(counts.processing or qctl_workers),
            remarks=(Remark("order", state.ORDER_ADVICE),) if is_order_at_risk else (),
            utopia=counts,
        )

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if options.failed:
            async for jobs in self._failed_pages(options):
                yield jobs
            return
        async for jobs in self._processing_pages(options):
            yield jobs
        if options.purpose == "rescue" and not options.ids:
            await sightings.forget_unseen(self.store, self.server.now_ms)
        async for jobs in self._reserved_pages(options):
            yield jobs

    async def _processing_pages(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        jobs = await self._read_whole_list("processing", options)
        if jobs:  # a job that has just finished has no heartbeat either
            unfinished = await state.read_pids(self.store, "processing")
            jobs = [job for job in jobs if job.handle.item.pid in unfinished]
        yield jobs if options.purpose == "survey" else await self._with_ages(jobs, options)

    async def _failed_pages(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        """If a failed pid is still in processing, its worker is midway through rejecting it."""
        processing = await state.read_pids(self.store, "processing")
        for list_name in options.failed_lists:
            yield [
                job._replace(verdict="live") if job.handle.item.pid in processing else job
                for job in await self._read_whole_list(list_name, options)
            ]

    async def _reserved_pages(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        async for entries in listing.pages(self.store, "reserved", MATCH_ALL):
            jobs = (
                ForeignJob(
                    entry.message.id or "",
                    verdict="live" if entry.handle.ms_left > 0 else "stuck",
                    handle=_Handle("reserved", entry),
                    live_for_ms=entry.handle.ms_left,
                )
                for entry in entries
            )
            yield [job for job in jobs if options.includes(job.id)]

    async def _unprobed_pages(
        self, list_name: str, options: RescueOptions, page_size: int = state.PIDS_PER_READ
    ) -> AsyncIterator[list[ForeignJob]]:
        """Every job is "stuck" until `_probe` has read its heartbeat."""
        async for page in state.list_pages(self.store, list_name, page_size):
            yield [
                ForeignJob(job_id, "stuck", _Handle(list_name, php_job))
                for php_job in page
                if options.includes(job_id := decode_text(php_job.pid))
            ]

    async def _read_whole_list(self, list_name: str, options: RescueOptions) -> list[ForeignJob]:
        pages = self._unprobed_pages(list_name, options)
        return [job async for page in pages for job in await self._probe(page)]

    async def _probe(self, jobs: list[ForeignJob]) -> list[ForeignJob]:
        """Complete jobs from `_unprobed_pages` with their heartbeats and sizes."""
        probed = await state.probe_jobs(self.store, [job.handle.item for job in jobs])
        return [_with_probe(job, php_job) for job, php_job in zip(jobs, probed, strict=True)]

    async def _with_ages(self, jobs: list[ForeignJob], options: RescueOptions) -> list[ForeignJob]:
        pids = [job.handle.item.pid for job in jobs]
        ages = await sightings.read_ages(self.store, pids, record=options.purpose == "rescue")
        now_ms = self.server.now_ms
        return [job._replace(since_ms=now_ms - age) for job, age in zip(jobs, ages, strict=True)]

    def judge(self, job: ForeignJob, options: RescueOptions) -> Verdict:
        """A reservation has a deadline of its own, so `older_than` does not apply to it."""
        return job.verdict if is_reserved(job) else super().judge(job, options)

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        envelopes: list[bytes | None] = []
        for are_reserved, group in groupby(jobs, is_reserved):
            items = [job.handle.item for job in group]
            if are_reserved:
                envelopes += (entry.envelope for entry in items)
            else:
                envelopes += await state.read_bodies(self.store, items)
        return [self.parse_stored(data) for data in envelopes]

    def requeues_at_front(self, options: RescueOptions) -> bool:
        if options.front is not None:
            return options.front
        return not options.failed or bool(state.is_ordered(self.queue_name))

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        """In a dry run, this only predicts the outcomes. Reserved jobs always go to the front."""
        for chunk in _script_chunks(jobs):
            items = [job.handle.item for job in chunk]
            if not is_reserved(chunk[0]):
                mover = await self._mover_for(chunk[0].handle.list_name, options)
                outcomes = await mover.move(items)
            elif options.purpose == "dry run":
                outcomes = ["requeued"] * len(chunk)
            else:
                outcomes = await move_envelopes.move(self.store, items, "requeued")
            for job, outcome in zip(chunk, outcomes, strict=True):
                counts.count(job.id, outcome)

    async def read_known_ids(self) -> set[str]:
        """Reads every envelope, because a requeued job has a new pid. See `bodies.identities`."""
        async for entries in CompleteWalk(self.store).pages(fetch_missed=False):
            self._remember(entry.envelope for entry in entries)
        async for entries in listing.pages(self.store, "reserved", MATCH_ALL):
            self._remember(entry.envelope for entry in entries)
        for list_name in state.LISTS:
            async for jobs in state.list_pages(self.store, list_name, checks.CHUNK_COUNT):
                self._remember(filter(None, await state.read_bodies(self.store, jobs)))
        return set(self._identities)

    def _remember(self, envelopes: Iterable[bytes]) -> None:
        self._identities.update(each for body in envelopes for each in bodies.identities(body))

    async def restore_chunk(self, jobs: Sequence[SavedJob], progress_key: bytes) -> list[str]:
        def is_known(job: SavedJob) -> bool:
            identities = bodies.identities(job.fields[b"envelope"])
            return job.is_known or not self._identities.isdisjoint(identities)

        checked = [job._replace(is_known=is_known(job)) for job in jobs]
        return await super().restore_chunk(checked, progress_key)

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        return RestorePlan([("LPUSH", self.pending_key, job.fields[b"envelope"])])

    async def _mover_for(self, list_name: str, options: RescueOptions) -> Mover:
        """All chunks of a list share one `Mover`, because it tracks what was already removed."""
        if list_name not in self._movers:
            max_attempts = None if options.failed else (await read_policy(self.store)).max_attempts
            self._movers[list_name] = Mover(
                self.store,
                list_name,
                dry_run=options.purpose == "dry run",
                front=self.requeues_at_front(options),
                max_attempts=max_attempts,
            )
        return self._movers[list_name]


class StreamingUtopiaQueue(UtopiaQueue):
    """Reads a list one page at a time, so that only the selected jobs stay in memory.

    A job's heartbeat is read last, and only if the job could be selected. So a young job with a
    heartbeat counts as `too_young`, and the pages past the limit count as `remaining`, where
    `UtopiaQueue` would count `live`.
    """

    @classmethod
    def from_store(cls, store: Store) -> Self:
        """Build the queue without a scan."""
        return cls(ForeignServer(store.transport), store.namespace, store.name)

    async def _processing_pages(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        # This reads the queue's policy, so an unreadable policy fails before anything is written.
        await self._mover_for("processing", options)
        self.server.now_ms = await self.store.now_ms()
        async for jobs in self._unprobed_pages("processing", options, checks.CHUNK_COUNT):
            yield await self._with_ages(jobs, options)

    async def _failed_pages(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        """A failed pid that is still in processing counts as `skipped` here, not as `live`."""
        processing = await state.read_pids(self.store, "processing")
        obstacle = "its worker is still rejecting it"
        for list_name in options.failed_lists:
            async for jobs in self._unprobed_pages(list_name, options):
                yield [
                    job._replace(obstacle=obstacle) if job.handle.item.pid in processing else job
                    for job in jobs
                ]

    async def check_candidates(
        self, jobs: list[ForeignJob], options: RescueOptions
    ) -> list[ForeignJob]:
        candidates = []
        others = []
        for job in jobs:
            if is_reserved(job) or job.obstacle or self.judge(job, options) != "stuck":
                others.append(job)
            else:
                candidates.append(job)
        return others + await self._probe(candidates)

    def split_into_chunks(self, jobs: Sequence[ForeignJob]) -> Iterator[list[ForeignJob]]:
        """Each chunk is one script, so progress is reported after every script."""
        return _script_chunks(jobs)


def is_reserved(job: ForeignJob) -> bool:
    return bool(job.handle.list_name == "reserved")


def _with_probe(job: ForeignJob, probed: PhpJob) -> ForeignJob:
    return job._replace(
        verdict="live" if probed.heartbeat_ms else "stuck",
        handle=_Handle(job.handle.list_name, probed),
        obstacle="its jobs key is not a string" if probed.has_wrong_type else None,
        size=probed.size,
        expected_outcome="requeued" if probed.size else "missing",
        live_for_ms=probed.heartbeat_ms,
    )


def _script_chunks(jobs: Sequence[ForeignJob]) -> Iterator[list[ForeignJob]]:
    """Split jobs so that each chunk is from one short stretch of one Redis list."""

    def starts_new_chunk(first: ForeignJob, job: ForeignJob) -> bool:
        if first.handle.list_name != job.handle.list_name:
            return True
        if is_reserved(job):
            return move_envelopes.are_in_different_lists(first.handle.item, job.handle.item)
        return state.are_far_apart(first.handle.item, job.handle.item)

    return chunks_of(jobs, starts_new_chunk, size_of=lambda job: job.handle.item.size)


def _ready_time(data: bytes) -> float | None:
    """When a pending envelope became ready to run, in ms, or None if that is unknown."""
    with suppress(envelope.UnreadableEnvelope):
        ready_at = _find_ready_at(data[-_READY_AT_SEARCH_BYTES:])
        seconds = int(ready_at[1]) if ready_at else bodies.parse_header(data).timestamp
        return 1000 * seconds or None
    return None
