"""Fires a queue's schedules: publishes or skips each tick that is due. Workers and drains do this.

Lua has no time zones. So this module reads the due schedules, and makes a plan for each. Then
lua/fire.lua carries out each plan whose schedule has not changed meanwhile.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from qctl.connection.store import Store
from qctl.format import checks
from qctl.format.schedule_record import ScheduleRecord, format_tick, tick_id
from qctl.models import MISSED_AFTER_SECONDS
from qctl.storage import schedules
from qctl.storage.schedules import StoredSchedule

MAX_CATCH_UP = 1000  # the most ticks that `--missed all` publishes after downtime

_MAX_LISTED_SKIPS = 100  # a single journal event stands for all missed ticks before these
_MAX_IDS_PER_SCRIPT = 100


class MissedTicks(TypedDict):
    ids: list[str]
    reason: str  # for the journal


class Plan(NamedTuple):
    """What lua/fire.lua is to do with one schedule."""

    name: str
    revision: str  # this and `next_tick` are as they were read
    next_tick: int
    missed: list[MissedTicks]  # the ticks to skip
    missed_tick: int  # the latest of the missed ticks, or 0
    ids: list[str]  # the ticks to publish
    avoids_overlap: bool  # skip `ids` too, if an earlier message is unfinished
    last_tick: int  # the latest tick that this plan handles, or 0
    following_tick: int


@dataclass
class Fired:
    """The result of `fire_due`.

    `problems` has an explanation for each schedule that could not be fired. `due_in_seconds` is
    the time until the next tick.
    """

    published: int = 0
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    due_in_seconds: float = math.inf


def make_plan(name: str, record: ScheduleRecord, now_ms: int) -> Plan:
    """Decide which of the schedule's due ticks to publish, and which to skip as missed."""
    from qctl.input.timing import Timing  # here, so that only a queue with schedules loads it

    definition = record.definition
    timing = Timing(definition.cron, definition.tz, definition.every)
    catches_up = definition.missed == "all"
    until = 0 if record.paused else (now_ms - record.offset_ms) // 1000
    wanted = MAX_CATCH_UP if catches_up else _MAX_LISTED_SKIPS + 1
    ticks = timing.latest_ticks(record.next_tick, until, wanted)
    if not ticks:  # the due time in `ticks` was wrong, and the script will correct it
        return Plan(name, record.revision, record.next_tick, [], 0, [], False, 0, record.next_tick)

    is_on_time = now_ms - record.due_ms(ticks[-1]) <= 1000 * MISSED_AFTER_SECONDS
    to_skip: list[int] = []
    if catches_up:
        fitting = min(_MAX_IDS_PER_SCRIPT, checks.CHUNK_BYTES // (record.payload_bytes or 1))
        to_publish = ticks[: max(1, fitting)]  # later plans publish the rest
    elif is_on_time or definition.missed == "latest":
        to_skip, to_publish = ticks[:-1], ticks[-1:]
    else:
        to_skip, to_publish = ticks, []

    missed: list[MissedTicks] = []
    missed_tick = 0
    if ticks[0] > record.next_tick:
        reason = f"missed, as were all later ticks before {format_tick(ticks[0])}"
        missed.append({"ids": [tick_id(name, record.next_tick)], "reason": reason})
        missed_tick = record.next_tick
    if to_skip:
        reason = "missed: no worker or drain fired it in time"
        missed.append({"ids": [tick_id(name, tick) for tick in to_skip], "reason": reason})
        missed_tick = to_skip[-1]
    is_catching_up = catches_up and (len(ticks) > 1 or not is_on_time)
    last_tick = (to_publish or to_skip)[-1]
    return Plan(
        name=name,
        revision=record.revision,
        next_tick=record.next_tick,
        missed=missed,
        missed_tick=missed_tick,
        ids=[tick_id(name, tick) for tick in to_publish],
        avoids_overlap=bool(to_publish) and definition.overlap == "skip" and not is_catching_up,
        last_tick=last_tick,
        following_tick=next(timing.ticks_after(last_tick)),
    )


async def fire_due(store: Store) -> Fired:
    """Fire every schedule that is due. A schedule that cannot be fired does not stop the rest."""
    result = Fired()
    problem_by_name: dict[str, str] = {}
    cutoff_ms = 0  # fixed by the first read, so that the loop ends even if ticks keep coming
    skip = 0
    while True:
        page = await schedules.read_due(store, cutoff_ms, skip)
        cutoff_ms = min(cutoff_ms or page.now_ms, page.now_ms)  # the clock may be set back
        if not page.schedules:
            break
        due = [each for each in page.schedules if each.name not in problem_by_name]
        if not due:  # the schedules with a problem stay due, so later reads have to pass them
            skip += len(page.schedules)
        for plans in _plan_in_groups(due, page.now_ms, problem_by_name):
            replies = await store.write_durably(
                "fire",
                json.dumps(store.name, ensure_ascii=False),
                *(json.dumps(plan._asdict()) for plan in plans),
            )
            for plan, reply in zip(plans, replies, strict=True):
                if reply is None:
                    problem_by_name[plan.name] = "its payload is lost"
                else:
                    result.published += reply[0]
                    result.skipped += reply[1]
    result.problems = [f"schedule {name}: {text}" for name, text in problem_by_name.items()]
    if page.next_due_ms:
        result.due_in_seconds = (page.next_due_ms - page.now_ms) / 1000
    return result


async def preview(store: Store) -> Fired:
    """Predict the counts of `fire_due`, without changing anything."""
    result = Fired()
    async for page in schedules.all_pages(store):
        for stored in page.schedules:
            record = stored.record
            while record and not record.paused and record.due_ms(record.next_tick) <= page.now_ms:
                plan = _try_to_plan(stored._replace(record=record), page.now_ms, {})
                if not plan:
                    break
                result.skipped += sum(len(missed["ids"]) for missed in plan.missed)
                if plan.avoids_overlap and stored.is_unfinished:
                    result.skipped += len(plan.ids)
                else:
                    result.published += len(plan.ids)
                record = record._replace(next_tick=plan.following_tick)
    return result


def _try_to_plan(
    stored: StoredSchedule, now_ms: int, problem_by_name: dict[str, str]
) -> Plan | None:
    """Return the plan. If there can be none, add the reason to `problem_by_name`."""
    from cronsim import CronSimError

    if not stored.record:
        problem_by_name[stored.name] = "its definition is lost or damaged"
        return None
    try:
        return make_plan(stored.name, stored.record, now_ms)
    except (CronSimError, LookupError, ValueError, StopIteration) as error:
        # Most likely, this machine has older time zone data than the machine that set the schedule.
        problem_by_name[stored.name] = f"its ticks cannot be computed: {error}"
        return None


def _plan_in_groups(
    due: list[StoredSchedule], now_ms: int, problem_by_name: dict[str, str]
) -> Iterator[list[Plan]]:
    """Yield the plans, in groups that fit one script."""
    group: list[Plan] = []
    id_count = size = 0
    for stored in due:
        plan = _try_to_plan(stored, now_ms, problem_by_name)
        if plan and stored.record:
            group.append(plan)
            id_count += len(plan.ids) + sum(len(missed["ids"]) for missed in plan.missed)
            size += len(plan.ids) * stored.record.payload_bytes
        if id_count >= _MAX_IDS_PER_SCRIPT or size >= checks.CHUNK_BYTES:
            yield group
            group = []
            id_count = size = 0
    if group:
        yield group
