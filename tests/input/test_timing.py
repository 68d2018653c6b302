"""Cron expressions, time zones and intervals, and the ticks that they give."""

import random
from datetime import UTC, datetime
from itertools import islice, pairwise, takewhile

import pytest

from qctl import InvalidInput
from qctl.input import timing


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


def ticks(cron, tz, start, count):
    found = timing.parse(cron=cron, tz=tz, every=None).ticks_after(seconds(start))
    return [f"{datetime.fromtimestamp(tick, UTC):%F %R}" for tick in islice(found, count)]


@pytest.mark.parametrize(
    ("cron", "tz", "start", "expected"),
    [
        # 02:30 does not exist, so the job runs at 03:00 local time.
        ("30 2 * * *", "Europe/Berlin", "2027-03-27T12:00Z", ["03-28 01:00", "03-29 00:30"]),
        ("0,30 2 * * *", "Europe/Berlin", "2027-03-27T12:00Z", ["03-28 01:00", "03-29 00:00"]),
        # 02:30 comes twice. The second start is during the repeated hour, before its 02:30.
        ("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", ["10-31 00:30", "11-01 01:30"]),
        ("30 2 * * *", "europe/berlin", "2027-10-31T01:10Z", ["11-01 01:30"]),
        # Midnight does not exist.
        ("@daily", "America/Santiago", "2027-09-04T12:00Z", ["09-05 04:00", "09-06 03:00"]),
        ("0 0 13 * 5", "UTC", "2027-01-07T00:00Z", ["01-08 00:00", "01-13 00:00", "01-15 00:00"]),
        (" 0  9 * * mon-fri\r\n", "utc", "2027-01-01T10:00Z", ["01-04 09:00"]),
        ("@Weekly", "UTC", "2027-01-01T10:00Z", ["01-03 00:00"]),
    ],
)
def test_the_ticks_of_a_cron_expression(cron, tz, start, expected):
    assert ticks(cron, tz, start, len(expected)) == [f"2027-{each}" for each in expected]


def test_the_29th_of_february_comes_in_the_next_leap_year():
    assert ticks("0 0 29 2 *", "UTC", "2027-01-01T00:00Z", 1) == ["2028-02-29 00:00"]


@pytest.mark.parametrize(
    ("midnight", "next_midnight", "count"),
    [
        ("2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00", 23),
        ("2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00", 25),
    ],
)
def test_an_hourly_job_runs_every_hour_when_the_clocks_change(midnight, next_midnight, count):
    hourly = timing.parse(cron="0 * * * *", tz="Europe/Berlin", every=None)
    found = hourly.ticks_after(seconds(midnight) - 1)
    assert len(list(takewhile(lambda tick: tick < seconds(next_midnight), found))) == count


@pytest.mark.parametrize("tz", ["Europe/Berlin", "Australia/Lord_Howe", "America/Havana"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "15 0,1 * * *", "0 */5 * * *"])
def test_the_ticks_do_not_depend_on_where_the_search_starts(cron, tz):
    parsed, rng = timing.parse(cron=cron, tz=tz, every=None), random.Random(1)
    start, end = seconds("2027-01-01T00:00Z"), seconds("2028-01-01T00:00Z")
    year = list(takewhile(lambda tick: tick < end, parsed.ticks_after(start)))
    for before, tick in pairwise(year):
        for moment in (before, rng.randrange(before, tick), tick - 1):
            assert next(parsed.ticks_after(moment)) == tick
    assert parsed.latest_ticks(year[0], year[-1], 100) == year[-100:]


def test_an_interval_counts_from_the_epoch():
    hourly = timing.parse(cron=None, tz=None, every=3600)
    assert [next(hourly.ticks_after(start)) for start in (7199, 7200, 7201)] == [7200, 10800, 10800]


def test_the_latest_ticks_after_decades_of_downtime_are_found_without_a_walk():
    assert timing.Timing(every=1).latest_ticks(1, 2 * 10**9, 2) == [2 * 10**9 - 1, 2 * 10**9]
    assert timing.Timing(every=60).latest_ticks(120, 119, 5) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cron": "0 0 31 4 *"}, "never comes"),
        ({"cron": "0 0 30 2 *"}, "never comes"),
        ({"cron": "0 0 */30 2 MON#2"}, "never comes"),
        ({"cron": "61 * * * *"}, "the minute"),
        ({"cron": "0 0 * * MOO"}, "the day of week"),
        ({"cron": "*/0 * * * *"}, "the minute"),
        ({"cron": "0 0 12 * * ?"}, "has 6"),
        ({"cron": "* * * *"}, "has 4"),
        ({"cron": "@reboot"}, "not a cron expression"),
        ({"cron": ""}, "empty"),
        ({"cron": "1," * 600 + "1 * * * *"}, "longer than"),
        ({"cron": 5}, "must be text"),
        ({"cron": "@daily", "tz": "Europe/Berlni"}, "not the name of a time zone"),
        ({"cron": "@daily", "tz": "EST"}, "not the name of a time zone"),
        ({"cron": "@daily", "tz": "../../etc/passwd"}, "not the name of a time zone"),
        ({"cron": "@daily", "tz": ""}, "empty"),
        ({"cron": "@daily", "every": 60}, "either"),
        ({}, "either"),
        ({"every": 60}, "only to --cron"),
        ({"every": 0.5, "tz": None}, "whole number of seconds"),
        ({"every": 0, "tz": None}, "longer than 0"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InvalidInput, match=cause):
        timing.parse(**{"cron": None, "tz": "UTC", "every": None} | arguments)
