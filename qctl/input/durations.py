"""Parses and formats durations such as `1h30m`."""

import math
import re

from qctl.errors import InvalidInput
from qctl.format.checks import MAX_DURATION_SECONDS

NOT_A_DURATION = "is not a duration"  # callers look for this text in the error

# Milliseconds per unit, largest unit first.
_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_SPELLINGS = {
    "w wk wks week weeks": 7 * _UNIT_MS["d"],
    "d day days": _UNIT_MS["d"],
    "h hr hrs hour hours": _UNIT_MS["h"],
    "m min mins minute minutes": _UNIT_MS["m"],
    "s sec secs second seconds": _UNIT_MS["s"],
    "ms msec msecs millisecond milliseconds": 1,
}
_MS_BY_WORD = {word: size for words, size in _SPELLINGS.items() for word in words.split()}
_VARIABLE_LENGTH_UNITS = ("y", "yr", "year", "mo", "month")

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"
# A number and its unit, then an optional separator: a comma, "and", or white space.
_TERM = _NUMBER + r"\s*([a-z]+)(?:\s*,\s+|\s+and\s+|\s*)"
# ISO 8601 in lower case, such as p1dt12h. Group 1 has the date units, and group 2 the time units.
_ISO_8601 = r"p(?=.)((?:[0-9.]+[ymwd])*)(?:t((?:[0-9.]+[hms])+))?"
# An M that is not a part of a word, and any number before it.
_CAPITAL_M = rf"{_NUMBER}?\s?(?<![A-Za-z])M(?![A-Za-z])"


def parse(text: str) -> float:
    """Parse `500ms`, `1h 30m`, `90 seconds`, `PT5M` or a bare number to seconds, ignoring case."""
    quoted = f"'{text.strip()[:80]}'"
    refuse_capital_m(text)
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    elif iso := re.fullmatch(_ISO_8601, text):
        text = iso[1].replace("m", "month") + (iso[2] or "")
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if any(unit.removesuffix("s") in _VARIABLE_LENGTH_UNITS for _, unit in terms):
        raise InvalidInput(f"{quoted} has no fixed length", "Write months and years as days.")
    if not terms or any(unit not in _MS_BY_WORD for _, unit in terms):
        raise InvalidInput(
            f"{quoted} {NOT_A_DURATION}", "Write 500ms, 30s, 5m, 1h30m, 7d or bare seconds."
        )
    seconds = sum(float(number) * _MS_BY_WORD[unit] for number, unit in terms) / 1000
    if seconds > MAX_DURATION_SECONDS:
        raise InvalidInput(f"{quoted} is longer than 100 years")
    return seconds


def refuse_capital_m(text: str) -> None:
    """Refuse a capital M as a unit, because many tools use it for months.

    An M is accepted where it can only mean minutes: after hours, or before seconds.
    """
    match = re.search(_CAPITAL_M, text[:200])
    is_iso_8601 = text.strip()[:1] in "pP"  # which has its own way to tell months from minutes
    if not match or is_iso_8601:
        return
    follows_hours = re.search(r"(?i)[0-9]\s*h", text[: match.start()])
    precedes_seconds = re.match(r"(?i)[\s,]*[0-9.]+\s*s", text[match.end() :])
    if not (follows_hours or precedes_seconds):
        count = match[1] or ""
        raise InvalidInput(
            f"'{text.strip()[:80]}' is ambiguous: M could be minutes or months",
            f"Write {count}m for minutes, or {30 * float(count or 1):g}d for months.",
        )


def format_exact(seconds: float) -> str:
    """Format a duration to the millisecond, as text that `parse` accepts."""
    remaining_ms = round(seconds * 1000)
    terms = []
    for unit, unit_ms in _UNIT_MS.items():
        count, remaining_ms = divmod(remaining_ms, unit_ms)
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"


def format_rough(seconds: float) -> str:
    """Format an age briefly, rounded down: `45s`, `3m20s`, `17h`.

    The second unit is shown only if the count of the largest unit is under 10.
    """
    total = max(0, math.floor(seconds))
    for unit, next_unit in ((86400, 3600), (3600, 60), (60, 1)):
        if total >= unit:
            precision = next_unit if total < 10 * unit else unit
            return format_exact(total - total % precision)
    return f"{total}s"
