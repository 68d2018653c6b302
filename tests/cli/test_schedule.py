"""`qctl schedule`: its output and its exit codes."""

import re

import pytest

from tests.support.rig import RARELY

NIGHTLY = ("nightly", '{"kind":"sales"}', "--cron", "30 2 * * *", "--tz", "Europe/Berlin")


def test_set_prints_the_next_three_times_and_is_safe_in_every_deploy(rig):
    first = rig.qctl("schedule", "set", "jobs", *NIGHTLY)
    headline, *times = first.out.splitlines()
    assert (headline, len(times)) == ("created nightly: 30 2 * * * in Europe/Berlin", 3)
    assert all(re.fullmatch(r"  next: \w{3} \S{10} 0(2:30|3:00):00 CES?T", each) for each in times)
    assert "has no worker" in first.err
    (again,) = rig.run("schedule set", *NIGHTLY).records
    assert (again["status"], again["tz"], len(again["next_times"])) == (
        "unchanged",
        "Europe/Berlin",
        3,
    )


@pytest.mark.parametrize(
    "flags",
    [
        ("--cron", "0 0 31 4 *", "--tz", "UTC"),
        ("--cron", "*/90 * * * *", "--tz", "UTC"),
        ("--cron", "0 */36 * * *", "--tz", "UTC"),
        ("--cron", "nightly", "--tz", "UTC"),
        ("--cron", "@daily", "--tz", "Mars/Olympus"),
        ("--every", "1h", "--missed", "some"),
        ("--every", "1h", "--overlap", "queue"),
        ("--every", "1h", "{broken"),
        (),
    ],
)
def test_bad_input_exits_2_and_stores_nothing(solo, flags):
    solo.run("schedule set", "n", *flags, code=2)
    assert not solo.queue.inspect().exists


def test_a_payload_is_not_taken_for_a_forgotten_name(solo):
    assert (
        "looks like a payload" in solo.run("schedule set", '{"a":1}', "--every", "1h", code=2).err
    )


def test_set_says_what_it_has_changed(solo):
    solo.run("schedule set", *NIGHTLY)
    result = solo.qctl("schedule", "set", "jobs", "nightly", "--every", "1h", "--missed", "all")
    headline, changed, *_ = result.out.splitlines()
    assert headline == "changed nightly: every 1h, missed all"
    assert changed == "  changed: cron, tz, every, missed, payload"
    assert "payload is now {}" in result.err


@pytest.mark.parametrize(("zone", "code"), [("UTC", 0), ("Asia/Tokyo", 2), ("Europe/London", 2)])
def test_without_tz_a_cron_expression_needs_a_machine_on_utc(solo, zone, code):
    result = solo.qctl(
        "schedule", "set", "jobs", "n", "--cron", "@daily", env={"TZ": zone}, code=code
    )
    assert ("in UTC" in result.out, "--tz" in result.err) == (code == 0, code == 2)


def test_list_shows_the_schedules_of_every_queue(rig):
    rig.queue.schedule.set("late", every=RARELY)
    rig.set_next_tick("late", 1_750_000_000)
    other = rig.far_sibling()
    other.queue.schedule.set("[red]n", every=RARELY)
    other.run("schedule run", "[red]n")
    other.run("schedule run", "[red]n", code=4)
    other.queue.reject(*other.queue.claim())
    assert other.run("schedule pause", "[red]n").records[0]["status"] == "paused"
    header, late, paused = rig.qctl("schedule", "list").out.splitlines()
    assert header.split() == ["QUEUE", "NAME", "WHEN", "LAST", "OUTCOME", "NEXT"]
    assert "2025-06-15 15:06:40 UTC (overdue" in late
    assert re.search(r"\[red\]n .* ago +failed +paused$", paused)
    assert "schedule late was due" in rig.qctl("check", code=2).out
    assert "1 tick fired" in rig.qctl("drain", "jobs").out
    assert [each["last_outcome"] for each in rig.run("schedule list").records] == ["pending"]


def test_an_unknown_queue_or_schedule_exits_3(solo):
    solo.run("schedule list", code=3)
    solo.queue.schedule.set("n", every=RARELY)
    assert solo.run("schedule remove", "n").records[0]["status"] == "removed"
    solo.run("schedule remove", "n", code=3)
    assert "no schedules" in solo.qctl("schedule", "list", "jobs").err
