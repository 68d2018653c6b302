"""Celery, whose Redis keys are those of its transport library, kombu.

A queue is one list for each priority step. When a worker takes a task, the message moves to the
hash `unacked`, under a delivery tag, and the time goes in the sorted set `unacked_index`. All
queues share those two keys. No owner and no deadline is stored, so only age shows a stuck task.

`CeleryQueue.move_chunk` runs lua/foreign/celery.lua, which moves messages back to their list.
"""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import chain
from math import inf
from typing import NamedTuple, Self

from qctl.connection.links import Argument
from qctl.connection.scan import KeyPage
from qctl.foreign import kombu
from qctl.foreign.kombu import Binding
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
from qctl.foreign.server import ForeignServer, decode_name, digest_of, encode_name, pairs_to_dict
from qctl.foreign.server_info import has_no_pattern_subscriber
from qctl.foreign.system import DEFAULT_STUCK_AGE, ForeignQueue, count_outcomes, oldest_first

_BINDING_KEY = b"_kombu.binding."  # followed by the name of an exchange
_DEFAULT_QUEUE = b"celery"
_DEFAULT_PRIORITY_STEPS = {0, 3, 6, 9}
_FIRST_NONZERO_STEP = 3
_UNKNOWN_QUEUE = "(unknown)"  # a survey lists tasks under this name if their queue is unknown
_UNACKED_PER_READ = 200
# Matches the exchanges and queues of Celery's events and remote control, which carry no tasks.
_is_control_name = re.compile(r"celeryev(\..*)?|.*\.pidbox", re.DOTALL).fullmatch


class _Handle(NamedTuple):
    tag: bytes  # the field in `unacked`
    score: bytes  # the delivery time in `unacked_index`, as stored. Empty if it is missing
    digest: str  # of the entry in `unacked`, so that the script can detect a change
    priority: int


class CeleryQueue(ForeignQueue):
    system_name = "celery"
    usual_prefix = ""
    judges_by_age = True
    default_older_than = DEFAULT_STUCK_AGE
    max_sampled_keys = inf  # `load` needs every binding key
    no_failed_jobs = "Celery keeps no failed tasks in its broker"
    stuck_evidence = (
        "taken, and not acked for over {age}. Celery stores no owner, so qctl goes by age"
    )
    risk = (
        "qctl cannot stop a live Celery worker. If a worker is still running one of these tasks, "
        "or has prefetched it, that task runs twice."
    )

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        # There can be several, because old bindings stay when the separator is reconfigured.
        self._separators = [kombu.DEFAULT_SEPARATOR]
        # Read by `load`, once for all queues of the prefix.
        self._unacked_jobs: list[ForeignJob] = []
        self._unacked_key = encode_name(f"{prefix}unacked")
        self._index_key = self._unacked_key + b"_index"
        self._has_no_worker = False
        self.require_one_slot(self._unacked_key, self._index_key, self.pending_key)

    @property
    def pending_key(self) -> bytes:
        """The list of priority 0."""
        return encode_name(self.prefix + self.queue_name)

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        """Detects only prefixes. `load` then finds the names of each prefix's queues."""
        detected = []
        binding_keys = page.keys_containing(_BINDING_KEY)
        members = await server.probe([("SRANDMEMBER", key) for key in binding_keys])
        for key, member in zip(binding_keys, members, strict=True):
            if member and kombu.parse_binding(member):
                prefix, _, _ = key.partition(_BINDING_KEY)
                detected.append(DetectedQueue(decode_name(prefix), name="", key=key))

        unacked_keys = page.keys_ending_with(b"unacked")
        samples = await server.probe([("HRANDFIELD", key, 3, "WITHVALUES") for key in unacked_keys])
        for key, sample in zip(unacked_keys, samples, strict=True):
            if sample and any(
                kombu.parse_delivery(entry) for entry in pairs_to_dict(sample).values()
            ):
                detected.append(DetectedQueue(decode_name(key.removesuffix(b"unacked")), name=""))

        if _DEFAULT_QUEUE in page.keys:  # its binding may have been evicted
            (oldest,) = await server.probe([("LINDEX", _DEFAULT_QUEUE, -1)])
            if kombu.is_message(oldest):
                detected.append(DetectedQueue(prefix="", name="", key=_DEFAULT_QUEUE))
        return detected

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """Build every queue of the prefix that has a binding or an unacked task."""
        bindings = await _read_bindings(server, keys.keys - {_DEFAULT_QUEUE})
        unacked = await _read_unacked(server, encode_name(f"{prefix}unacked"), bindings)
        separators: defaultdict[str, set[str]] = defaultdict(set)  # by queue name
        for exchange, exchange_bindings in bindings.items():
            if not _is_control_name(exchange):
                for binding in exchange_bindings:
                    separators[binding.queue].add(binding.separator)
        queue_names = {*unacked, *separators}
        if _DEFAULT_QUEUE in keys.keys:
            queue_names.add(decode_name(_DEFAULT_QUEUE))

        queues = [cls(server, prefix, each) for each in queue_names if not _is_control_name(each)]
        # Unless remote control is off, every worker subscribes to a pattern for its commands.
        uses_remote_control = any(exchange.endswith(".pidbox") for exchange in bindings)
        has_no_worker = uses_remote_control and await has_no_pattern_subscriber(server.transport)
        for queue in queues:
            queue._has_no_worker = has_no_worker
            queue._unacked_jobs = oldest_first(unacked.get(queue.queue_name, ()))
            queue._separators = sorted(separators[queue.queue_name]) or queue._separators
            if prefix and not bindings:  # the "prefix" may only be part of a custom `unacked_key`
                queue.unsupported_reason = (
                    "no binding has its prefix, so the key of its list is unknown"
                )
        return queues

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        if not options.failed:
            yield [job for job in self._unacked_jobs if options.includes(job.id)]

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        scheduled = [job for job in self._unacked_jobs if job.verdict == "scheduled"]
        (pending,) = await self.server.ask_many([("LLEN", self.pending_key)])
        for separator in self._separators:
            pending += sum(await self._read_priority_lengths(separator))
        next_messages = await self.server.probe([("LINDEX", key, -1) for key in self._all_lists()])
        return QueueCounts(
            pending,
            delayed=len(scheduled),
            has_no_worker=self._has_no_worker,
            next_jobs=frozenset(next_messages),
        )

    def _all_lists(self) -> list[bytes]:
        return [self.pending_key, *chain.from_iterable(map(self._priority_keys, self._separators))]

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        return [
            StoredJob({job.handle.tag: entry}, kombu.parse_body(entry))
            if entry
            else StoredJob({}, None)
            for job, entry in zip(jobs, await self._read_entries(jobs), strict=True)
        ]

    async def describe_risk(self, options: RescueOptions) -> str:
        has_priority = any(job.handle.priority >= _FIRST_NONZERO_STEP for job in self._unacked_jobs)
        if not has_priority or await self._infer_priority_steps() != _DEFAULT_PRIORITY_STEPS:
            return self.risk
        return (
            f"{self.risk} If your priority_steps lack 3, 6 or 9, a task can land in a list that "
            "no worker reads."
        )

    def requeues_at_front(self, options: RescueOptions) -> bool:
        return True

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        priority_steps = await self._infer_priority_steps()
        arguments: list[Argument] = []
        for job, entry in zip(jobs, await self._read_entries(jobs), strict=True):
            tag, score, digest, priority = job.handle
            step = max(step for step in priority_steps if step <= priority)
            # The script answers "raced" for an empty message.
            message = kombu.mark_redelivered(entry) if entry and digest_of(entry) == digest else b""
            arguments += (tag, score, digest, step, message)
        priority_keys = self._priority_keys(self._separators[0])
        keys = [self._unacked_key, self._index_key, self.pending_key, *priority_keys]
        outcomes = await self.server.run_script("celery", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)

    async def read_known_ids(self) -> set[str]:
        """The lists are read first, because a task moves from there to `unacked`."""
        ids: set[str | None] = set()
        for key in self._all_lists():
            async for page in self.server.read_queue_list(key, "LPUSH"):
                ids.update(map(kombu.task_id_of, page))
        unacked = await _read_unacked(self.server, self._unacked_key, bindings={})
        ids.update(job.id for job in chain.from_iterable(unacked.values()))
        return set(filter(None, ids))

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        """The task goes to the list of priority 0, which every worker reads."""
        (entry,) = job.fields.values()
        return RestorePlan([("LPUSH", self.pending_key, kombu.mark_redelivered(entry))])

    async def _read_entries(self, jobs: Sequence[ForeignJob]) -> list[bytes | None]:
        tags = (job.handle.tag for job in jobs)
        return list(await self.server.ask("HMGET", self._unacked_key, *tags))

    def _priority_keys(self, separator: str) -> list[bytes]:
        """The keys of the lists for the priorities 1 to 9."""
        priorities = range(1, kombu.MAX_PRIORITY + 1)
        return [self.pending_key + encode_name(f"{separator}{priority}") for priority in priorities]

    async def _read_priority_lengths(self, separator: str) -> list[int]:
        """With a custom separator, an unrelated key can have such a name. It counts as empty."""
        lengths = await self.server.probe([("LLEN", key) for key in self._priority_keys(separator)])
        return [length or 0 for length in lengths]

    async def _infer_priority_steps(self) -> set[int]:
        """The priorities whose lists the workers can be assumed to read.

        Celery does not store its setting `priority_steps` in Redis.
        """
        separator, *other_separators = self._separators
        lengths = await self._read_priority_lengths(separator)
        in_use = {priority for priority, length in enumerate(lengths, 1) if length}
        if other_separators:
            return {0}
        if separator == kombu.DEFAULT_SEPARATOR and in_use <= _DEFAULT_PRIORITY_STEPS:
            return _DEFAULT_PRIORITY_STEPS
        return in_use | {0}


async def _read_bindings(server: ForeignServer, keys: Iterable[bytes]) -> dict[str, list[Binding]]:
    """The bindings in the sets `keys`, by exchange."""
    bindings = {}
    for key in keys:
        _, _, exchange = key.partition(_BINDING_KEY)
        parsed = (kombu.parse_binding(member) for member in await server.read_set(key))
        bindings[decode_name(exchange)] = [binding for binding in parsed if binding]
    return bindings


async def _read_unacked(
    server: ForeignServer, unacked_key: bytes, bindings: Mapping[str, list[Binding]]
) -> dict[str, list[ForeignJob]]:
    """Every unacked task, by queue name. Only the message itself shows a task's queue and eta."""
    # Each queue's jobs are stored by tag, because HSCAN may repeat a tag.
    by_queue: defaultdict[str, dict[bytes, ForeignJob]] = defaultdict(dict)
    async for page in server.scan_key("HSCAN", unacked_key, _UNACKED_PER_READ):
        entries = pairs_to_dict(page)
        scores = await server.ask("ZMSCORE", unacked_key + b"_index", *entries) if entries else []
        for (tag, entry), score in zip(entries.items(), scores, strict=True):
            if not score and not await server.ask("HEXISTS", unacked_key, tag):
                continue  # the task was acked after the HSCAN
            queue_names, job = _parse_task(tag, entry, score or b"", bindings, server.now_ms)
            for queue_name in queue_names:
                by_queue[queue_name][tag] = job
    return {queue_name: list(jobs.values()) for queue_name, jobs in by_queue.items()}


def _parse_task(
    tag: bytes, entry: bytes, score: bytes, bindings: Mapping[str, list[Binding]], now_ms: int
) -> tuple[list[str], ForeignJob]:
    """Returns the names of the queues that an entry of `unacked` is listed under, and its job."""
    delivery = kombu.parse_delivery(entry)
    taken_ms = 1000 * float(score) if score else None
    handle = _Handle(tag, score, digest_of(entry), delivery.priority if delivery else 0)
    if not delivery:
        job = ForeignJob(
            decode_name(tag), "doubtful", handle, taken_ms, obstacle="it is not a kombu message"
        )
        return [_UNKNOWN_QUEUE], job

    queue_names = kombu.route(delivery, bindings.get(delivery.exchange, ()))
    obstacle = delivery.doubt
    if len(queue_names) != 1:
        obstacle = f"its exchange routes it to {'several queues' if queue_names else 'no queue'}"
    verdict: Verdict = "stuck"  # if it is old enough, which `ForeignQueue.judge` decides
    if delivery.eta_ms > now_ms:
        verdict = "scheduled"
    elif delivery.doubt:
        verdict = "doubtful"
    job = ForeignJob(
        delivery.id or decode_name(tag),
        verdict,
        handle,
        since_ms=None if taken_ms is None else max(taken_ms, delivery.eta_ms),
        task=delivery.task,
        obstacle=obstacle,
        size=len(entry),
    )
    return [name or _UNKNOWN_QUEUE for name in queue_names or [delivery.routing_key]], job
