"""Reads a queue's policy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from qctl.connection.store import Store, decode_text
from qctl.input import rates, thresholds
from qctl.models import OUTCOME_RETENTION


@dataclass(frozen=True, slots=True)
class Policy:
    """A queue's settings. Durations are in seconds. An infinite `id_retention` keeps ids for ever.

    `thresholds` has the text of each stored threshold, by parameter, as in {"max_age": "5m,15m"}.
    `indexed` is false until the queue's migration from an older format has ended.
    """

    max_attempts: int
    backoff: tuple[float, float]
    id_retention: float
    paused: bool
    track: bool = False
    outcome_retention: float = OUTCOME_RETENTION
    format: int = 3
    features: tuple[str, ...] = ()
    on_key_failure: Literal["block", "skip"] = "block"
    max_running: int | None = None
    rate: str | None = None
    burst: int = 1
    thresholds: Mapping[str, str] = field(default_factory=dict, hash=False)
    indexed: bool = True


def parse_policy(reply: list[Any]) -> Policy:
    """Parse the reply of lua/config.lua."""
    (
        paused,
        max_attempts,
        backoff_min_ms,
        backoff_max_ms,
        id_retention_ms,
        track,
        outcome_retention_ms,
        features,
        skips_failures,
        max_running,
        rate_count,
        rate_period_ms,
        burst,
        format,
        is_indexed,
        threshold_texts,
    ) = reply
    stored_thresholds = zip(thresholds.METRIC_BY_PARAMETER, threshold_texts, strict=True)
    return Policy(
        max_attempts=max_attempts,
        backoff=(backoff_min_ms / 1000, backoff_max_ms / 1000),
        id_retention=id_retention_ms / 1000 or math.inf,
        paused=paused == 1,
        track=track == 1,
        outcome_retention=outcome_retention_ms / 1000,
        format=format,
        indexed=is_indexed == 1,
        features=tuple(decode_text(features).split(",")) if features else (),
        on_key_failure="skip" if skips_failures else "block",
        max_running=max_running or None,
        rate=rates.format_exact(rate_count, rate_period_ms)
        if rate_count and rate_period_ms
        else None,
        burst=burst or 1,
        thresholds={name: decode_text(value) for name, value in stored_thresholds if value},
    )


async def read_policy(store: Store) -> Policy:
    return parse_policy(await store.read("config"))
