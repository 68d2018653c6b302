"""Parses a schedule's stored record. lua/lib/schedules/schedules.lua describes the fields."""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

MISSED_CHOICES = ("latest", "skip", "all")
OVERLAP_CHOICES = ("skip", "allow")

_MAX_NUMBER = 10**14  # Lua's JSON encoder keeps 14 digits
_MAX_TICK = 10**11  # in the year 5138


class Definition(NamedTuple):
    """What the user has set. Setting an equal definition again changes nothing."""

    cron: str | None
    tz: str | None
    every: int | None  # in seconds
    missed: str
    overlap: str
    jitter_ms: int
    fingerprint: str  # of the payload

    def to_json(self) -> str:
        return json.dumps(self._asdict())


class ScheduleRecord(NamedTuple):
    definition: Definition
    revision: str
    paused: bool
    next_tick: int
    last_tick: int
    skipped_tick: int
    offset_ms: int
    payload_bytes: int
    recent_ids: list[str]

    def due_ms(self, tick: int) -> int:
        """The time at which a tick is due, which is later than the tick itself by the jitter."""
        return 1000 * tick + self.offset_ms

    def to_json(self) -> str:
        return json.dumps(self._asdict() | {"definition": self.definition.to_json()})


def from_fields(fields: dict[str, Any]) -> ScheduleRecord:
    """Build a record whose `definition` is a dict. Raises ValueError, TypeError or LookupError."""
    definition = Definition(**fields["definition"])
    values = {name: fields[name] for name in ScheduleRecord._fields}
    # Lua encodes an empty list as {}.
    values |= {"definition": definition, "recent_ids": list(fields["recent_ids"])}
    record = ScheduleRecord(**values)
    ticks = record.next_tick, record.last_tick, record.skipped_tick, definition.every or 0
    sizes = record.offset_ms, record.payload_bytes, definition.jitter_ms
    texts = definition.cron or "", definition.tz or "", *record.recent_ids
    is_valid = (
        all(type(tick) is int and 0 <= tick < _MAX_TICK for tick in ticks)
        and all(type(size) is int and 0 <= size < _MAX_NUMBER for size in sizes)
        and all(isinstance(text, str) for text in texts)
        and isinstance(record.paused, bool)
        and bool(definition.every) != bool(definition.cron and definition.tz)
        and definition.missed in MISSED_CHOICES
        and definition.overlap in OVERLAP_CHOICES
    )
    if not is_valid:
        raise ValueError
    return record


def parse(stored: bytes) -> ScheduleRecord | None:
    """Parse a record from Redis. Returns None if the record is lost or damaged."""
    try:
        fields = json.loads(stored)
        return from_fields(fields | {"definition": json.loads(fields["definition"])})
    except (ValueError, TypeError, LookupError):
        return None


def format_tick(tick: int) -> str:
    return f"{datetime.fromtimestamp(tick, UTC):%Y-%m-%dT%H:%M:%SZ}"


def tick_id(name: str, tick: int) -> str:
    return f"{name}@{format_tick(tick)}"
