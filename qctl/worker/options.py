"""How a worker was told to work."""

from dataclasses import dataclass
from typing import Literal

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.worker.job import KILL_AFTER, STOP_WITHIN, Job


@dataclass(frozen=True)
class Rules:
    """Durations are seconds."""

    concurrency: int
    lease: float
    heartbeat: float
    job_timeout: float | None
    grace: float
    max_jobs: int | None
    until_empty: bool
    in_order: bool
    on_outage: Literal["continue", "stop"] | None
    then: str | None

    def __post_init__(self) -> None:
        checks.whole("concurrency", self.concurrency, checks.BATCH_COUNT)
        checks.flags(until_empty=self.until_empty, in_order=self.in_order)
        if self.max_jobs is not None:
            checks.whole("max-jobs", self.max_jobs)
        if self.on_outage not in ("continue", "stop", None):
            raise InvalidInput("on-outage is continue or stop")
        if self.heartbeat >= self.lease:
            raise InvalidInput(
                "the heartbeat must be shorter than the lease", "A third of it is the default."
            )

    @property
    def is_finite(self) -> bool:
        """Whether the run ends by itself. Any other worker is a service."""
        return self.until_empty or self.max_jobs is not None

    @property
    def abandon_after(self) -> float:
        """How long a job keeps its claim and its slot once it has been asked to stop."""
        return max(self.grace, STOP_WITHIN)

    def stops_in_outage(self, job: Job) -> bool:
        """By default a job with an ordering key does, since its successor could overtake it."""
        return job.key is not None if self.on_outage is None else self.on_outage == "stop"

    @property
    def margin(self) -> float:
        """A job that stops in an outage is asked to end this long before its lease does."""
        return min(1.5 * KILL_AFTER, (self.lease - self.heartbeat) / 2)
