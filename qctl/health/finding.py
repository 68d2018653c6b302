"""One thing that was found, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# Only `doctor` reports what is "ok".
Level = Literal["critical", "unknown", "warning", "note", "ok"]
LEVELS: tuple[Level, ...] = ("critical", "unknown", "warning", "note", "ok")  # the worst first

Found = tuple[Level, str, str, str]  # a finding without its subject, as a rule yields it


@dataclass(frozen=True, slots=True)
class Finding:
    """`topic` is a stable code, `subject` a queue or a server, and `text` the evidence.

    A `fix` that is a command names no server, and no namespace unless it is a survey's.
    """

    level: Level
    topic: str
    subject: str
    text: str
    fix: str = ""

    @property
    def is_problem(self) -> bool:
        return self.level not in ("note", "ok")

    @property
    def rank(self) -> int:
        """To sort by, the worst first."""
        return LEVELS.index(self.level)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Each once: the queues of a server all have that server's findings."""
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.rank)
