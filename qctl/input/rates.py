"""Parses and formats rate limits such as `5/s` and `20/15m`."""

import re
from fractions import Fraction

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations

MAX_RATE = 1_000_000  # the most claims per second, and also the largest burst

_HINT = "Write 5/s, 100/m, 1000/h or 20/15m, or off for no limit."
# A count, then "/" or "per", then a period that ends with a unit.
_RATE = r"(?P<count>[0-9]{1,15}(?:\.[0-9]{1,3})?)\s*(?:/|per\s)\s*(?P<period>.*[a-z])"


def parse(text: str) -> tuple[int, int]:
    """Return a whole count and its period in milliseconds. So `2.5/s` gives (5, 2000)."""
    stripped = text.strip() if isinstance(text, str) else ""
    durations.refuse_capital_m(stripped)
    match = re.fullmatch(_RATE, stripped.lower())
    period = _period_seconds(match["period"]) if match else None
    if not (match and period):
        raise InvalidInput(f"'{str(text)[:80]}' is not a rate", _HINT)
    count = Fraction(match["count"])
    if not count:
        raise InvalidInput("a rate must be above 0", "To stop all claims, use pause.")
    if count / period > MAX_RATE:
        raise InvalidInput(f"a rate can be at most {MAX_RATE:,} per second", _HINT)
    return count.numerator, checks.milliseconds("rate's period", period * count.denominator)


def _period_seconds(text: str) -> float | None:
    """A bare unit means one of that unit. Returns None if the text is not a duration."""
    try:
        return durations.parse(text if text[0].isdigit() else f"1{text}")
    except InvalidInput:
        return None


def format_exact(count: int, period_ms: int) -> str:
    """Format a rate as text that `parse` accepts."""
    period = durations.format_exact(period_ms / 1000)
    single_unit = re.fullmatch("([0-9]+)([a-z]+)", period)
    if single_unit:
        length = int(single_unit[1])
        unit = single_unit[2]
        if length == 1:
            return f"{count}/{unit}"
        # `parse` stores 2.5/s as 5/2s. Show such a rate with its decimal point again.
        if 0 < length < count and count % length and 1000 % length == 0:
            return f"{count / length}/{unit}"
    return f"{count}/{period}"
