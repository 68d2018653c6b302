"""Durations as people type and say them."""

import math
import re

from qctl.errors import InvalidInput
from qctl.format.checks import LONGEST_SECONDS

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"
_PART = _NUMBER + "(ms|s|m|h|d)"


def parse(text: str) -> float:
    """Seconds, from `500ms`, `1h30m` or a bare number."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise InvalidInput(
            f"'{text[:80]}' is not a duration", "Write 500ms, 30s, 5m, 1h30m, 7d or bare seconds."
        )
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)) / 1000
    if seconds > LONGEST_SECONDS:
        raise InvalidInput(f"'{text[:80]}' is longer than 100 years")
    return seconds


def exact(seconds: float) -> str:
    """The text that `parse` reads back, to the millisecond."""
    left = round(seconds * 1000)
    parts = []
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def rough(seconds: float) -> str:
    """An age in its largest unit and, where that is small, the next: `45s`, `3m20s`, `17h`."""
    whole = max(0, math.floor(seconds))
    for large, small in ((86400, 3600), (3600, 60), (60, 1)):
        if whole >= large:
            return exact(whole - whole % (small if whole < 10 * large else large))
    return f"{whole}s"
