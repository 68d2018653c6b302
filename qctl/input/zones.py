"""Time zones as people write them. A time that could be two instants is refused."""

import time
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from qctl.errors import InvalidInput

# Hours from UTC, of the abbreviations that mean one zone only. CST, IST and BST do not.
_HOURS = {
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


def named(name: str) -> tzinfo | None:
    """The zone of an abbreviation or of a name such as europe/berlin, given in lower case."""
    if "/" in name:
        import zoneinfo

        keys = {key.lower(): key for key in zoneinfo.available_timezones()}
        return zoneinfo.ZoneInfo(keys[name]) if name in keys else None
    # This machine's own names come first: `date` has most likely written it.
    for local, west in zip(time.tzname, (time.timezone, time.altzone), strict=True):
        if local.lower() == name and name not in ("utc", "gmt"):
            return timezone(timedelta(seconds=-west))
    return timezone(timedelta(hours=_HOURS[name])) if name in _HOURS else None


def instant(written: datetime, names: list[str]) -> datetime:
    """The instant of a date and time, with its offset if it had one, and the zones beside it."""
    for name in names:
        zone = named(name)
        if written.tzinfo is None:
            if zone is None:
                raise InvalidInput(
                    f"names a zone, {name.upper()}, that is unknown or not unique",
                    "Give its offset, or a name such as Europe/Berlin.",
                )
            _check_season(written, name, zone)
            written = _in_zone(written, zone)
        elif zone and written.astimezone(zone).utcoffset() != written.utcoffset():
            problem = f"has an offset that is not that of {name.upper()}"
            raise _ambiguous(problem, written, written.replace(tzinfo=zone))
    if written.tzinfo is None:
        as_utc, as_local = written.replace(tzinfo=UTC), written.astimezone()
        if as_local != as_utc:
            raise _ambiguous("names no zone, so it could be UTC or local time", as_utc, as_local)
        return as_utc
    return written.astimezone(UTC)


def _check_season(written: datetime, name: str, zone: tzinfo) -> None:
    """People write this machine's winter abbreviation in summer too, and mean local time."""
    if name in map(str.lower, time.tzname) and name not in ("utc", "gmt"):
        literal = written.replace(tzinfo=zone)
        if literal.astimezone().utcoffset() != literal.utcoffset():
            problem = f"names {name.upper()}, which is not in force here on that day"
            raise _ambiguous(problem, literal, written.astimezone())


def _in_zone(written: datetime, zone: tzinfo) -> datetime:
    first, second = (written.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.utcoffset() != second.utcoffset():
        is_repeated = first.timestamp() < second.timestamp()
        problem = "comes twice" if is_repeated else "never comes"
        raise _ambiguous(f"{problem}, because the clocks change then", first, second)
    return first


def _ambiguous(problem: str, *readings: datetime) -> InvalidInput:
    spellings = (reading.isoformat().replace("+00:00", "Z") for reading in readings)
    return InvalidInput(problem, f"Write {' or '.join(spellings)}.")
