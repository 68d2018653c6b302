"""The rules for other queue systems, and for the lists of PHP workers. Nothing here does I/O."""

from collections.abc import Iterator

from qctl.foreign.utopia.state import ORDER_ADVICE, UtopiaCounts, is_ordered
from qctl.health.finding import RawFinding
from qctl.health.levels import EffectiveThresholds
from qctl.health.snapshot import ForeignDetails, QueueSnapshot
from qctl.input.durations import format_rough
from qctl.models import UTOPIA_RECLAIM_FLAGS
from qctl.text import format_count


def judge(foreign: ForeignDetails, thresholds: EffectiveThresholds) -> Iterator[RawFinding]:
    if not foreign.is_judged:
        yield "note", "not-judged", f"not judged: {foreign.unsupported}", ""
        return
    stuck_level = thresholds.level_for("expired", foreign.stuck)
    if foreign.stuck:
        text = f"{foreign.stuck:,} stuck"
        if job := foreign.oldest_stuck:
            text += f", the oldest held for at least {format_rough(job.seconds)}"
            if job.owner:
                text += f" by {job.owner}"
        yield stuck_level, "stuck", f"{text}: {foreign.stuck_reason}", foreign.stuck_fix
    for obstacle in foreign.obstacles:
        if obstacle.verdict == "doubtful":
            text = f"{obstacle.job_count:,} may be stuck: {obstacle.reason}"
            is_threshold_off = thresholds.get("expired").first_bound is None
            yield "note" if is_threshold_off else "unknown", "doubtful", text, obstacle.fix
        elif obstacle.verdict == "blocked":
            text = f"{format_count(obstacle.job_count, 'job')} cannot start: {obstacle.reason}"
            yield thresholds.level_for("failed", obstacle.job_count), "blocked", text, obstacle.fix
        else:
            subject = format_count(obstacle.job_count, "stuck job")
            text = f"a rescue leaves {subject} in place: {obstacle.reason}"
            yield stuck_level, "unrescuable", text, obstacle.fix
    if foreign.unsupported:
        text = f"qctl cannot rescue this queue's jobs: {foreign.unsupported}"
        yield "note" if foreign.is_readable else "unknown", "unsupported", text, ""
    for remark in foreign.remarks:
        yield "note", remark.topic, remark.text, remark.fix


def judge_utopia(
    snapshot: QueueSnapshot, php: UtopiaCounts, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    """Judge the lists in which PHP workers keep their jobs."""
    # A survey judges Utopia's stuck and failed jobs with the same rules as any other system's.
    if not snapshot.foreign:
        yield from _utopia_stuck(snapshot, php, thresholds)
        yield from _utopia_failed(snapshot, php, thresholds)
    if php.poison:
        text = f"{format_count(php.poison, 'message')} that PHP workers could not read"
        fix = snapshot.fix_command("inspect", "--state utopia-poison --payloads")
        level = thresholds.level_for("quarantined", snapshot.totals["quarantined"])
        yield level, "utopia-poison", text, fix
    if php.orphans:
        keys = format_count(php.orphans, "jobs key")
        text = f"at least {keys} in no list: the jobs were dropped, or the keys are leftovers"
        yield "note", "utopia-orphans", text, snapshot.fix_command("utopia orphans")


def _utopia_stuck(
    snapshot: QueueSnapshot, php: UtopiaCounts, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    order_warning = f". {ORDER_ADVICE}" if is_ordered(snapshot.queue) else ""
    level = thresholds.level_for("expired", snapshot.totals["expired"])
    fix = snapshot.fix_command("utopia reclaim", UTOPIA_RECLAIM_FLAGS)
    if php.unattended:
        text = f"{php.unattended:,} in processing with no heartbeat: still running, or stuck"
        yield level, "utopia-processing", text + order_warning, fix
    if php.expired:
        text = f"{php.expired:,} in a reservation that has run out, with no other copy"
        yield level, "utopia-reserved", text + order_warning, fix


def _utopia_failed(
    snapshot: QueueSnapshot, php: UtopiaCounts, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    level = thresholds.level_for("failed", snapshot.totals["failed"])
    for state in ("failed", "dead"):
        if count := php.lists[state]:
            flags = f"--all --state {state}"
            if is_ordered(snapshot.queue):
                flags += " --front"
            text = f"{count:,} in Utopia's {state} list"
            yield level, f"utopia-{state}", text, snapshot.fix_command("utopia retry", flags)
