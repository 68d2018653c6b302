"""The interface that a queue system implements for `survey`, `survey --stuck` and `rescue`.

Each system is one subclass of `ForeignQueue`, and an instance of that class is one queue. To add
a system, follow these steps. `celery.py` is a complete example.

1. Subclass `ForeignQueue` in a new module here, and set the class attributes of `SystemQueue`.
2. Implement the abstract methods, which are called in this order:

   - `detect` finds the system's queues in one page of a SCAN.
   - `load` builds an instance for each detected queue. The default may be enough.
   - `list_jobs` lists the in-flight or the failed jobs, with a `Verdict` on each.
   - `read_counts` reads the other figures of a survey.
   - `read_stored` reads jobs for `--payloads` and `--backup`.
   - `move_chunk` runs the script that gives jobs back to the system's workers.

   Read with plain commands, because a read-only user may not run scripts.
3. Write that script as `lua/foreign/NAME.lua`. Workers keep running during a rescue, so the script
   must check each job again before it moves the job, and must be safe to repeat.
4. Add the class to `scan.SYSTEMS`, and its name to `cli.options.SYSTEMS`.

`ops/rescue.py` does the rest for every system: ages, limits, confirmation, backups and chunks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from redis.crc import key_slot

from qctl.connection.scan import KeyPage
from qctl.errors import InvalidInput
from qctl.foreign.rescue_counts import RescueCounts
from qctl.foreign.server import ForeignServer, chunks_of
from qctl.input.durations import format_exact
from qctl.text import shell_quote, suggest_command

if TYPE_CHECKING:
    from qctl.foreign.utopia.state import UtopiaCounts

# In seconds. This is Celery's default visibility timeout, and is longer than Appwrite's builds.
DEFAULT_STUCK_AGE = 3600
UNKNOWN_AGE = "its age is unknown"

_MAX_AGE_SECONDS = 1e10  # limits the age that a damaged timestamp gives

Verdict = Literal[
    "stuck",  # its worker appears dead. A failed job that can be requeued has this verdict too
    "doubtful",  # it may be stuck. A rescue leaves it, and `check` reports unknown
    "live",  # its worker appears alive
    "too_young",  # it has not been in flight for `older_than` yet
    "scheduled",  # a worker has taken it, but its time to run has not come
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
    remarks: tuple[Remark, ...] = ()
    utopia: UtopiaCounts | None = None


class RescueOptions(NamedTuple):
    """Which jobs to list, and what a rescue does with them."""

    older_than: float = 0  # the minimum age of a stuck job, in seconds
    failed: bool = False  # list failed jobs instead of in-flight jobs
    ids: frozenset[str] = frozenset()  # empty for all jobs
    purpose: Literal["survey", "dry run", "rescue"] = "survey"  # only "rescue" may write
    # For streams: the flags --to, --ack-gone and --drop-consumers.
    to: str | None = None
    ack_gone: bool = False
    drop_consumers: bool = False
    # For Utopia:
    front: bool | None = None  # requeue ahead of the backlog. None leaves this to the system
    failed_lists: tuple[str, ...] = ("failed", "dead")  # the lists that `failed` reads

    def includes(self, job_id: str) -> bool:
        return not self.ids or job_id in self.ids


class SystemQueue(ABC):
    """One queue of some queue system. An instance may keep what it reads, so do not reuse it.

    The class attributes and class methods describe the system as a whole.
    """

    system_name: ClassVar[str]  # the system's name on the command line
    usual_prefix: ClassVar[str]  # the system's default prefix for Redis keys
    # Tells the user why a job is stuck. {age} stands for `older_than`.
    stuck_evidence: ClassVar[str]
    risk: ClassVar[str]  # tells the user what can go wrong when a stuck job is rescued
    judges_by_age: ClassVar[bool] = False  # only its age shows that a job is stuck
    default_older_than: ClassVar[float] = 0  # the default of `rescue --older-than`, in seconds
    max_sampled_keys: ClassVar[float] = 1000  # the size of the `KeySample` that `load` receives

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        self.server = server
        self.prefix = prefix
        self.queue_name = queue_name
        self.group: str | None = None  # the consumer group of a stream
        self.unsupported_reason: str | None = None  # if set, a rescue is refused with this reason
        self.is_readable = True  # False if qctl cannot even interpret the queue's keys

    # Finding queues

    @classmethod
    @abstractmethod
    async def detect(cls, server: ForeignServer, page: KeyPage) -> Iterable[DetectedQueue]:
        """Find this system's queues among one page of scanned keys.

        An unrelated key may have a matching name, so check its content with `server.probe`.
        """

    @classmethod
    async def load(
        cls, server: ForeignServer, prefix: str, name: str, keys: KeySample
    ) -> Sequence[Self]:
        """Build the queues for one `DetectedQueue`. There may be none, or several."""
        return [cls(server, prefix, name)]

    @classmethod
    def likely_prefixes(cls, server: ForeignServer) -> Sequence[str]:
        """The prefixes that a rescue without --prefix prefers, best first."""
        return [cls.usual_prefix]

    # Reading jobs

    @abstractmethod
    def list_jobs(self, options: RescueOptions) -> AsyncIterator[list[ForeignJob]]:
        """Yield pages of the in-flight jobs, or the failed jobs, in `options.ids`, oldest first."""

    def judge(self, job: ForeignJob, options: RescueOptions) -> Verdict:
        """The job's verdict after `options.older_than` is applied."""
        if job.verdict not in ("stuck", "doubtful") or not options.older_than:
            return job.verdict
        if job.since_ms is None:
            return "doubtful"
        if self.server.now_ms - job.since_ms < round(1000 * options.older_than):
            return "too_young"
        return job.verdict

    @abstractmethod
    async def read_stored(self, jobs: Sequence[ForeignJob]) -> list[StoredJob]:
        """Read the data of each job. A job that is gone has no fields."""

    async def read_failure_reasons(self, jobs: Sequence[ForeignJob]) -> list[str | None]:
        return [None] * len(jobs)

    # Rescuing jobs, in the order in which ops/rescue.py calls these methods

    def validate_options(self, options: RescueOptions) -> None:
        """Raise `InvalidInput` for options that do not apply to this system."""
        if options.to is not None or options.ack_gone or options.drop_consumers:
            raise InvalidInput("--to, --ack-gone and --drop-consumers are for streams only")

    async def describe_risk(self, options: RescueOptions) -> str:
        return "A job that failed may have done part of its work." if options.failed else self.risk

    async def check_candidates(
        self, jobs: list[ForeignJob], options: RescueOptions
    ) -> list[ForeignJob]:
        """Update a page of `list_jobs` with reads that are not worth making past the limit."""
        return jobs

    def ms_until_rescuable(self, job: ForeignJob, options: RescueOptions) -> float:
        """How long until a rescue could take a job that it has to leave, or 0 if unknown."""
        if self.judge(job, options) != "too_young" or job.since_ms is None:
            return job.live_for_ms
        return job.since_ms + 1000 * options.older_than - self.server.now_ms

    def requeues_at_front(self, options: RescueOptions) -> bool:
        """If True, jobs are moved newest first, so that the oldest job ends up at the front."""
        return False

    def split_into_chunks(self, jobs: Sequence[ForeignJob]) -> Iterator[list[ForeignJob]]:
        return chunks_of(jobs)

    @abstractmethod
    async def move_chunk(
        self, jobs: Sequence[ForeignJob], options: RescueOptions, counts: RescueCounts
    ) -> None:
        """Run the system's script on one chunk, and add each job's outcome to `counts`."""

    # Text for the user

    @classmethod
    def format_title(cls, prefix: str, queue_name: str) -> str:
        title = f"{cls.system_name} {queue_name}"
        return title if prefix == cls.usual_prefix else f"{title} ({prefix})"

    @property
    def title(self) -> str:
        title = self.format_title(self.prefix, self.queue_name)
        return f"{title} {self.group}" if self.group else title

    def rescue_command(self, *flags: str) -> str:
        """The `qctl rescue` command line for this queue, with extra `flags`."""
        queue_flags = []
        if self.prefix != self.likely_prefixes(self.server)[0]:
            queue_flags.append(f"--prefix {shell_quote(self.prefix)}")
        if self.group is not None:
            queue_flags.append(f"--group {shell_quote(self.group)}")
        return suggest_command(
            f"rescue {self.system_name}", self.queue_name, " ".join([*queue_flags, *flags])
        )

    def suggest_fix(self, obstacle: str | None, *flags: str) -> str:
        """The command to suggest for stuck jobs with this `obstacle`, or "" if none helps."""
        return "" if obstacle else self.rescue_command(*flags)

    def age_seconds(self, since_ms: float | None) -> float | None:
        """The seconds that have passed since a time, by the server's clock."""
        if since_ms is None:
            return None
        seconds = max(0, self.server.now_ms - since_ms) / 1000
        return round(min(_MAX_AGE_SECONDS, seconds), 3)

    # Helpers for subclasses

    def require_one_slot(self, *keys: bytes) -> None:
        """Mark the queue as unsupported if one script could not use all of `keys`."""
        if self.server.transport.is_known_cluster and len({key_slot(key) for key in keys}) > 1:
            self.unsupported_reason = (
                "its keys lie in several cluster slots, which no script can span"
            )

    async def read_oldest_due(self, key: bytes, score_per_ms: float = 1) -> float | None:
        """The earliest time in a sorted set of delayed jobs, in ms, if that time has passed."""
        first = await self.server.ask("ZRANGE", key, 0, 0, "WITHSCORES")
        if not first:
            return None
        _, score = first
        due_ms = float(score) / score_per_ms
        return due_ms if due_ms < self.server.now_ms else None


class ForeignQueue(SystemQueue):
    """A queue of any system but qctl. A survey reads qctl's own queues as `inspect` does."""

    @abstractmethod
    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        """A survey calls this after `list_jobs`, so it can use what `list_jobs` has read."""


def survey_options(
    queue: SystemQueue, older_than: float | None, failed: bool = False
) -> RescueOptions:
    """The options of a survey. `older_than` applies only to systems that judge by age alone."""
    if not queue.judges_by_age:
        return RescueOptions(failed=failed)
    return RescueOptions(DEFAULT_STUCK_AGE if older_than is None else older_than, failed=failed)


def describe_age_rule(older_than: float) -> str:
    age = format_exact(older_than)
    return f"in Celery and Streams, stuck means held for over {age}; --older-than sets that age"


def oldest_first(jobs: Iterable[ForeignJob]) -> list[ForeignJob]:
    return sorted(jobs, key=lambda job: job.since_ms or 0)


def count_outcomes(
    counts: RescueCounts, jobs: Sequence[ForeignJob], outcomes: Sequence[bytes]
) -> None:
    """Count a script's reply, which has the name of one count for each job."""
    for job, outcome in zip(jobs, outcomes, strict=True):
        counts.count(job.id, outcome.decode())
