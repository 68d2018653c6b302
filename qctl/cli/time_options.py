"""The options that take a time: --since, --until and --at."""

import re
from datetime import datetime, timedelta
from typing import Any

from qctl.blocking import Queue
from qctl.errors import InvalidInput
from qctl.format.checks import LIKE_A_UNIX_TIME
from qctl.input import durations

_YEAR, _MONTH, _DAY = "((?:19|20)[0-9]{2})", "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_ANY_TIME = "a whole date such as 2026-12-25T09:00Z"
_NUMBERS_LIKE_A_TIME = {  # each with its spelling as a time
    _YEAR: r"\1-01-01T00:00Z",
    rf"{_YEAR}\.?{_MONTH}": r"\1-\2-01T00:00Z",
    _YEAR + _MONTH + _DAY: r"\1-\2-\3T00:00Z",
    f"([0-9]{{2}}){_MONTH}{_DAY}": r"20\1-\2-\3T00:00Z",
    r"[0-9]{8,}(\.[0-9]*)?": r"@\g<0>",
    r"0[0-9]+|(1[0-9]|2[0-3])[0-5][0-9]|(0?[1-9]|[12][0-9]|3[01])\.[0-9]{1,2}": _ANY_TIME,
}


def fix_cutoffs(wanted: dict[str, Any], queue: Queue) -> dict[str, datetime]:
    """Turn the durations among the filters into times, and return those that were given."""
    for name in ("since", "until"):
        if isinstance(ago := wanted[name], timedelta):
            wanted[name] = queue.now() - ago
    return {name: wanted[name] for name in ("since", "until") if wanted[name]}


def stated(times: dict[str, datetime]) -> str:
    """To follow a result or a question."""
    return "".join(f", {name} {time:%F %T} UTC" for name, time in times.items())


def at(text: str) -> datetime:
    try:
        seconds = durations.parse(text)
    except InvalidInput:
        return _time("--at", text, ahead=True)
    hint = f"Write @{text.strip()}." if seconds >= LIKE_A_UNIX_TIME else "For that, use --delay."
    raise InvalidInput(f"--at takes a time, and {text.strip()} is a duration", hint)


def past(option: str, text: str | None) -> datetime | timedelta | None:
    if text is None:
        return None
    _refuse_number_like_a_time(option, text.strip())
    try:
        return timedelta(seconds=durations.parse(re.sub(r"(?i)\s+ago\s*$", "", text)))
    except InvalidInput as error:
        if not error.cause.endswith(durations.UNKNOWN):
            raise InvalidInput(f"{option}: {error.cause}", error.hint) from None
    return _time(option, text)


def _refuse_number_like_a_time(option: str, text: str) -> None:
    """A bare number is seconds ago, unless it could also be a year, a date or a time."""
    for pattern, as_time in _NUMBERS_LIKE_A_TIME.items():
        if match := re.fullmatch(pattern, text):
            raise InvalidInput(
                f"{option}: {text[:80]} could be a time or seconds ago",
                f"Write {text[:80]}s for seconds ago, or {match.expand(as_time)[:80]} for a time.",
            )


def _time(option: str, text: str, ahead: bool = False) -> datetime:
    from qctl.input import times

    try:
        return times.parse(text, ahead)
    except InvalidInput as error:
        cause = error.cause
        if not ahead:
            cause = re.sub("is not a time$", "is neither a time nor a duration", cause)
        raise InvalidInput(f"{option}: {cause}", error.hint) from None
