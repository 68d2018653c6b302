import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.cli import time_options
from qctl.input import times


@pytest.fixture
def in_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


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
2026-12-25 06:05 (PST)
Fri, 25 Dec 2026 06:05:00 -0800 (PST)
Fri, 25 Dec 2026 08:05:00 -0600 (CST)
2026-12-25 15:05 Europe/Berlin
25 Dec 2026 9:05 AM america/new_york
2026-12-25T15:05:00+01:00[Europe/Berlin]
2026-12-25 11:05 (America/Argentina/Buenos_Aires)
"""
WITHOUT_A_ZONE = """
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


@pytest.mark.parametrize(
    "text", [*WITH_A_ZONE.strip().split("\n"), *WITHOUT_A_ZONE.strip().split("\n")]
)
def test_every_supported_format_is_parsed(text):
    assert times.parse(text) == datetime(2026, 12, 25, 14, 5, tzinfo=UTC)


@pytest.mark.parametrize("text", WITHOUT_A_ZONE.strip().split("\n"))
def test_a_time_with_no_zone_is_refused_where_local_time_is_not_utc(in_zone, text):
    in_zone("Europe/Berlin")
    with pytest.raises(InvalidInput, match=r"2026-12-25T14:05:00Z or 2026-12-25T14:05:00\+01:00"):
        times.parse(text)
    in_zone("Europe/London")  # in winter the two readings agree
    assert times.parse(text) == datetime(2026, 12, 25, 14, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "as_time"),
    [
        ("2025", "2025-01-01T00:00Z"),
        ("202512", "2025-12-01T00:00Z"),
        ("251224", "2025-12-24T00:00Z"),
        ("20251224", "2025-12-24T00:00Z"),
        ("1798207500", "@1798207500"),
        ("24.12", "a whole date"),
        ("0900", "a whole date"),
        ("1430", "a whole date"),
    ],
)
def test_a_cutoff_that_could_be_seconds_ago_or_a_time_is_refused(text, as_time):
    with pytest.raises(InvalidInput, match=f"{text}s for seconds ago, or {as_time}"):
        time_options.parse_cutoff("--until", text)


@pytest.mark.parametrize("seconds", [0.5, 30, 900, 3600, 86400, 604800])
def test_any_other_bare_number_is_seconds_ago(seconds):
    assert time_options.parse_cutoff("--until", str(seconds)) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "4 March or 3 April"),
        ("3.4.2026 10:00", "4 March or 3 April"),
        ("12/25/26", "could be the year"),
        ("20261225", "bare number"),
        ("@1798207500000", "milliseconds"),
        ("Fri Dec 25 14:05:00 IST 2026", "IST"),
        ("2026-12-25 14:05 (IST)", "IST"),
        ("2026-12-25 14:05 (Pacific Time)", "PACIFIC TIME"),
        ("2026-12-25 14:05 Europe/Berlim", "unknown"),
        ("2026-12-25 14:05 +0100 (PST)", r"14:05:00\+01:00 or 2026-12-25T14:05:00-08:00"),
        ("2026-12-25T14:05Z[Europe/Berlin]", "not that of EUROPE/BERLIN"),
        ("2027-10-31 02:30 Europe/Berlin", r"02:30:00\+02:00 or 2027-10-31T02:30:00\+01:00"),
        ("2027-03-28 02:30 Europe/Berlin", "never comes"),
        ("14:05", "no date"),
        ("2026-02-30", "day is out of range|must be in range"),
        ("2026-12-25 25:00", "no such time of day"),
        ("next week", "not a time"),
    ],
)
def test_refusals_say_why(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        times.parse(text)


@pytest.mark.parametrize(
    "text",
    ["2026-12-25+0100", "2026-12-25 +01:00", "25 Dec 2026 +0100", "2026-12-25 Europe/Berlin"],
)
def test_a_date_with_just_an_offset_is_its_midnight(text):
    assert times.parse(text) == datetime(2026, 12, 24, 23, tzinfo=UTC)


def test_the_local_zones_winter_abbreviation_is_refused_for_a_summer_date(in_zone):
    in_zone("Europe/Berlin")
    with pytest.raises(InvalidInput, match=r"09:00:00\+01:00 or 2027-07-01T09:00:00\+02:00"):
        times.parse("2027-07-01 09:00 CET")
    assert [times.parse(f"2027-10-31 02:30 {zone}").hour for zone in ("CEST", "CET")] == [0, 1]


def test_an_ambiguous_abbreviation_is_accepted_if_it_names_the_local_zone(in_zone):
    in_zone("Asia/Kolkata")
    assert f"{times.parse('Fri Dec 25 19:35:00 IST 2026'):%R}" == "14:05"


def test_a_time_with_no_year_is_the_most_recent_or_with_in_future_the_next():
    now = datetime.now(UTC)
    for text in ("Jan  1 00:00:01", "Jul  1 12:00:00", "Dec 31 23:59:59"):
        assert now - timedelta(367) < times.parse(text) < now + timedelta(1)
        assert now - timedelta(1) < times.parse(text, in_future=True) < now + timedelta(367)


@given(
    st.lists(st.sampled_from([*"0139:/-.+@ Tz٣", "2026", "12", "Dec", "pm", "CET"]), max_size=12)
)
def test_any_text_is_a_time_or_refused(pieces):
    try:
        assert times.parse("".join(pieces)).tzinfo is UTC
    except InvalidInput as error:
        assert error.hint
