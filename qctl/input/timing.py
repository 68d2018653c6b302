"""Parses when a schedule runs, and computes its ticks. A tick is a time in whole Unix seconds."""

import itertools
import re
import time
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import zones
from qctl.models import Duration

_MAX_CRON_BYTES = 1000
_CRON_HINT = (
    "The fields are minute, hour, day of month, month and day of week, as in '30 2 * * MON-FRI'."
)
# For each field: the largest step that makes sense, and the values that the field takes.
_CRON_FIELDS = {
    "minute": (60, "0 to 59"),
    "hour": (24, "0 to 23"),
    "day of month": (31, "1 to 31, or L for the last day"),
    "month": (12, "1 to 12, or JAN to DEC"),
    "day of week": (7, "0 to 7, or SUN to SAT"),
}
_CRON_BY_MACRO = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Timing(NamedTuple):
    """Either a cron expression and its time zone, or an interval in seconds."""

    cron: str | None = None
    tz: str | None = None
    every: int | None = None

    def ticks_after(self, seconds: int) -> Iterator[int]:
        """Yield the ticks that are later than `seconds`, in order.

        An interval counts from the Unix epoch, so that its ticks depend on no earlier run.
        """
        if self.every:
            yield from itertools.count(seconds - seconds % self.every + self.every, self.every)
            return
        start = datetime.fromtimestamp(seconds, ZoneInfo(self.tz or ""))
        for local_time in CronSim(self.cron or "", start):
            # When the clocks go back, a local time that looks later can be in the past.
            tick = int(local_time.timestamp())
            if tick > seconds:
                seconds = tick
                yield tick

    def latest_ticks(self, first: int, until: int, count: int) -> list[int]:
        """Return the last `count` ticks from the tick `first` up to `until`.

        A year of downtime can mean millions of ticks. So this looks back from `until` over a
        growing span, and does not walk forward from `first`.
        """
        span = 64
        while True:
            start = max(first, until - span)
            ticks = deque([first] if start == first <= until else [], maxlen=count)
            ticks += itertools.takewhile(lambda tick: tick <= until, self.ticks_after(start))
            if start == first or len(ticks) == count:
                return list(ticks)
            span *= 4


def parse(*, cron: str | None, tz: str | None, every: Duration | None) -> Timing:
    """Check the arguments of `schedule set`, and return them in their stored form."""
    if (cron is None) == (every is None):
        raise InvalidInput("give either --cron or --every")
    if every is not None:
        if tz is not None:
            raise InvalidInput(
                "--tz applies only to --cron", "For a local time of day, use --cron."
            )
        interval_ms = checks.relative_milliseconds("interval", every, allow_zero=False)
        if interval_ms % 1000:
            raise InvalidInput("the interval must be a whole number of seconds")
        return Timing(every=interval_ms // 1000)
    return Timing(cron=_parse_cron(cron or ""), tz=_parse_zone(tz))


def _parse_cron(text: str) -> str:
    words = " ".join(checks.strings("cron expression", text)).split()
    expression = " ".join(words)
    checks.identifier("cron expression", expression, _MAX_CRON_BYTES)
    quoted = f"'{expression[:80]}'"
    if expression.startswith("@"):
        if expression.lower() not in _CRON_BY_MACRO:
            raise InvalidInput(
                f"{quoted} is not a cron expression",
                f"The names are {', '.join(_CRON_BY_MACRO)}. For an interval, use --every.",
            )
        return _CRON_BY_MACRO[expression.lower()]
    if len(words) != len(_CRON_FIELDS):
        # Cron systems disagree on whether a sixth field is the second or the year.
        raise InvalidInput(
            f"a cron expression has 5 fields, and {quoted} has {len(words)}",
            f"{_CRON_HINT} Quote the expression. For seconds, use --every. Give a zone with --tz.",
        )
    try:
        has_tick = any(Timing(expression, "UTC").ticks_after(int(time.time())))
    except CronSimError as error:
        field = str(error).removeprefix("Bad ").replace("-", " ")
        problem = "not valid, or never comes" if field == "day of month" else "not valid"
        hint = f"The {field} takes {_CRON_FIELDS[field][1]}. A range must go upward. {_CRON_HINT}"
        raise InvalidInput(f"the {field} of {quoted} is {problem}", hint) from None
    for word, (field, (max_step, _)) in zip(words, _CRON_FIELDS.items(), strict=True):
        # Cron would run '*/90 * * * *' every hour.
        if any(int(step) > max_step for step in re.findall(r"/(\d+)", word)):
            raise InvalidInput(
                f"the {field} of {quoted} has a step above {max_step}, which cron cannot do",
                "For such an interval, use --every.",
            )
    if not has_tick:
        raise InvalidInput(f"{quoted} names a date that never comes")
    return expression.upper()


def _parse_zone(name: str | None) -> str:
    if name is None:
        if time.timezone or time.altzone:
            raise InvalidInput(
                "this machine is not on UTC, so the cron expression could be UTC or local time",
                "Give --tz UTC, or a zone such as --tz Europe/Berlin.",
            )
        return "UTC"
    checks.identifier("time zone", name, checks.MAX_NAME_BYTES)
    if name.upper() in ("UTC", "GMT", "ETC/UTC"):
        return "UTC"
    # An abbreviation such as EST names a fixed offset, which people rarely mean for a whole year.
    if zone_key := "/" in name and zones.find_key(name):
        return zone_key
    raise InvalidInput(
        f"'{name}' is not the name of a time zone",
        "Give UTC, or an area and a city, such as Europe/Berlin.",
    )
