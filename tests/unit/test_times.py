import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.input import times

WITH_A_ZONE = """
2026-12-25T14:05:00Z
2026-12-25t15:05:00+01:00
@1798207500
Fri Dec 25 14:05:00 UTC 2026
Fri Dec 25 09:05:00 AM EST 2026
Fri 25 Dec 2026 03:05:00 PM CET
Fri Dec 25 17:05:00 +03 2026
Fri, 25 Dec 2026 19:35:00 +0530
Fri, 25 Dec 2026 14:05:00 GMT
[25/Dec/2026:07:05:00 -0700]
2026-12-25 14:05:00.000000000 +0000 UTC
2026-12-25 14:05:00 UTC
Fri Dec 25 2026 15:05:00 GMT+0100 (Central European Standard Time)
"""
WITHOUT = """
2026-12-25 14:05
2026-12-25 14:05:00,000
2026/12/25 14:05:00
25 Dec 2026 14:05:00.000
Fri Dec 25 14:05:00 2026
12/25/2026 2:05 PM
12/25/2026, 2:05:00\u202fp.m.
25/12/2026 14:05
25.12.2026 14:05:00
25-Dec-26 14:05
Friday, December 25th, 2026 at 2:05pm
14:05 Dec 25 2026
"""


@pytest.mark.parametrize("text", [*WITH_A_ZONE.strip().split("\n"), *WITHOUT.strip().split("\n")])
def test_times_as_they_are_written(text):
    has_zone = text in WITH_A_ZONE.split("\n")
    assert times.parse(text) == (datetime(2026, 12, 25, 14, 5, tzinfo=UTC), has_zone)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "4 March or 3 April"),
        ("3.4.2026 10:00", "4 March or 3 April"),
        ("12/25/26", "could be the year"),
        ("20261225", "bare number"),
        ("@1798207500000", "milliseconds"),
        ("Fri Dec 25 14:05:00 IST 2026", "IST"),
        ("14:05", "no date"),
        ("2026-02-30", "day is out of range|must be in range"),
        ("2026-12-25 25:00", "no such time of day"),
        ("next week", "not a time"),
    ],
)
def test_refusals_say_why(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        times.parse(text)


@pytest.mark.parametrize("text", ["2026-12-25+0100", "2026-12-25 +01:00", "25 Dec 2026 +0100"])
def test_a_date_with_just_an_offset_is_its_midnight(text):
    assert times.parse(text) == (datetime(2026, 12, 24, 23, tzinfo=UTC), True)


def test_a_name_of_several_zones_is_this_machines(monkeypatch):
    monkeypatch.setattr(time, "tzname", ("IST", "IST"))
    monkeypatch.setattr(time, "timezone", -19800)
    assert f"{times.parse('Fri Dec 25 19:35:00 IST 2026').value:%R}" == "14:05"


def test_a_time_with_no_year_is_the_latest_or_the_next():
    now = datetime.now(UTC)
    for text in ("Jan  1 00:00:01", "Jul  1 12:00:00", "Dec 31 23:59:59"):
        assert now - timedelta(367) < times.parse(text).value < now + timedelta(1)
        assert now - timedelta(1) < times.parse(text, ahead=True).value < now + timedelta(367)


@given(
    st.lists(st.sampled_from([*"0139:/-.+@ Tz٣", "2026", "12", "Dec", "pm", "CET"]), max_size=12)
)
def test_any_text_is_a_time_or_refused(pieces):
    try:
        assert times.parse("".join(pieces)).value.tzinfo is UTC
    except InvalidInput as error:
        assert error.hint
