"""Parses a date and time as people, `date`, logs and spreadsheets write it.

The parser takes the zone, the weekday and the time of day out of the text, and reads the remaining
words as the date. It refuses any text that could mean two different instants.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from typing import NoReturn

from qctl.errors import InvalidInput
from qctl.input import zones

_HINT = "Write 2026-01-31T08:00:00Z, 2026-01-31 09:00 Europe/Berlin, or @ and a Unix time."

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_MAX_UNIX_SECONDS = 1e11  # a larger Unix time is probably in milliseconds
_DAY = timedelta(days=1)

# The regular expressions below apply to text in lower case.

# A zone's name such as Europe/Berlin, bare or in brackets, or any remark in parentheses.
_ZONE_NAME = re.compile(r"\(([^()]*)\)|\[?(?<![a-z/])([a-z]+(?:/[a-z][-a-z_+0-9]*)+)\]?")
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs|nes|ur)?(?:day)?\b\.?")
# A date with a zone and no time of day, as in "2026-01-31 +01:00".
_DATE_AND_ZONE = re.compile(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}|[^:]+ )\s*([-+][0-9:]{4,5}|z|utc)$")
_TIME_OF_DAY = re.compile(
    # It follows the year and a colon (web server logs), a "t" (ISO 8601), or no digit or colon.
    r"(?:(?<=[0-9]{4}):|(?<=[0-9])t|(?<![0-9:]))"
    # A number is an hour only if minutes, "am" or "pm" follow.
    r"(?P<hour>[0-9]{1,2})(?=:[0-9]{2}|\s*[ap]\.?m\b)"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?)?"
    r"\s*(?:(?P<am_pm>[ap])\.?m\b\.?)?\s*"
    # An optional offset from UTC.
    r"(?:(?:utc|gmt)?(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?\b)?"
    # An optional abbreviation of a zone. The name of a month is not one.
    r"\s*(?P<zone>(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{1,5}\b)?"
)


def parse(text: str, in_future: bool = False) -> datetime:
    """Parse a time, and return it in UTC.

    A time without a year is its most recent occurrence or, with `in_future`, its next occurrence.
    """
    try:
        lower = text[:200].lower()
        zone_names = ["".join(groups).strip() for groups in _ZONE_NAME.findall(lower)]
        zone_names = [name for name in zone_names if not _WEEKDAY.fullmatch(name)]
        rest = _ZONE_NAME.sub(" ", lower).strip().strip("[]\"' ")
        written, abbreviation = _parse_as_written(rest, in_future)
        return zones.to_utc(written, [abbreviation, *zone_names] if abbreviation else zone_names)
    except InvalidInput as error:
        raise InvalidInput(f"'{text[:80]}' {error.cause}", error.hint) from None
    except (ValueError, OverflowError, OSError) as error:
        raise InvalidInput(f"'{text[:80]}' is not a time: {error}", _HINT) from None


def _refuse(problem: str, hint: str = _HINT) -> NoReturn:
    """`parse` puts the quoted input before `problem`."""
    raise InvalidInput(problem, hint)


def _parse_as_written(text: str, in_future: bool) -> tuple[datetime, str | None]:
    """Return the time, which is naive unless the text has an offset, and any zone abbreviation."""
    if re.fullmatch(r"@[0-9]+(\.[0-9]+)?", text):
        if float(text[1:]) >= _MAX_UNIX_SECONDS:
            _refuse("is too large for seconds since 1970", "Is it in milliseconds?")
        return datetime.fromtimestamp(float(text[1:]), UTC), None
    if re.fullmatch(r"[0-9.]+", text) and text.count(".") < 2:
        _refuse("is a bare number, which could mean several things")
    # Add midnight to a date that has only a zone, or Python would read the offset as a time of day.
    text = _DATE_AND_ZONE.sub(r"\1 0:00 \2", text)
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper()), None

    text = _WEEKDAY.sub(" ", text)
    since_midnight = timedelta()
    offset = abbreviation = None
    if clock := _TIME_OF_DAY.search(text):
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
        since_midnight = _time_since_midnight(clock)
        offset = _utc_offset(clock)
        abbreviation = clock["zone"]
    words = _date_words(text)

    def on_day(day: date) -> datetime:
        return datetime(day.year, day.month, day.day, tzinfo=offset) + since_midnight

    lacks_year = clock and len(words) == 2  # as in syslog: "Dec 25 14:05:00"
    if not lacks_year:
        return on_day(_parse_date(words)), abbreviation
    now = datetime.now(UTC)
    written = on_day(_parse_date([*words, str(now.year)]))
    # The time may be from another zone, so allow a day's error before choosing another year.
    from_now = written.replace(tzinfo=offset or UTC) - now
    if in_future and from_now < -_DAY:
        written = written.replace(year=now.year + 1)
    elif not in_future and from_now > _DAY:
        written = written.replace(year=now.year - 1)
    return written, abbreviation


def _date_words(text: str) -> list[str]:
    """Split a date into numbers, words and unexpected characters, and drop the filler words."""
    text = re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", text)
    words = re.findall(r"[0-9]+|[a-z]+|[^\s,./-]", text)
    return [word for word in words if word not in ("at", "of", "@")]


def _time_since_midnight(clock: re.Match[str]) -> timedelta:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if clock["am_pm"] else 23) or minute > 59 or second > 60:
        _refuse("has no such time of day")
    if clock["am_pm"]:
        hour %= 12
    if clock["am_pm"] == "p":
        hour += 12
    fraction = float(f"0.{clock['fraction'] or 0}")
    return timedelta(hours=hour, minutes=minute, seconds=second + fraction)


def _utc_offset(clock: re.Match[str]) -> timezone | None:
    if not clock["sign"]:
        return None
    offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
    return timezone(-offset if clock["sign"] == "-" else offset)


def _parse_date(words: list[str]) -> date:
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    month = next((_MONTH_NUMBERS[word] for word in words if word in _MONTH_NUMBERS), None)
    if not words:
        _refuse("has no date")
    if len(words) != 3 or len(numbers) != (2 if month else 3):
        _refuse("is not a time")
    if len(numbers[0]) == 4:  # the year comes first
        return date(int(numbers[0]), month or int(numbers[1]), int(numbers[-1]))
    if month:
        day, year = map(int, numbers)
        if len(numbers[1]) == 2:  # as spreadsheets write it: 25-Dec-26
            year += 2000
        return date(year, month, day)
    first, second, year = map(int, numbers)
    if len(numbers[2]) != 4:
        _refuse("is ambiguous: any of its numbers could be the year")
    if first <= 12 and second <= 12 and first != second:
        month_first = date(year, first, second)
        day_first = date(year, second, first)
        _refuse(
            f"is ambiguous: it could be {month_first.day} {month_first:%B} "
            f"or {day_first.day} {day_first:%B}",
            f"Write the date as {month_first} or {day_first}.",
        )
    return date(year, month=min(first, second), day=max(first, second))
