"""The input of the health rules: what was read about a queue and its server."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from qctl.errors import QctlError
from qctl.foreign.records import Remark, Verdict
from qctl.foreign.utopia.state import UtopiaCounts
from qctl.storage.activity import Activity
from qctl.storage.summary import Summary
from qctl.storage.worker_reports import DeadWorker
from qctl.text import shell_quote, suggest_command

_NO_PHP_JOBS = UtopiaCounts(processing=0, failed=0, dead=0, poison=0, unattended=0, succeeded=0)


@dataclass(frozen=True, slots=True)
class ServerSnapshot:
    """What was read about one Redis server.

    `info` has the fields of INFO, and some settings from CONFIG GET with "_" in place of "-".
    `error` is why INFO could not be read. `write_error` is the error, if any, that the server
    returned for a test write. With `audit`, the rules also judge the server's setup, and not only
    its present state.
    """

    name: str
    info: Mapping[str, str] = field(default_factory=dict)
    error: QctlError | None = None
    write_error: str | None = None
    audit: bool = False

    @property
    def is_stale_replica(self) -> bool:
        return self.info.get("master_link_status") == "down"


class InFlightJob(NamedTuple):
    """A job that a worker has taken. `seconds` counts from then, or from its latest progress."""

    seconds: float
    owner: str | None = None
    id: str | None = None


class SimilarQueue(NamedTuple):
    """A queue with idle workers, whose name is one typo away from a queue with a backlog.

    `is_intended_name` is true if no message of the backlogged queue has ever been claimed. Then
    the producer has probably mistyped the name, and the backlog belongs in this queue.
    """

    name: str
    is_intended_name: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class NativeDetails:
    """The data that exists only for qctl's own queues.

    `missing` is how many more unfinished messages the counters show than the queue contains.
    """

    summary: Summary
    activity: Activity
    redis_keys: Mapping[str, str]  # the full names of "meta" and "stats", for use in fixes
    missing: int = 0
    stranded_keys: int = 0
    dead_workers: tuple[DeadWorker, ...] = ()


class RescueObstacle(NamedTuple):
    """One reason why `qctl rescue` skips some jobs, and how many jobs the reason applies to.

    `verdict` is that of the jobs: "stuck", "doubtful" or "blocked".
    """

    verdict: Verdict
    job_count: int
    reason: str
    fix: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ForeignDetails:
    """The data that exists only for the queues of other systems."""

    stuck: int = 0
    oldest_stuck: InFlightJob | None = None
    stuck_reason: str = ""  # why a job of this system counts as stuck
    stuck_fix: str = ""
    failed_fix: str = ""
    obstacles: tuple[RescueObstacle, ...] = ()
    remarks: tuple[Remark, ...] = ()
    unsupported: str | None = None  # why qctl cannot rescue any job of this queue
    is_readable: bool = True  # false if qctl cannot interpret the queue's Redis keys
    is_judged: bool = True  # false if qctl only counts the queue's backlog


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueSnapshot:
    """What was read about one queue of any system. A figure that the system lacks is None.

    A queue that cannot be read has only its `queue` name, its `title`, `servers` and an `error`.
    """

    queue: str
    title: str  # the subject of findings. In a survey it includes the system and the prefix
    namespace: str | None = None  # set if fixes need -n, as the client's namespace may differ
    servers: tuple[ServerSnapshot, ...] = ()
    error: QctlError | None = None
    exists: bool = True

    pending: int | None = None
    runnable: int | None = None  # the pending messages that a worker could claim now
    pending_seconds: float | None = None  # how long the oldest runnable message has waited
    overdue_seconds: float = 0  # how long ago the earliest delayed message became due
    failed: int | None = None
    workers: int | None = None
    is_paused: bool = False
    paused_seconds: float | None = None
    oldest_claim_seconds: float | None = None
    silent_job: InFlightJob | None = None  # the job that has gone longest without progress
    # How long ago a consumer was last active, or infinity if none is known to have been.
    # None if the queue is being served or is paused, or if there is no way to tell.
    unserved_seconds: float | None = None
    similar_queue: SimilarQueue | None = None

    native: NativeDetails | None = None
    utopia: UtopiaCounts | None = None
    foreign: ForeignDetails | None = None

    @property
    def has_backlog(self) -> bool:
        # A stream may report the age of its next entry without reporting how many entries wait.
        return bool(self.runnable) or self.pending_seconds is not None

    @property
    def backlog_seconds(self) -> float | None:
        """How long the oldest pending or overdue message has waited. None if that is unknown."""
        if self.pending_seconds is None and self.runnable != 0 and not self.overdue_seconds:
            return None
        return max(self.pending_seconds or 0, self.overdue_seconds)

    @property
    def totals(self) -> dict[str, float | None]:
        """The figures that thresholds apply to, including the jobs in the lists of PHP workers.

        The result is empty for a queue that cannot be read, or that qctl does not judge.
        """
        if self.error or (
            self.foreign and not (self.foreign.is_readable and self.foreign.is_judged)
        ):
            return {}
        totals: dict[str, float | None] = {"pending": self.pending, "age": self.backlog_seconds}
        php = self.utopia or _NO_PHP_JOBS
        if self.native:
            summary = self.native.summary
            totals["expired"] = summary.expired + php.stuck
            totals["failed"] = summary.failed + php.failed + php.dead
            totals["quarantined"] = summary.quarantined + php.poison
            totals["blocked_keys"] = summary.blocked_keys
        elif self.foreign:
            totals["expired"] = self.foreign.stuck
            totals["failed"] = self.failed
            if self.utopia:
                totals["quarantined"] = php.poison
        totals["job_time"] = self.oldest_claim_seconds
        totals["workers"] = self.workers
        return totals

    def fix_command(self, verb: str, flags: str = "", id: str | None = None) -> str:
        """Build a qctl command line for this queue, to suggest as a fix."""
        namespace = "" if self.namespace is None else f"-n {shell_quote(self.namespace)} "
        return suggest_command(namespace + verb, self.queue, flags, id)
