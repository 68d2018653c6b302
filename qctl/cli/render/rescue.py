"""Formats the confirmation question and the result of a rescue."""

from dataclasses import asdict, replace

from qctl.cli import output
from qctl.foreign.rescue_counts import RescueCounts
from qctl.input import durations
from qctl.ops.rescue import RescueResult
from qctl.text import format_count, format_list

# A rescue does one of these things. The `verb` is also the field of `Rescue` that has the count.
_VERBS = ("requeued", "handed", "acked", "deleted")
# The other counts, which are printed only if they are not 0: the label for each field.
_OTHER_COUNT_LABELS = {
    "quarantined": "quarantined",
    "missing": "missing their payload",
    "duplicate": "already requeued",
    "live": "live",
    "scheduled": "scheduled",
    "skipped": "left in place",
    "raced": "taken by others",
    "too_young": "too young",
}


def format_counts(subject: str, count: int, verb: str, totals: RescueCounts) -> str:
    """Format a line such as "mail: 3 requeued, 1 live, 2 remaining"."""
    parts = [f"{subject}: {count:,} {verb}"]
    for field, label in _OTHER_COUNT_LABELS.items():
        if other_count := getattr(totals, field, 0):
            parts.append(f"{other_count:,} {label}")
    # "0 remaining" would mislead while jobs wait for a heartbeat to expire or to be old enough.
    if totals.remaining or not totals.waiting:
        parts.append(f"{totals.remaining:,} remaining")
    text = ", ".join(parts)
    if totals.run_again_seconds:
        delay = durations.format_exact(totals.run_again_seconds)
        text += f"; {totals.waiting:,} waiting: run again in {delay}"
    return text


def report_missing_payloads(subject: str, totals: RescueCounts) -> None:
    if totals.missing_ids:
        ids = ", ".join(totals.missing_ids)
        output.note(f"{subject}: no payload (expired, evicted or done): {ids}")


def confirmation_question(
    plan: RescueResult, verb: str, failed: bool, to: str | None, every: float | None
) -> str:
    """Ask whether to carry out `plan`. The last three arguments are the values of those flags."""
    count = len(plan.ids) + plan.missing
    entries = format_count(count, "entry", "entries")
    action_by_verb = {
        "requeued": f"Requeue {format_count(count, 'failed job' if failed else 'stuck job')} of",
        "handed": f"Hand {entries} to {to} in",
        "acked": f"Ack {entries} of",
        "deleted": f"Delete {format_count(count, 'consumer')} of",
    }
    question = f"{action_by_verb[verb]} {_title_with_age(plan)}"
    return f"{question} now, and more every {durations.format_exact(every)}" if every else question


def _title_with_age(result: RescueResult) -> str:
    if age := result.older_than_seconds:
        return f"{result.title} (older than {durations.format_exact(age)})"
    return result.title


def format_result(result: RescueResult, verb: str = "requeued") -> str:
    return format_counts(_title_with_age(result), getattr(result, verb), verb, result)


def show(verb: str, dry_run: bool, result: RescueResult) -> None:
    _show(verb, dry_run, result, format_result(result, verb))


def show_round(verb: str, result: RescueResult) -> None:
    """Print one round of --every. The line goes to a log, so it names the jobs that were moved."""
    text = format_counts(
        result.title,
        getattr(result, verb),
        verb,
        replace(result, live=0, too_young=0, run_again_seconds=0),
    )
    if result.ids:
        text += f"; ids: {format_list(result.ids)}"
    _show(verb, False, result, text)


def _show(verb: str, dry_run: bool, result: RescueResult, text: str) -> None:
    fields = asdict(result)
    record = {name: fields[name] for name in ("system", "prefix", "queue", "group", verb)}
    omitted = (*_VERBS, "title", "unknown_ids")
    record |= {name: value for name, value in fields.items() if name not in omitted}
    record["waiting"] = result.waiting
    output.result(record, text, dry_run)
    report_missing_payloads(result.title, result)
    for obstacle, count in result.obstacles.items():
        output.note(f"{result.title}: left {count:,} in place: {obstacle}")
