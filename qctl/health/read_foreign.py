"""Reads the snapshot of a queue of another system, as far as that system stores the figures."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from qctl.foreign.system import UNKNOWN_AGE, Choice, Job, OtherSystem, Remark, Verdict, choice_for
from qctl.health.snapshot import ForeignDetails, InFlightJob, QueueSnapshot, RescueObstacle
from qctl.input.durations import exact

# A system may list such jobs among those that workers have taken, but they are not running.
_NOT_IN_FLIGHT = ("scheduled", "done")


class SurveyReading(NamedTuple):
    """A snapshot, with the counts that a survey shows but that no rule needs.

    `in_flight` is None if the queue could not be read.
    """

    snapshot: QueueSnapshot
    delayed: int | None = None
    in_flight: int | None = None
    doubtful: int | None = None


@dataclass
class _JobTotals:
    """Totals over the jobs that workers have taken, by verdict."""

    counts: Counter[Verdict] = field(default_factory=Counter)
    oldest: dict[Verdict, Job] = field(default_factory=dict)
    # The jobs that a rescue would skip, by verdict and reason.
    obstacles: Counter[tuple[Verdict, str]] = field(default_factory=Counter)

    def add(self, job: Job, verdict: Verdict) -> None:
        self.counts[verdict] += 1
        oldest = self.oldest.get(verdict)
        if job.since is not None and (oldest is None or job.since < (oldest.since or 0)):
            self.oldest[verdict] = job
        if verdict == "doubtful" or (verdict == "stuck" and job.obstacle):
            self.obstacles[verdict, job.obstacle or UNKNOWN_AGE] += 1

    @property
    def in_flight(self) -> int:
        return sum(count for verdict, count in self.counts.items() if verdict not in _NOT_IN_FLIGHT)

    @property
    def earliest_start_ms(self) -> float | None:
        """When the oldest in-flight job was taken, if that is known."""
        jobs = (job for verdict, job in self.oldest.items() if verdict not in _NOT_IN_FLIGHT)
        return min((job.since for job in jobs if job.since), default=None)


async def read(queue: OtherSystem, older_than: float | None) -> SurveyReading:
    """Read one queue. `older_than` is the age at which a job is stuck, where only age can tell."""
    criteria = choice_for(queue, older_than)
    jobs = _JobTotals()
    async for page in queue.jobs(criteria):
        for job in page:
            jobs.add(job, queue.verdict(job, criteria))
    counts = await queue.counts(criteria)

    # Detecting a stall needs either the number of workers or the age of the backlog.
    can_detect_stall = counts.workers is not None or counts.oldest_pending is not None
    is_served = (
        counts.workers or jobs.counts["live"] or jobs.counts["too_young"] or counts.is_served
    )
    is_unserved = can_detect_stall and not is_served and not counts.is_paused
    snapshot = QueueSnapshot(
        queue=queue.queue,
        title=queue.title,
        namespace=queue.prefix,
        pending=counts.pending,
        runnable=counts.pending,
        pending_seconds=queue.age(counts.oldest_pending),
        overdue_seconds=queue.age(counts.oldest_due) or 0,
        failed=counts.failed,
        workers=counts.workers,
        is_paused=counts.is_paused,
        oldest_claim_seconds=queue.age(jobs.earliest_start_ms) if jobs.in_flight else 0,
        silent_job=_to_in_flight_job(queue, jobs.oldest.get("live")),
        unserved_seconds=math.inf if is_unserved else None,
        utopia=counts.utopia,
        foreign=_foreign_details(queue, jobs, criteria, older_than, counts.remarks),
    )
    return SurveyReading(
        snapshot, delayed=counts.delayed, in_flight=jobs.in_flight, doubtful=jobs.counts["doubtful"]
    )


def _to_in_flight_job(queue: OtherSystem, job: Job | None) -> InFlightJob | None:
    if job is None:
        return None
    return InFlightJob(queue.age(job.since) or 0, owner=job.holder, id=job.id)


def _foreign_details(
    queue: OtherSystem,
    jobs: _JobTotals,
    criteria: Choice,
    older_than: float | None,
    remarks: tuple[Remark, ...],
) -> ForeignDetails:
    # If a rescue of this system has a default age, suggest the age that the user gave instead.
    flags = []
    if queue.least_age and older_than is not None:
        flags.append(f"--older-than {exact(older_than)}")

    def fix_for(obstacle: str | None) -> str:
        return "" if queue.unsupported else queue.remedy(obstacle, *flags)

    obstacles = tuple(
        RescueObstacle(
            is_doubtful=verdict == "doubtful", job_count=count, reason=reason, fix=fix_for(reason)
        )
        for (verdict, reason), count in jobs.obstacles.items()
    )
    stuck = jobs.counts["stuck"]
    unrescuable = sum(obstacle.job_count for obstacle in obstacles if not obstacle.is_doubtful)
    return ForeignDetails(
        stuck=stuck,
        oldest_stuck=_to_in_flight_job(queue, jobs.oldest.get("stuck")),
        stuck_reason=queue.evidence.format(age=exact(criteria.older_than)),
        stuck_fix=fix_for(None) if unrescuable < stuck else "",
        failed_fix="" if queue.unsupported else queue.command("--failed"),
        obstacles=obstacles,
        remarks=remarks,
        unsupported=queue.unsupported,
    )
