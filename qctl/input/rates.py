"""Rates as people type them."""

import re
from fractions import Fraction

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations

MOST = 1_000_000  # claims a second, and of a burst

_HINT = "Write 5/s, 100/m, 1000/h or 20/15m, or off for none."


def parse(text: str) -> tuple[int, int]:
    """So many in so many milliseconds."""
    said = text.strip() if isinstance(text, str) else ""
    durations.refuse_capital_m(said)
    said = said.lower()
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,3})?)\s*(?:/|per\s)\s*(.*[a-z])", said)
    try:
        span = match and durations.parse(match[2] if match[2][0].isdigit() else f"1{match[2]}")
    except InvalidInput:
        span = None
    if not (match and span):
        raise InvalidInput(f"'{str(text)[:80]}' is not a rate", _HINT)
    count = Fraction(match[1])
    if not count:
        raise InvalidInput("a rate must be above 0", "To stop all claims, use pause.")
    if count / span > MOST:
        raise InvalidInput(f"a rate is at most {MOST:,} a second", _HINT)
    return count.numerator, checks.milliseconds("rate's period", span * count.denominator)


def exact(count: int, period_ms: int) -> str:
    """The text that `parse` reads back."""
    span = durations.exact(period_ms / 1000)
    match = re.fullmatch("([0-9]+)([a-z]+)", span)
    if match and 1 < (units := int(match[1])) < count and count % units and 1000 % units == 0:
        return f"{count / units}/{match[2]}"  # it was written with a decimal point
    return f"{count}/{span[1:] if re.fullmatch('1[a-z]+', span) else span}"
