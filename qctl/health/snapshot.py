"""All that the verdict knows of a queue and of its server. Ages are seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from qctl.errors import QctlError
from qctl.foreign.system import Remark
from qctl.foreign.utopia.state import Stock
from qctl.storage.activity import Activity
from qctl.storage.summary import Summary
from qctl.storage.worker_reports import DeadWorker
from qctl.text import command, shell_word


@dataclass(frozen=True, slots=True)
class ServerSnapshot:
    """`facts` are the fields of INFO and some settings. `error` is why INFO could not be read.

    `write_error` is the server's answer to a write that changes nothing, if that was an error.
    With `is_audited`, the server's setup is judged too, and not only its present state.
    """

    name: str
    facts: Mapping[str, str] = field(default_factory=dict)
    error: QctlError | None = None
    write_error: str | None = None
    is_audited: bool = False

    @property
    def is_stale_replica(self) -> bool:
        return self.facts.get("master_link_status") == "down"


class Held(NamedTuple):
    """A job that a worker holds."""

    seconds: float
    owner: str | None = None
    id: str | None = None


class Typo(NamedTuple):
    """A queue with a similar name, whose workers are idle.

    With `is_right`, the queue with the backlog has never been served, so its name is the typo.
    """

    queue: str
    is_right: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Own:
    """What only qctl's own queues tell.

    `missing` is how many more unfinished messages the counters show than the queue holds.
    """

    summary: Summary
    activity: Activity
    redis_keys: Mapping[str, str]  # by part, for fixes
    missing: int = 0
    stranded_keys: int = 0
    dead_workers: tuple[DeadWorker, ...] = ()


class Obstacle(NamedTuple):
    """Why so many jobs cannot be rescued or, if they are `doubtful`, cannot be judged."""

    is_doubtful: bool
    jobs: int
    text: str
    fix: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Foreign:
    """What only the queues of other systems tell. `evidence` is why a job counts as stuck."""

    stuck: int = 0
    oldest_stuck: Held | None = None
    evidence: str = ""
    stuck_fix: str = ""
    failed_fix: str = ""
    obstacles: tuple[Obstacle, ...] = ()
    remarks: tuple[Remark, ...] = ()
    unsupported: str | None = None
    is_readable: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """A figure is None where the queue's system does not store it.

    A queue that cannot be read has only its names, its `servers` and an `error`.
    """

    queue: str
    title: str
    namespace: str | None = None  # for fixes, if the queue may not be in the client's own
    servers: tuple[ServerSnapshot, ...] = ()
    error: QctlError | None = None
    exists: bool = True

    pending: int | None = None
    runnable: int | None = None  # the pending messages that wait for nothing but a worker
    pending_seconds: float | None = None  # since the next of those could run
    overdue_seconds: float = 0
    failed: int | None = None
    workers: int | None = None
    is_paused: bool = False
    paused_seconds: float | None = None
    job_seconds: float | None = None  # the age of the oldest claim
    silent_job: Held | None = None  # the job that has gone longest without a sign of progress
    # For how long nobody has taken a message. None while somebody does, or if that is unknown.
    unserved_seconds: float | None = None
    typo: Typo | None = None

    own: Own | None = None
    utopia: Stock | None = None
    foreign: Foreign | None = None

    @property
    def has_backlog(self) -> bool:
        """A stream may tell the age of its next entry, and not how many there are."""
        return bool(self.runnable) or self.pending_seconds is not None

    @property
    def backlog_seconds(self) -> float | None:
        """For how long the oldest message could have run."""
        if self.pending_seconds is None and self.runnable != 0 and not self.overdue_seconds:
            return None
        return max(self.pending_seconds or 0, self.overdue_seconds)

    @property
    def totals(self) -> dict[str, float | None]:
        """The figures that thresholds apply to, with what PHP workers hold counted in."""
        if self.error or (self.foreign and not self.foreign.is_readable):
            return {}
        totals: dict[str, float | None] = {"pending": self.pending, "age": self.backlog_seconds}
        php = self.utopia or Stock(0, 0, 0, 0, 0, 0)
        if self.own:
            counts = self.own.summary
            totals["expired"] = counts.expired + php.stuck
            totals["failed"] = counts.failed + php.failed + php.dead
            totals["quarantined"] = counts.quarantined + php.poison
            totals["blocked_keys"] = counts.blocked_keys
        elif self.foreign:
            totals |= {"expired": self.foreign.stuck, "failed": self.failed}
            totals |= {"quarantined": php.poison} if self.utopia else {}
        return totals | {"job_time": self.job_seconds, "workers": self.workers}

    def command(self, verb: str, flags: str = "") -> str:
        """A qctl command on this queue."""
        namespace = "" if self.namespace is None else f"-n {shell_word(self.namespace)} "
        return command(namespace + verb, self.queue, flags)
