"""A finding: one observation about a queue or a server, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# Only `doctor` reports findings of the level "ok".
Level = Literal["critical", "unknown", "warning", "note", "ok"]
LEVELS: tuple[Level, ...] = ("critical", "unknown", "warning", "note", "ok")  # the worst first

# What a rule yields: the level, topic, text and fix of a `Finding`. The caller adds the subject.
# Write the topic as a literal on the `yield` line. A test finds the topics there, to check that
# the manual lists them all.
RawFinding = tuple[Level, str, str, str]


@dataclass(frozen=True, slots=True)
class Finding:
    """One observation about a queue or a server.

    `topic` is a stable code, `subject` names the queue or the server, and `text` is the evidence.
    `fix` is advice or a command, and may be empty. A command has no `--url`. It has a namespace
    only if the finding comes from a survey, which covers all namespaces.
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
        """A sort key that puts the worst level first."""
        return LEVELS.index(self.level)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort by level, and drop duplicates, since every queue repeats the findings of its server."""
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.rank)
