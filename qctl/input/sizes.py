"""Parses amounts of memory such as `512M` and `1.5GiB`."""

import re

from qctl.errors import InvalidInput

_SIZE = re.compile(r"(?P<number>[0-9]{1,15}(?:\.[0-9]{1,6})?) ?(?:(?P<unit>[kmgt])i?b?|b)")
_UNIT_BYTES = {None: 1, "k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}


def parse(text: str) -> int:
    """Return bytes. As in Docker, the units are powers of 1,024, however they are spelled.

    A number without a unit is refused, because Celery's option of this kind counts kilobytes.
    """
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise InvalidInput(
            f"'{text[:80]}' is not a size", "Give a number and a unit, as in 512M or 1.5G."
        )
    return round(float(match["number"]) * _UNIT_BYTES[match["unit"]])
