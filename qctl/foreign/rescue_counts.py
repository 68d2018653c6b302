"""The counts that `rescue` and the `utopia` commands report."""

import math
from dataclasses import dataclass, field

_MAX_MISSING_IDS = 20


@dataclass
class RescueCounts:
    """How many jobs had each outcome. docs/how-to/foreign.md explains each count."""

    requeued: int = 0
    quarantined: int = 0
    missing: int = 0
    duplicate: int = 0
    live: int = 0
    skipped: int = 0
    raced: int = 0
    remaining: int = 0
    too_young: int = 0
    run_again_seconds: int = 0
    missing_ids: list[str] = field(default_factory=list)
    unknown_ids: list[str] = field(default_factory=list)

    @property
    def waiting(self) -> int:
        return self.live + self.too_young

    def count(self, job_id: str, outcome: str) -> None:
        """Add one job to the count whose field is named `outcome`."""
        setattr(self, outcome, getattr(self, outcome) + 1)
        if outcome == "missing" and len(self.missing_ids) < _MAX_MISSING_IDS:
            self.missing_ids.append(job_id)

    def count_skipped(self, obstacle: str) -> None:
        """Add one job that is left in place. `RescueResult` also records the `obstacle`."""
        self.skipped += 1

    def record_wait(self, milliseconds: float) -> None:
        """Record that a job can be rescued after this long, unless its worker is alive."""
        if math.isfinite(milliseconds):  # a score in a sorted set can be infinite
            self.run_again_seconds = max(self.run_again_seconds, math.ceil(milliseconds / 1000))
