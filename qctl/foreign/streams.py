"""Redis Streams, where each consumer group of a stream counts as one queue.

A group stores which consumer received each unacked entry, and when. It does not store whether that
consumer is alive, so only idle time shows a stuck entry.

`StreamGroup.move_chunk` runs lua/foreign/streams.lua.
"""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.errors import InvalidInput, NotFound, Refused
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
from qctl.foreign.server import ForeignServer, decode_name, encode_name, pages_of, pairs_to_dict
from qctl.foreign.system import DEFAULT_STUCK_AGE, ForeignQueue, count_outcomes
from qctl.format import checks
from qctl.input.durations import format_exact
from qctl.text import format_count, format_list, shell_quote

_BODIES_PER_READ = 100
_RELEASED_IDLE_MS = -1  # the idle time of an entry that its consumer has released with XNACK
_CONSUMER_PLACEHOLDER = "CONSUMER"
_MAX_LISTED_CONSUMERS = 10
_SUGGESTED_CONSUMER_IDLE_SECONDS = 60  # a suggested --to must have been active within this time


class _Consumer(NamedTuple):
    name: str
    idle_ms: int
    pending: int  # how many entries it has received and not acked


class _Handle(NamedTuple):
    """An entry's state in XPENDING, so that the script can detect a change."""

    idle_ms: int = 0
    deliveries: int = 0


class StreamGroup(ForeignQueue):
    """With `drop_consumers`, the "jobs" are consumers, and their `handle` is None."""

    system_name = "streams"
    usual_prefix = ""
    judges_by_age = True
    default_older_than = DEFAULT_STUCK_AGE
    no_failed_jobs = "a stream keeps no failed entries"
    stuck_evidence = (
        "released with XNACK, or not acked for over {age}. qctl cannot tell whether a consumer is "
        "alive"
    )
    risk = (
        "If the old consumer is alive, it may still process these entries too. The new consumer "
        "gets them only if it reads its own pending entries, with XREADGROUP from 0: reading > "
        "never returns them."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._key = encode_name(queue_name)
        self._group_info: dict[bytes, Any] = {}  # from XINFO GROUPS
        self._consumers: list[_Consumer] = []  # most recently active first
        self._stuck_owners: set[str | None] = set()  # the consumers that have stuck entries

    @property
    def pending_key(self) -> bytes:
        return self._key

    def owns_list(self, key: bytes) -> bool:
        return False

    @property
    def _group_name(self) -> bytes:
        return bytes(self._group_info[b"name"])

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        replies = await server.probe([("XINFO", "GROUPS", key) for key in page.stream_keys])
        streams = zip(page.stream_keys, replies, strict=True)
        return [
            DetectedQueue(prefix="", name=decode_name(key)) for key, groups in streams if groups
        ]

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """Build one queue for each group of the stream."""
        (groups,) = await server.probe([("XINFO", "GROUPS", encode_name(name))])
        queues = []
        for group in groups or ():
            queue = cls(server, prefix, name)
            queue._group_info = pairs_to_dict(group)
            queue.group = decode_name(queue._group_name)
            rows = await server.ask("XINFO", "CONSUMERS", queue._key, queue._group_name)
            consumers = [
                _Consumer(decode_name(info[b"name"]), info[b"idle"], info[b"pending"])
                for info in map(pairs_to_dict, rows)
            ]
            queue._consumers = sorted(consumers, key=lambda consumer: consumer.idle_ms)
            queues.append(queue)
        return queues

    def _active_consumers(self, within_seconds: float) -> list[_Consumer]:
        return [each for each in self._consumers if each.idle_ms < 1000 * within_seconds]

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        after_last = b"(" + self._group_info[b"last-delivered-id"]
        (unread,) = await self.server.probe([("XRANGE", self._key, after_last, "+", "COUNT", 1)])
        oldest_pending = None
        if unread:
            entry_id, _ = unread[0]
            added_ms, _, _ = entry_id.partition(b"-")
            oldest_pending = float(added_ms)

        idle_seconds = max(options.older_than, DEFAULT_STUCK_AGE)
        unused = [c for c in self._consumers if not c.pending and c.idle_ms >= 1000 * idle_seconds]
        remarks = []
        if unused:
            subject = format_count(len(unused), "consumer")
            text = f"{subject} with no entry, idle for over {format_exact(idle_seconds)}"
            remarks.append(Remark("consumers", text, self.rescue_command("--drop-consumers")))
        return QueueCounts(
            pending=0 if unread == [] else self._group_info.get(b"lag"),
            workers=len(self._active_consumers(idle_seconds)),
            oldest_pending_ms=oldest_pending,
            remarks=tuple(remarks),
        )

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if options.drop_consumers:
            yield [
                self._consumer_job(consumer)
                for consumer in reversed(self._consumers)
                if not consumer.pending and options.includes(consumer.name)
            ]
            return
        if options.failed:
            return
        async for rows in self._pending_pages():
            entries = (self._entry_job(*row) for row in rows)
            jobs = [job for job in entries if options.includes(job.id)]
            stuck = [job for job in jobs if self.judge(job, options) == "stuck"]
            self._stuck_owners.update(job.owner for job in stuck)
            bodies = zip(stuck, await self.read_stored(stuck), strict=True)
            ids_without_body = {job.id for job, stored in bodies if not stored.fields}
            yield [_plan_entry(job, options, job.id in ids_without_body) for job in jobs]

    async def _pending_pages(self) -> AsyncIterator[list[Any]]:
        """XPENDING's IDLE filter is not used, because one call could then walk every entry."""
        remaining = self._group_info[b"pending"]
        start = b"-"
        while remaining > 0:
            rows = await self.server.ask(
                "XPENDING", self._key, self._group_name, start, "+", checks.CHUNK_COUNT
            )
            if not rows:
                return
            remaining -= len(rows)
            last_id, *_ = rows[-1]
            start = b"(" + last_id
            yield rows

    def _entry_job(
        self, entry_id: bytes, consumer: bytes, idle_ms: int, deliveries: int
    ) -> ForeignJob:
        return ForeignJob(
            decode_name(entry_id),
            verdict="stuck",
            handle=_Handle(idle_ms, deliveries),
            since_ms=None if idle_ms == _RELEASED_IDLE_MS else self.server.now_ms - idle_ms,
            owner=decode_name(consumer) or None,
        )

    def judge(self, job: ForeignJob, options: RescueOptions) -> Verdict:
        """A released entry has no consumer and no idle time, so it is stuck at any age."""
        return job.verdict if job.since_ms is None else super().judge(job, options)

    def _consumer_job(self, consumer: _Consumer) -> ForeignJob:
        last_active_ms = self.server.now_ms - consumer.idle_ms
        return ForeignJob(
            consumer.name, "stuck", since_ms=last_active_ms, expected_outcome="deleted"
        )

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        """The payload of an entry is its fields, as a JSON object."""
        if jobs and jobs[0].handle is None:  # consumers have no data
            return [StoredJob({}, None)] * len(jobs)
        stored: list[StoredJob] = []
        for page in pages_of(jobs, _BODIES_PER_READ):
            replies = await self.server.ask_many(
                [("XRANGE", self._key, job.id, job.id) for job in page]
            )
            stored += map(_parse_entry, replies)
        return stored

    def validate_options(self, options: RescueOptions) -> None:
        if options.failed:
            raise InvalidInput(self.no_failed_jobs)
        if [options.to is not None, options.ack_gone, options.drop_consumers].count(True) != 1:
            raise InvalidInput(
                "a stream can be rescued in three ways: choose one",
                "--to CONSUMER hands entries over, --ack-gone acks the entries whose bodies are "
                "gone, and --drop-consumers deletes the consumers that have no entries.",
            )
        if options.to is not None:
            self._require_consumer(options.to)

    def _require_consumer(self, name: str) -> None:
        """XCLAIM would create an unknown consumer, and nobody would read its entries."""
        names = [each.name for each in self._consumers if each.name != _CONSUMER_PLACEHOLDER]
        if encode_name(name) in map(encode_name, names):
            return
        hint = "Start the consumer first, or create it with XGROUP CREATECONSUMER."
        if names:
            hint = f"The group's consumers are: {format_list(names, _MAX_LISTED_CONSUMERS)}. {hint}"
        if name == _CONSUMER_PLACEHOLDER:
            raise InvalidInput(f"{name} is a placeholder for the name of a consumer", hint)
        raise NotFound(f"{self.title} has no consumer named {name}", hint)

    async def describe_risk(self, options: RescueOptions) -> str:
        if options.ack_gone:
            return (
                "The bodies of these entries are gone, so they cannot be run. After the ack, no "
                "record of them remains."
            )
        if options.to is None:
            return (
                "These consumers have no entries. A consumer that is alive is created again by "
                "its next read."
            )
        return self.risk

    def suggest_fix(self, obstacle: str | None, *flags: str) -> str:
        if obstacle:  # in a survey, the only obstacle is a missing body
            return self.rescue_command(*flags, "--ack-gone")
        active = self._active_consumers(_SUGGESTED_CONSUMER_IDLE_SECONDS)
        healthy = [consumer.name for consumer in active if consumer.name not in self._stuck_owners]
        return self.rescue_command(
            *flags, f"--to {shell_quote(healthy[0]) if healthy else _CONSUMER_PLACEHOLDER}"
        )

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        action = jobs[0].expected_outcome  # the same for every job of one rescue
        arguments: list[Argument] = [self._group_name, action, encode_name(options.to or "")]
        for job in jobs:
            idle_ms, deliveries = job.handle or _Handle()
            arguments += (encode_name(job.id), encode_name(job.owner or ""), idle_ms, deliveries)
        outcomes = await self.server.run_script("streams", [self._key], *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        """A stream cannot take back an old id, so the entry is added under a new id."""
        values: list[Argument] = ["*", *chain.from_iterable(job.fields.items())]
        return RestorePlan([("XADD", self._key, *values)])

    async def restore_chunk(self, jobs: Sequence[SavedJob], progress_key: bytes) -> list[str]:
        """A rescue leaves its entries in the stream. Only those deleted since are restored."""
        rows = await self.server.ask_many([("XRANGE", self._key, job.id, job.id) for job in jobs])
        (groups,) = await self.server.probe([("XINFO", "GROUPS", self._key)])
        group_names = {decode_name(pairs_to_dict(group)[b"name"]) for group in groups or ()}
        if not all(rows) and group_names - {self.group}:
            raise Refused(
                f"{self.queue_name} has other consumer groups, which would receive the restored "
                "entries a second time",
                "The backup has each entry's fields, for you to handle by hand.",
            )
        if not all(rows) and not group_names:  # a group that was created later would skip them
            group = encode_name(self.group or "")
            await self.server.write("XGROUP", "CREATE", self._key, group, "$", "MKSTREAM")
        jobs = [
            job._replace(is_known=job.is_known or bool(row))
            for job, row in zip(jobs, rows, strict=True)
        ]
        return await super().restore_chunk(jobs, progress_key)


def _parse_entry(xrange_reply: list[Any]) -> StoredJob:
    if not xrange_reply:
        return StoredJob({}, None)
    _, pairs = xrange_reply[0]
    fields = pairs_to_dict(pairs)
    as_text = {decode_name(name): decode_name(value) for name, value in fields.items()}
    return StoredJob(fields, json.dumps(as_text).encode())


def _plan_entry(job: ForeignJob, options: RescueOptions, is_body_gone: bool) -> ForeignJob:
    """Set the job's expected outcome and its obstacle, for `--ack-gone` or for `--to`."""
    if options.ack_gone:
        obstacle = None if is_body_gone else "its body is still there"
        return job._replace(obstacle=obstacle, expected_outcome="acked")
    if job.owner and job.owner == options.to:
        obstacle = "that consumer already owns it"
    else:
        obstacle = "its body was deleted or trimmed" if is_body_gone else None
    return job._replace(obstacle=obstacle, expected_outcome="handed")
