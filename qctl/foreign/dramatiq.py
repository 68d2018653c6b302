"""Dramatiq.

A queue is a list of ids and a hash of messages. Delayed messages have a list and a hash of their
own, whose names end in `.DQ`. A worker adds the ids that it fetches to its own set of acks, and
every command of a worker is a heartbeat. A message is stuck if its worker's heartbeat has stopped.

`DramatiqQueue.move_chunk` runs lua/foreign/dramatiq.lua.
"""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from math import inf
from typing import Any, NamedTuple, Self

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
    Verdict,
)
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.restore import RestorePlan, SavedJob
from qctl.foreign.server import ForeignServer, decode_name, encode_name, pages_of, pairs_to_dict
from qctl.foreign.system import ForeignQueue, count_outcomes, oldest_first

# What follows the queue's name in the keys of its three parts.
_READY, _DELAYED, _DEAD = b"", b".DQ", b".XQ"
_HEARTBEATS = b":__heartbeats__"
_HEARTBEAT_TIMEOUT_MS = 60_000  # Dramatiq's default
_DELAYED_SAMPLE = 1000  # how many delayed messages a survey reads to find an overdue message
_MESSAGES_PER_READ = 200
_MIN_DELAYED_PREFETCH = 1000  # a worker fetches up to this many delayed messages for each thread
_MAY_BE_FULL = (
    "its worker may be alive, because a worker that can fetch no more sends no heartbeat. "
    "If the worker is dead, name the message with --id"
)
_match_hash_key = re.compile(
    rb"(?P<namespace>.*):(?P<name>[^:]+?)(?:\.DQ|\.XQ)?\.msgs", re.DOTALL
).fullmatch


class _Handle(NamedTuple):
    part: bytes
    stored_id: bytes  # the field in the hash. Unlike a message's own id, it is new on each retry
    worker: bytes = b""  # empty for a dead letter


class DramatiqQueue(ForeignQueue):
    system_name = "dramatiq"
    usual_prefix = "dramatiq"
    max_sampled_keys = inf  # `load` needs a key of every queue
    poll_seconds = 1.5
    stuck_evidence = "their worker has sent no heartbeat for over a minute"
    risk = "If a worker is only frozen or cut off, its messages run twice."

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self._heartbeats_key = encode_name(prefix) + _HEARTBEATS
        self.require_one_slot(self._heartbeats_key, self.pending_key, self._hash_key(_READY))

    @property
    def pending_key(self) -> bytes:
        return encode_name(f"{self.prefix}:{self.queue_name}")

    def _hash_key(self, part: bytes) -> bytes:
        return self.pending_key + part + b".msgs"

    def _acks_key(self, worker: bytes, part: bytes) -> bytes:
        namespace, name = encode_name(self.prefix), encode_name(self.queue_name)
        return b"%s:__acks__.%s.%s%s" % (namespace, worker, name, part)

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        """Detects only namespaces. `load` then takes the names of the queues from the keys."""
        candidates = []
        for key in page.keys_ending_with(b".msgs", _HEARTBEATS):
            if key.endswith(_HEARTBEATS):
                candidates.append((key.removesuffix(_HEARTBEATS), key))
            elif match := _match_hash_key(key):
                candidates.append((match["namespace"], key))
        sizes = await server.probe([("ZCARD", prefix + _HEARTBEATS) for prefix, _ in candidates])
        return [
            DetectedQueue(decode_name(prefix), "", key)
            for (prefix, key), size in zip(candidates, sizes, strict=True)
            if size
        ]

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """An empty queue has no key. If all are empty, Dramatiq's default queue stands for them."""
        names = {decode_name(match["name"]) for match in map(_match_hash_key, keys.keys) if match}
        return [cls(server, prefix, each) for each in names or ["default"]]

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        jobs = await (self._read_dead_letters() if options.failed else self._read_fetched(options))
        for page in pages_of(jobs, _MESSAGES_PER_READ):
            messages = await self._read_messages(page)
            described = map(_with_message, page, messages)
            yield [job for job in described if options.includes(job.id)]

    async def _read_dead_letters(self) -> list[ForeignJob]:
        failed_at = await self.server.read_sorted_set(self.pending_key + _DEAD)
        return [
            ForeignJob(decode_name(stored_id), "stuck", _Handle(_DEAD, stored_id), since_ms)
            for stored_id, since_ms in failed_at.items()
        ]

    async def _read_fetched(self, options: RescueOptions) -> list[ForeignJob]:
        """The time of a fetch is not stored, so a stuck message's age is that of the heartbeat."""
        heartbeats = await self.server.read_sorted_set(self._heartbeats_key)
        ms_left = {
            worker: beat_ms + _HEARTBEAT_TIMEOUT_MS - self.server.now_ms
            for worker, beat_ms in heartbeats.items()
        }
        # A live worker keeps delayed messages until they are due, so those are not in flight.
        sets = [(worker, _READY) for worker in heartbeats]
        sets += [(worker, _DELAYED) for worker in heartbeats if ms_left[worker] <= 0]
        replies = await self.server.ask_many([("SMEMBERS", self._acks_key(*each)) for each in sets])
        ids_by_set = dict(zip(sets, replies, strict=True))
        jobs = []
        for (worker, part), stored_ids in ids_by_set.items():
            is_live = ms_left[worker] > 0
            verdict: Verdict = "live" if is_live else "stuck"
            has_all_delayed = len(ids_by_set.get((worker, _DELAYED), ())) >= _MIN_DELAYED_PREFETCH
            if has_all_delayed and ids_by_set[worker, _READY] and not options.ids:
                verdict = "doubtful"
            jobs += [
                ForeignJob(
                    decode_name(stored_id),
                    verdict,
                    _Handle(part, stored_id, worker),
                    since_ms=None if is_live else heartbeats[worker],
                    owner=decode_name(worker),
                    obstacle=_MAY_BE_FULL if verdict == "doubtful" else None,
                    live_for_ms=max(0, ms_left[worker]),
                )
                for stored_id in sorted(stored_ids)
            ]
        return oldest_first(jobs)

    async def _read_messages(self, jobs: Sequence[ForeignJob]) -> list[bytes | None]:
        handles = (job.handle for job in jobs)
        return await self.server.ask_many(
            [("HGET", self._hash_key(handle.part), handle.stored_id) for handle in handles]
        )

    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        pending, next_id, delayed, failed, (_, delayed_sample) = await self.server.ask_many(
            [
                ("LLEN", self.pending_key),
                ("LINDEX", self.pending_key, 0),
                ("HLEN", self._hash_key(_DELAYED)),
                ("ZCARD", self.pending_key + _DEAD),
                # A live worker's messages count too: after an outage, the worker forgets them.
                ("HSCAN", self._hash_key(_DELAYED), 0, "COUNT", _DELAYED_SAMPLE),
            ]
        )
        next_message = next_id and await self.server.ask("HGET", self._hash_key(_READY), next_id)
        delayed_messages = pairs_to_dict(delayed_sample).values()
        etas = (json_text.as_number(_options_of(each).get("eta")) for each in delayed_messages)
        return QueueCounts(
            pending,
            delayed,
            failed,
            oldest_pending_ms=_ready_time(next_message),
            oldest_due_ms=min(
                (eta for eta in etas if eta and eta < self.server.now_ms), default=None
            ),
            next_jobs=frozenset([next_id]),
        )

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        return [
            StoredJob({job.handle.stored_id: message}, message) if message else StoredJob({}, None)
            for job, message in zip(jobs, await self._read_messages(jobs), strict=True)
        ]

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        options = map(_options_of, await self._read_messages(jobs))
        tracebacks = (json_text.as_text(each.get("traceback")) or "" for each in options)
        return [traceback.strip().rpartition("\n")[2] or None for traceback in tracebacks]

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        keys = [self._heartbeats_key, self.pending_key + _DEAD, self._hash_key(_DEAD)]
        arguments: list[Argument] = [int(options.failed), _HEARTBEAT_TIMEOUT_MS]
        for job in jobs:
            part, stored_id, worker = job.handle
            target = _READY if options.failed else part
            keys += (
                self.pending_key + target,
                self._hash_key(target),
                self._acks_key(worker, target),
            )
            arguments += (stored_id, worker)
        outcomes = await self.server.run_script("dramatiq", keys, *arguments, durable=True)
        count_outcomes(counts, jobs, outcomes)

    async def read_known_ids(self) -> set[str]:
        ids = set()
        for part in (_DELAYED, _READY, _DEAD):
            async for page in self.server.scan_key("HSCAN", self._hash_key(part)):
                ids |= {_message_id(*item) for item in pairs_to_dict(page).items()}
        return ids

    def plan_restore(self, job: SavedJob) -> RestorePlan:
        ((stored_id, message),) = job.fields.items()
        part = _DELAYED if "eta" in _options_of(message) else _READY
        return RestorePlan(
            [
                ("HSET", self._hash_key(part), stored_id, message),
                ("RPUSH", self.pending_key + part, stored_id),
                # `detect` needs this key. Dramatiq's own maintenance removes the member.
                ("ZADD", self._heartbeats_key, 0, "qctl-import"),
            ]
        )


def _message_id(stored_id: bytes, message: bytes | None) -> str:
    """A message that is not JSON, such as a pickle, goes by its field in the hash."""
    members = json_text.parse_object(message)
    return json_text.as_text(members.get("message_id")) or decode_name(stored_id)


def _with_message(job: ForeignJob, message: bytes | None) -> ForeignJob:
    return job._replace(
        id=_message_id(job.handle.stored_id, message),
        task=json_text.as_text(json_text.parse_object(message).get("actor_name")),
        size=len(message or b""),
        expected_outcome="requeued" if message else "missing",
    )


def _options_of(message: bytes | None) -> dict[str, Any]:
    return json_text.as_object(json_text.parse_object(message).get("options"))


def _ready_time(message: bytes | None) -> float | None:
    """When a message was sent or last failed, in ms. The end of a delay is not stored."""
    sent_ms = json_text.parse_object(message).get("message_timestamp")
    return json_text.as_number(_options_of(message).get("requeue_timestamp") or sent_ms)
