"""Durations as people type and say them."""

import math
import re

from qctl.errors import InvalidInput
from qctl.format.checks import LONGEST_SECONDS

UNKNOWN = "is not a duration"

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_WORDS = {
    "w wk week": 7 * _UNITS["d"],
    "d day": _UNITS["d"],
    "h hr hour": _UNITS["h"],
    "m min minute": _UNITS["m"],
    "s sec second": _UNITS["s"],
    "ms msec millisecond": 1,
}
_SIZES = {word: size for words, size in _WORDS.items() for word in words.split()}
_SIZES |= {f"{word}s": size for word, size in _SIZES.items() if len(word) > 1 and word != "ms"}
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)"
_PART = _NUMBER + r"\s*([a-z]+)(?:\s*,\s+|\s+and\s+|\s*)"
_ISO = r"p(?=.)((?:[0-9.]+[ymwd])*)(?:t((?:[0-9.]+[hms])+))?"
_UNEVEN = ("y", "yr", "year", "mo", "month")


def parse(text: str) -> float:
    """Seconds, from `500ms`, `1h 30m`, `90 seconds`, `PT5M` or a bare number, in any case."""
    shown = f"'{text.strip()[:80]}'"
    refuse_capital_m(text)
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    elif iso := re.fullmatch(_ISO, text):
        text = iso[1].replace("m", "month") + (iso[2] or "")
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    if any(word.removesuffix("s") in _UNEVEN for _, word in parts):
        raise InvalidInput(f"{shown} has no fixed length", "Write months and years as days.")
    if not parts or any(word not in _SIZES for _, word in parts):
        raise InvalidInput(f"{shown} {UNKNOWN}", "Write 500ms, 30s, 5m, 1h30m, 7d or bare seconds.")
    seconds = sum(float(number) * _SIZES[word] for number, word in parts) / 1000
    if seconds > LONGEST_SECONDS:
        raise InvalidInput(f"{shown} is longer than 100 years")
    return seconds


def refuse_capital_m(text: str) -> None:
    """Many tools mean months by it. After hours or before seconds, it can only be minutes."""
    match = re.search(rf"{_NUMBER}?\s?(?<![A-Za-z])M(?![A-Za-z])", text[:200])
    if not match or text.strip()[:1] in "pP":  # ISO 8601 tells the two apart itself
        return
    before, after, count = text[: match.start()], text[match.end() :], match[1] or ""
    if not (re.search(r"(?i)[0-9]\s*h", before) or re.match(r"(?i)[\s,]*[0-9.]+\s*s", after)):
        raise InvalidInput(
            f"'{text.strip()[:80]}' is ambiguous: M could be minutes or months",
            f"Write {count}m for minutes, or {30 * float(count or 1):g}d for months.",
        )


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
