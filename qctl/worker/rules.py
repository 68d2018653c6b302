"""How a worker was told to work."""

from dataclasses import dataclass
from typing import Literal

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.worker.job import KILL_AFTER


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
    on_outage: Literal["continue", "stop"]
    then: str | None

    def __post_init__(self) -> None:
        checks.whole("concurrency", self.concurrency, checks.BATCH_COUNT)
        checks.flags(until_empty=self.until_empty, in_order=self.in_order)
        if self.max_jobs is not None:
            checks.whole("max-jobs", self.max_jobs)
        if self.on_outage not in ("continue", "stop"):
            raise InvalidInput("on-outage is continue or stop")
        if self.heartbeat >= self.lease:
            raise InvalidInput(
                "the heartbeat must be shorter than the lease", "A third of it is the default."
            )

    @property
    def margin(self) -> float:
        """Under on-outage stop, a job is asked to end this long before its lease does."""
        return min(1.5 * KILL_AFTER, (self.lease - self.heartbeat) / 2)
