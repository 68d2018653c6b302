"""Reads and sets a queue's policy."""

import math
from typing import Any

from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations
from qctl.models import Duration, Policy
from qctl.ops.actors import operator


async def config(
    store: Store,
    max_attempts: int | None = None,
    backoff: tuple[Duration, Duration] | None = None,
    id_retention: Duration | None = None,
    track: bool | None = None,
    outcome_retention: Duration | None = None,
) -> Policy:
    checks.flags(track=track)
    changes: list[Any] = []
    if max_attempts is not None:
        changes += ("max_attempts", checks.whole("max-attempts", max_attempts, 10**9))
    if backoff is not None:
        if not isinstance(backoff, tuple | list) or len(backoff) != 2:
            raise InvalidInput("the backoff must be a pair: the least and the most seconds")
        least, most = (checks.milliseconds("backoff", seconds) for seconds in backoff)
        if least > most:
            raise InvalidInput("the backoff's first duration is longer than its second")
        changes += ("backoff_min", least, "backoff_max", most)
    if id_retention == math.inf:
        changes += ("id_retention", 0)
    elif id_retention is not None:
        changes += ("id_retention", checks.milliseconds("id-retention", id_retention, zero=False))
    if track is not None:
        changes += ("track", int(track))
    if outcome_retention is not None:
        kept = checks.milliseconds("outcome-retention", outcome_retention, zero=False)
        changes += ("outcome_retention", kept)
    if not changes:
        return _policy(await store.read("config"))
    said = ", ".join(map(_said, changes[::2], changes[1::2]))
    return _policy(await store.write("config", operator(), "configured", said, *changes))


async def set_paused(store: Store, paused: bool) -> Policy:
    event = "paused" if paused else "resumed"
    return _policy(await store.write("config", operator(), event, "", "paused", int(paused)))


def _said(field: str, value: int) -> str:
    shown = str(value) if field == "max_attempts" else durations.exact(value / 1000)
    if field == "track" or (field == "id_retention" and not value):
        shown = "forever" if field == "id_retention" else "on" if value else "off"
    return f"{field.replace('_', '-')} {shown}"


def _policy(reply: list[int]) -> Policy:
    paused, attempts, least, most, retention, track, outcome_retention, format = reply
    return Policy(
        max_attempts=attempts,
        backoff=(least / 1000, most / 1000),
        id_retention=retention / 1000 or math.inf,
        paused=paused == 1,
        track=track == 1,
        outcome_retention=outcome_retention / 1000,
        format=format,
    )
