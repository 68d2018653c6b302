"""Reads the processes of one Sidekiq namespace, and the jobs that they have taken."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

from qctl.connection.transport import SingleKeyCommand
from qctl.foreign import json_text
from qctl.foreign.records import ForeignJob
from qctl.foreign.server import PTTL_NO_KEY, ForeignServer, decode_name, digest_of, pairs_to_dict
from qctl.foreign.sidekiq import detect, job_format
from qctl.foreign.sidekiq.job_format import Handle, namespaced

# Each heartbeat sets this time to live on the process's keys. So what is left of it shows how long
# the process has been silent, by the server's own clock. A heartbeat is due every 10 seconds.
HEARTBEAT_TTL_MS = 60_000
SILENT_TTL_MS = 30_000  # with no more than this left, the process counts as dead

_WORK_HASH_ENDINGS = (b":work", b":workers")  # the second up to version 6.4.1
_FETCHER_LOCK = b"reliable-fetcher-cleanup-lock"
_PRO_OBSTACLE = "it is in a list of Sidekiq Pro, which recovers the job when a process starts"


class RunningJobs:
    """`names` are the keys that the scan has found, without the namespace."""

    def __init__(self, server: ForeignServer, prefix: str, names: Collection[bytes]) -> None:
        self.by_queue = defaultdict[str, list[ForeignJob]](list)
        self.workers = Counter[str]()  # the live processes that fetch from each queue
        self.silent_hashes: list[bytes] = []  # the work hashes of the processes that look dead
        self._server = server
        self._prefix = prefix
        self._names = names

    def _key(self, name: bytes) -> bytes:
        return namespaced(self._prefix, name)

    async def read(self) -> None:
        """A process's work hash is ignored if a list has the same jobs, and has them exactly."""
        identities = await self._server.read_set(self._key(b"processes"))
        identities.update(match["identity"] for match in self._matches(detect.WORK_HASH))
        live_identities = await self._read_processes(sorted(identities))

        pro_lists = self._matches(detect.PRO_LIST)
        await self._read_lists(pro_lists, heartbeat_of=bytes, obstacle=_PRO_OBSTACLE)
        identities -= await self._server.read_set(self._key(b"super_processes"))
        identities -= {match["identity"] for match in pro_lists}

        working_lists = self._matches(detect.WORKING_LIST)
        await self._read_lists(working_lists, heartbeat_of=_fetcher_heartbeat, obstacle=None)
        uses_fetcher = (
            working_lists
            or any(name.startswith(detect.FETCHER_HEARTBEAT) for name in self._names)
            or await self._server.ask("EXISTS", self._key(_FETCHER_LOCK))
        )
        if not uses_fetcher:
            await self._read_work_hashes(sorted(identities), live_identities)
            self._mark_duplicates()

    def _mark_duplicates(self) -> None:
        """A process may have put a job back before it died, and a live process has taken it."""
        for jobs in self.by_queue.values():
            live_ids = {job.id for job in jobs if job.verdict == "live"}
            for index, job in enumerate(jobs):
                if job.verdict == "stuck" and job.handle.place == "hash" and job.id in live_ids:
                    jobs[index] = job._replace(expected_outcome="duplicate")

    def _matches(self, pattern: re.Pattern[bytes]) -> list[re.Match[bytes]]:
        return list(filter(None, map(pattern.fullmatch, self._names)))

    async def _read_pairs(
        self, pairs: Sequence[tuple[SingleKeyCommand, bytes]]
    ) -> list[tuple[Any, int]]:
        """For each pair, run the command, and right after it read the time to live of the key."""
        commands = [each for command, key in pairs for each in (command, ("PTTL", key))]
        replies = await self._server.ask_many(commands)
        return list(zip(replies[::2], replies[1::2], strict=True))

    async def _read_processes(self, identities: list[bytes]) -> set[bytes]:
        """Count the workers of each queue, and return the identities of the live processes."""
        keys = map(self._key, identities)
        rows = await self._read_pairs([(("HMGET", key, "info", "quiet"), key) for key in keys])
        live_identities = set()
        for identity, ((info, is_quiet), ttl_ms) in zip(identities, rows, strict=True):
            if ttl_ms > SILENT_TTL_MS:
                live_identities.add(identity)
                if is_quiet != b"true":  # a quiet process takes no new job
                    self.workers.update(_queue_names(json_text.parse_object(info)))
        return live_identities

    async def _read_work_hashes(self, identities: list[bytes], live_identities: set[bytes]) -> None:
        owners = {
            self._key(identity + ending): identity
            for identity in identities
            for ending in _WORK_HASH_ENDINGS
        }
        rows = await self._read_pairs([(("HGETALL", key), key) for key in owners])
        for (key, identity), (fields, ttl_ms) in zip(owners.items(), rows, strict=True):
            if ttl_ms == PTTL_NO_KEY:
                continue
            if 0 <= ttl_ms <= HEARTBEAT_TTL_MS:
                live_for_ms = max(0, ttl_ms - SILENT_TTL_MS)
            else:  # an earlier rescue has kept the hash, so its time to live shows nothing
                live_for_ms = SILENT_TTL_MS if identity in live_identities else 0
            if not live_for_ms:
                self.silent_hashes.append(key)
            for field, value in pairs_to_dict(fields).items():
                self._add_from_hash(key, field, value, identity, live_for_ms)

    def _add_from_hash(
        self, key: bytes, field: bytes, value: bytes, identity: bytes, live_for_ms: float
    ) -> None:
        record = json_text.parse_object(value)
        payload = _payload_of(value, record)
        job = job_format.build_job(
            Handle("hash", key, payload or value, field, digest_of(value)),
            "live" if live_for_ms else "stuck",
            since_ms=job_format.to_milliseconds(record.get("run_at")),
            owner=decode_name(identity),
            obstacle=None if job_format.is_job(payload) else job_format.NOT_A_JOB,
            live_for_ms=live_for_ms,
        )
        self.by_queue[json_text.as_text(record.get("queue")) or "default"].append(job)

    async def _read_lists(
        self,
        lists: list[re.Match[bytes]],
        heartbeat_of: Callable[[bytes], bytes],
        obstacle: str | None,
    ) -> None:
        """`heartbeat_of` gives the name of a process's heartbeat, from the process's identity."""
        heartbeat_keys = [self._key(heartbeat_of(match["identity"])) for match in lists]
        commands = (("LRANGE", self._key(match.string), 0, -1) for match in lists)
        rows = await self._read_pairs(list(zip(commands, heartbeat_keys, strict=True)))
        for match, heartbeat_key, (listed, ttl_ms) in zip(lists, heartbeat_keys, rows, strict=True):
            self.by_queue[decode_name(match["queue"])] += [
                job_format.build_job(
                    Handle("list", self._key(match.string), job, heartbeat_key=heartbeat_key),
                    "stuck" if ttl_ms == PTTL_NO_KEY else "live",
                    owner=decode_name(match["identity"]),
                    obstacle=obstacle,
                    live_for_ms=max(0, ttl_ms),
                )
                for job in reversed(listed)
            ]


def _fetcher_heartbeat(identity: bytes) -> bytes:
    return detect.FETCHER_HEARTBEAT + identity.replace(b":", b"-")


def _payload_of(value: bytes, record: dict[str, Any]) -> bytes | None:
    """The job in a field of a work hash. It is an object in early versions, and later a string."""
    text = json_text.as_text(record.get("payload"))
    return text.encode() if text else json_text.member_text(value, "payload")


def _queue_names(info: dict[str, Any]) -> set[str]:
    """The queues in a process's `info`."""
    names = info.get("queues")
    return set(filter(None, map(json_text.as_text, names))) if isinstance(names, list) else set()
