"""The rules for what only other systems and PHP workers tell. Nothing here does I/O."""

from collections.abc import Iterator

from qctl.foreign.utopia.state import IN_ORDER, Stock, is_ordered
from qctl.health.finding import Found
from qctl.health.levels import Levels
from qctl.health.snapshot import Foreign, Snapshot
from qctl.input.durations import rough
from qctl.models import UTOPIA_RECLAIM
from qctl.text import counted


def judge(s: Snapshot, foreign: Foreign, levels: Levels) -> Iterator[Found]:
    level = levels.of("expired", foreign.stuck)
    if foreign.stuck:
        text = f"{foreign.stuck:,} stuck"
        if job := foreign.oldest_stuck:
            text += f", the oldest held for {rough(job.seconds)}"
            text += f" by {job.owner}" if job.owner else ""
        yield level, "stuck", f"{text}: {foreign.evidence}", foreign.stuck_fix
    for is_doubtful, count, why, fix in foreign.obstacles:
        if not is_doubtful:
            yield level, "unrescuable", f"{count:,} stuck jobs cannot be given back: {why}", fix
        else:
            is_off = levels.threshold("expired").first is None
            yield "note" if is_off else "unknown", "doubtful", f"{count:,} may be stuck: {why}", fix
    if foreign.unsupported:
        text = f"qctl rescues none of it: {foreign.unsupported}"
        yield "note" if foreign.is_readable else "unknown", "unsupported", text, ""
    for remark in foreign.remarks:
        yield "note", *remark


def of_utopia(s: Snapshot, stock: Stock, levels: Levels) -> Iterator[Found]:
    """In a survey, Utopia's held and failed jobs are judged like those of any other system."""
    if not s.foreign:
        yield from _utopia_jobs(s, stock, levels)
    if stock.poison:
        text = f"{stock.poison:,} that PHP workers could not read"
        fix = s.command("inspect", "--state utopia-poison --payloads")
        yield levels.of("quarantined", s.totals["quarantined"]), "utopia-poison", text, fix
    if stock.orphans:
        text = f"at least {counted(stock.orphans, 'jobs key')} in no list: dropped, or left over"
        yield "note", "utopia-orphans", text, s.command("utopia orphans")


def _utopia_jobs(s: Snapshot, stock: Stock, levels: Levels) -> Iterator[Found]:
    order, front = (f". {IN_ORDER}", " --front") if is_ordered(s.queue) else ("", "")
    level, fix = (
        levels.of("expired", s.totals["expired"]),
        s.command("utopia reclaim", UTOPIA_RECLAIM),
    )
    if stock.unattended:
        text = f"{stock.unattended:,} in processing with no heartbeat: at work, or stranded{order}"
        yield level, "utopia-processing", text, fix
    if stock.expired:
        text = f"{stock.expired:,} in a reservation that has run out, their only copy{order}"
        yield level, "utopia-reserved", text, fix
    for state in ("failed", "dead"):
        if count := stock.lists[state]:
            text = f"{count:,} in Utopia's {state} list"
            fix = s.command("utopia retry", f"--all --state {state}{front}")
            yield levels.of("failed", s.totals["failed"]), f"utopia-{state}", text, fix
