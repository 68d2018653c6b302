"""The thresholds of a queue's health, as people type them and as a queue stores them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations
from qctl.models import Duration

# A critical bound, a pair that warns at its first, or the text of the flag, such as "5m,15m".
Given = Duration | str | tuple[Duration | str, Duration | str] | None

OFF = "off"
DEFAULT = "default"  # removes a stored threshold

# Each parameter, and the figure that it applies to.
FIGURES = {
    "max_pending": "pending",
    "max_age": "age",
    "max_expired": "expired",
    "max_failed": "failed",
    "max_quarantined": "quarantined",
    "max_blocked_keys": "blocked_keys",
    "max_job_time": "job_time",
    "min_workers": "workers",
    "max_pause": "pause",
    "max_ids": "ids",
    "max_missing": "missing",
}
DURATIONS = ("age", "job_time", "pause")


class Threshold(NamedTuple):
    """None is a bound that is off. Durations are seconds."""

    warning: float | None = None
    critical: float | None = None

    @property
    def first(self) -> float | None:
        """The bound that a worsening figure passes first."""
        return self.critical if self.warning is None else self.warning


Thresholds = Mapping[str, Threshold]  # by figure


def among(arguments: Mapping[str, object]) -> dict[str, object]:
    """The thresholds that were given among a function's arguments, by parameter."""
    return {name: arguments[name] for name in FIGURES if arguments[name] is not None}


def stored_field(parameter: str) -> str:
    """The field of `meta`, and the member of an export's policy."""
    return f"threshold_{parameter}"


def is_beyond(figure: str, value: float, bound: float | None) -> bool:
    return bound is not None and (value < bound if figure == "workers" else value > bound)


def parse(parameter: str, given: object) -> Threshold:
    figure, flag = FIGURES[parameter], parameter.replace("_", "-")
    try:
        warning, critical = (_bound(figure, each) for each in _pair(figure, given))
    except InvalidInput as error:
        raise InvalidInput(f"{flag}: {error.cause}", error.hint) from None
    if warning is not None and is_beyond(figure, warning, critical):
        raise InvalidInput(
            f"{flag}: the warning value has to come first",
            "Write WARN,CRIT, as in 5m,15m. A number has no separators.",
        )
    return Threshold(warning, critical)


def shown(figure: str, bound: float | None) -> str:
    if bound is None:
        return OFF
    return durations.exact(bound) if figure in DURATIONS else f"{bound:.0f}"


def text_of(parameter: str, threshold: Threshold) -> str:
    """The text that `parse` reads back."""
    bounds = threshold[1:] if threshold.warning is None else threshold
    return ",".join(shown(FIGURES[parameter], bound) for bound in bounds)


def _pair(figure: str, given: object) -> tuple[object, object]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return given[0], given[1]
    if not isinstance(given, str) or "," not in given:
        return OFF, given
    with suppress(InvalidInput):  # a duration can have a comma of its own
        return OFF, _bound(figure, given)
    warning, _, critical = given.partition(",")
    if re.fullmatch("0[0-9][0-9]", critical):
        raise InvalidInput(f"write {given[:80]} with no separator")
    return warning, critical


def _bound(figure: str, given: object) -> float | None:
    if not isinstance(given, str):
        if figure in DURATIONS:
            return checks.seconds("threshold", given)  # type: ignore[arg-type]
        return checks.whole("threshold", given, least=0)  # type: ignore[arg-type]
    if given.strip().lower() == OFF:
        return None
    if figure in DURATIONS:
        return durations.parse(given)
    if not re.fullmatch(r"\s*\+?[0-9](_?[0-9]){0,14}\s*", given):
        raise InvalidInput(f"'{given[:80]}' is not a whole number, 0 or more, or off")
    return int(given)
