"""Resolves the time zone of a written time. A time that could mean two instants is refused."""

import time
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

from qctl.errors import InvalidInput

# Only abbreviations that mean a single zone are listed. CST, IST and BST each mean several zones.
_UTC_OFFSET_HOURS = {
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


@cache
def _keys_by_lower_case() -> dict[str, str]:
    import zoneinfo

    return {key.lower(): key for key in zoneinfo.available_timezones()}


def find_key(name: str) -> str | None:
    """Return the time zone database's spelling of a name such as europe/berlin, or None."""
    return _keys_by_lower_case().get(name.lower())


def _find_zone(name: str) -> tzinfo | None:
    """Look up a lower-case abbreviation, or a name such as europe/berlin. None if it is unknown."""
    if "/" in name:
        import zoneinfo

        key = find_key(name)
        return zoneinfo.ZoneInfo(key) if key else None
    # Prefer this machine's own abbreviations, because the text most likely comes from `date`.
    for local_name, seconds_west in zip(time.tzname, (time.timezone, time.altzone), strict=True):
        if local_name.lower() == name and name not in ("utc", "gmt"):
            return timezone(timedelta(seconds=-seconds_west))
    return timezone(timedelta(hours=_UTC_OFFSET_HOURS[name])) if name in _UTC_OFFSET_HOURS else None


def to_utc(written: datetime, names: list[str]) -> datetime:
    """Convert a written time to UTC. `names` are the zones that the text has named.

    The named zones, and the offset of `written` if it has one, must all agree.
    """
    for name in names:
        zone = _find_zone(name)
        if written.tzinfo is None:
            if zone is None:
                raise InvalidInput(
                    f"names a zone, {name.upper()}, that is unknown or stands for several zones",
                    "Give its offset, or a name such as Europe/Berlin.",
                )
            _check_daylight_saving(written, name, zone)
            written = _attach_zone(written, zone)
        elif zone and written.astimezone(zone).utcoffset() != written.utcoffset():
            problem = f"has an offset that is not that of {name.upper()}"
            raise _ambiguity_error(problem, written, written.replace(tzinfo=zone))
    if written.tzinfo is None:
        as_utc = written.replace(tzinfo=UTC)
        as_local = written.astimezone()
        if as_local != as_utc:
            raise _ambiguity_error(
                "names no zone, so it could be UTC or local time", as_utc, as_local
            )
        return as_utc
    return written.astimezone(UTC)


def _check_daylight_saving(written: datetime, name: str, zone: tzinfo) -> None:
    """Refuse this machine's own abbreviation for a day on which that abbreviation does not apply.

    People write CET in summer too, when they mean local time and that is CEST.
    """
    if name in map(str.lower, time.tzname) and name not in ("utc", "gmt"):
        in_named_zone = written.replace(tzinfo=zone)
        if in_named_zone.astimezone().utcoffset() != in_named_zone.utcoffset():
            problem = f"names {name.upper()}, but this machine has another offset on that day"
            raise _ambiguity_error(problem, in_named_zone, written.astimezone())


def _attach_zone(written: datetime, zone: tzinfo) -> datetime:
    """Refuse a time that is repeated or skipped when daylight saving time starts or ends."""
    first, second = (written.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.utcoffset() != second.utcoffset():
        is_repeated = first.timestamp() < second.timestamp()
        problem = "comes twice" if is_repeated else "never comes"
        raise _ambiguity_error(f"{problem}, because the clocks change then", first, second)
    return first


def _ambiguity_error(problem: str, *readings: datetime) -> InvalidInput:
    """An error whose hint gives an exact spelling for each possible reading."""
    spellings = (reading.isoformat().replace("+00:00", "Z") for reading in readings)
    return InvalidInput(problem, f"Write {' or '.join(spellings)}.")
