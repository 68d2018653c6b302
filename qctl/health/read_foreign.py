"""Reads the snapshot of a queue of another system, as far as that system stores the figures."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from qctl.foreign.records import ForeignJob, Remark, RescueOptions, Verdict
from qctl.foreign.system import UNKNOWN_AGE, ForeignQueue, survey_options
from qctl.health.snapshot import ForeignDetails, InFlightJob, QueueSnapshot, RescueObstacle
from qctl.input.durations import format_exact

# A system may list such jobs along with the jobs that workers have taken.
_NOT_IN_FLIGHT = ("scheduled", "blocked", "done")


class SurveyReading(NamedTuple):
    """A snapshot, with the counts that a survey shows but that no rule needs.

    `in_flight` is None if the queue could not be read, or is not judged.
    """

    snapshot: QueueSnapshot
    delayed: int | None = None
    in_flight: int | None = None
    doubtful: int | None = None
    next_jobs: frozenset[bytes | None] = frozenset()  # see `QueueCounts`


@dataclass
class _JobTotals:
    """Totals over the jobs that workers have taken, by verdict."""

    counts: Counter[Verdict] = field(default_factory=Counter)
    oldest: dict[Verdict, ForeignJob] = field(default_factory=dict)
    # The jobs that a rescue would skip, by verdict and reason.
    obstacles: Counter[tuple[Verdict, str]] = field(default_factory=Counter)

    def add(self, job: ForeignJob, verdict: Verdict) -> None:
        self.counts[verdict] += 1
        oldest = self.oldest.get(verdict)
        if job.since_ms is not None and (oldest is None or job.since_ms < (oldest.since_ms or 0)):
            self.oldest[verdict] = job
        if verdict in ("doubtful", "blocked") or (verdict == "stuck" and job.obstacle):
            self.obstacles[verdict, job.obstacle or UNKNOWN_AGE] += 1

    @property
    def in_flight(self) -> int:
        return sum(count for verdict, count in self.counts.items() if verdict not in _NOT_IN_FLIGHT)

    @property
    def earliest_start_ms(self) -> float | None:
        """When the oldest in-flight job was taken, if that is known."""
        jobs = (job for verdict, job in self.oldest.items() if verdict not in _NOT_IN_FLIGHT)
        return min((job.since_ms for job in jobs if job.since_ms), default=None)


async def read(queue: ForeignQueue, older_than: float | None) -> SurveyReading:
    """Read one queue. `older_than` is the age at which a job is stuck, where only age can tell."""
    if not queue.is_judged:
        return await _read_backlog_only(queue)
    criteria = survey_options(queue, older_than)
    jobs = _JobTotals()
    async for page in queue.list_jobs(criteria):
        for job in page:
            jobs.add(job, queue.judge(job, criteria))
    counts = await queue.read_counts(criteria)

    has_young_job = jobs.counts["too_young"] and not counts.has_no_worker
    is_served = counts.workers or jobs.counts["live"] or has_young_job or counts.is_served
    is_unserved = not is_served and not counts.is_paused
    if is_served and queue.moves_due_jobs_on_fetch:  # a due job waits for a worker like any other
        ready_times = filter(None, (counts.oldest_pending_ms, counts.oldest_due_ms))
        counts = counts._replace(
            oldest_pending_ms=min(ready_times, default=None), oldest_due_ms=None
        )
    snapshot = QueueSnapshot(
        queue=queue.queue_name,
        title=queue.title,
        namespace=queue.prefix,
        pending=counts.pending,
        runnable=counts.pending,
        pending_seconds=queue.age_seconds(counts.oldest_pending_ms),
        overdue_seconds=queue.age_seconds(counts.oldest_due_ms) or 0,
        failed=counts.failed,
        workers=counts.workers,
        is_paused=counts.is_paused,
        oldest_claim_seconds=queue.age_seconds(jobs.earliest_start_ms) if jobs.in_flight else 0,
        silent_job=_to_in_flight_job(queue, jobs.oldest.get("live")),
        unserved_seconds=math.inf if is_unserved else None,
        utopia=counts.utopia,
        foreign=_foreign_details(queue, jobs, criteria, older_than, counts.remarks),
    )
    return SurveyReading(
        snapshot, counts.delayed, jobs.in_flight, jobs.counts["doubtful"], counts.next_jobs
    )


async def _read_backlog_only(queue: ForeignQueue) -> SurveyReading:
    counts = await queue.read_counts(RescueOptions())
    details = ForeignDetails(unsupported=queue.unsupported_reason, is_judged=False)
    return SurveyReading(
        QueueSnapshot(
            queue=queue.queue_name, title=queue.title, pending=counts.pending, foreign=details
        )
    )


def _to_in_flight_job(queue: ForeignQueue, job: ForeignJob | None) -> InFlightJob | None:
    if job is None:
        return None
    return InFlightJob(queue.age_seconds(job.since_ms) or 0, owner=job.owner, id=job.id)


def _foreign_details(
    queue: ForeignQueue,
    jobs: _JobTotals,
    criteria: RescueOptions,
    older_than: float | None,
    remarks: tuple[Remark, ...],
) -> ForeignDetails:
    # If a rescue of this system has a default age, suggest the age that the user gave instead.
    flags = []
    if queue.default_older_than and older_than is not None:
        flags.append(f"--older-than {format_exact(older_than)}")

    def fix_for(obstacle: str | None) -> str:
        return "" if queue.unsupported_reason else queue.suggest_fix(obstacle, *flags)

    obstacles = tuple(
        RescueObstacle(verdict, count, reason, fix_for(reason))
        for (verdict, reason), count in jobs.obstacles.items()
    )
    stuck = jobs.counts["stuck"]
    unrescuable = sum(obstacle.job_count for obstacle in obstacles if obstacle.verdict == "stuck")
    return ForeignDetails(
        stuck=stuck,
        oldest_stuck=_to_in_flight_job(queue, jobs.oldest.get("stuck")),
        stuck_reason=queue.stuck_evidence.format(age=format_exact(criteria.older_than)),
        stuck_fix=fix_for(None) if unrescuable < stuck else "",
        failed_fix="" if queue.unsupported_reason else queue.rescue_command("--failed"),
        obstacles=obstacles,
        remarks=remarks,
        unsupported=queue.unsupported_reason,
    )
