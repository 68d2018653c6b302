"""The verdict, and the rules that apply to a queue of any system. Nothing here does I/O."""

from collections.abc import Iterator

from qctl.errors import Unavailable
from qctl.health import foreign_rules, queue_rules, server_rules
from qctl.health.finding import Finding, Found, worst_first
from qctl.health.levels import Levels
from qctl.health.snapshot import Snapshot
from qctl.input.durations import rough
from qctl.input.thresholds import FIGURES, Thresholds
from qctl.text import counted, shell_word

LONG_JOB_SECONDS = 300  # from which a job is worth a note
_OVERDUE_SECONDS = 60  # from which a delayed message is worth a note


def judge(snapshot: Snapshot, thresholds: Thresholds) -> list[Finding]:
    """The findings of a queue and of its servers, the worst first.

    `thresholds` are those that the user has chosen. All others have their defaults.
    """
    of_queue = (
        Finding(level, topic, snapshot.title, text, fix)
        for level, topic, text, fix in _queue(snapshot, Levels(thresholds))
    )
    of_servers = (found for server in snapshot.servers for found in server_rules.judge(server))
    return worst_first([*of_queue, *of_servers])


def _queue(s: Snapshot, levels: Levels) -> Iterator[Found]:
    if s.error:
        topic = "down" if isinstance(s.error, Unavailable) else "broken"
        yield "unknown", topic, s.error.cause, s.error.hint
        return
    if not s.exists:
        yield "unknown", "absent", "no such queue", ""
        return
    if s.own:
        yield from queue_rules.judge(s, s.own, levels)
    if s.utopia:
        yield from foreign_rules.of_utopia(s, s.utopia, levels)
    if s.foreign:
        yield from foreign_rules.judge(s, s.foreign, levels)
    if s.totals:
        for rule in (_backlog, _jobs, _failed, _pause, _sizes, _unknown_figures):
            yield from rule(s, levels)


def _own_command(s: Snapshot, verb: str, flags: str = "") -> str:
    return s.command(verb, flags) if s.own else ""


def _backlog(s: Snapshot, levels: Levels) -> Iterator[Found]:
    stopped = [] if s.is_paused else [*_unserved(s, levels), *_overdue(s, levels)]
    yield from stopped
    # A pause explains a wait, and has its own threshold.
    is_explained = s.is_paused and "age" not in levels.chosen
    level = levels.of("age", s.backlog_seconds)
    if level != "note" and not is_explained and all(each[0] != "critical" for each in stopped):
        text = (
            f"the oldest message has waited {rough(s.backlog_seconds or 0)}, "
            f"more than {levels.bound('age', level)}"
        )
        yield level, "old-backlog", text, _own_command(s, "resume" if s.is_paused else "workers")


def _unserved(s: Snapshot, levels: Levels) -> Iterator[Found]:
    if s.unserved_seconds is None or not s.has_backlog:
        return
    oldest = "of unknown age" if s.pending_seconds is None else rough(s.pending_seconds)
    size = "" if s.pending is None else f" of {s.pending:,}"
    text = f"nobody serves its backlog{size}, the oldest {oldest}"
    level = levels.of_standstill(min(s.unserved_seconds, s.pending_seconds or 0))
    if s.pending_seconds is None and levels.of_standstill(s.unserved_seconds) != "note":
        level = "unknown"
    fix = "" if level == "note" else _own_command(s, "workers")
    if s.typo:
        text += f". The workers of {s.typo.queue} are idle: one of the two names may be a typo"
        if s.typo.is_right:
            fix = s.command("move", f"--to {shell_word(s.typo.queue)} --state pending --dry-run")
    yield level, "unserved", text, fix


def _overdue(s: Snapshot, levels: Levels) -> Iterator[Found]:
    level = levels.of_standstill(s.overdue_seconds)
    if level != "note" or s.overdue_seconds > _OVERDUE_SECONDS:
        what = counted(s.own.summary.due, "delayed message") if s.own else "delayed jobs are"
        text = f"{what} overdue, by up to {rough(s.overdue_seconds)}: nothing moves due messages"
        yield level, "overdue", text, _own_command(s, "drain")


def _jobs(s: Snapshot, levels: Levels) -> Iterator[Found]:
    """A chosen threshold bounds every job. The default spares a job that reports progress."""
    fix = _own_command(s, "inspect", "--state claimed")
    if "job_time" in levels.chosen and (level := levels.of("job_time", s.job_seconds)) != "note":
        owner = s.own and s.own.summary.oldest_claim_owner
        text = (
            f"a job has run for {rough(s.job_seconds or 0)}{f' on {owner}' if owner else ''}, "
            f"more than {levels.bound('job_time', level)}"
        )
        yield level, "long-job", text, fix
    elif (job := s.silent_job) and job.seconds > LONG_JOB_SECONDS:
        level = levels.of("job_time", job.seconds)
        what = f"{f'job {job.id}' if job.id else 'a job'}{f' on {job.owner}' if job.owner else ''}"
        if s.own:
            yield level, "long-job", f"{what} has shown no progress for {rough(job.seconds)}", fix
        else:  # it may report progress that qctl does not read
            text = f"{what} has been held for {rough(job.seconds)}: its worker may hang"
            yield "warning" if level == "critical" else level, "long-job", text, fix


def _failed(s: Snapshot, levels: Levels) -> Iterator[Found]:
    if s.failed:
        fix = s.foreign.failed_fix if s.foreign else s.command("inspect", "--by-reason")
        text = f"{counted(s.failed, 'job' if s.foreign else 'message')} failed"
        yield levels.of("failed", s.totals["failed"]), "failed", text, fix


def _pause(s: Snapshot, levels: Levels) -> Iterator[Found]:
    if not s.is_paused:
        return
    text = "paused" if s.paused_seconds is None else f"paused {rough(s.paused_seconds)} ago"
    if s.own and (operator := s.own.activity.paused_by):
        reason = s.own.activity.pause_reason
        text += f" by {operator}{f' ({reason})' if reason else ''}"
    text += "" if s.pending is None else f", with {s.pending:,} pending"
    # Where the time of the pause is not stored, the wait of the backlog stands in for it.
    seconds = s.backlog_seconds if s.paused_seconds is None else s.paused_seconds
    yield levels.of("pause", seconds), "paused", text, _own_command(s, "resume")


def _sizes(s: Snapshot, levels: Levels) -> Iterator[Found]:
    fix = _own_command(s, "workers")
    if (level := levels.of("pending", s.pending)) != "note":
        text = f"{s.pending:,} pending, more than {levels.bound('pending', level)}"
        yield level, "large-backlog", text, fix
    if (level := levels.of("workers", s.workers)) != "note":
        text = f"{counted(s.workers or 0, 'worker')}, fewer than {levels.bound('workers', level)}"
        yield level, "few-workers", text, fix


def _unknown_figures(s: Snapshot, levels: Levels) -> Iterator[Found]:
    totals = s.totals
    for parameter, figure in FIGURES.items():
        if totals.get(figure, 0) is None and levels.threshold(figure).first is not None:
            flag = parameter.replace("_", "-")
            if figure in levels.chosen:
                yield "unknown", "not-stored", f"the figure that {flag} needs is not stored", ""
            elif figure == "age" and s.foreign:
                yield "note", "not-stored", "how long its jobs have waited is not stored", ""
