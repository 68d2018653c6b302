"""Reads and sets a queue's policy."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations, rates, thresholds
from qctl.input.thresholds import ThresholdArgument
from qctl.models import Duration
from qctl.storage.policy import Policy, parse_policy, read_policy
from qctl.storage.process_names import operator_name

_MAX_COUNT = 10**9  # for max-attempts and max-running


class ThresholdKeywords(TypedDict, total=False):
    """The threshold keywords of `Queue.config` and `Client.check`.

    A value is a critical bound, a pair (warning, critical), or the text of the command-line flag,
    such as "5m,15m" or "off". docs/reference/health.md describes each threshold.
    """

    max_pending: ThresholdArgument
    max_age: ThresholdArgument
    max_expired: ThresholdArgument
    max_failed: ThresholdArgument
    max_quarantined: ThresholdArgument
    max_blocked_keys: ThresholdArgument
    max_job_time: ThresholdArgument
    min_workers: ThresholdArgument
    max_pause: ThresholdArgument
    max_ids: ThresholdArgument
    max_missing: ThresholdArgument


def given_thresholds(keywords: ThresholdKeywords) -> dict[str, object]:
    """Return the thresholds that are not None, in the order in which they are declared above.

    Python does not check the keys of `**thresholds`, so an unknown keyword raises TypeError here.
    """
    known = ThresholdKeywords.__annotations__
    for keyword in keywords:
        if keyword not in known:
            raise TypeError(f"unexpected keyword argument {keyword!r}")
    return {name: keywords.get(name) for name in known if keywords.get(name) is not None}


@dataclass(frozen=True, kw_only=True)
class PolicyChanges:
    """The unchecked arguments of `Queue.config`. None leaves a setting as it is."""

    max_attempts: int | None
    backoff: tuple[Duration, Duration] | None
    id_retention: Duration | None
    track: bool | None
    outcome_retention: Duration | None
    on_key_failure: Literal["block", "skip"] | None
    max_running: int | Literal["off"] | None
    rate: str | None
    burst: int | None
    thresholds: ThresholdKeywords


class _Update(NamedTuple):
    """One validated change of a setting."""

    journal_text: str
    meta_fields: Mapping[str, int | str]  # to set in the queue's `meta` hash


async def config(store: Store, changes: PolicyChanges) -> Policy:
    updates = [
        *_retry_updates(changes),
        *_retention_updates(changes),
        *_limit_updates(changes),
        *_threshold_updates(changes),
    ]
    if not updates:
        return await read_policy(store)
    if changes.burst is not None:
        rate = changes.rate or (await read_policy(store)).rate
        if not rate or rate == "off":
            raise InvalidInput("a burst needs a rate", "As in --rate 5/s --burst 10.")

    journal_text = ", ".join(update.journal_text for update in updates)
    fields_and_values: list[Argument] = []
    for update in updates:
        for field, value in update.meta_fields.items():
            fields_and_values += (field, value)
    reply = await store.write(
        "config", operator_name(), "configured", journal_text, *fields_and_values
    )
    policy = parse_policy(reply)

    if changes.on_key_failure == "skip":
        # Unblock the ordering keys that are already blocked. Each script handles one chunk.
        may_have_more = True
        while may_have_more:
            may_have_more = await store.write("free_keys", "due")
    return policy


def _retry_updates(changes: PolicyChanges) -> Iterator[_Update]:
    if (attempts := changes.max_attempts) is not None:
        checks.whole_number("max-attempts", attempts, _MAX_COUNT)
        yield _Update(f"max-attempts {attempts}", {"max_attempts": attempts})
    if (backoff := changes.backoff) is not None:
        if not isinstance(backoff, tuple | list) or len(backoff) != 2:
            raise InvalidInput("the backoff must be a pair: the shortest and the longest delay")
        min_ms, max_ms = (checks.milliseconds("backoff", duration) for duration in backoff)
        if min_ms > max_ms:
            raise InvalidInput("the backoff's first duration is longer than its second")
        yield _duration_update("backoff_min", min_ms)
        yield _duration_update("backoff_max", max_ms)
    if (action := changes.on_key_failure) is not None:
        if action not in ("block", "skip"):
            raise InvalidInput("on-key-failure must be block or skip")
        yield _Update(f"on-key-failure {action}", {"skip_key_failures": int(action == "skip")})


def _retention_updates(changes: PolicyChanges) -> Iterator[_Update]:
    checks.flags(track=changes.track)
    if changes.id_retention == math.inf:
        yield _Update("id-retention forever", {"id_retention": 0})
    elif changes.id_retention is not None:
        milliseconds = checks.milliseconds("id-retention", changes.id_retention, allow_zero=False)
        yield _duration_update("id_retention", milliseconds)
    if changes.track is not None:
        yield _Update("track on" if changes.track else "track off", {"track": int(changes.track)})
    if (retention := changes.outcome_retention) is not None:
        milliseconds = checks.milliseconds("outcome-retention", retention, allow_zero=False)
        yield _duration_update("outcome_retention", milliseconds)


def _limit_updates(changes: PolicyChanges) -> Iterator[_Update]:
    max_running = changes.max_running
    if max_running == 0:
        hint = "To stop all claims, use pause. To remove the limit, give off."
        raise InvalidInput("max-running must be above 0", hint)
    if max_running == "off":
        yield _Update("max-running off", {"max_running": 0})
    elif max_running is not None:
        checks.whole_number("max-running", max_running, _MAX_COUNT)
        yield _Update(f"max-running {max_running}", {"max_running": max_running})

    burst = (
        1 if changes.burst is None else checks.whole_number("burst", changes.burst, rates.MAX_RATE)
    )
    if changes.rate == "off":
        yield _Update("rate off", {"rate": 0, "rate_period": 0, "burst": 0})
        return
    if changes.rate is not None:
        count, period = rates.parse(changes.rate)
        yield _Update(
            f"rate {rates.format_exact(count, period)}", {"rate": count, "rate_period": period}
        )
    # A new rate without a burst resets the burst to 1.
    if changes.rate is not None or changes.burst is not None:
        yield _Update(f"burst {burst}", {"burst": burst})


def _threshold_updates(changes: PolicyChanges) -> Iterator[_Update]:
    for name, value in given_thresholds(changes.thresholds).items():
        if isinstance(value, str) and value.strip().lower() == thresholds.DEFAULT:
            stored = ""  # removes the stored threshold
        else:
            stored = thresholds.format_threshold(name, thresholds.parse(name, value))
        journal_text = f"{name.replace('_', '-')} {stored or thresholds.DEFAULT}"
        yield _Update(journal_text, {thresholds.stored_field(name): stored})


def _duration_update(field: str, milliseconds: int) -> _Update:
    journal_text = f"{field.replace('_', '-')} {durations.format_exact(milliseconds / 1000)}"
    return _Update(journal_text, {field: milliseconds})
