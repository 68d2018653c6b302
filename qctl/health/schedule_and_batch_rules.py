"""The rules for a queue's schedules and batches. Nothing here does I/O."""

from collections import Counter
from collections.abc import Iterator

from qctl.health.finding import Level, RawFinding
from qctl.health.snapshot import NativeDetails, QueueSnapshot
from qctl.input.durations import format_rough
from qctl.models import MAIN_STATES, MISSED_AFTER_SECONDS
from qctl.storage.batches import Batch
from qctl.text import format_count, shell_quote

_LATE_NOTE_SECONDS = 5  # a worker fires a tick well within this time
_OPEN_WARNING_SECONDS = 600  # since the publisher of an open batch last added messages
_MAX_FINDINGS_PER_TOPIC = 3


def judge(snapshot: QueueSnapshot, native: NativeDetails) -> Iterator[RawFinding]:
    yield from _schedules(snapshot, native)
    yield from _lost_batches(snapshot, native)
    counts: Counter[tuple[str, str]] = Counter()
    for batch in native.summary.batches:
        for level, topic, text, fix in _batch(snapshot, native, batch):
            counts[level, topic] += 1
            if counts[level, topic] <= _MAX_FINDINGS_PER_TOPIC:
                yield level, topic, text, fix
    unnamed = sum(max(0, count - _MAX_FINDINGS_PER_TOPIC) for count in counts.values())
    if unnamed:
        text = f"{format_count(unnamed, 'more batch is', 'more batches are')} unfinished"
        yield "note", "batch", text, snapshot.fix_command("inspect", "--json")


def _schedules(snapshot: QueueSnapshot, native: NativeDetails) -> Iterator[RawFinding]:
    summary = native.summary
    if summary.lost_schedules:
        text = (
            "a Redis key with schedules was lost. A worker or drain rebuilds their due times. "
            "Set again any schedule that is then missing, or that is listed as lost"
        )
        yield "critical", "lost-schedules", text, snapshot.fix_command("drain")
    seconds = summary.late_schedule_seconds or 0
    if seconds > _LATE_NOTE_SECONDS:
        text = f"schedule {summary.late_schedule} was due {format_rough(seconds)} ago"
        if summary.due_schedules > 1:
            text += f" ({summary.due_schedules:,} schedules are due)"
        if summary.workers:
            text += ", and no worker has fired it. A worker's log or drain says why"
        else:
            text += ", and no worker or drain has fired it. Start a worker, which also runs the job"
        level: Level = "critical" if seconds > MISSED_AFTER_SECONDS else "note"
        yield level, "schedule-overdue", text, snapshot.fix_command("drain")
    if id := summary.stuck_tick:
        name = id.rpartition("@")[0]
        text = f"schedule {name} is skipping ticks, because {id} is unfinished after over an hour"
        yield "warning", "schedule-stuck", text, snapshot.fix_command("status", id=id)
    if count := summary.paused_schedules:
        text = f"{format_count(count, 'schedule is', 'schedules are')} paused"
        yield "note", "schedule-paused", text, snapshot.fix_command("schedule list")


def _lost_batches(snapshot: QueueSnapshot, native: NativeDetails) -> Iterator[RawFinding]:
    if count := native.summary.lost_batches:
        batches = format_count(count, "unfinished batch", "unfinished batches")
        text = (
            f"a Redis key was lost, with {batches}. "
            "The messages still run, but no completion will be sent"
        )
        completions_key = shell_quote(native.redis_keys["completions"])
        fix = f"To accept the loss, in redis-cli: DEL {completions_key}"
        yield "critical", "lost-batches", text, fix
    elif native.summary.unlisted_batches:
        text = "the Redis key that lists the batches was lost, so they cannot be checked"
        yield "unknown", "lost-batches", text, snapshot.fix_command("drain")


def _batch(snapshot: QueueSnapshot, native: NativeDetails, batch: Batch) -> Iterator[RawFinding]:
    """Yield exactly one finding for a batch that is not complete."""
    flag = f"--batch {shell_quote(batch.name)}"
    counts = f"batch {batch.name} has {batch.describe_counts()}"
    idle_seconds = native.activity.seconds_since(batch.published_at) or 0
    in_queue = sum(getattr(native.summary, state) for state in MAIN_STATES)
    if batch.remaining + batch.failed + batch.quarantined > in_queue:
        text = (
            f"{counts}, but the queue has only {format_count(in_queue, 'message')}: a Redis key "
            "was lost, or another client has taken messages. If a drain does not complete the "
            f"batch, purge --state all {flag} deletes the batch"
        )
        yield "critical", "lost-batches", text, snapshot.fix_command("drain")
    elif batch.state == "open" and idle_seconds > _OPEN_WARNING_SECONDS:
        text = (
            f"{counts}, and cannot complete: its publish stopped {format_rough(idle_seconds)} ago"
        )
        fix = f"Run the same publish again. To give the batch up, purge --state all {flag}"
        yield "warning", "batch-open", text, fix
    elif batch.failed or batch.quarantined:
        state = "" if batch.failed else " --state quarantined"
        text = f"{counts}, and cannot complete until its dead letters are retried or removed"
        yield "warning", "batch-failed", text, snapshot.fix_command("retry", f"--all {flag}{state}")
    else:
        text = f"{counts}, and its publish has not finished" if batch.state == "open" else counts
        yield "note", "batch", text, ""
