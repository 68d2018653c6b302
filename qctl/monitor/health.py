"""What is wrong with a queue, and the command that fixes it."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple

from qctl.finding import Finding, Found
from qctl.foreign.utopia import health as utopia
from qctl.foreign.utopia.state import Stock
from qctl.input.durations import rough
from qctl.ops.summary import RECENT_SECONDS, Summary
from qctl.text import command, counted, shell_word

# These say how a queue is served now, and nothing of whether its state is whole.
OF_SERVICE = ("unserved", "overdue", "long-job", "dead-worker")

_LONG_JOB_SECONDS = 300
_DELIVERY_SECONDS = 10  # in which a worker empties the outbox
_NAMED_KEYS = 3


def findings(
    s: Summary, stock: Stock | None, is_unserved: bool, held_by_the_dead: Mapping[str, int]
) -> list[Finding]:
    found = (
        *_of_limits(s),
        *_of_keys(s),
        *_own(s),
        *_of_the_dead(held_by_the_dead),
        *_of_service(s, is_unserved),
        *((*utopia.of_jobs(s.queue, stock), *utopia.of_leftovers(stock)) if stock else ()),
    )
    return [
        Finding(level, topic, s.queue, text, verb and command(verb, s.queue, flags))
        for level, topic, text, verb, flags in found
    ]


def _own(s: Summary) -> Iterator[Found]:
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
    if s.moving and not (s.workers and (s.oldest_moving_seconds or 0) < _DELIVERY_SECONDS):
        text = f"{counted(s.moving, 'message')} on the way to another queue. A sweep finishes that"
        yield "problem", "moving", text, "drain", ""
    if s.quarantined:
        text = f"{counted(s.quarantined, 'message')} quarantined"
        yield "problem", "quarantined", text, "inspect", "--state quarantined"
    if s.failed:
        yield "note", "failed", f"{counted(s.failed, 'message')} failed", "inspect", "--by-reason"
    if s.paused:
        yield "note", "paused", f"paused, with {s.pending:,} pending", "resume", ""


def _of_keys(s: Summary) -> Iterator[Found]:
    for key, id, state in map(astuple, s.blocked[:_NAMED_KEYS]):
        flags = f"--key {shell_word(key)}" + ("" if state == "failed" else f" --state {state}")
        text = f"key {key} is blocked by its {state} message {id}"
        yield "problem", "blocked-keys", text, "retry", flags
    if (more := s.blocked_keys - _NAMED_KEYS) > 0:
        text = f"{counted(more, 'more key is', 'more keys are')} blocked"
        yield "problem", "blocked-keys", text, "inspect", f"--state {s.blocked[_NAMED_KEYS].state}"
    if s.stranded_keys:
        yield "problem", "stranded-keys", stranded(s.stranded_keys), "drain", ""
    if s.held_keys:
        keys = counted(s.held_keys, "key is", "keys are")
        text = f"{keys} held for a removed message, until its job stops or a later sweep"
        yield "note", "held-keys", text, "", ""


def stranded(count: int) -> str:
    keys = counted(count, "key waits", "keys wait")
    return f"{keys} for a message that another client has taken, as PHP workers do"


def _of_limits(s: Summary) -> Iterator[Found]:
    if s.limited_by and not s.paused:
        why = "its rate" if s.limited_by == "rate" else f"max-running, with {s.claimed:,} claimed,"
        yield "note", "limited", f"{why} holds back {s.runnable:,}", "config", ""


def backlog_age(s: Summary) -> float:
    """For how long the oldest message could have run."""
    return max(s.oldest_pending_seconds or 0, s.oldest_due_seconds or 0)


def _of_the_dead(held: Mapping[str, int]) -> Iterator[Found]:
    for owner, count in held.items():
        text = f"{counted(count, 'lease')} not yet expired, though the worker {owner} is gone"
        yield "problem", "dead-worker", text, "drain", f"--owner {shell_word(owner)} --force"


def _of_service(s: Summary, is_unserved: bool) -> Iterator[Found]:
    is_overdue = (s.oldest_due_seconds or 0) > RECENT_SECONDS
    if is_unserved and (s.pending > s.behind or not is_overdue):
        text = (
            f"nobody serves its backlog of {s.pending + s.due:,}, the oldest "
            f"{rough(backlog_age(s))}: no worker is alive, and nothing moves"
        )
        is_old = backlog_age(s) > RECENT_SECONDS
        yield "problem" if is_old else "note", "unserved", text, "workers" * is_old, ""
    if is_overdue and not s.paused:
        text = (
            f"{counted(s.due, 'delayed message')} overdue, by up to "
            f"{rough(s.oldest_due_seconds or 0)}: no worker or sweep moves due messages"
        )
        yield "problem", "overdue", text, "drain", ""
    if (s.oldest_claim_seconds or 0) > _LONG_JOB_SECONDS and not (s.expired or s.unleased):
        text = (
            f"a job has run for {rough(s.oldest_claim_seconds or 0)} on "
            f"{s.oldest_claim_owner or 'an unknown host'}"
        )
        if is_still := (s.idle_seconds or 0) > _LONG_JOB_SECONDS:
            text += f", and none has finished or told of progress for {rough(s.idle_seconds or 0)}"
        yield (
            "problem" if is_still else "note",
            "long-job",
            text,
            "inspect",
            f"--state claimed --until {rough(_LONG_JOB_SECONDS)}",
        )


def totals(s: Summary, stock: Stock | None) -> dict[str, float | None]:
    """The figures that thresholds apply to, with what PHP workers hold counted in."""
    has_no_time = s.pending > s.behind and s.oldest_pending_seconds is None
    return {
        "pending": s.pending,
        "age": None if has_no_time else backlog_age(s),
        "expired": s.expired + (stock.stuck if stock else 0),
        "failed": s.failed + (stock.failed + stock.dead if stock else 0),
        "quarantined": s.quarantined + (stock.poison if stock else 0),
        "blocked_keys": s.blocked_keys,
        "job_time": s.oldest_claim_seconds or 0,
        "workers": s.workers,
    }
