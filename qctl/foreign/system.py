"""What a queue system has to tell and to do, for `survey` and `rescue`.

A new system is a subclass of `OtherSystem`, a script in lua/foreign/ and a `scan.SYSTEMS` entry.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from redis.crc import key_slot

from qctl.connection.scan import Page
from qctl.errors import InvalidInput
from qctl.foreign.rescue_counts import Rescued
from qctl.foreign.server import Server, fields_of
from qctl.input.durations import exact
from qctl.text import command, shell_word

if TYPE_CHECKING:
    from qctl.foreign.utopia.state import Stock

CAUTIOUS_AGE = 3600  # seconds. Celery's own default, and longer than Appwrite's builds
UNKNOWN_AGE = "its age is unknown"

# "doubtful" is a job that may be stuck. It is not rescued, and no check passes over it.
Verdict = Literal["stuck", "doubtful", "live", "too_young", "scheduled", "done"]


class Sign(NamedTuple):
    """There is a queue or, with no name, there may be some. A `key` is for its `Sample`."""

    prefix: str
    name: str
    key: bytes = b""


@dataclass
class Sample:
    """How many keys of some kind a scan has met, and the first of them."""

    most: float = 1000
    count: int = 0
    keys: set[bytes] = field(default_factory=set)

    def add(self, key: bytes) -> None:
        if key and key not in self.keys:
            self.count += 1
            if self.count <= self.most:
                self.keys.add(key)


class Job(NamedTuple):
    """A job that is held or has failed. The `verdict` is all that can be said apart from its age.

    An `obstacle` says why a rescue has to leave it. The `handle` is its system's own affair. A live
    one stays so for `live_for` ms, even if its worker is dead.
    """

    id: str
    verdict: Verdict
    handle: Any = None
    since: float | None = None  # ms
    task: str | None = None
    holder: str | None = None
    obstacle: str | None = None
    size: int = 0  # of what a rescue has to read or send
    outcome: str = "requeued"  # that a rescue is expected to have
    live_for: float = 0


class Stored(NamedTuple):
    """What a backup keeps of a job, and the part of it that is its payload."""

    fields: Mapping[bytes, bytes]
    payload: bytes | None


class Remark(NamedTuple):
    """What else a system has to say of a queue. It becomes a finding of the level "note"."""

    topic: str
    text: str
    fix: str = ""


class Counts(NamedTuple):
    """None is what the system does not store.

    `is_served` is for a sign of workers other than their number and their jobs.
    """

    pending: int | None
    delayed: int | None = None
    failed: int | None = None
    workers: int | None = None
    oldest_pending: float | None = None  # ms, since when it could run
    oldest_due: float | None = None  # ms, of the delayed, if that has passed
    is_paused: bool = False
    is_served: bool = False
    remarks: tuple[Remark, ...] = ()
    utopia: Stock | None = None


class Choice(NamedTuple):
    """Which jobs to look at, and what is to become of them. The last three are for streams."""

    older_than: float = 0  # seconds
    failed: bool = False
    ids: frozenset[str] = frozenset()
    purpose: Literal["look", "dry run", "rescue"] = "look"
    to: str | None = None
    ack_gone: bool = False
    drop_consumers: bool = False

    def wants(self, id: str) -> bool:
        return not self.ids or id in self.ids


class System(ABC):
    """The class is a system, and an instance is one of its queues, at one look."""

    name: ClassVar[str]
    usual_prefix: ClassVar[str]
    evidence: ClassVar[str]  # why a job counts as stuck. {age} is the age that is asked for
    risk: ClassVar[str]  # of rescuing a stuck job
    goes_by_age: ClassVar[bool] = False  # nothing else tells that a job is stuck
    least_age: ClassVar[float] = 0  # seconds, for a rescue that is given none
    keys_kept: ClassVar[float] = 1000  # of those that its signs name

    def __init__(self, server: Server, prefix: str, queue: str) -> None:
        self.server = server
        self.prefix = prefix
        self.queue = queue
        self.group: str | None = None
        self.unsupported: str | None = None  # why nothing of it is rescued
        self.is_readable = True  # or else its keys may mean anything

    @classmethod
    @abstractmethod
    async def recognize(cls, server: Server, page: Page) -> Iterable[Sign]:
        """The signs of its queues among some keys. It reads those that may only look like one."""

    @classmethod
    async def at(cls, server: Server, prefix: str, name: str, keys: Sample) -> Sequence[Self]:
        """The queues that a sign stands for."""
        return [cls(server, prefix, name)]

    @classmethod
    def likely_prefixes(cls, server: Server) -> Sequence[str]:
        """Those that a rescue means if it names none, in order."""
        return [cls.usual_prefix]

    @abstractmethod
    def jobs(self, choice: Choice) -> AsyncIterator[list[Job]]:
        """Those that are held, or that have failed, oldest first."""

    @abstractmethod
    async def stored(self, jobs: Sequence[Job]) -> list[Stored]: ...

    @abstractmethod
    async def rescue(self, jobs: Sequence[Job], choice: Choice, tally: Rescued) -> None:
        """Move one batch, checking each job again in the script that moves it."""

    async def reasons(self, jobs: Sequence[Job]) -> list[str | None]:
        """Why these have failed."""
        return [None] * len(jobs)

    def check(self, choice: Choice) -> None:
        """Refuse a rescue that makes no sense here."""
        if choice.to is not None or choice.ack_gone or choice.drop_consumers:
            raise InvalidInput("--to, --ack-gone and --drop-consumers are for streams")

    async def risk_of(self, choice: Choice) -> str:
        return "A job that failed may have done part of its work." if choice.failed else self.risk

    def need_one_slot(self, *keys: bytes) -> None:
        if self.server.transport.is_known_cluster and len({*map(key_slot, keys)}) > 1:
            self.unsupported = "its keys lie in several cluster slots, which no script can span"

    def is_for_the_front(self, choice: Choice) -> bool:
        """Then the newest is moved first, so that the oldest runs first."""
        return False

    def verdict(self, job: Job, choice: Choice) -> Verdict:
        if job.verdict not in ("stuck", "doubtful") or not choice.older_than:
            return job.verdict
        if job.since is None:
            return "doubtful"
        return (
            "too_young" if self.server.now - job.since < 1000 * choice.older_than else job.verdict
        )

    def wait_for(self, job: Job, choice: Choice) -> float:
        """The ms after which a job that was left could be taken, as far as that is known."""
        if self.verdict(job, choice) != "too_young" or job.since is None:
            return job.live_for
        return job.since + 1000 * choice.older_than - self.server.now

    async def due_since(self, key: bytes, score_of_a_ms: float = 1) -> float | None:
        """The first time in a sorted set of delayed jobs, if that has passed."""
        first = await self.server.ask("ZRANGE", key, 0, 0, "WITHSCORES")
        time = float(first[1]) / score_of_a_ms if first else inf
        return time if time < self.server.now else None

    def age(self, since: float | None) -> float | None:
        return (
            None if since is None else round(min(1e10, max(0, self.server.now - since) / 1000), 3)
        )

    @classmethod
    def title_of(cls, prefix: str, queue: str) -> str:
        return f"{cls.name} {queue}" + ("" if prefix == cls.usual_prefix else f" ({prefix})")

    @property
    def title(self) -> str:
        return self.title_of(self.prefix, self.queue) + (f" {self.group}" if self.group else "")

    def command(self, *flags: str) -> str:
        """The rescue of this queue."""
        is_implied = self.prefix == self.likely_prefixes(self.server)[0]
        place = [] if is_implied else [f"--prefix {shell_word(self.prefix)}"]
        place += [] if self.group is None else [f"--group {shell_word(self.group)}"]
        return command(f"rescue {self.name}", self.queue, " ".join([*place, *flags]))

    def remedy(self, obstacle: str | None, *flags: str) -> str:
        """What to suggest for stuck jobs."""
        return "" if obstacle else self.command(*flags)


class OtherSystem(System):
    """Any system but qctl itself, whose queues a survey reads as `inspect` does."""

    @abstractmethod
    async def counts(self, choice: Choice) -> Counts:
        """A survey asks for these after the `jobs`."""


def choice_for(queue: System, older_than: float | None, failed: bool = False) -> Choice:
    """In a survey, an age counts only where nothing else can tell."""
    age = CAUTIOUS_AGE if older_than is None else older_than
    return Choice(age if queue.goes_by_age else 0, failed)


def age_rule(older_than: float) -> str:
    age = exact(older_than)
    return f"in Celery and Streams, stuck means held for over {age}; --older-than sets that"


def oldest_first(jobs: Iterable[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: job.since or 0)


def number(stored: bytes | None) -> float | None:
    """A time or a count that another program has written."""
    return float(stored) if stored and stored.isdigit() and len(stored) < 16 else None


def count_each(tally: Rescued, jobs: Sequence[Job], outcomes: Sequence[bytes]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        tally.count(job.id, outcome.decode())


async def hashes(server: Server, keys: Sequence[bytes]) -> list[dict[bytes, bytes]]:
    return list(map(fields_of, await server.each([("HGETALL", key) for key in keys])))
