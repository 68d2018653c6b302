"""Reads a queue's recent rates, who has paused or swept it, and signs of lost Redis keys."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from qctl.connection.store import Store, decode_text, pairs_of
from qctl.input import thresholds
from qctl.models import datetime_from_ms
from qctl.storage import samples
from qctl.storage.samples import CounterSample, Durations

_PARAMETER_BY_FIELD = {
    thresholds.stored_field(name): name for name in thresholds.METRIC_BY_PARAMETER
}
_META_FIELDS = (
    *samples.ARRIVAL_COUNTERS,
    *samples.DEPARTURE_COUNTERS,
    *_PARAMETER_BY_FIELD,
    "paused",
    "paused_at",
    "paused_by",
    "pause_reason",
    "rate",
    "rate_period",
    "id_retention",
    "outbox_latest",
    "outbox_vanished",
    "outbox_lost",
    "uncounted",
)
_MAX_DIGITS = 19


@dataclass(frozen=True, slots=True)
class Activity:
    """A queue's recent activity. A field is None if its event has not happened or was not recorded.

    `now` is the server's time of the read. `thresholds` has the text of each stored threshold, by
    parameter.

    `missing_transfers` describes the transfers that have disappeared from the outbox with no record
    of being forwarded. `outbox_lost` counts the messages of earlier transfers that are known to be
    lost.
    """

    now: datetime | None
    in_per_second: float | None
    out_per_second: float | None
    clears_in_seconds: float | None
    wait: Durations
    run: Durations
    paused_at: datetime | None
    paused_by: str | None
    pause_reason: str | None
    swept_at: datetime | None
    swept_by: str | None
    hands_on_to: tuple[str, ...]
    thresholds: Mapping[str, str]
    rate_limit_per_second: float | None
    keeps_ids_for_ever: bool
    has_lost_meta: bool
    has_broken_stats: bool
    missing_transfers: tuple[str, ...]
    outbox_lost: int
    uncounted: int  # messages that were in the queue when its counters restarted from zero

    def seconds_since(self, time: datetime | None) -> float | None:
        """The age of `time` when this activity was read, or None if `time` is None."""
        return max(0, (self.now - time).total_seconds()) if time and self.now else None


async def read_activity(store: Store) -> Activity:
    now, backlog, values, flat_stats, has_outbox, has_lost_meta = await store.read(
        "inspect.activity", *_META_FIELDS
    )
    meta = {
        name: decode_text(value) for name, value in zip(_META_FIELDS, values, strict=True) if value
    }
    stats = {decode_text(name): decode_text(value) for name, value in pairs_of(flat_stats or [])}
    numbers = _integer_fields(meta | stats) | {"at": now, "backlog": backlog}
    history = samples.usable_samples(list(_parse_samples(stats)), numbers)
    rates = samples.rates(history, numbers)
    is_paused = meta.get("paused") == "1"
    # `outbox_latest` is deleted with the last transfer. Without an outbox, it names a missing
    # transfer.
    missing = meta.get("outbox_vanished"), None if has_outbox else meta.get("outbox_latest")
    rate = numbers.get("rate")
    period_ms = numbers.get("rate_period")
    next_queues = stats.get("next_queues", "").split("\t")[1:]  # a tab precedes each name
    return Activity(
        now=datetime_from_ms(now),
        in_per_second=rates.in_per_second,
        out_per_second=rates.out_per_second,
        clears_in_seconds=rates.clears_in_seconds,
        wait=samples.durations("wait", history, numbers),
        run=samples.durations("run", history, numbers),
        paused_at=datetime_from_ms(numbers.get("paused_at", 0)) if is_paused else None,
        paused_by=meta.get("paused_by") if is_paused else None,
        pause_reason=meta.get("pause_reason") if is_paused else None,
        swept_at=datetime_from_ms(numbers.get("swept_at", 0)),
        swept_by=stats.get("swept_by"),
        hands_on_to=tuple(sorted(next_queues)),
        thresholds={
            name: meta[field] for field, name in _PARAMETER_BY_FIELD.items() if field in meta
        },
        rate_limit_per_second=1000 * rate / period_ms if rate and period_ms else None,
        keeps_ids_for_ever=not numbers.get("id_retention"),
        has_lost_meta=has_lost_meta == 1,
        has_broken_stats=flat_stats is None,
        missing_transfers=tuple(filter(None, missing)),
        outbox_lost=numbers.get("outbox_lost", 0),
        uncounted=numbers.get("uncounted", 0),
    )


def _integer_fields(stored: Mapping[str, object]) -> dict[str, int]:
    """Keep only the fields with a whole number, because other clients may have written anything."""
    texts = ((name, str(value)) for name, value in stored.items())
    return {
        name: int(value) for name, value in texts if value.isdecimal() and len(value) <= _MAX_DIGITS
    }


def _parse_samples(stats: Mapping[str, str]) -> Iterator[CounterSample]:
    for name, value in stats.items():
        if name.startswith("sample:"):
            with suppress(ValueError, AttributeError):
                yield _integer_fields(json.loads(value))
