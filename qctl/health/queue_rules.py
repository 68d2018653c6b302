"""The rules that apply only to qctl's own queues. Nothing here does I/O."""

from collections.abc import Iterator

from qctl.errors import InvalidInput
from qctl.health.finding import RawFinding
from qctl.health.levels import STALL_SECONDS, EffectiveThresholds
from qctl.health.snapshot import NativeDetails, QueueSnapshot
from qctl.input import thresholds as threshold_input
from qctl.input.durations import format_exact, format_rough
from qctl.text import format_count, shell_quote

# A live worker reclaims an expired claim, or empties the outbox, within this time.
_SWEEP_SECONDS = 10
# A dead worker's leases are harmless if they expire within this time and another worker is alive.
_TAKEOVER_SECONDS = 60
_MAX_NAMED_BLOCKED_KEYS = 3
# A backlog up to this size never means that a rate limit is too low: a limit is meant to delay it.
_SMALL_BACKLOG = 10
_UNKNOWN_HOST = "an unknown host"


def judge(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    rules = (_lost_redis_keys, _claims, _quarantine, _outbox, _ordering_keys, _limits, _metadata)
    for rule in rules:
        yield from rule(snapshot, native, thresholds)


def _lost_redis_keys(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    if count := native.summary.inconsistent:
        text = (
            "a Redis key was lost, with the body or index entry of "
            f"{format_count(count, 'message')}. "
            "drain rebuilds lost index entries, and lists lost bodies as quarantined"
        )
        yield "critical", "inconsistent", text, snapshot.fix_command("drain")
    if native.activity.has_lost_meta:
        text = (
            "the Redis key meta was lost, with the queue's policy, thresholds and any pause. "
            "Add all the queue's settings to this command; qctl log may still show them"
        )
        yield "critical", "lost-meta", text, snapshot.fix_command("config", "--max-attempts 10")
    if native.missing:
        text = (
            f"{format_count(native.missing, 'message is', 'messages are')} missing: "
            "a Redis key was lost, or another client has taken messages"
        )
        level = thresholds.level_for("missing", native.missing)
        fix = ""
        if level != "note":
            text += ". Publish them again if you can. This command then accepts the loss"
            fix = snapshot.fix_command("config", f"--max-missing {native.missing}")
        yield level, "missing", text, fix


def _claims(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    summary = native.summary
    if summary.expired:
        seconds = summary.oldest_expired_seconds or 0
        text = (
            f"{format_count(summary.expired, 'lease')} expired, "
            f"the oldest {format_rough(seconds)} ago on "
            f"{summary.oldest_expired_owner or _UNKNOWN_HOST}"
        )
        level = thresholds.level_for("expired", snapshot.totals["expired"])
        if summary.workers and seconds < _SWEEP_SECONDS:
            level = "note"  # the next sweep will reclaim them
        yield level, "expired", text, snapshot.fix_command("drain")
    if summary.unleased:
        seconds = summary.oldest_unleased_seconds or 0
        text = (
            f"{format_count(summary.unleased, 'claim')} without a lease, the oldest open for "
            f"{format_rough(seconds)} on {summary.oldest_unleased_owner or _UNKNOWN_HOST}. "
            "Such claims never expire, so only --older-than or --owner requeues them"
        )
        level = thresholds.level_for("job_time", seconds)
        if level == "note":  # the jobs are probably running, and a drain would run them twice
            fix = snapshot.fix_command("inspect", "--state unleased")
        else:
            fix = snapshot.fix_command("drain", f"--older-than {format_rough(seconds)}")
        yield level, "unleased", text, fix
    for owner, leases, seconds_left in native.dead_workers:
        text = f"{format_count(leases, 'lease')} not yet expired, though the worker {owner} is gone"
        fix = snapshot.fix_command("drain", f"--owner {shell_quote(owner)} --force")
        will_be_taken_over = summary.workers and seconds_left < _TAKEOVER_SECONDS  # as in a deploy
        level = "note" if will_be_taken_over else "critical"
        yield level, "dead-worker", text, fix


def _quarantine(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    if count := native.summary.quarantined:
        text = f"{format_count(count, 'message')} quarantined"
        level = thresholds.level_for("quarantined", snapshot.totals["quarantined"])
        yield level, "quarantined", text, snapshot.fix_command("inspect", "--state quarantined")


def _outbox(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    summary = native.summary
    seconds = summary.oldest_moving_seconds or 0
    will_be_swept = summary.workers and seconds < _SWEEP_SECONDS
    if summary.moving and not will_be_swept:
        text = (
            f"{format_count(summary.moving, 'message')} on the way to another queue for "
            f"{format_rough(seconds)}. A worker or drain finishes the move"
        )
        yield thresholds.level_for_stall(seconds), "moving", text, snapshot.fix_command("drain")


def _ordering_keys(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    summary = native.summary
    level = thresholds.level_for("blocked_keys", summary.blocked_keys)
    for blocker in summary.blocked[:_MAX_NAMED_BLOCKED_KEYS]:
        text = f"ordering key {blocker.key} is blocked by its {blocker.state} message {blocker.id}"
        if blocker.reason:
            text += f": {blocker.reason}"
        flags = f"--key {shell_quote(blocker.key)}"
        if blocker.state != "failed":
            flags += f" --state {blocker.state}"
        yield level, "blocked-keys", text, snapshot.fix_command("retry", flags)
    if (unnamed := summary.blocked_keys - _MAX_NAMED_BLOCKED_KEYS) > 0:
        text = f"{format_count(unnamed, 'more ordering key is', 'more ordering keys are')} blocked"
        first_unnamed = summary.blocked[_MAX_NAMED_BLOCKED_KEYS]
        fix = snapshot.fix_command("inspect", f"--state {first_unnamed.state}")
        yield level, "blocked-keys", text, fix
    if native.stranded_keys:
        keys = format_count(native.stranded_keys, "ordering key has", "ordering keys have")
        text = f"{keys} stopped: another client took the first message, or a Redis key was lost"
        yield "critical", "stranded-keys", text, snapshot.fix_command("drain")
    if summary.held_keys:
        keys = format_count(summary.held_keys, "ordering key is", "ordering keys are")
        text = f"{keys} locked until a removed message's job stops, or until a later sweep"
        yield "note", "held-keys", text, ""


def _limits(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    summary = native.summary
    if summary.paused:
        return
    fix = snapshot.fix_command("config")
    if text := _why_rate_is_too_low(snapshot, native, thresholds):
        yield "warning", "rate-too-low", text, fix
    elif summary.limited_by:
        limit = "rate" if summary.limited_by == "rate" else "max-running"
        text = f"its {limit} limit holds back {format_count(summary.runnable, 'message')}"
        yield "note", "limited", text, fix


def _why_rate_is_too_low(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> str | None:
    """Return the text of the finding, or None if the rate limit is absent or high enough."""
    rate = native.activity.rate_limit_per_second
    backlog = native.summary.pending + native.summary.due
    max_wait = thresholds.get("age").first_bound
    if not rate or max_wait is None or backlog <= _SMALL_BACKLOG:
        return None
    seconds_to_clear = backlog / rate
    if seconds_to_clear > max_wait:
        return (
            f"at its rate limit, the backlog of {backlog:,} takes "
            f"{format_rough(seconds_to_clear)}, more than {format_exact(max_wait)}"
        )
    arrival_rate = native.activity.in_per_second or 0
    has_built_up = min(snapshot.backlog_seconds or 0, seconds_to_clear) > STALL_SECONDS
    if arrival_rate > rate and has_built_up:
        return f"{arrival_rate:g} messages a second come in, but its rate limit allows {rate:.3g}"
    return None


def _metadata(
    snapshot: QueueSnapshot, native: NativeDetails, thresholds: EffectiveThresholds
) -> Iterator[RawFinding]:
    """Check the id records, the counters, the statistics and the stored thresholds."""
    id_count = native.summary.ids
    level = thresholds.level_for("ids", id_count)
    if native.activity.keeps_ids_for_ever and level != "note":
        text = (
            f"{format_count(id_count, 'id record')}, kept for ever: every new id uses more memory"
        )
        yield level, "id-retention", text, snapshot.fix_command("config", "--id-retention 30d")

    counters = native.summary.counters
    if broken := [name for name, value in counters.items() if value is None]:
        # The fix resets all counters together. Otherwise messages would seem to be missing.
        fix = f"In redis-cli: HDEL {shell_quote(native.redis_keys['meta'])} {' '.join(counters)}"
        yield "warning", "counter", f"counter {broken[0]} is not a number", fix
    if native.activity.has_broken_stats:
        text = "the Redis key stats is not a hash, so no rates are recorded"
        fix = f"In redis-cli: DEL {shell_quote(native.redis_keys['stats'])}"
        yield "warning", "counter", text, fix

    for parameter, stored in native.activity.thresholds.items():
        try:
            threshold_input.parse(parameter, stored)
        except InvalidInput as error:
            fix = snapshot.fix_command("config", f"--{parameter.replace('_', '-')} default")
            yield "unknown", "threshold", f"a stored threshold is unreadable: {error.cause}", fix
