"""Parses the options that take a time: --since, --until and --at."""

import re
from datetime import datetime, timedelta

from qctl.errors import InvalidInput
from qctl.format.checks import UNIX_TIME_THRESHOLD
from qctl.input import durations

_MAX_QUOTED_LENGTH = 80
_YEAR = "((?:19|20)[0-9]{2})"
_MONTH = "(0[1-9]|1[0-2])"
_DAY = "(0[1-9]|[12][0-9]|3[01])"
_ANY_FULL_TIME = "a whole date such as 2026-12-25T09:00Z"

# Each pattern matches bare numbers that could also be a date or a time. Its value is the
# unambiguous spelling of that time, which the error suggests.
_AMBIGUOUS_NUMBERS = {
    _YEAR: r"\1-01-01T00:00Z",  # 2025
    rf"{_YEAR}\.?{_MONTH}": r"\1-\2-01T00:00Z",  # 202512 or 2025.12
    _YEAR + _MONTH + _DAY: r"\1-\2-\3T00:00Z",  # 20251224
    f"([0-9]{{2}}){_MONTH}{_DAY}": r"20\1-\2-\3T00:00Z",  # 251224
    r"[0-9]{8,}(\.[0-9]*)?": r"@\g<0>",  # a Unix time
    r"0[0-9]+": _ANY_FULL_TIME,  # 0930
    r"(1[0-9]|2[0-3])[0-5][0-9]": _ANY_FULL_TIME,  # 1430
    r"(0?[1-9]|[12][0-9]|3[01])\.[0-9]{1,2}": _ANY_FULL_TIME,  # 24.12
}


def parse_due_time(text: str) -> datetime:
    """Parse the value of --at, which must be a time and not a duration."""
    try:
        seconds = durations.parse(text)
    except InvalidInput:
        return _parse_time("--at", text, is_future=True)
    if seconds >= UNIX_TIME_THRESHOLD:
        hint = f"Write @{text.strip()} for a Unix time."
    else:
        hint = "For a duration, use --delay."
    raise InvalidInput(f"--at takes a time, and {text.strip()} is a duration", hint)


def parse_cutoff(option: str, text: str | None) -> datetime | timedelta | None:
    """Parse the value of --since or --until: a time, or a duration that means "this long ago"."""
    if text is None:
        return None
    _refuse_ambiguous_number(option, text.strip())
    without_ago = re.sub(r"(?i)\s+ago\s*$", "", text)
    try:
        return timedelta(seconds=durations.parse(without_ago))
    except InvalidInput as error:
        looks_like_duration = not error.cause.endswith(durations.NOT_A_DURATION)
        if looks_like_duration:
            raise InvalidInput(f"{option}: {error.cause}", error.hint) from None
    return _parse_time(option, text, is_future=False)


def _refuse_ambiguous_number(option: str, text: str) -> None:
    """A bare number means seconds ago. Refuse it if it could also be a year, a date or a time."""
    for pattern, time_template in _AMBIGUOUS_NUMBERS.items():
        if match := re.fullmatch(pattern, text):
            number = text[:_MAX_QUOTED_LENGTH]
            as_time = match.expand(time_template)[:_MAX_QUOTED_LENGTH]
            raise InvalidInput(
                f"{option}: {number} could be a time or seconds ago",
                f"Write {number}s for seconds ago, or {as_time} for a time.",
            )


def _parse_time(option: str, text: str, *, is_future: bool) -> datetime:
    from qctl.input import times

    try:
        return times.parse(text, is_future)
    except InvalidInput as error:
        cause = error.cause
        if not is_future:  # --since and --until take durations too
            cause = re.sub("is not a time$", "is neither a time nor a duration", cause)
        raise InvalidInput(f"{option}: {cause}", error.hint) from None
