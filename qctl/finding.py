"""One thing that was found, and what to do about it."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "note", "problem"]
Found = tuple[Level, str, str, str, str]  # also the topic, the text, and the fix's verb and flags


@dataclass(frozen=True, slots=True)
class Finding:
    """A `fix` that is a command names no server, and no namespace unless it is a survey's."""

    level: Level
    topic: str
    subject: str
    text: str
    fix: str = ""
