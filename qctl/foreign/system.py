"""The interface that a queue system implements for `survey`, `survey --stuck` and `rescue`.

Each system is one subclass of `ForeignQueue`, and an instance of that class is one queue. To add
a system, follow these steps. `laravel.py` is a short and complete example.

1. Subclass `ForeignQueue` in a new module here, and set the class attributes of `SystemQueue`.
2. Implement the abstract methods, which are called in this order:

   - `detect` finds the system's queues in one page of a SCAN.
   - `load` builds an instance for each detected queue. The default may be enough.
   - `list_jobs` lists the in-flight or the failed jobs, with a `Verdict` on each.
   - `read_counts` reads the other figures of a survey.
   - `read_stored` reads jobs for `--payloads` and `--backup`.
   - `move_chunk` runs the script that gives jobs back to the system's workers.
   - `plan_restore` gives the commands with which `import` restores a job from a backup.

   Read with plain commands, because a read-only user may not run scripts.
3. Write the script as `lua/foreign/NAME.lua`. Workers keep running during a rescue, so the script
   must check each job again before it moves the job, and must be safe to repeat.
4. Add the class to `scan.SYSTEMS`, and its name to `cli.options.RESCUED_SYSTEMS`.

`ops/rescue.py` does the rest for every system: ages, limits, confirmation, backups and chunks.
The records that the methods exchange are in `records.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import ClassVar, Self

from redis.crc import key_slot

from qctl.connection.scan import KeyPage
from qctl.errors import InvalidInput
from qctl.foreign import restore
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
from qctl.foreign.server import ForeignServer, chunks_of
from qctl.input.durations import format_exact
from qctl.text import shell_quote, suggest_command

# In seconds. This is Celery's default visibility timeout, and is longer than Appwrite's builds.
DEFAULT_STUCK_AGE = 3600
UNKNOWN_AGE = "its age is unknown"

_MAX_AGE_SECONDS = 1e10  # limits the age that a damaged timestamp gives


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
    no_failed_jobs: ClassVar[str] = ""  # if Redis has no failed jobs of this system, the reason
    is_judged: ClassVar[bool] = True  # False if qctl only names the queues, with their backlog
    # A worker moves due jobs to pending only when it fetches a job. So they wait while it is busy.
    moves_due_jobs_on_fetch: ClassVar[bool] = False
    poll_seconds: ClassVar[float] = 0  # how long an idle worker may take to notice a new job
    # After an outage of Redis, a live worker can look dead for this long. See `uptime.py`.
    reconnect_seconds: ClassVar[float] = 20
    # If set, a stuck job is lost after this long. Then every rescue waits for `reconnect_seconds`,
    # and not only `--every`, because a live worker looks dead after quite a short outage.
    rescue_window_seconds: ClassVar[float] = 0

    def __init__(self, server: ForeignServer, prefix: str, queue_name: str) -> None:
        self.server = server
        self.prefix = prefix
        self.queue_name = queue_name
        self.group: str | None = None  # the consumer group of a stream
        self.unsupported_reason: str | None = None  # if set, a rescue is refused with this reason
        self.is_readable = True  # False if qctl cannot even interpret the queue's keys

    @property
    @abstractmethod
    def pending_key(self) -> bytes:
        """The Redis key that has the queue's pending jobs."""

    def owns_list(self, key: bytes) -> bool:
        """Whether a Redis list belongs to this queue. A survey mentions other large lists."""
        return key.startswith(self.pending_key)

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
        if options.failed and self.no_failed_jobs:
            raise InvalidInput(self.no_failed_jobs)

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


class ForeignQueue(SystemQueue):
    """A queue of any system but qctl. A survey reads qctl's own queues as `inspect` does."""

    @abstractmethod
    async def read_counts(self, options: RescueOptions) -> QueueCounts:
        """A survey calls this after `list_jobs`, so it can use what `list_jobs` has read."""

    # Restoring jobs from the backup of a rescue

    async def read_known_ids(self) -> set[str]:
        """The ids of the queue's jobs. Not needed if `plan_restore` names the job's own hash."""
        return set()

    @abstractmethod
    def plan_restore(self, job: SavedJob) -> RestorePlan:
        """How to make a job pending, from the fields that `read_stored` has returned for it."""

    async def restore_chunk(self, jobs: Sequence[SavedJob], progress_key: bytes) -> list[str]:
        """Restore jobs, and return the outcome of each. See lua/foreign/restore.lua."""
        plans = [self.plan_restore(job) for job in jobs]
        return await restore.run_plans(self.server, progress_key, jobs, plans)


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
