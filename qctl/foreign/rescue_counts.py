"""What a rescue has done."""

import math
from dataclasses import dataclass, field

_NAMED = 20


@dataclass
class Rescued:
    """docs/how-to/foreign.md says what each count means."""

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

    def count(self, id: str, outcome: str) -> None:
        """The outcome is the name of a count."""
        setattr(self, outcome, getattr(self, outcome) + 1)
        if outcome == "missing" and len(self.missing_ids) < _NAMED:
            self.missing_ids.append(id)

    def wait(self, milliseconds: float) -> None:
        """Note that a job can be taken in so long, unless its worker is alive."""
        self.run_again_seconds = max(self.run_again_seconds, math.ceil(milliseconds / 1000))
