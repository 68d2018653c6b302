import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.format import checks
from qctl.input import durations


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *(("500ms", 0.5), ("30s", 30), ("5m", 300), ("1h30m", 5400), ("7d", 604800), ("2.5", 2.5)),
        *(("5 min", 300), ("1h 30m", 5400), ("90 seconds", 90), ("1w", 604800), ("5 MINS", 300)),
        *(("PT5M", 300), ("p1dt1h0.5s", 90000.5), ("P2W", 1209600), ("1 Hour and 1 sec", 3601)),
    ],
)
def test_every_supported_spelling_is_parsed(text, seconds):
    assert durations.parse(text) == seconds


@pytest.mark.parametrize(
    "text",
    ["", "-1s", "1x", "s", "1h30", "nan", "inf", "1e3", "٣s", "99999d", "P", "PT", "5 mss", "1 5m"],
)
def test_a_malformed_or_out_of_range_duration_is_refused(text):
    with pytest.raises(InvalidInput):
        durations.parse(text)


@pytest.mark.parametrize("text", ["P1M", "1 month", "2 years", "1y"])
def test_months_and_years_are_refused_because_their_length_varies(text):
    with pytest.raises(InvalidInput, match="no fixed length"):
        durations.parse(text)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.4, "0s"), (200, "3m20s"), (700, "11m"), (61500, "17h"), (90000, "1d1h")],
)
def test_format_rough_gives_a_short_approximate_duration(seconds, expected):
    assert durations.format_rough(seconds) == expected


@given(st.integers(0, checks.MAX_DURATION_SECONDS * 1000))
def test_format_exact_round_trips_to_the_millisecond(milliseconds):
    seconds = durations.parse(durations.format_exact(milliseconds / 1000))
    assert checks.milliseconds("time", seconds) == milliseconds


@given(st.text("0123456789.smhd -e", max_size=12))
def test_any_text_is_a_duration_in_range_or_refused(text):
    try:
        assert 0 <= durations.parse(text) <= checks.MAX_DURATION_SECONDS
    except InvalidInput as error:
        assert "duration" in error.cause or "100 years" in error.cause


def test_a_tiny_lease_does_not_become_no_lease():
    assert checks.milliseconds("lease", 1e-12, allow_zero=False) == 1


@pytest.mark.parametrize(
    ("text", "spellings"),
    [("1M", "1m for minutes, or 30d"), ("6 M", "6m .* 180d"), ("1M 2d", "30d")],
)
def test_a_capital_m_that_could_mean_months_is_refused(text, spellings):
    with pytest.raises(InvalidInput, match=spellings):
        durations.parse(text)


def test_a_capital_m_beside_hours_or_seconds_is_minutes():
    assert [durations.parse(text) for text in ("1H30M", "1M30S", "PT1M", "1 MIN", "5MS")] == [
        *(5400, 90, 60, 60, 0.005)
    ]
