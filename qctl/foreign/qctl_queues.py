"""qctl's own queues, as one system among the others, for `survey --stuck` and `rescue`."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Self

from qctl.connection.scan import Page
from qctl.connection.store import Store, text
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, fields_of, name_of
from qctl.foreign.system import Choice, Job, Sample, Sign, Stored, System, Verdict
from qctl.foreign.utopia import state as utopia
from qctl.format import envelope, keys
from qctl.format.entry import Entry
from qctl.models import State
from qctl.storage import walks
from qctl.storage.filters import Filter
from qctl.storage.process_names import operator
from qctl.storage.sweep import sweep


class OnPendingList(System):
    """A system whose prefix is a namespace, and whose messages are envelopes."""

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        super().__init__(server, prefix, queue)
        self.store = Store(server.transport.in_namespace(prefix), queue)

    @classmethod
    def likely_prefixes(cls, server: Server) -> Sequence[str]:
        return [server.transport.settings.namespace, cls.usual_prefix]

    @staticmethod
    def stored_of(data: bytes | None) -> Stored:
        with suppress(envelope.Unreadable):
            data = data or b""
            return Stored({b"envelope": data}, envelope.parse(data).payload)
        return Stored({b"envelope": data} if data else {}, data or None)


class Own(OnPendingList):
    """A job's handle is its `Entry`."""

    name = "qctl"
    usual_prefix = "qctl"
    evidence = "their lease has run out"
    risk = "An old holder can no longer settle these, but what it has done so far is done again."

    @classmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        own = [name_of(key) for key in page.keys if key.startswith(b"qctl:")]
        lists = {
            pending
            for key in own
            if (pending := keys.pending_key_of(key, with_workers=True)) != key
        }
        names = (pending.partition(".queue.") for pending in lists)
        return [Sign(namespace, name) for namespace, _, name in names if namespace and name]

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        """A queue of PHP workers counts here too only while qctl holds part of it."""
        queue = cls(server, prefix, name)
        part = queue.store.keys.part
        version = await server.ask("HGET", part("meta"), "version")
        if version not in (None, b"1", b"2", b"3"):
            queue.unsupported = f"it has format {text(version[:20])}, which needs a later qctl"
            queue.is_readable = False
        parts = "leases", "delayed", "failed", "quarantine", "followers", "workers"
        is_in_use = await server.ask("EXISTS", *map(part, parts))
        return [queue] if is_in_use or not await utopia.is_shared(queue.store) else []

    async def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        state = State.FAILED if choice.failed else State.CLAIMED
        async for page in walks.pages(self.store, state, Filter(ids=choice.ids)):
            yield [_failed_job(each) if choice.failed else self._held_job(each) for each in page]

    def _held_job(self, entry: Entry) -> Job:
        claim, deadline = entry.message, _milliseconds(entry.message.lease_until)
        left = 0 if deadline is None else deadline - self.server.now
        verdict: Verdict = "live" if deadline is None or left > 0 else "stuck"
        since = _milliseconds(claim.claimed_at)
        return Job(claim.id or "", verdict, entry, since, None, claim.owner, live_for=max(0, left))

    async def stored(self, jobs: Sequence[Job]) -> list[Stored]:
        part, found = self.store.keys.part, []
        for entry in (job.handle for job in jobs):
            if entry.message.receipt:
                data = await self.server.ask("HGET", part("claims"), entry.handle + b":envelope")
            else:
                rows = await self.server.ask("XRANGE", part("failed"), entry.handle, entry.handle)
                data = fields_of(rows[0][1]).get(b"envelope") if rows else None
            found.append(self.stored_of(data))
        return found

    async def reasons(self, jobs: Sequence[Job]) -> list[str | None]:
        return [job.handle.message.reason or None for job in jobs]

    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        """Either script may stop early, at its bound of bytes."""
        await (self._retry if choice.failed else self._reclaim)(jobs, tally)

    async def _retry(self, jobs: Sequence[Job], tally: Rescued) -> None:
        while jobs:
            entries = (job.handle.handle for job in jobs)
            moved = await self.store.write("retry", operator(), "failed", *entries)
            for job, has_moved in zip(jobs, moved, strict=False):
                tally.count(job.id, "requeued" if has_moved else "raced")
            jobs = jobs[len(moved) :]

    async def _reclaim(self, jobs: Sequence[Job], tally: Rescued) -> None:
        receipts, left = [job.handle.handle for job in jobs], len(jobs)
        while left > 0:
            done = await sweep(self.store, len(receipts), mode="chosen", receipts=receipts)
            if not (done.requeued or done.quarantined):
                tally.raced += left
                return
            for outcome, ids in (("requeued", done.requeued), ("quarantined", done.quarantined)):
                left -= len(ids)
                for id in ids:
                    tally.count(text(id), outcome)


def _failed_job(entry: Entry) -> Job:
    failed, obstacle = entry.message, None if entry.readable else "it is unreadable"
    since = _milliseconds(failed.failed_at)
    return Job(failed.id or "", "stuck", entry, since, None, failed.owner, obstacle)


def _milliseconds(time: datetime | None) -> float | None:
    return round(1000 * time.timestamp()) if time else None
