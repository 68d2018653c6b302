"""What is wrong with a queue, and the command that fixes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from qctl.foreign.utopia.state import Stock
from qctl.input.durations import rough
from qctl.models import Summary
from qctl.text import command, counted

Level = Literal["ok", "note", "problem"]
_Found = tuple[Level, str, str, str, str]  # also the topic, the text, and the fix's verb and flags

_UNATTENDED_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Finding:
    """A `fix` that is a command names no server and no namespace."""

    level: Level
    topic: str
    subject: str
    text: str
    fix: str = ""


def findings(s: Summary, stock: Stock | None) -> list[Finding]:
    return [
        Finding(level, topic, s.queue, text, command(verb, s.queue, flags))
        for level, topic, text, verb, flags in (*_own(s, stock), *(_of_php(stock) if stock else ()))
    ]


def _own(s: Summary, stock: Stock | None) -> Iterator[_Found]:
    if s.expired:
        text = (
            f"{counted(s.expired, 'lease')} expired, the oldest "
            f"{rough(s.oldest_expired_seconds or 0)} ago on "
            f"{s.oldest_expired_owner or 'an unknown host'}"
        )
        yield "problem", "expired", text, "drain", ""
    if s.unleased:
        age = s.oldest_unleased_seconds or 0
        text = (
            f"{counted(s.unleased, 'claim')} without a lease, the oldest held for {rough(age)} on "
            f"{s.oldest_unleased_owner or 'an unknown host'}. No sweep takes these back unasked"
        )
        yield "problem", "unleased", text, "drain", f"--older-than {rough(age)}"
    if s.inconsistent:
        text = f"{counted(s.inconsistent, 'entry is', 'entries are')} half gone: a key was lost"
        yield "problem", "inconsistent", text, "drain", ""
    if s.quarantined:
        text = f"{counted(s.quarantined, 'message')} quarantined"
        yield "problem", "quarantined", text, "inspect", "--state quarantined"
    if s.failed:
        yield "note", "failed", f"{counted(s.failed, 'message')} failed", "inspect", "--by-reason"
    if s.paused:
        yield "note", "paused", f"paused, with {s.pending:,} pending", "resume", ""
    elif (s.oldest_pending_seconds or 0) > _UNATTENDED_SECONDS and not (
        s.claimed - s.expired or (stock and stock.processing)
    ):
        waited = rough(s.oldest_pending_seconds or 0)
        text = f"nothing is claimed, and the oldest has waited {waited}. Is a worker running?"
        yield "note", "unattended", text, "inspect", "--watch"


def _of_php(stock: Stock) -> Iterator[_Found]:
    if stock.unattended:
        text = f"{stock.unattended:,} in processing with no heartbeat: at work, or stranded"
        yield "problem", "utopia-processing", text, "utopia reclaim", "--older-than 15m"
    for state in ("failed", "dead"):
        if count := stock.lists[state]:
            text = f"{count:,} in Utopia's {state} list"
            yield "problem", f"utopia-{state}", text, "utopia retry", f"--all --state {state}"
    if stock.poison:
        text = f"{stock.poison:,} that PHP workers could not read"
        yield "problem", "utopia-poison", text, "inspect", "--state utopia-poison --payloads"


def totals(s: Summary, stock: Stock | None) -> dict[str, float]:
    """The figures that thresholds apply to, with what PHP workers hold counted in."""
    return {
        "pending": s.pending,
        "age": s.oldest_pending_seconds or 0,
        "expired": s.expired + (stock.unattended if stock else 0),
        "failed": s.failed + (stock.failed + stock.dead if stock else 0),
        "quarantined": s.quarantined + (stock.poison if stock else 0),
    }
