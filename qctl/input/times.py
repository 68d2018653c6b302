"""Times as people, `date`, logs and spreadsheets write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from typing import NoReturn

from qctl.errors import InvalidInput
from qctl.input import zones

HINT = "Write 2026-01-31T08:00:00Z, 2026-01-31 09:00 Europe/Berlin, or @ and a Unix time."

_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {w: n for n, name in enumerate(_MONTHS.split(), 1) for w in (name, name[:3], name[:4])}
# A zone's name such as Europe/Berlin, bare or in brackets, or any remark in parentheses.
_ZONE_NAME = re.compile(r"\(([^()]*)\)|\[?(?<![a-z/])([a-z]+(?:/[a-z][-a-z_+0-9]*)+)\]?")
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs|nes|ur)?(?:day)?\b\.?")
_DATE_AND_ZONE = re.compile(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}|[^:]+ )\s*([-+][0-9:]{4,5}|z|utc)$")
_CLOCK = re.compile(
    r"(?:(?<=[0-9]{4}):|(?<=[0-9])t|(?<![0-9:]))"
    r"(?P<hour>[0-9]{1,2})(?=:[0-9]{2}|\s*[ap]\.?m\b)"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?)?"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*"
    r"(?:(?:utc|gmt)?(?P<sign>[-+])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?\b)?"
    r"\s*(?P<zone>(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{1,5}\b)?"
)


def parse(text: str, ahead: bool = False) -> datetime:
    """The time in UTC. A time with no year is the latest such one or, with `ahead`, the next."""
    try:
        lower = text[:200].lower()
        names = ["".join(groups).strip() for groups in _ZONE_NAME.findall(lower)]
        names = [name for name in names if not _WEEKDAY.fullmatch(name)]
        written, abbreviation = _parse(_ZONE_NAME.sub(" ", lower).strip().strip("[]\"' "), ahead)
        return zones.instant(written, [abbreviation, *names] if abbreviation else names)
    except InvalidInput as error:
        raise InvalidInput(f"'{text[:80]}' {error.cause}", error.hint) from None
    except (ValueError, OverflowError, OSError) as error:
        raise InvalidInput(f"'{text[:80]}' is not a time: {error}", HINT) from None


def _refuse(problem: str, hint: str = HINT) -> NoReturn:
    raise InvalidInput(problem, hint)


def _parse(text: str, ahead: bool) -> tuple[datetime, str | None]:
    """The time as it is written, with any offset, and any abbreviation of its zone."""
    if re.fullmatch(r"@[0-9]+(\.[0-9]+)?", text):
        if float(text[1:]) >= 1e11:
            _refuse("is too large for seconds since 1970", "Is it in milliseconds?")
        return datetime.fromtimestamp(float(text[1:]), UTC), None
    if re.fullmatch(r"[0-9.]+", text) and text.count(".") < 2:
        _refuse("is a bare number, which could mean several things")
    # A date with just a zone. Python would read that offset as the time of day.
    text = _DATE_AND_ZONE.sub(r"\1 0:00 \2", text)
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper()), None

    text, into_day, offset, name = _WEEKDAY.sub(" ", text), timedelta(), None, None
    if clock := _CLOCK.search(text):
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
        into_day, offset, name = _time_of_day(clock), _offset(clock), clock["zone"]
    words = re.findall(r"[0-9]+|[a-z]+|[^\s,./-]", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", text))
    words = [word for word in words if word not in ("at", "of", "@")]

    def on(day: date) -> datetime:
        return datetime(day.year, day.month, day.day, tzinfo=offset) + into_day

    if len(words) != 2 or not clock:
        return on(_date(words)), name
    now = datetime.now(UTC)  # as in syslog, with a day's room for the zone that it leaves out
    value = on(_date([*words, str(now.year)]))
    from_now = value.replace(tzinfo=offset or UTC) - now
    if from_now < -timedelta(1) if ahead else from_now > timedelta(1):
        value = value.replace(year=now.year + (1 if ahead else -1))
    return value, name


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if clock["half"] else 23) or minute > 59 or second > 60:
        _refuse("has no such time of day")
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    fraction = float(f"0.{clock['fraction'] or 0}")
    return timedelta(hours=hour, minutes=minute, seconds=second + fraction)


def _offset(clock: re.Match[str]) -> timezone | None:
    if not clock["sign"]:
        return None
    offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
    return timezone(-offset if clock["sign"] == "-" else offset)


def _date(words: list[str]) -> date:
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    month = next((_MONTH_OF[word] for word in words if word in _MONTH_OF), None)
    if not words:
        _refuse("has no date")
    if len(words) != 3 or len(numbers) + bool(month) != 3:
        _refuse("is not a time")
    if len(numbers[0]) == 4:
        return date(int(numbers[0]), month or int(numbers[1]), int(numbers[-1]))
    if month:  # a spreadsheet's 25-Dec-26 too
        return date(int(numbers[1]) + 2000 * (len(numbers[1]) == 2), month, int(numbers[0]))
    first, second, year = map(int, numbers)
    if len(numbers[2]) != 4:
        _refuse("is ambiguous: any of its numbers could be the year")
    if first <= 12 and second <= 12 and first != second:
        one, other = date(year, first, second), date(year, second, first)
        _refuse(
            f"is ambiguous: it could be {one.day} {one:%B} or {other.day} {other:%B}",
            f"Write the date as {one} or {other}.",
        )
    return date(year, min(first, second), max(first, second))
