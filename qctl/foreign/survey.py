"""Counts the jobs of every queue that a scan has found, and says what is wrong. Writes nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from qctl.connection.scan import ShardsDown
from qctl.connection.transport import Transport
from qctl.errors import QctlError
from qctl.finding import Finding
from qctl.foreign import scan
from qctl.foreign.scan import Place, Scanned, Wanted
from qctl.foreign.server import Server
from qctl.foreign.surroundings import surroundings
from qctl.foreign.system import CAUTIOUS_AGE, UNKNOWN_AGE, Choice, Counts, Job, System, Verdict
from qctl.input.durations import exact, rough
from qctl.ops.summary import RECENT_SECONDS


@dataclass(frozen=True, slots=True)
class Surveyed:
    """One queue, or one group of a stream. None is what its system does not store, or is unknown.

    `stuck` is a part of `held`. So are the `doubtful`, of which qctl cannot tell.
    """

    system: str
    prefix: str
    queue: str
    group: str | None = None
    pending: int | None = None
    delayed: int | None = None
    held: int | None = None
    stuck: int | None = None
    failed: int | None = None
    workers: int | None = None
    doubtful: int | None = None
    oldest_pending_seconds: float | None = None
    oldest_held_seconds: float | None = None
    older_than_seconds: float | None = None
    unsupported: str | None = None
    error: QctlError | None = None
    findings: tuple[Finding, ...] = ()
    title: str = ""
    more: Mapping[str, int] = field(default_factory=dict)

    @property
    def has_problem(self) -> bool:
        return bool(self.error) or any(each.level == "problem" for each in self.findings)

    @property
    def totals(self) -> dict[str, float | None]:
        """The figures that thresholds apply to, by the names that `check` has for them."""
        return {
            "pending": self.pending,
            "age": (self.oldest_pending_seconds or 0)
            if self.pending == 0
            else self.oldest_pending_seconds,
            "expired": self.stuck,
            "failed": self.failed,
            "job_time": 0 if self.held == 0 else self.oldest_held_seconds,
            "workers": self.workers,
            **self.more,
        }


@dataclass(frozen=True, slots=True)
class Survey:
    """`errors` say what could not be looked at, and `notes` what else limits the result."""

    queues: list[Surveyed]
    keys: int
    errors: list[QctlError]
    notes: list[str]

    @property
    def down(self) -> ShardsDown | None:
        return next((error for error in self.errors if isinstance(error, ShardsDown)), None)


def choice_for(queue: System, older_than: float | None, failed: bool = False) -> Choice:
    """In a survey, an age counts only where nothing else can tell."""
    age = CAUTIOUS_AGE if older_than is None else older_than
    return Choice(age if queue.goes_by_age else 0, failed)


async def survey(
    transport: Transport, found: Scanned, wanted: Wanted, older_than: float | None
) -> Survey:
    server = Server(transport.impatient() if found.down else transport)
    rows: list[Surveyed] = []
    notes = (
        [] if await server.set_clock() else ["TIME is denied, so ages go by this machine's clock"]
    )

    def failed_at(place: Place, error: QctlError) -> None:
        name, prefix = place.name or "*", place.prefix
        title = place.system.title_of(prefix, name)
        rows.append(Surveyed(place.system.name, prefix, name, error=error, title=title))

    def failed(queue: System, error: QctlError) -> None:
        names = queue.name, queue.prefix, queue.queue, queue.group
        rows.append(Surveyed(*names, error=error, title=queue.title))

    async for queue in scan.queues(server, found, wanted, failed_at):
        with scan.isolated(server, partial(failed, queue)):
            rows.append(await _look(queue, older_than))
    around, stale = await surroundings(server.transport)
    errors = found.down, found.denied or server.denial(), stale
    return Survey(rows, found.keys, list(filter(None, errors)), notes + around)


def age_rule(older_than: float) -> str:
    age = exact(older_than)
    return f"in Celery and Streams, stuck means held for over {age}; --older-than sets that"


@dataclass
class _Held:
    """A queue's jobs, summed up."""

    counts: Counter[Verdict] = field(default_factory=Counter)
    oldest: dict[Verdict, Job] = field(default_factory=dict)
    obstacles: Counter[tuple[Verdict, str]] = field(default_factory=Counter)

    def add(self, job: Job, verdict: Verdict) -> None:
        self.counts[verdict] += 1
        first = self.oldest.get(verdict)
        if job.since is not None and not (first and (first.since or 0) <= job.since):
            self.oldest[verdict] = job
        if verdict == "doubtful" or (verdict == "stuck" and job.obstacle):
            self.obstacles[verdict, job.obstacle or UNKNOWN_AGE] += 1


async def _look(queue: System, older_than: float | None) -> Surveyed:
    choice, held = choice_for(queue, older_than), _Held()
    names = queue.name, queue.prefix, queue.queue, queue.group
    refusal = [
        queue.finding("note", "unsupported", f"qctl rescues none of it: {queue.unsupported}")
    ]
    refusal = refusal if queue.unsupported else []
    if not queue.is_readable:
        return Surveyed(
            *names, unsupported=queue.unsupported, findings=(*refusal,), title=queue.title
        )
    async for page in queue.jobs(choice):
        for job in page:
            held.add(job, queue.verdict(job, choice))
    counts = await queue.counts(choice)
    times = [j.since for v, j in held.oldest.items() if v not in ("scheduled", "done") and j.since]
    ready = filter(None, (counts.oldest_pending, counts.oldest_due))
    findings = (
        *_of_stuck(queue, held, choice, older_than),
        *_of_service(queue, held, counts, older_than or CAUTIOUS_AGE),
        *counts.findings,
        *refusal,
    )
    return Surveyed(
        *names,
        pending=counts.pending,
        delayed=counts.delayed,
        held=held.counts.total() - held.counts["scheduled"] - held.counts["done"],
        stuck=held.counts["stuck"],
        failed=counts.failed,
        workers=counts.workers,
        doubtful=held.counts["doubtful"],
        oldest_pending_seconds=queue.age(min(ready, default=None)),
        oldest_held_seconds=queue.age(min(times, default=None)),
        older_than_seconds=choice.older_than if queue.goes_by_age else None,
        unsupported=queue.unsupported,
        findings=findings,
        title=queue.title,
        more=counts.more or {},
    )


def _described(queue: System, job: Job | None) -> str:
    if not job:
        return ""
    return f" for {rough(queue.age(job.since) or 0)}" + (f" by {job.holder}" if job.holder else "")


def _of_stuck(
    queue: System, held: _Held, choice: Choice, older_than: float | None
) -> Iterator[Finding]:
    flags = (
        [f"--older-than {exact(older_than)}"] if queue.least_age and older_than is not None else []
    )

    def remedy(obstacle: str | None) -> str:
        return "" if queue.unsupported else queue.remedy(obstacle, *flags)

    if stuck := held.counts["stuck"]:
        oldest = _described(queue, held.oldest.get("stuck"))
        said = f"{stuck:,} stuck{oldest and f', the oldest held{oldest}'}: "
        said += queue.evidence.format(age=exact(choice.older_than))
        barred = sum(n for (verdict, _), n in held.obstacles.items() if verdict == "stuck")
        yield queue.finding("problem", "stuck", said, remedy(None) if barred < stuck else "")
    for (verdict, obstacle), count in held.obstacles.items():
        what = "of those cannot be given back" if verdict == "stuck" else "may be stuck"
        topic = "unrescuable" if verdict == "stuck" else "doubtful"
        yield queue.finding("problem", topic, f"{count:,} {what}: {obstacle}", remedy(obstacle))


def _of_service(queue: System, held: _Held, counts: Counts, long: float) -> Iterator[Finding]:
    if (job := held.oldest.get("live")) and (queue.age(job.since) or 0) > long:
        said = f"{job.id} has been held{_described(queue, job)}: its worker may hang"
        yield queue.finding("note", "long-job", said)
    if counts.pending and counts.workers == 0 and not held.counts["live"]:
        is_old = (queue.age(counts.oldest_pending) or 0) > RECENT_SECONDS
        said = f"{counts.pending:,} pending, and no worker is known"
        yield queue.finding("problem" if is_old else "note", "unserved", said)
    if (late := queue.age(counts.oldest_due) or 0) > RECENT_SECONDS:
        said = f"delayed jobs are overdue, by up to {rough(late)}: nothing moves those that are due"
        yield queue.finding("problem", "overdue", said)
    if counts.failed:
        fix = "" if queue.unsupported else queue.command("--failed")
        yield queue.finding("note", "failed", f"{counts.failed:,} failed", fix)
