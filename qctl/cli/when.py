"""The options that take a time: --since, --until and --at."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from qctl.cli import output
from qctl.errors import InvalidInput
from qctl.format.checks import LIKE_A_UNIX_TIME
from qctl.input import durations
from qctl.queue import Queue

_AGO_HINT = "Write 2h for two hours ago, or @ before a Unix time."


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
    if re.fullmatch(r"\s*[0-9]{8,}(\.[0-9]*)?\s*", text):
        raise InvalidInput(f"{option}: {text[:80]} could be a time or seconds ago", _AGO_HINT)
    try:
        return timedelta(seconds=durations.parse(re.sub(r"(?i)\s+ago\s*$", "", text)))
    except InvalidInput as error:
        if not error.cause.endswith(durations.UNKNOWN):
            raise InvalidInput(f"{option}: {error.cause}", error.hint) from None
    return _time(option, text)


def _time(option: str, text: str, ahead: bool = False) -> datetime:
    from qctl.input import times

    try:
        time, has_zone = times.parse(text, ahead)
    except InvalidInput as error:
        cause = error.cause
        if not ahead:
            cause = re.sub("is not a time$", "is neither a time nor a duration", cause)
        raise InvalidInput(f"{option}: {cause}", error.hint) from None
    with suppress(OverflowError, OSError, ValueError):  # at the ends of the calendar
        if not has_zone and (local := time.astimezone()).utcoffset():
            output.note(
                f"warning: {option} names no zone, so it is {time:%F %T} UTC, which is "
                f"{local:%F %T %Z} here. For local time, add {local:%z}."
            )
    return time
