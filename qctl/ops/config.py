"""Reads and sets a queue's policy."""

import math

from qctl.connection.links import Argument
from qctl.connection.store import Store
from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.models import Duration, Policy


async def config(
    store: Store,
    max_attempts: int | None = None,
    backoff: tuple[Duration, Duration] | None = None,
    id_retention: Duration | None = None,
    paused: bool | None = None,
) -> Policy:
    changes: list[Argument] = []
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
    if paused is not None:
        changes += ("paused", int(paused))
    reply = await store.write("config", *changes) if changes else await store.read("config")
    is_paused, attempts, least, most, retention = reply
    return Policy(
        attempts, (least / 1000, most / 1000), retention / 1000 or math.inf, is_paused == 1
    )
