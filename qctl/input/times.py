"""Times as people, `date`, logs and spreadsheets write them."""

import re
import time
from datetime import UTC, date, datetime, timedelta, timezone
from typing import NamedTuple, NoReturn

from qctl.errors import InvalidInput

HINT = "Write 2026-01-31T08:00:00Z (UTC unless it has an offset), or @ and a Unix time."

_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {w: n for n, name in enumerate(_MONTHS.split(), 1) for w in (name, name[:3], name[:4])}
# Hours from UTC, of the names that mean one zone only. CST, IST and BST do not.
_ZONES = {
    "z": 0,
    "ut": 0,
    "utc": 0,
    "gmt": 0,
    "wet": 0,
    "west": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "sast": 2,
    "eest": 3,
    "msk": 3,
    "hkt": 8,
    "sgt": 8,
    "awst": 8,
    "jst": 9,
    "kst": 9,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
    "edt": -4,
    "est": -5,
    "mdt": -6,
    "mst": -7,
    "pdt": -7,
    "pst": -8,
    "akdt": -8,
    "akst": -9,
    "hst": -10,
}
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


class Time(NamedTuple):
    """Without `has_zone`, the text named none, and it was read as UTC."""

    value: datetime
    has_zone: bool


def parse(text: str, ahead: bool = False) -> Time:
    """A time with no year is the latest such one or, with `ahead`, the next."""
    try:
        time = _parse(re.sub(r"\(.*\)", "", text[:200].lower()).strip().strip("[]\"'"), ahead)
        return Time(time.value.astimezone(UTC), time.has_zone)
    except InvalidInput as error:
        raise InvalidInput(f"'{text[:80]}' {error.cause}", error.hint) from None
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"'{text[:80]}' is not a time: {error}", HINT) from None


def _refuse(problem: str, hint: str = HINT) -> NoReturn:
    raise InvalidInput(problem, hint)


def _parse(text: str, ahead: bool) -> Time:
    if re.fullmatch(r"@[0-9]+(\.[0-9]+)?", text):
        if float(text[1:]) >= 1e11:
            _refuse("is too large for seconds since 1970", "Is it in milliseconds?")
        return Time(datetime.fromtimestamp(float(text[1:]), UTC), True)
    if re.fullmatch(r"[0-9.]+", text) and text.count(".") < 2:
        _refuse("is a bare number, which could mean several things")
    # A date with just a zone. Python would read that offset as the time of day.
    text = _DATE_AND_ZONE.sub(r"\1 0:00 \2", text)
    try:
        value = datetime.fromisoformat(text.upper())
    except ValueError:
        pass
    else:
        return Time(value if value.tzinfo else value.replace(tzinfo=UTC), bool(value.tzinfo))

    text, into_day, zone = _WEEKDAY.sub(" ", text), timedelta(), None
    if clock := _CLOCK.search(text):
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
        into_day, zone = _time_of_day(clock), _zone(clock)
    words = re.findall(r"[0-9]+|[a-z]+|[^\s,./-]", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", text))
    words = [word for word in words if word not in ("at", "of", "@")]

    def on(day: date) -> datetime:
        return datetime(day.year, day.month, day.day, tzinfo=zone or UTC) + into_day

    if len(words) != 2 or not clock:
        return Time(on(_date(words)), bool(zone))
    now = datetime.now(UTC)  # as in syslog, with a day's room for the zone that it leaves out
    value = on(_date([*words, str(now.year)]))
    if value < now - timedelta(1) if ahead else value > now + timedelta(1):
        value = value.replace(year=now.year + (1 if ahead else -1))
    return Time(value, bool(zone))


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour, minute, second = (int(clock[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if clock["half"] else 23) or minute > 59 or second > 60:
        _refuse("has no such time of day")
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    fraction = float(f"0.{clock['fraction'] or 0}")
    return timedelta(hours=hour, minutes=minute, seconds=second + fraction)


def _zone(clock: re.Match[str]) -> timezone | None:
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return timezone(-offset if clock["sign"] == "-" else offset)
    if not (name := clock["zone"]):
        return None
    # This machine's own names come first: `date` has most likely written it.
    for local, west in zip(time.tzname, (time.timezone, time.altzone), strict=True):
        if local.lower() == name and name not in ("utc", "gmt"):
            return timezone(timedelta(seconds=-west))
    if name not in _ZONES:
        _refuse(f"names a zone, {name.upper()}, that is unknown or not unique", "Give its offset.")
    return timezone(timedelta(hours=_ZONES[name]))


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
            f"Write {one} or {other}.",
        )
    return date(year, min(first, second), max(first, second))
