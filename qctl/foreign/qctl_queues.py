"""qctl's own queues behind the `SystemQueue` interface, for `survey --stuck` and `rescue`."""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Self

from qctl.connection.scan import KeyPage
from qctl.connection.store import Store, decode_text
from qctl.foreign.records import DetectedQueue, ForeignJob, KeySample, RescueOptions, StoredJob
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.server import ForeignServer, decode_name, encode_name, pairs_to_dict
from qctl.foreign.system import SystemQueue
from qctl.foreign.utopia import state as utopia
from qctl.format import envelope, keys
from qctl.format.entry import Entry
from qctl.models import State
from qctl.storage import walks
from qctl.storage.filters import Filter
from qctl.storage.process_names import operator_name
from qctl.storage.sweep import sweep

_KNOWN_FORMATS = (None, b"1", b"2", b"3")
# If any of these keys exists, qctl itself has messages or workers in the queue.
_PARTS_IN_USE = ("leases", "delayed", "failed", "quarantine", "followers", "workers")


class NamespacedQueue(SystemQueue):
    """The base of qctl's and Utopia's queues: the prefix is a namespace, and jobs are envelopes."""

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        super().__init__(server, prefix, queue_name)
        self.store = Store(server.transport.in_namespace(prefix), queue_name)

    @property
    def pending_key(self) -> bytes:
        return self.store.keys.pending

    def owns_list(self, key: bytes) -> bool:
        return key.startswith((b"qctl:", encode_name(f"{self.prefix}.")))

    @classmethod
    def likely_prefixes(cls, server: ForeignServer) -> Sequence[str]:
        return [server.transport.settings.namespace, cls.usual_prefix]

    @staticmethod
    def parse_stored(data: bytes | None) -> StoredJob:
        """The payload of an unreadable envelope is the whole envelope."""
        if not data:
            return StoredJob({}, None)
        try:
            payload = envelope.parse(data).payload
        except envelope.UnreadableEnvelope:
            payload = data
        return StoredJob({b"envelope": data}, payload)


class QctlQueue(NamespacedQueue):
    """A queue of qctl. Each job's `handle` is an `Entry`."""

    system_name = "qctl"
    usual_prefix = "qctl"
    stuck_evidence = "their lease has run out"
    risk = "The old owner can no longer settle these jobs, but its work so far is done again."

    @classmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        qctl_keys = map(decode_name, page.keys_starting_with(b"qctl:"))
        pending_keys = {
            pending_key
            for key in qctl_keys
            if (pending_key := keys.pending_key_of(key, with_workers=True)) != key
        }
        parts = (pending_key.partition(".queue.") for pending_key in pending_keys)
        return [
            DetectedQueue(namespace, name) for namespace, _, name in parts if namespace and name
        ]

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """A queue that is shared with PHP workers counts as qctl's only while qctl uses it."""
        queue = cls(server, prefix, name)
        part_key = queue.store.keys.part
        version = await server.ask("HGET", part_key("meta"), "version")
        if version not in _KNOWN_FORMATS:
            queue.unsupported_reason = (
                f"it has format {decode_text(version[:20])}, which needs a later qctl"
            )
            queue.is_readable = False
        is_in_use = await server.ask("EXISTS", *map(part_key, _PARTS_IN_USE))
        return [queue] if is_in_use or not await utopia.is_shared(queue.store) else []

    async def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        state = State.FAILED if options.failed else State.CLAIMED
        to_job = _failed_job if options.failed else self._claimed_job
        async for page in walks.pages(self.store, state, Filter(ids=options.ids)):
            yield [to_job(entry) for entry in page]

    def _claimed_job(self, entry: Entry) -> ForeignJob:
        claim = entry.message
        deadline_ms = _to_milliseconds(claim.lease_until)
        lease_left_ms = 0 if deadline_ms is None else deadline_ms - self.server.now_ms
        return ForeignJob(
            claim.id or "",
            verdict="live" if deadline_ms is None or lease_left_ms > 0 else "stuck",
            handle=entry,
            since_ms=_to_milliseconds(claim.claimed_at),
            owner=claim.owner,
            live_for_ms=max(0, lease_left_ms),
        )

    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        return [self.parse_stored(await self._read_envelope(job.handle)) for job in jobs]

    async def _read_envelope(self, entry: Entry) -> bytes | None:
        part_key = self.store.keys.part
        if entry.message.receipt:
            field = entry.handle + b":envelope"
            data: bytes | None = await self.server.ask("HGET", part_key("claims"), field)
            return data
        rows = await self.server.ask("XRANGE", part_key("failed"), entry.handle, entry.handle)
        if not rows:
            return None
        _, fields = rows[0]
        return pairs_to_dict(fields).get(b"envelope")

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        return [job.handle.message.reason or None for job in jobs]

    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        """Runs retry.lua or reclaim.lua in a loop, because both stop early at their byte limit."""
        if options.failed:
            await self._retry(jobs, counts)
        else:
            await self._reclaim(jobs, counts)

    async def _retry(self, jobs: Sequence[ForeignJob], counts: RescueCounts) -> None:
        while jobs:
            entry_ids = (job.handle.handle for job in jobs)
            moved = await self.store.write("retry", operator_name(), "failed", *entry_ids)
            for job, has_moved in zip(jobs, moved, strict=False):
                counts.count(job.id, "requeued" if has_moved else "raced")
            jobs = jobs[len(moved) :]

    async def _reclaim(self, jobs: Sequence[ForeignJob], counts: RescueCounts) -> None:
        receipts = [job.handle.handle for job in jobs]
        remaining = len(jobs)
        while remaining > 0:
            swept = await sweep(self.store, len(receipts), mode="chosen", receipts=receipts)
            if not (swept.requeued or swept.quarantined):
                counts.raced += remaining
                return
            for message_id in swept.requeued:
                counts.count(decode_text(message_id), "requeued")
            for message_id in swept.quarantined:
                counts.count(decode_text(message_id), "quarantined")
            remaining -= len(swept.requeued) + len(swept.quarantined)


def _failed_job(entry: Entry) -> ForeignJob:
    message = entry.message
    return ForeignJob(
        message.id or "",
        verdict="stuck",
        handle=entry,
        since_ms=_to_milliseconds(message.failed_at),
        owner=message.owner,
        obstacle=None if entry.readable else "it is unreadable",
    )


def _to_milliseconds(time: datetime | None) -> float | None:
    return round(1000 * time.timestamp()) if time else None
