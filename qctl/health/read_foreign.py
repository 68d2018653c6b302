"""Takes the snapshot of a queue of another system, as far as that system stores the figures."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from qctl.foreign.system import UNKNOWN_AGE, Choice, Job, OtherSystem, Verdict, choice_for
from qctl.health.snapshot import Foreign, Held, Obstacle, Snapshot
from qctl.input.durations import exact


class Reading(NamedTuple):
    """A snapshot, and the figures of a survey that the verdict does not need."""

    snapshot: Snapshot
    delayed: int | None = None
    held: int | None = None
    doubtful: int | None = None


@dataclass
class _Jobs:
    """A queue's held jobs, summed up."""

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


async def read(queue: OtherSystem, older_than: float | None) -> Reading:
    choice, jobs = choice_for(queue, older_than), _Jobs()
    async for page in queue.jobs(choice):
        for job in page:
            jobs.add(job, queue.verdict(job, choice))
    counts = await queue.counts(choice)
    held = jobs.counts.total() - jobs.counts["scheduled"] - jobs.counts["done"]
    times = [j.since for v, j in jobs.oldest.items() if v not in ("scheduled", "done") and j.since]
    # Where workers are not stored, only a backlog with an age can be told to stand still.
    can_tell = counts.workers is not None or counts.oldest_pending is not None
    is_served = (
        counts.workers or jobs.counts["live"] or jobs.counts["too_young"] or counts.is_served
    )
    snapshot = Snapshot(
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
        job_seconds=queue.age(min(times, default=None)) if held else 0,
        silent_job=_held(queue, jobs.oldest.get("live")),
        unserved_seconds=math.inf if can_tell and not (is_served or counts.is_paused) else None,
        utopia=counts.utopia,
        foreign=replace(_foreign(queue, jobs, choice, older_than), remarks=counts.remarks),
    )
    return Reading(snapshot, counts.delayed, held, jobs.counts["doubtful"])


def _held(queue: OtherSystem, job: Job | None) -> Held | None:
    return job and Held(queue.age(job.since) or 0, job.holder, job.id)


def _foreign(queue: OtherSystem, jobs: _Jobs, choice: Choice, older_than: float | None) -> Foreign:
    has_age = queue.least_age and older_than is not None
    flags = [f"--older-than {exact(older_than or 0)}"] if has_age else []

    def remedy(obstacle: str | None) -> str:
        return "" if queue.unsupported else queue.remedy(obstacle, *flags)

    barred = sum(count for (verdict, _), count in jobs.obstacles.items() if verdict == "stuck")
    return Foreign(
        stuck=jobs.counts["stuck"],
        oldest_stuck=_held(queue, jobs.oldest.get("stuck")),
        evidence=queue.evidence.format(age=exact(choice.older_than)),
        stuck_fix=remedy(None) if barred < jobs.counts["stuck"] else "",
        failed_fix="" if queue.unsupported else queue.command("--failed"),
        obstacles=tuple(
            Obstacle(verdict == "doubtful", count, why, remedy(why))
            for (verdict, why), count in jobs.obstacles.items()
        ),
        unsupported=queue.unsupported,
    )
