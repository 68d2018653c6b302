"""What is wrong with a queue, and the command that fixes it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from qctl.input.durations import rough
from qctl.monitor.overview import View
from qctl.text import counted

# Builds a command line from a verb, a queue and flags.
Suggest = Callable[[str, str, str], str]
Level = Literal["ok", "note", "problem"]

DEFAULT_THRESHOLDS: dict[str, float] = {"expired": 0, "quarantined": 0}
_UNATTENDED_SECONDS = 300


class Finding(NamedTuple):
    level: Level
    topic: str
    subject: str
    text: str
    fix: str = ""


def of_queue(view: View, suggest: Suggest) -> list[Finding]:
    return [
        Finding(level, topic, view.name, text, suggest(verb, view.name, flags))
        for level, topic, text, verb, flags in (*_own(view), *_of_php(view))
    ]


def _own(view: View) -> Iterator[tuple[Level, str, str, str, str]]:
    if not (s := view.summary):
        return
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
        s.claimed - s.expired or (view.utopia and view.utopia.processing)
    ):
        waited = rough(s.oldest_pending_seconds or 0)
        text = f"nothing is claimed, and the oldest has waited {waited}. Is a worker running?"
        yield "note", "unattended", text, "inspect", "--watch"


def _of_php(view: View) -> Iterator[tuple[Level, str, str, str, str]]:
    if not (stock := view.utopia):
        return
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


def totals(view: View) -> dict[str, float]:
    """The figures that thresholds apply to, with what PHP workers hold counted in."""
    if not (s := view.summary):
        return {}
    stock = view.utopia
    return {
        "pending": s.pending,
        "age": s.oldest_pending_seconds or 0,
        "expired": s.expired + (stock.unattended if stock else 0),
        "failed": s.failed + (stock.failed + stock.dead if stock else 0),
        "quarantined": s.quarantined + (stock.poison if stock else 0),
    }


def breaches(view: View, thresholds: Mapping[str, float]) -> list[str]:
    found = [
        f"{view.name} oldest pending {rough(value)} > {rough(thresholds[name])}"
        if name == "age"
        else f"{view.name} {name} {value} > {thresholds[name]}"
        for name, value in totals(view).items()
        if value > thresholds.get(name, value)
    ]
    if view.summary and view.summary.inconsistent:
        found.append(f"{view.name} has lost a key")
    return found
