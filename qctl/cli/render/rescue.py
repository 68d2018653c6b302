"""What a rescue asks, and what it says it has done."""

from dataclasses import asdict

from qctl.cli import output
from qctl.foreign.rescue_counts import Rescued
from qctl.input import durations
from qctl.ops.rescue import Rescue
from qctl.text import counted

_VERBS = ("requeued", "handed", "acked", "deleted")
_ASIDES = {
    "quarantined": "quarantined",
    "missing": "missing their payload",
    "duplicate": "already requeued",
    "live": "live",
    "scheduled": "scheduled",
    "skipped": "left in place",
    "raced": "taken by others",
    "too_young": "too young",
}


def counts(subject: str, count: int, verb: str, tally: Rescued) -> str:
    """The line never says that none remain while some wait for a heartbeat or an age."""
    said = [f"{subject}: {count:,} {verb}"]
    said += (f"{n:,} {words}" for name, words in _ASIDES.items() if (n := getattr(tally, name, 0)))
    if tally.remaining or not tally.waiting:
        said.append(f"{tally.remaining:,} remaining")
    again = f"; {tally.waiting:,} waiting: run again in {durations.exact(tally.run_again_seconds)}"
    return ", ".join(said) + again * bool(tally.run_again_seconds)


def note_missing(subject: str, tally: Rescued) -> None:
    if tally.missing_ids:
        ids = ", ".join(tally.missing_ids)
        output.note(f"{subject}: no payload (expired, evicted or done): {ids}")


def question(plan: Rescue, verb: str, failed: bool, to: str | None) -> str:
    count = len(plan.ids) + plan.missing
    entries = counted(count, "entry", "entries")
    what = {
        "requeued": f"Requeue {counted(count, 'failed job' if failed else 'stuck job')} of",
        "handed": f"Hand {entries} to {to} in",
        "acked": f"Ack {entries} of",
        "deleted": f"Delete {counted(count, 'consumer')} of",
    }
    return f"{what[verb]} {plan.title}{_age(plan)}"


def _age(result: Rescue) -> str:
    age = result.older_than_seconds
    return f" (older than {durations.exact(age)})" if age else ""


def line(result: Rescue, verb: str = "requeued") -> str:
    return counts(result.title + _age(result), getattr(result, verb), verb, result)


def show(verb: str, dry_run: bool, result: Rescue) -> None:
    fields = asdict(result)
    record = {name: fields[name] for name in ("system", "prefix", "queue", "group", verb)}
    record |= {k: v for k, v in fields.items() if k not in (*_VERBS, "title", "unknown_ids")}
    output.result(record | {"waiting": result.waiting}, line(result, verb), dry_run)
    note_missing(result.title, result)
    for obstacle, count in result.obstacles.items():
        output.note(f"{result.title}: left {count:,} in place: {obstacle}")
