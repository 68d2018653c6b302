"""Reads what a queue has done lately, who has done what to it, and signs that it has lost a key."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from qctl.connection.store import Store, text
from qctl.input import thresholds
from qctl.models import moment
from qctl.storage import samples
from qctl.storage.samples import Durations, Sample

_STORED_THRESHOLDS = {thresholds.stored_field(name): name for name in thresholds.FIGURES}
_FIELDS = (
    *(*samples.ARRIVALS, *samples.DEPARTURES, *_STORED_THRESHOLDS),
    *("paused", "paused_at", "paused_by", "pause_reason", "rate", "rate_period", "id_retention"),
    *("outbox_latest", "outbox_vanished", "outbox_lost", "uncounted"),
)


@dataclass(frozen=True, slots=True)
class Activity:
    """None is what has not happened, or was not recorded. `now` is the time of the read.

    `thresholds` has the text of each stored threshold, by parameter. `vanished` has batches that
    have left the outbox with no record of their delivery, and `outbox_lost` counts the messages
    of earlier batches that are known to be lost.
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
    vanished: tuple[str, ...]
    outbox_lost: int
    uncounted: int  # messages that were there when the counters started again

    def seconds_since(self, time: datetime | None) -> float | None:
        return max(0, (self.now - time).total_seconds()) if time and self.now else None


async def activity(store: Store) -> Activity:
    now, backlog, values, stored, has_outbox, has_lost_meta = await store.read(
        "inspect.activity", *_FIELDS
    )
    meta = {name: text(value) for name, value in zip(_FIELDS, values, strict=True) if value}
    flat = stored or []
    stats = dict(zip(map(text, flat[::2]), map(text, flat[1::2]), strict=True))
    numbers = _numbers(meta | stats) | {"at": now, "backlog": backlog}
    recorded = samples.usable(list(_samples(stats)), numbers)
    is_paused = meta.get("paused") == "1"
    batches = meta.get("outbox_vanished"), None if has_outbox else meta.get("outbox_latest")
    rate, period = numbers.get("rate"), numbers.get("rate_period")
    return Activity(
        moment(now),
        *samples.rates(recorded, numbers),
        wait=samples.durations("wait", recorded, numbers),
        run=samples.durations("run", recorded, numbers),
        paused_at=moment(numbers.get("paused_at", 0)) if is_paused else None,
        paused_by=meta.get("paused_by") if is_paused else None,
        pause_reason=meta.get("pause_reason") if is_paused else None,
        swept_at=moment(numbers.get("swept_at", 0)),
        swept_by=stats.get("swept_by"),
        hands_on_to=tuple(sorted(stats.get("next_queues", "").split("\t")[1:])),
        thresholds={
            name: meta[field] for field, name in _STORED_THRESHOLDS.items() if field in meta
        },
        rate_limit_per_second=1000 * rate / period if rate and period else None,
        keeps_ids_for_ever=not numbers.get("id_retention"),
        has_lost_meta=has_lost_meta == 1,
        has_broken_stats=stored is None,
        vanished=tuple(filter(None, batches)),
        outbox_lost=numbers.get("outbox_lost", 0),
        uncounted=numbers.get("uncounted", 0),
    )


def _numbers(stored: Mapping[str, object]) -> dict[str, int]:
    """The fields that hold a whole number. Other clients may have written anything."""
    texts = ((name, str(value)) for name, value in stored.items())
    return {name: int(value) for name, value in texts if value.isdecimal() and len(value) < 20}


def _samples(stats: Mapping[str, str]) -> Iterator[Sample]:
    for name, value in stats.items():
        if name.startswith("sample:"):
            with suppress(ValueError, AttributeError):
                yield _numbers(json.loads(value))
