"""Schedules: setting them, and publishing or skipping each tick exactly once."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import qctl
from qctl.connection import blocking
from qctl.format.schedule_record import tick_id
from qctl.ops import fire
from qctl.storage import schedules
from tests.support.rig import RARELY

DAY = 86400


def skipped(rig):
    return [(event.id, event.reason) for event in rig.queue.log() if event.event == "skipped"]


def findings(rig):
    (overview,) = rig.client.inspect(rig.name)
    return [(f.level, f.topic) for f in overview.queue_findings if "schedule" in f.topic]


def tick(rig, ago, name="n"):
    """Make one tick of a schedule that runs RARELY due, drain, and return the tick's id."""
    due = rig.now() // 1000 - ago
    rig.set_next_tick(name, due)
    rig.queue.drain()
    return tick_id(name, due)


def miss_days(rig, days, **options):
    """Set a daily schedule whose latest tick was 12 hours ago, and has missed `days` ticks."""
    now = rig.now() // 1000
    latest = now - now % 60 - DAY // 2
    cron = f"{latest // 60 % 60} {latest // 3600 % 24} * * *"
    rig.queue.schedule.set("n", cron=cron, tz="UTC", **options)
    rig.set_next_tick("n", latest - (days - 1) * DAY)
    return [tick_id("n", latest - n * DAY) for n in reversed(range(days))]


def test_a_tick_is_one_message_with_the_payload_and_the_time_in_its_id(rig):
    rig.queue.schedule.set("n", b'{"kind": 1.10}', every=RARELY)
    assert rig.queue.drain().fired == 0
    rig.set_next_tick("n", 1_750_000_000)
    assert rig.queue.drain(dry_run=True).fired == 1
    assert [rig.queue.drain().fired for _ in range(2)] == [1, 0]
    (claim,) = rig.consume()
    assert (claim.id, claim.payload) == ("n@2025-06-15T15:06:40Z", b'{"kind": 1.10}')
    (schedule,) = rig.queue.schedule.list()
    assert (schedule.last_id, schedule.last_outcome) == (claim.id, "done")
    assert schedule.last_at.timestamp() == 1_750_000_000
    assert [time.timestamp() for time in schedule.next_times] == [RARELY * n for n in (3, 4, 5)]


def test_many_clients_fire_each_tick_once(rig):
    names = [f"s{n}" for n in range(250)]
    for name in names:
        rig.queue.schedule.set(name, every=RARELY)
        rig.set_next_tick(name, 1_750_000_000)
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: rig.queue.drain().fired, range(6))) == 250
    assert sorted(rig.ids()) == sorted(tick_id(name, 1_750_000_000) for name in names)
    assert skipped(rig) == []


def test_a_stalled_client_cannot_fire_a_tick_again_even_after_its_id_is_forgotten(
    solo, monkeypatch
):
    solo.queue.schedule.set("n", every=RARELY)
    solo.set_next_tick("n", 1_750_000_000)
    stale_pages = [blocking.run(schedules.read_due(solo.store, 0, 0))]
    solo.queue.drain()
    solo.queue.purge("all", forget_ids=True)
    read_due = schedules.read_due

    async def read_stale_first(*arguments, **options):
        return stale_pages.pop() if stale_pages else await read_due(*arguments, **options)

    monkeypatch.setattr(schedules, "read_due", read_stale_first)
    assert (blocking.run(fire.fire_due(solo.store)).published, solo.ids()) == (0, [])


def test_a_lost_reply_does_not_repeat_the_tick(solo):
    solo.queue.schedule.set("n", every=RARELY)
    solo.set_next_tick("n", 1_750_000_000)
    proxy = solo.proxy()
    proxy.drop_reply("fire")
    queue = solo.connect(proxy.url)
    with pytest.raises(qctl.OutcomeUnknown):
        queue.drain()
    assert (queue.drain().fired, len(solo.ids())) == (0, 1)


def test_setting_the_same_definition_changes_nothing_even_while_a_tick_is_due(rig):
    assert (
        rig.queue.schedule.set("n", {"a": 1, "b": 2}, cron="@daily", tz="UTC").status == "created"
    )
    rig.set_next_tick("n", 1_750_000_000)
    before = rig.snapshot()
    again = rig.queue.schedule.set("n", '{"b":2, "a":1}', cron="0  0 * * *", tz="utc")
    assert (again.status, again.schedule.overdue, rig.snapshot()) == ("unchanged", True, before)


@pytest.mark.parametrize(
    "change",
    [
        lambda schedule: schedule.set("n", "other", every=RARELY),
        lambda schedule: (schedule.pause("n"), schedule.resume("n")),
        lambda schedule: schedule.remove("n"),
    ],
    ids=["set", "pause", "remove"],
)
def test_a_change_fires_no_past_tick_and_records_the_tick_that_it_drops(solo, change):
    solo.queue.schedule.set("n", every=RARELY)
    solo.set_next_tick("n", 1_750_000_000)
    change(solo.queue.schedule)
    assert solo.queue.drain().fired == 0
    assert [id for id, _ in skipped(solo)] == ["n@2025-06-15T15:06:40Z"]


def test_a_change_never_repeats_a_tick_after_the_clock_was_set_back(solo):
    solo.queue.schedule.set("n", every=RARELY)
    solo.set_next_tick("n", 4 * RARELY, last_tick=3 * RARELY)
    changed = solo.queue.schedule.set("n", "other", every=RARELY).schedule
    assert changed.next_times[0].timestamp() == 4 * RARELY


def test_a_paused_schedule_stays_paused_through_a_deploy_and_never_fires(solo):
    solo.queue.schedule.set("n", every=RARELY)
    assert [solo.queue.schedule.pause("n").status for _ in range(2)] == ["paused", "unchanged"]
    changed = solo.queue.schedule.set("n", "other", every=RARELY).schedule
    assert (changed.paused, changed.next_times) == (True, ())
    solo.set_next_tick("n", 1_750_000_000)  # also corrupts the score, which the drain corrects
    assert (solo.queue.drain().fired, solo.client.check().status) == (0, "ok")


@pytest.mark.parametrize(
    ("missed", "published"), [("latest", slice(4, 5)), ("skip", slice(0)), ("all", slice(5))]
)
def test_after_downtime_each_tick_is_published_or_is_in_the_journal(rig, missed, published):
    ids = miss_days(rig, 5, missed=missed)
    predicted, result = rig.queue.drain(dry_run=True), rig.queue.drain()
    assert rig.ids() == ids[published]
    assert [id for id, _ in skipped(rig)] == [id for id in ids if id not in ids[published]]
    counts = len(ids[published]), 5 - len(ids[published])
    assert (result.fired, result.skipped) == (predicted.fired, predicted.skipped) == counts
    assert rig.queue.schedule.list()[0].next_times[0] > rig.queue.now()


def test_missed_skip_still_publishes_a_tick_that_is_only_a_little_late(solo):
    solo.queue.schedule.set("n", every=RARELY, missed="skip", overlap="allow")
    late, in_time = tick(solo, ago=100), tick(solo, ago=30)
    assert (solo.ids(), solo.queue.status(late).state) == ([in_time], "skipped")
    with pytest.raises(qctl.NotDone, match="was skipped"):
        solo.queue.wait(late)


@pytest.mark.parametrize(("missed", "listed"), [("all", 1000), ("latest", 101)])
def test_a_long_downtime_is_bounded_and_the_journal_names_the_rest(solo, missed, listed):
    ids = miss_days(solo, 1200, missed=missed)
    solo.queue.drain()
    (first_id, reason), *named = skipped(solo)
    assert [id for id, _ in named] + solo.ids() == ids[-listed:]
    assert first_id == ids[0] and reason.endswith(f"before {ids[-listed].removeprefix('n@')}")


def test_missed_all_catches_up_although_an_earlier_message_is_unfinished(solo):
    ids = miss_days(solo, 3, missed="all")
    manual = solo.queue.schedule.run("n").id
    solo.queue.drain()
    assert solo.ids() == [manual, *ids]


def test_a_tick_is_skipped_while_the_last_is_unfinished_but_not_after_a_failure(rig):
    rig.queue.config(backoff=(DAY, DAY))
    rig.queue.schedule.set("n", every=RARELY)
    first = tick(rig, ago=50)
    while_pending = tick(rig, ago=40)
    (claim,) = rig.queue.claim(lease=60)
    while_claimed = tick(rig, ago=30)
    rig.queue.reject(claim, retry=True)
    while_delayed = tick(rig, ago=20)
    reason = f"{first} has not finished"
    assert skipped(rig) == [(id, reason) for id in (while_pending, while_claimed, while_delayed)]
    rig.make_due()
    rig.queue.reject(*rig.queue.claim(lease=60))
    assert rig.queue.schedule.list()[0].last_outcome == "failed"
    assert [tick(rig, ago=10)] == rig.ids()


def test_a_message_that_another_client_took_does_not_stop_the_schedule(solo):
    solo.external_pushes = None
    solo.queue.schedule.set("n", every=RARELY)
    tick(solo, ago=20)
    solo.redis.rpop(solo.keys["pending"])
    assert [tick(solo, ago=10)] == solo.ids()


def test_tick_ids_do_not_pile_up_and_outlast_the_id_retention(rig):
    rig.queue.config(id_retention=1)
    rig.queue.schedule.set("n", every=RARELY, overlap="allow")
    ids = [tick(rig, ago) for ago in range(80, 50, -1)]
    assert [claim.id for claim in rig.consume()] == ids
    rig.age_ids()
    rig.queue.drain()
    assert sorted(rig.records()) == [id.encode() for id in ids[-10:]]
    assert rig.queue.schedule.list()[0].last_outcome == "done"
    rig.queue.schedule.remove("n")
    assert (rig.records(), rig.queue.schedule.list()) == ({}, [])


def test_a_tick_whose_id_is_taken_is_in_the_journal(solo):
    solo.queue.schedule.set("n", every=RARELY)
    solo.queue.publish("by hand", id="n@2025-06-15T15:06:40Z")
    solo.set_next_tick("n", 1_750_000_000)
    assert (solo.queue.drain().skipped, len(solo.ids())) == (1, 1)


def test_jitter_is_a_fixed_offset_that_is_not_in_the_id(solo):
    def offset(name):
        due = solo.queue.schedule.set(name, every=RARELY, jitter=DAY).schedule.next_times[0]
        return due.timestamp() - 3 * RARELY

    offsets = {name: offset(name) for name in "abcn"}
    assert len(set(offsets.values())) == 4 and all(0 <= each <= DAY for each in offsets.values())
    solo.queue.schedule.remove("n")
    assert offset("n") == offsets["n"] > 60
    tick(solo, ago=int(offsets["n"]) - 30)
    assert solo.ids() == []
    assert [tick(solo, ago=int(offsets["n"]) + 2)] == solo.ids()


def test_run_publishes_now_and_respects_overlap(rig):
    before = rig.queue.schedule.set("n", "x", every=RARELY).schedule.next_times
    id = rig.queue.schedule.run("n").id
    with pytest.raises(qctl.Conflict, match=f"{id} has not finished"):
        rig.queue.schedule.run("n")
    (schedule,) = rig.queue.schedule.list()
    assert (schedule.next_times, schedule.last_id, rig.ids()) == (before, id, [id])
    assert rig.queue.now() - schedule.last_at < timedelta(minutes=1)
    rig.queue.schedule.set("n", "x", every=RARELY, overlap="allow")
    assert len({rig.queue.schedule.run("n").id for _ in range(5)}) == 5


@pytest.mark.parametrize("method", ["run", "pause", "resume", "remove"])
def test_an_unknown_schedule_is_not_found(solo, method):
    solo.queue.schedule.set("nightly", every=RARELY)
    with pytest.raises(qctl.NotFound, match="Did you mean nightly"):
        getattr(solo.queue.schedule, method)("nighty")


@pytest.mark.parametrize(("every", "is_kept"), [(RARELY, True), (RARELY + 1, False)])
def test_a_change_keeps_or_reports_a_tick_that_is_waiting_for_its_jitter(solo, every, is_kept):
    solo.queue.schedule.set("n", every=RARELY, jitter=DAY)
    id = tick(solo, ago=5)
    assert "jitter" in solo.queue.schedule.set("n", every=every).changed
    solo.queue.drain()
    assert (solo.ids(), [id for id, _ in skipped(solo)]) == (([id], []) if is_kept else ([], [id]))


def test_a_new_schedule_fires_no_past_tick_whatever_its_jitter(solo):
    before = solo.now() // 1000
    solo.queue.schedule.set("n", every=1, jitter=DAY)
    assert json.loads(solo.redis.hget(solo.keys["schedules"], "record:n"))["next_tick"] > before


@pytest.mark.parametrize("resolve", ["cancel", "remove"])
def test_a_schedule_that_an_old_message_holds_up_is_a_warning(rig, resolve):
    rig.queue.schedule.set("n", every=RARELY)
    id = tick(rig, ago=30)
    rig.queue.release(*rig.queue.claim(), delay=DAY)
    tick(rig, ago=20)
    assert findings(rig) == []
    rig.age_ids()
    tick(rig, ago=10)
    assert findings(rig) == [("warning", "schedule-stuck")]
    rig.queue.cancel(id) if resolve == "cancel" else rig.queue.schedule.remove("n")
    assert findings(rig) == []


def test_a_paused_schedule_is_a_note(solo):
    solo.queue.schedule.set("n", every=RARELY)
    solo.queue.schedule.pause("n")
    assert findings(solo) == [("note", "schedule-paused")]


def test_a_damaged_schedule_does_not_cut_short_the_catch_up_of_another(solo):
    ids = miss_days(solo, 250, missed="all")
    solo.redis.zadd(solo.keys["ticks"], {"damaged": solo.now() - 1000})
    with pytest.raises(qctl.Refused, match="schedule damaged"):
        solo.queue.drain()
    assert solo.ids() == ids
    solo.queue.schedule.remove("damaged")


def test_an_overdue_schedule_is_critical_until_it_has_fired(rig):
    rig.queue.schedule.set("n", every=RARELY)
    assert findings(rig) == []
    rig.set_next_tick("n", rig.now() // 1000 - 30)
    assert findings(rig) == [("note", "schedule-overdue")]
    rig.set_next_tick("n", rig.now() // 1000 - 100)
    assert findings(rig) == [("critical", "schedule-overdue")]
    rig.queue.drain()
    assert findings(rig) == []


@pytest.mark.parametrize("lost", [["ticks"], ["schedules"], ["ticks", "schedules"]], ids=str)
def test_a_lost_redis_key_is_critical_until_it_is_repaired(solo, lost):
    solo.queue.schedule.set("n", every=RARELY)
    solo.redis.delete(*(solo.keys[part] for part in lost))
    assert [finding.topic for finding in solo.client.check().findings] == ["lost-schedules"]
    solo.queue.drain()
    status = solo.queue.schedule.set("n", every=RARELY).status
    assert (status == "unchanged", solo.client.check().status) == (lost == ["ticks"], "ok")


def test_a_damaged_schedule_fails_the_drain_but_stops_nothing_else(solo):
    solo.expired("a")
    for name in ("bad", "good", "moon"):
        solo.queue.schedule.set(name, cron="0 0 29 2 *", tz="UTC")
        solo.set_next_tick(name, solo.now() // 1000 - 5)
    key = solo.keys["schedules"]
    solo.redis.hset(key, "record:bad", "{")
    solo.redis.hset(key, "record:moon", solo.redis.hget(key, "record:moon").replace(b"UTC", b"M/n"))
    with pytest.raises(qctl.Refused, match="schedule bad") as caught:
        solo.queue.drain()
    assert (caught.value.partial.reclaimed, caught.value.partial.fired) == (1, 1)
    assert [bool(each.error) for each in solo.queue.schedule.list()] == [True, False, True]
    solo.queue.schedule.remove("bad")
    solo.queue.schedule.set("moon", every=RARELY)
    assert solo.queue.drain() == qctl.Reclaimed()


def test_a_full_server_keeps_the_tick_for_later_and_still_reclaims(own):
    own.expired("a")
    own.queue.schedule.set("n", every=RARELY)
    own.set_next_tick("n", 1_750_000_000)
    own.redis.config_set("maxmemory", 1)
    with pytest.raises(qctl.Refused, match="cannot fire the schedules") as caught:
        own.queue.drain()
    own.redis.config_set("maxmemory", 0)
    assert (caught.value.partial.reclaimed, own.queue.drain().fired) == (1, 1)


@pytest.mark.parametrize("way", ["export", "delete"])
def test_schedules_travel_in_exports_and_backups(rig, way, tmp_path):
    rig.queue.schedule.set("n", b"\xff", every=RARELY, jitter=5, missed="skip")
    rig.queue.schedule.set("off", cron="30 2 * * *", tz="Europe/Berlin")
    rig.queue.schedule.pause("off")
    tick(rig, ago=30)
    rig.consume()
    before, path = rig.queue.schedule.list(), tmp_path / "file"
    if way == "export":
        rig.queue.export(path)
    rig.queue.delete(backup=path if way == "delete" else None)
    assert [rig.queue.import_(path).schedules for _ in range(2)] == [2, 0]
    assert rig.queue.schedule.list() == before
    tick(rig, ago=10)
    assert [claim.payload for claim in rig.consume()] == [b"\xff"]
    rig.queue.schedule.remove("n")
    assert rig.records() == {}


@pytest.mark.parametrize(
    "damage", [(b'"missed":"latest"', b'"missed":"x"'), (b'"members":"', b'"members":"}')]
)
def test_a_damaged_schedule_in_a_file_is_refused(solo, damage):
    solo.queue.schedule.set("n", every=RARELY)
    solo.queue.export(file := io.BytesIO())
    with pytest.raises(qctl.InvalidInput, match="damaged at line 3"):
        solo.sibling("copy").queue.import_(io.BytesIO(file.getvalue().replace(*damage)))
