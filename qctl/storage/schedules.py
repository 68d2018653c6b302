"""Reads a queue's schedules. lua/lib/schedules/schedules.lua describes what is stored."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from qctl.connection.store import Store, decode_text
from qctl.format import checks, schedule_record
from qctl.format.schedule_record import ScheduleRecord

_NAMES_PER_SCRIPT = 100
_RECORD_PREFIX = "record:"


class StoredSchedule(NamedTuple):
    name: str
    record: ScheduleRecord | None  # None if the record is lost or damaged
    last_state: str | None  # of the schedule's latest message
    is_unfinished: bool  # whether one of its recent messages is pending, delayed or claimed


class SchedulePage(NamedTuple):
    now_ms: int
    next_due_ms: int  # the earliest due time after the cutoff, or 0 if there is none
    schedules: list[StoredSchedule]


async def _read(store: Store, cutoff_ms: int, skip: int, names: Sequence[str]) -> SchedulePage:
    now_ms, next_due_ms, rows = await store.read("inspect.schedules", cutoff_ms, skip, *names)
    found = [
        StoredSchedule(
            decode_text(name),
            schedule_record.parse(stored),
            decode_text(state) or None,
            bool(is_unfinished),
        )
        for name, stored, state, is_unfinished in rows
        if stored is not None
    ]
    return SchedulePage(now_ms, next_due_ms, found)


async def read_named(store: Store, names: Sequence[str]) -> SchedulePage:
    """Read those of these schedules that exist. `names` must not be empty."""
    return await _read(store, 0, 0, names)


async def read_due(store: Store, cutoff_ms: int, skip: int) -> SchedulePage:
    """Read up to 100 schedules that are due by `cutoff_ms` (0 for now), after the first `skip`."""
    return await _read(store, cutoff_ms, skip, ())


async def all_pages(store: Store) -> AsyncIterator[SchedulePage]:
    """Yield all schedules, in order of name. Both Redis keys are scanned, in case one is lost."""
    names: set[str] = set()
    count = checks.CHUNK_COUNT
    async for page in store.scan("ZSCAN", "ticks", count=count):
        names.update(decode_text(name) for name, _ in page)
    async for page in store.scan("HSCAN", "schedules", count=count, match=f"{_RECORD_PREFIX}*"):
        names.update(decode_text(field).removeprefix(_RECORD_PREFIX) for field, _ in page)
    ordered = sorted(names)
    for start in range(0, len(ordered), _NAMES_PER_SCRIPT):
        yield await read_named(store, ordered[start : start + _NAMES_PER_SCRIPT])


async def read_members(store: Store, name: str) -> bytes | None:
    """Return the schedule's payload, as the JSON members of an envelope."""
    members: bytes | None = await store.run_command(
        "HGET", store.keys.part("schedules"), f"payload:{name}"
    )
    return members
