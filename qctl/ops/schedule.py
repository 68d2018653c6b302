"""Sets, lists, runs, pauses, resumes and removes schedules. ops/fire.py fires them."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

from cronsim import CronSimError

from qctl import ops
from qctl.connection.store import Store, decode_text
from qctl.connection.transport import Transport
from qctl.errors import Conflict, InvalidInput, NotFound, QctlError, Refused, Unavailable
from qctl.format import checks, json_lines, schedule_record
from qctl.format import payload as payloads
from qctl.format.schedule_record import Definition, ScheduleRecord
from qctl.input import durations, timing
from qctl.models import (
    MISSED_AFTER_SECONDS,
    Duration,
    Payload,
    Published,
    Status,
    datetime_from_ms,
)
from qctl.storage import schedules
from qctl.storage.process_names import operator_name
from qctl.storage.schedules import StoredSchedule
from qctl.text import suggest_similar

_NEXT_TIME_COUNT = 3
_MAX_ROUNDS = 20  # how often a change starts again, because the schedule fired meanwhile


@dataclass(frozen=True, slots=True)
class Schedule:
    """A schedule, as it was when it was read.

    Attributes:
        every: The interval in seconds. It is None if the schedule has `cron` and `tz` instead.
        jitter: In seconds.
        next_times: When the next three ticks are due, including the jitter. Empty while paused.
        overdue: Whether the first of `next_times` passed over 90 seconds ago.
        last_id: The id of the latest message, which may be from `run`.
        last_at: The time in that id.
        last_outcome: The state of that message, as in `Queue.status`.
        skipped_at: The time of the latest tick that was skipped.
        error: Why the schedule cannot fire. If its definition is lost, most fields are None.
    """

    queue: str
    name: str
    cron: str | None = None
    tz: str | None = None
    every: int | None = None
    missed: str | None = None
    overlap: str | None = None
    jitter: float | None = None
    paused: bool = False
    next_times: tuple[datetime, ...] = ()
    overdue: bool = False
    last_id: str | None = None
    last_at: datetime | None = None
    last_outcome: str | None = None
    skipped_at: datetime | None = None
    error: str | None = None


class ScheduleChange(NamedTuple):
    """`status` is "created", "changed", "paused", "resumed" or "unchanged".

    If `set` has changed a schedule, `changed` names the arguments that differ, such as "payload".
    """

    status: str
    schedule: Schedule
    changed: tuple[str, ...] = ()


class ScheduleOptions(NamedTuple):
    """The keyword arguments of `Schedules.set`."""

    cron: str | None
    tz: str | None
    every: Duration | None
    missed: str
    overlap: str
    jitter: Duration
    raw: bool


def describe_timing(schedule: Schedule | Definition) -> str:
    if schedule.every:
        return f"every {durations.format_exact(schedule.every)}"
    return f"{schedule.cron} in {schedule.tz}" if schedule.cron else "unknown"


async def set_(
    store: Store, name: str, payload: Payload | None, options: ScheduleOptions
) -> ScheduleChange:
    _check_name(name)
    if payload is None and name[0] + name[-1] in ("{}", "[]"):
        raise InvalidInput(
            f"the schedule's name {name} looks like a payload", "Give a name before the payload."
        )
    checks.flags(raw=options.raw)
    members, digest, _ = payloads.encode({} if payload is None else payload, raw=options.raw)
    definition = Definition(
        *timing.parse(cron=options.cron, tz=options.tz, every=options.every),
        missed=_check_choice("missed", options.missed, schedule_record.MISSED_CHOICES),
        overlap=_check_choice("overlap", options.overlap, schedule_record.OVERLAP_CHOICES),
        jitter_ms=checks.relative_milliseconds("jitter", options.jitter),
        fingerprint=payloads.fingerprint(digest, priority=False).decode(),
    )
    # The queue's name is in the hash, so that the same schedule on many queues is spread out too.
    name_hash = int.from_bytes(sha256(f"{store.name}\n{name}".encode()).digest())
    offset_ms = name_hash % (definition.jitter_ms + 1)

    for _ in range(_MAX_ROUNDS):
        now_ms, stored = await _read(store, name)
        old = stored and stored.record
        if stored and old and old.definition == definition:
            return ScheduleChange("unchanged", _to_schedule(store, stored, now_ms))
        next_tick = _first_tick(definition, now_ms, old)
        has_same_ticks = old and _timing_of(old.definition) == _timing_of(definition)
        if old and has_same_ticks and not old.paused and old.due_ms(old.next_tick) > now_ms:
            next_tick = old.next_tick  # its time may have passed, while its jitter has not
        changes = {
            "definition": definition.to_json(),
            "offset_ms": offset_ms,
            "next_tick": next_tick,
        }
        description = f"set to {describe_timing(definition)}"
        if await _change(store, "set", name, stored, changes, description, members):
            changed = _name_differences(old.definition, definition) if old else ()
            status = "changed" if stored else "created"
            return ScheduleChange(status, await _get(store, name), changed)
    raise _keeps_changing(name)


async def set_paused(store: Store, name: str, *, paused: bool) -> ScheduleChange:
    action, status = ("pause", "paused") if paused else ("resume", "resumed")
    for _ in range(_MAX_ROUNDS):
        now_ms, stored, record = await _read_intact(store, name)
        if record.paused == paused:
            return ScheduleChange("unchanged", _to_schedule(store, stored, now_ms))
        changes: dict[str, Any] = {"paused": paused}
        if not paused:
            changes["next_tick"] = _first_tick(record.definition, now_ms - record.offset_ms, record)
        if await _change(store, action, name, stored, changes, status):
            return ScheduleChange(status, await _get(store, name))
    raise _keeps_changing(name)


async def remove(store: Store, name: str) -> None:
    for _ in range(_MAX_ROUNDS):
        _, stored = await _read(store, name)
        if await _change(store, "remove", name, stored, {}, "removed"):
            return
    raise _keeps_changing(name)


async def run(store: Store, name: str) -> Published:
    for _ in range(_MAX_ROUNDS):
        now_ms, _, record = await _read_intact(store, name)
        # The milliseconds keep this id apart from the id of any tick.
        id = f"{name}@{json_lines.format_time(datetime.fromtimestamp(now_ms / 1000, UTC))}"
        request = {
            "id": id,
            "avoids_overlap": record.definition.overlap == "skip",
            "name_json": json.dumps(store.name, ensure_ascii=False),
            "description": f"{name} was run by hand",
        }
        call = store.build_call(
            "schedule", ["run", name, operator_name(), json.dumps(request)], "durable"
        )
        hint = f"A repeat may run the job twice. Look first, with qctl status and the id {id}."
        status, *details = await store.run(call, hint)
        if status == b"ok":
            return Published(id, Status.ENQUEUED)
        if status == b"unfinished":
            raise Conflict(
                f"{decode_text(details[0])} has not finished, and {name} has --overlap skip",
                "Nothing was published. Wait for that message, or cancel it.",
            )
    raise _keeps_changing(name)


async def list_(store: Store) -> list[Schedule]:
    found = await _read_all(store)
    if not found:
        await ops.not_found.expect_ever_used(store)
    return found


async def list_of_all_queues(
    transport: Transport, *, match: str | None, on_problem: Callable[[QctlError], object] | None
) -> list[Schedule]:
    checks.callbacks(on_problem=on_problem)
    queues = ops.all_queues.AllQueues(transport, match, on_problem)
    found: list[Schedule] = []
    for name in await queues.names():
        with queues.handling_errors(name):
            found += await _read_all(Store(transport, name))
    return found


def _check_name(name: str) -> None:
    checks.identifier("schedule's name", name, checks.MAX_SHORT_NAME_BYTES)


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InvalidInput(f"--{what} must be {', '.join(choices[:-1])} or {choices[-1]}")
    return value


def _name_differences(old: Definition, new: Definition) -> tuple[str, ...]:
    argument_by_field = {"fingerprint": "payload", "jitter_ms": "jitter"}
    fields = (field for field in Definition._fields if getattr(old, field) != getattr(new, field))
    return tuple(argument_by_field.get(field, field) for field in fields)


def _timing_of(definition: Definition) -> timing.Timing:
    return timing.Timing(definition.cron, definition.tz, definition.every)


def _first_tick(definition: Definition, after_ms: int, old: ScheduleRecord | None) -> int:
    """The first tick after this time. It is never a tick that was handled under `old`."""
    after = max(after_ms // 1000, old.last_tick if old else 0)
    return next(_timing_of(definition).ticks_after(after))


async def _change(
    store: Store,
    action: str,
    name: str,
    seen: StoredSchedule | None,
    changes: dict[str, Any],
    description: str,
    members: bytes = b"",
) -> bool:
    """Run lua/schedule.lua. Returns False if the schedule is no longer as it was `seen`."""
    request: dict[str, Any] = {"changes": changes, "description": f"{name} was {description}"}
    if seen and seen.record:
        request["revision"] = seen.record.revision
        request["next_tick"] = seen.record.next_tick
        request["next_id"] = schedule_record.tick_id(name, seen.record.next_tick)
    elif seen:
        request["is_damaged"] = True
    payload = [members] if members else []
    (status,) = await store.write_durably(
        "schedule", action, name, operator_name(), json.dumps(request), *payload
    )
    if status == b"missing":
        raise await _not_found(store, name)
    return bool(status == b"ok")


async def _read(store: Store, name: str) -> tuple[int, StoredSchedule | None]:
    """Return the server's time in ms, and the schedule if it exists."""
    _check_name(name)
    page = await schedules.read_named(store, [name])
    return page.now_ms, next(iter(page.schedules), None)


async def _read_intact(store: Store, name: str) -> tuple[int, StoredSchedule, ScheduleRecord]:
    now_ms, stored = await _read(store, name)
    if not stored:
        raise await _not_found(store, name)
    if not stored.record:
        raise Refused(
            f"the definition of schedule {name} is lost or damaged", "Set it again, or remove it."
        )
    return now_ms, stored, stored.record


async def _get(store: Store, name: str) -> Schedule:
    now_ms, stored, _ = await _read_intact(store, name)
    return _to_schedule(store, stored, now_ms)


async def _read_all(store: Store) -> list[Schedule]:
    return [
        _to_schedule(store, stored, page.now_ms)
        async for page in schedules.all_pages(store)
        for stored in page.schedules
    ]


async def _not_found(store: Store, name: str) -> NotFound:
    names = [schedule.name for schedule in await list_(store)]
    return NotFound(f"{store.name} has no schedule named {name}", suggest_similar(name, names))


def _keeps_changing(name: str) -> Unavailable:
    return Unavailable(
        f"schedule {name} kept firing or changing during this command",
        "Nothing was changed. Try again.",
    )


def _to_schedule(store: Store, stored: StoredSchedule, now_ms: int) -> Schedule:
    record = stored.record
    if not record:
        return Schedule(store.name, stored.name, error="its definition is lost or damaged")
    definition = record.definition
    next_ticks = [] if record.paused else [record.next_tick]
    error = None
    if next_ticks:
        try:
            later = _timing_of(definition).ticks_after(record.next_tick)
            next_ticks += islice(later, _NEXT_TIME_COUNT - 1)
        except (CronSimError, LookupError, ValueError) as problem:
            error = f"its ticks cannot be computed: {problem}"
    last_id = record.recent_ids[-1] if record.recent_ids else None
    last_at = None
    with suppress(ValueError):
        last_at = datetime.fromisoformat((last_id or "").rpartition("@")[2])
    late_ms = now_ms - record.due_ms(record.next_tick)
    return Schedule(
        queue=store.name,
        name=stored.name,
        cron=definition.cron,
        tz=definition.tz,
        every=definition.every,
        missed=definition.missed,
        overlap=definition.overlap,
        jitter=definition.jitter_ms / 1000,
        paused=record.paused,
        next_times=tuple(
            filter(None, (datetime_from_ms(record.due_ms(tick)) for tick in next_ticks))
        ),
        overdue=not record.paused and late_ms > 1000 * MISSED_AFTER_SECONDS,
        last_id=last_id,
        last_at=last_at,
        last_outcome=stored.last_state,
        skipped_at=datetime_from_ms(1000 * record.skipped_tick),
        error=error,
    )
