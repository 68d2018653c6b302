"""A worker's options, and the values that are derived from them."""

from dataclasses import dataclass
from typing import Literal

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.worker.job import KILL_AFTER_SECONDS, STOP_WITHIN_SECONDS, Job


@dataclass(frozen=True)
class WorkerOptions:
    """The checked options of `Worker`. All durations are in seconds."""

    concurrency: int
    lease: float
    heartbeat: float
    job_timeout: float | None
    grace: float
    max_jobs: int | None
    until_empty: bool
    in_order: bool
    on_outage: Literal["continue", "stop"] | None
    next_queue: str | None  # `then`: the queue to which each job's output is handed on

    def __post_init__(self) -> None:
        checks.whole_number("concurrency", self.concurrency, checks.CHUNK_COUNT)
        checks.flags(until_empty=self.until_empty, in_order=self.in_order)
        if self.max_jobs is not None:
            checks.whole_number("max-jobs", self.max_jobs)
        if self.on_outage not in ("continue", "stop", None):
            raise InvalidInput("on-outage must be continue or stop")
        if self.heartbeat >= self.lease:
            raise InvalidInput(
                "the heartbeat must be shorter than the lease",
                "The default heartbeat is a third of the lease.",
            )

    @property
    def is_finite(self) -> bool:
        """Whether the run ends by itself. Any other worker is a service."""
        return self.until_empty or self.max_jobs is not None

    @property
    def abandon_after(self) -> float:
        """How long a job keeps its claim and its slot after it has been asked to stop."""
        return max(self.grace, STOP_WITHIN_SECONDS)

    def stops_in_outage(self, job: Job) -> bool:
        """Whether the job must be stopped when its lease cannot be renewed.

        By default only a job with an ordering key is stopped, because its successor could
        otherwise overtake it.
        """
        if self.on_outage is None:
            return job.key is not None
        return self.on_outage == "stop"

    @property
    def outage_margin(self) -> float:
        """How long before its lease expires a job is asked to stop, if it `stops_in_outage`."""
        return min(1.5 * KILL_AFTER_SECONDS, (self.lease - self.heartbeat) / 2)
