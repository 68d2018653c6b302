"""The records that the class of a queue system exchanges with `survey` and `rescue`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from qctl.foreign.utopia.state import UtopiaCounts

Verdict = Literal[
    "stuck",  # its worker appears dead. A failed job that can be requeued has this verdict too
    "doubtful",  # it may be stuck. A rescue leaves it, and `check` reports unknown
    "live",  # its worker appears alive
    "too_young",  # it has not been in flight for `older_than` yet
    "scheduled",  # a worker has taken it, but its time to run has not come
    "blocked",  # it waits for another job that has failed or is gone. It is not in flight
    "done",  # it is still listed, but is no longer in flight. It is not counted
]


class DetectedQueue(NamedTuple):
    """A queue that a scan has found. An empty `name` means that the prefix may have queues.

    If `key` is set, the scan adds that Redis key to the `KeySample` that `load` receives.
    """

    prefix: str
    name: str
    key: bytes = b""


@dataclass
class KeySample:
    """Counts the Redis keys that are added, and keeps the first `max_keys` of them."""

    max_keys: float = 1000
    count: int = 0
    keys: set[bytes] = field(default_factory=set)

    def add(self, key: bytes) -> None:
        if key and key not in self.keys:
            self.count += 1
            if self.count <= self.max_keys:
                self.keys.add(key)


class ForeignJob(NamedTuple):
    """An in-flight or failed job of any system."""

    id: str
    verdict: Verdict  # regardless of the job's age, which `SystemQueue.judge` applies
    handle: Any = None  # whatever the system's class needs to read or move the job later
    since_ms: float | None = None  # when the job was taken or failed, in ms
    task: str | None = None
    owner: str | None = None  # the worker that took the job
    obstacle: str | None = None  # why a rescue must leave the job in place
    size: int = 0  # the bytes that moving the job reads or sends, which limit a chunk
    expected_outcome: str = "requeued"  # the count that a dry run adds the job to
    live_for_ms: float = 0  # how long a live job stays live, even if its worker is dead


class StoredJob(NamedTuple):
    """A job's data in Redis. A backup saves the `fields`, and `--payloads` shows the `payload`."""

    fields: Mapping[bytes, bytes]
    payload: bytes | None


class Remark(NamedTuple):
    """A system-specific observation about a queue. It becomes a finding of the level "note"."""

    topic: str
    text: str
    fix: str = ""


class QueueCounts(NamedTuple):
    """The figures of a survey, apart from in-flight jobs. A figure that is not stored is None."""

    pending: int | None
    delayed: int | None = None
    failed: int | None = None
    workers: int | None = None
    oldest_pending_ms: float | None = None  # when the oldest pending job became ready, in ms
    oldest_due_ms: float | None = None  # when the first overdue delayed job was due, in ms
    is_paused: bool = False
    is_served: bool = False  # something other than `workers` and live jobs shows an active worker
    has_no_worker: bool = False  # no worker runs, so even a job that was just taken is abandoned
    # The entry at the front of each pending list. If one of them leaves, a worker has taken it.
    next_jobs: frozenset[bytes | None] = frozenset()
    remarks: tuple[Remark, ...] = ()
    utopia: UtopiaCounts | None = None


class RescueOptions(NamedTuple):
    """Which jobs to list, and what a rescue does with them."""

    older_than: float = 0  # the minimum age of a stuck job, in seconds
    failed: bool = False  # list failed jobs instead of in-flight jobs
    ids: frozenset[str] = frozenset()  # empty for all jobs
    purpose: Literal["survey", "dry run", "rescue"] = "survey"  # only "rescue" may write
    given_up_ids: frozenset[str] = frozenset()  # jobs that --every has rescued too often
    # For streams: the flags --to, --ack-gone and --drop-consumers.
    to: str | None = None
    ack_gone: bool = False
    drop_consumers: bool = False
    # For Utopia:
    front: bool | None = None  # requeue ahead of the backlog. None leaves this to the system
    failed_lists: tuple[str, ...] = ("failed", "dead")  # the lists that `failed` reads

    def includes(self, job_id: str) -> bool:
        return not self.ids or job_id in self.ids
