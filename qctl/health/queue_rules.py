"""The rules for what only qctl's own queues tell. Nothing here does I/O."""

from collections.abc import Iterator

from qctl.errors import InvalidInput
from qctl.health.finding import Found
from qctl.health.levels import STANDSTILL_SECONDS, Levels
from qctl.health.snapshot import Own, Snapshot
from qctl.input import thresholds
from qctl.input.durations import exact, rough
from qctl.text import counted, shell_word

_SWEEP_SECONDS = 10  # in which a living worker reclaims a lease, or empties the outbox
_SOON_SECONDS = 60
_NAMED_KEYS = 3
_A_HANDFUL = 10  # messages, which even the lowest rate limit is meant to hold back
_UNKNOWN_HOST = "an unknown host"


def judge(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    for rule in (_lost_keys, _claims, _quarantine, _outbox, _ordering_keys, _limits, _settings):
        yield from rule(s, own, levels)


def _lost_keys(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    if count := own.summary.inconsistent:
        text = (
            f"a Redis key was lost, with the body or index entry of {counted(count, 'message')}. "
            "A sweep rebuilds an index, and reports a lost body in the quarantine"
        )
        yield "critical", "inconsistent", text, s.command("drain")
    if own.activity.has_lost_meta:
        text = (
            "its Redis key meta was lost, and with it the policy, the thresholds and any pause. "
            "Add all its settings to this command; qctl log may still show them"
        )
        yield "critical", "lost-meta", text, s.command("config", "--max-attempts 10")
    if own.missing:
        text = (
            f"{counted(own.missing, 'message is', 'messages are')} missing: a Redis key was lost, "
            "or another client has taken messages"
        )
        level, accept = levels.of("missing", own.missing), f"--max-missing {own.missing}"
        if level == "note":
            yield level, "missing", text, ""
        else:
            text += ". Publish them again if you can, and then accept the loss"
            yield level, "missing", text, s.command("config", accept)


def _claims(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    counts = own.summary
    if counts.expired:
        seconds = counts.oldest_expired_seconds or 0
        text = (
            f"{counted(counts.expired, 'lease')} expired, the oldest {rough(seconds)} ago on "
            f"{counts.oldest_expired_owner or _UNKNOWN_HOST}"
        )
        is_being_swept = counts.workers and seconds < _SWEEP_SECONDS
        level = "note" if is_being_swept else levels.of("expired", s.totals["expired"])
        yield level, "expired", text, s.command("drain")
    if counts.unleased:
        seconds = counts.oldest_unleased_seconds or 0
        text = (
            f"{counted(counts.unleased, 'claim')} without a lease, the oldest held for "
            f"{rough(seconds)} on {counts.oldest_unleased_owner or _UNKNOWN_HOST}. "
            "Only drain --older-than requeues such claims"
        )
        fix = s.command("drain", f"--older-than {rough(seconds)}")
        yield levels.of("job_time", seconds), "unleased", text, fix
    for owner, leases, seconds_left in own.dead_workers:
        text = f"{counted(leases, 'lease')} not yet expired, though the worker {owner} is gone"
        is_taken_over = counts.workers and seconds_left < _SOON_SECONDS  # as after a deploy
        fix = s.command("drain", f"--owner {shell_word(owner)} --force")
        yield "note" if is_taken_over else "critical", "dead-worker", text, fix


def _quarantine(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    counts = own.summary
    if counts.quarantined:
        text = f"{counted(counts.quarantined, 'message')} quarantined"
        level = levels.of("quarantined", s.totals["quarantined"])
        yield level, "quarantined", text, s.command("inspect", "--state quarantined")


def _outbox(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    counts = own.summary
    seconds = counts.oldest_moving_seconds or 0
    if counts.moving and not (counts.workers and seconds < _SWEEP_SECONDS):
        text = (
            f"{counted(counts.moving, 'message')} on the way to another queue for "
            f"{rough(seconds)}. A sweep finishes that"
        )
        yield levels.of_standstill(seconds), "moving", text, s.command("drain")


def _ordering_keys(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    counts = own.summary
    level = levels.of("blocked_keys", counts.blocked_keys)
    for each in counts.blocked[:_NAMED_KEYS]:
        flags = f"--key {shell_word(each.key)}"
        flags += "" if each.state == "failed" else f" --state {each.state}"
        text = f"key {each.key} is blocked by its {each.state} message {each.id}"
        text += f": {each.reason}" if each.reason else ""
        yield level, "blocked-keys", text, s.command("retry", flags)
    if (more := counts.blocked_keys - _NAMED_KEYS) > 0:
        fix = s.command("inspect", f"--state {counts.blocked[_NAMED_KEYS].state}")
        yield level, "blocked-keys", f"{counted(more, 'more key is', 'more keys are')} blocked", fix
    if own.stranded_keys:
        keys = counted(own.stranded_keys, "ordering key has", "ordering keys have")
        text = f"{keys} stopped: another client took the first message, or a Redis key was lost"
        yield "critical", "stranded-keys", text, s.command("drain")
    if counts.held_keys:
        keys = counted(counts.held_keys, "key is", "keys are")
        text = f"{keys} held for a removed message, until its job stops or a later sweep"
        yield "note", "held-keys", text, ""


def _limits(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    counts, rate = own.summary, own.activity.rate_limit_per_second
    if counts.paused:
        return
    backlog, longest_wait = counts.pending + counts.due, levels.threshold("age").first
    if rate and longest_wait is not None and backlog > _A_HANDFUL:
        arrivals = own.activity.in_per_second or 0
        if backlog / rate > longest_wait:
            text = (
                f"its rate limit needs {rough(backlog / rate)} for the backlog of {backlog:,}, "
                f"more than {exact(longest_wait)}"
            )
            yield "warning", "rate-too-low", text, s.command("config")
            return
        if arrivals > rate and min(s.backlog_seconds or 0, backlog / rate) > STANDSTILL_SECONDS:
            text = f"{arrivals:g} messages a second come in, and its rate limit allows {rate:.3g}"
            yield "warning", "rate-too-low", text, s.command("config")
            return
    if counts.limited_by:
        limit = "its rate limit" if counts.limited_by == "rate" else "its max-running limit"
        text = f"{limit} holds back {counted(counts.runnable, 'message')}"
        yield "note", "limited", text, s.command("config")


def _settings(s: Snapshot, own: Own, levels: Levels) -> Iterator[Found]:
    ids = own.summary.ids
    if own.activity.keeps_ids_for_ever and (level := levels.of("ids", ids)) != "note":
        text = f"{counted(ids, 'id record')}, kept for ever: they grow with every new id"
        yield level, "id-retention", text, s.command("config", "--id-retention 30d")
    counters = own.summary.counters
    if broken := [name for name, value in counters.items() if value is None]:
        # All counters have to start again together, or messages would seem to be missing.
        fix = f"In redis-cli: HDEL {shell_word(own.redis_keys['meta'])} {' '.join(counters)}"
        yield "warning", "counter", f"counter {broken[0]} is not a number", fix
    if own.activity.has_broken_stats:
        fix = f"In redis-cli: DEL {shell_word(own.redis_keys['stats'])}"
        yield "warning", "counter", "its Redis key stats is not a hash, so no rates are kept", fix
    for parameter, stored in own.activity.thresholds.items():
        try:
            thresholds.parse(parameter, stored)
        except InvalidInput as error:
            fix = s.command("config", f"--{parameter.replace('_', '-')} default")
            yield "unknown", "threshold", f"a stored threshold is unreadable: {error.cause}", fix
