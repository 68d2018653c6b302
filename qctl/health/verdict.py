"""Runs all rules on a snapshot, and has the rules that apply to a queue of any system.

Nothing here does I/O.
"""

from collections.abc import Iterator

from qctl.errors import Unavailable
from qctl.health import foreign_rules, queue_rules, schedule_and_batch_rules, server_rules
from qctl.health.finding import Finding, RawFinding, worst_first
from qctl.health.levels import EffectiveThresholds
from qctl.health.snapshot import QueueSnapshot
from qctl.input.durations import format_rough
from qctl.input.thresholds import METRIC_BY_PARAMETER, Thresholds
from qctl.text import format_count, shell_quote

LONG_JOB_SECONDS = 300  # a job that shows no progress for this long gets at least a note
_OVERDUE_NOTE_SECONDS = 60  # a delayed message that is overdue by this much gets at least a note


def judge(snapshot: QueueSnapshot, explicit_thresholds: Thresholds) -> list[Finding]:
    """Return the findings of a queue and of its servers, the worst first.

    A figure that is not in `explicit_thresholds` has its default threshold.
    """
    thresholds = EffectiveThresholds(explicit_thresholds)
    findings = [
        Finding(level, topic, snapshot.title, text, fix)
        for level, topic, text, fix in _judge_queue(snapshot, thresholds)
    ]
    for server in snapshot.servers:
        findings += server_rules.judge(server)
    return worst_first(findings)


def _judge_queue(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    if snapshot.error:
        topic = "down" if isinstance(snapshot.error, Unavailable) else "broken"
        yield "unknown", topic, snapshot.error.cause, snapshot.error.hint
        return
    if not snapshot.exists:
        yield "unknown", "absent", "no such queue", ""
        return
    if snapshot.native:
        yield from queue_rules.judge(snapshot, snapshot.native, thresholds)
        yield from schedule_and_batch_rules.judge(snapshot, snapshot.native)
    if snapshot.utopia:
        yield from foreign_rules.judge_utopia(snapshot, snapshot.utopia, thresholds)
    if snapshot.foreign:
        yield from foreign_rules.judge(snapshot.foreign, thresholds)
    if snapshot.totals:
        yield from _backlog(snapshot, thresholds)
        yield from _long_job(snapshot, thresholds)
        yield from _failed(snapshot, thresholds)
        yield from _paused(snapshot, thresholds)
        yield from _pending_and_worker_counts(snapshot, thresholds)
        yield from _figures_not_stored(snapshot, thresholds)


def _native_fix(snapshot: QueueSnapshot, verb: str, flags: str = "") -> str:
    """Build a command to suggest. It is empty for a foreign queue, where it would not work."""
    return snapshot.fix_command(verb, flags) if snapshot.native else ""


def _backlog(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    if snapshot.is_paused:
        # A pause explains the wait, and has its own threshold. Only an explicit --max-age applies.
        if "age" not in thresholds.explicit:
            return
    else:
        stalls = [*_unserved(snapshot, thresholds), *_overdue(snapshot, thresholds)]
        yield from stalls
        if any(level == "critical" for level, *_ in stalls):
            return  # the stall is the cause of the old backlog, so one finding is enough
    level = thresholds.level_for("age", snapshot.backlog_seconds)
    if level != "note":
        text = (
            f"the oldest message has waited {format_rough(snapshot.backlog_seconds or 0)}, "
            f"more than {thresholds.format_bound('age', level)}"
        )
        fix = _native_fix(snapshot, "resume" if snapshot.is_paused else "workers")
        yield level, "old-backlog", text, fix


def _unserved(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    if snapshot.unserved_seconds is None or not snapshot.has_backlog:
        return
    age = snapshot.pending_seconds
    text = "nobody serves its backlog"
    if snapshot.pending is not None:
        text += f" of {snapshot.pending:,}"
    text += (
        ", the oldest of unknown age" if age is None else f", the oldest {format_rough(age)} old"
    )

    level = thresholds.level_for_stall(min(snapshot.unserved_seconds, age or 0))
    if age is None and thresholds.level_for_stall(snapshot.unserved_seconds) != "note":
        level = "unknown"  # consumers have been gone for long, but the messages may be new
    fix = "" if level == "note" else _native_fix(snapshot, "workers")
    if similar := snapshot.similar_queue:
        text += f". The workers of {similar.name} are idle: one of the two names may be a typo"
        if similar.is_intended_name:
            flags = f"--to {shell_quote(similar.name)} --state pending --dry-run"
            fix = snapshot.fix_command("move", flags)
    yield level, "unserved", text, fix


def _overdue(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    seconds = snapshot.overdue_seconds
    level = thresholds.level_for_stall(seconds)
    if level == "note" and seconds <= _OVERDUE_NOTE_SECONDS:
        return
    if snapshot.native:
        subject = format_count(snapshot.native.summary.due, "delayed message")
    else:
        subject = "delayed jobs are"
    delay = format_rough(seconds)
    text = f"{subject} overdue, by up to {delay}: nothing moves due messages to pending"
    yield level, "overdue", text, _native_fix(snapshot, "drain")


def _long_job(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    """An explicit threshold applies to every job. The default exempts jobs that report progress."""
    fix = _native_fix(snapshot, "inspect", "--state claimed")
    level = thresholds.level_for("job_time", snapshot.oldest_claim_seconds)
    if "job_time" in thresholds.explicit and level != "note":
        text = f"a job has run for {format_rough(snapshot.oldest_claim_seconds or 0)}"
        if snapshot.native and (owner := snapshot.native.summary.oldest_claim_owner):
            text += f" on {owner}"
        text += f", more than {thresholds.format_bound('job_time', level)}"
        yield level, "long-job", text, fix
        return

    job = snapshot.silent_job
    if not job or job.seconds <= LONG_JOB_SECONDS:
        return
    level = thresholds.level_for("job_time", job.seconds)
    subject = f"job {job.id}" if job.id else "a job"
    if job.owner:
        subject += f" on {job.owner}"
    if snapshot.native:
        text = f"{subject} has shown no progress for {format_rough(job.seconds)}"
    else:
        text = f"{subject} has been running for {format_rough(job.seconds)}: its worker may hang"
        # A job of another system may report progress in a way that qctl does not read.
        if level == "critical":
            level = "warning"
    yield level, "long-job", text, fix


def _failed(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    if not snapshot.failed:
        return
    if snapshot.foreign:
        text = f"{format_count(snapshot.failed, 'job')} failed"
        fix = snapshot.foreign.failed_fix
    else:
        text = f"{format_count(snapshot.failed, 'message')} failed"
        fix = snapshot.fix_command("inspect", "--by-reason")
    level = thresholds.level_for("failed", snapshot.totals["failed"])
    yield level, "failed", text, fix


def _paused(snapshot: QueueSnapshot, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    if not snapshot.is_paused:
        return
    seconds = snapshot.paused_seconds
    text = "paused" if seconds is None else f"paused {format_rough(seconds)} ago"
    if snapshot.native and (operator := snapshot.native.activity.paused_by):
        text += f" by {operator}"
        if reason := snapshot.native.activity.pause_reason:
            text += f" ({reason})"
    if snapshot.pending is not None:
        text += f", with {snapshot.pending:,} pending"
    if seconds is None:  # the time of the pause is not stored, so judge the age of the backlog
        seconds = snapshot.backlog_seconds
    level = thresholds.level_for("pause", seconds)
    yield level, "paused", text, _native_fix(snapshot, "resume")


def _pending_and_worker_counts(
    snapshot: QueueSnapshot, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    fix = _native_fix(snapshot, "workers")
    if (level := thresholds.level_for("pending", snapshot.pending)) != "note":
        bound = thresholds.format_bound("pending", level)
        text = f"{snapshot.pending:,} pending, more than {bound}"
        yield level, "large-backlog", text, fix
    if (level := thresholds.level_for("workers", snapshot.workers)) != "note":
        bound = thresholds.format_bound("workers", level)
        text = f"{format_count(snapshot.workers or 0, 'worker')}, fewer than {bound}"
        yield level, "few-workers", text, fix


def _figures_not_stored(
    snapshot: QueueSnapshot, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    """Report each threshold that is on but cannot be checked, since its figure is not stored."""
    totals = snapshot.totals
    for parameter, figure in METRIC_BY_PARAMETER.items():
        is_not_stored = figure in totals and totals[figure] is None
        if not is_not_stored or thresholds.get(figure).first_bound is None:
            continue
        if figure in thresholds.explicit:
            flag = parameter.replace("_", "-")
            text = f"the figure that {flag} needs is not stored, so it cannot be checked"
            yield "unknown", "not-stored", text, ""
        elif figure == "age" and snapshot.foreign:
            text = "its queue system does not store how long jobs have waited"
            yield "note", "not-stored", text, ""
