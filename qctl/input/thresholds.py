"""Parses and formats the thresholds of `qctl check`, such as `--max-age 5m,15m`.

A threshold has a warning bound and a critical bound. It is set by a parameter, such as `max_age`,
and applies to a metric, such as "age". A queue stores a threshold as the same text as the flag.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from qctl.errors import InvalidInput
from qctl.format import checks
from qctl.input import durations
from qctl.models import Duration

# A threshold as a Python caller gives it: a critical bound, a pair (warning, critical), or the text
# of the flag, such as "5m,15m".
ThresholdArgument = Duration | str | tuple[Duration | str, Duration | str] | None

OFF = "off"
DEFAULT = "default"  # as a value for `config`, this removes the stored threshold

METRIC_BY_PARAMETER = {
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
DURATION_METRICS = ("age", "job_time", "pause")


class Threshold(NamedTuple):
    """A bound of None is switched off. Durations are in seconds."""

    warning: float | None = None
    critical: float | None = None

    @property
    def first_bound(self) -> float | None:
        """The bound that a worsening metric crosses first."""
        return self.critical if self.warning is None else self.warning


Thresholds = Mapping[str, Threshold]  # by metric


def from_arguments(arguments: Mapping[str, object]) -> dict[str, object]:
    """Pick out of a function's arguments the threshold parameters that are not None."""
    return {name: arguments[name] for name in METRIC_BY_PARAMETER if arguments[name] is not None}


def stored_field(parameter: str) -> str:
    """The field of the hash `meta` that stores this threshold."""
    return f"threshold_{parameter}"


def is_beyond(metric: str, value: float, bound: float | None) -> bool:
    """Whether `value` is worse than `bound`. For "workers" lower is worse, and otherwise higher."""
    if bound is None:
        return False
    return value < bound if metric == "workers" else value > bound


def parse(parameter: str, given: object) -> Threshold:
    metric = METRIC_BY_PARAMETER[parameter]
    flag = parameter.replace("_", "-")
    try:
        warning, critical = (_parse_bound(metric, each) for each in _split_bounds(metric, given))
    except InvalidInput as error:
        raise InvalidInput(f"{flag}: {error.cause}", error.hint) from None
    if warning is not None and is_beyond(metric, warning, critical):
        raise InvalidInput(
            f"{flag}: the warning value has to come first",
            "Write WARN,CRIT, as in 5m,15m. Write numbers without thousands separators.",
        )
    return Threshold(warning, critical)


def _format_bound(metric: str, bound: float | None) -> str:
    if bound is None:
        return OFF
    return durations.format_exact(bound) if metric in DURATION_METRICS else f"{bound:.0f}"


def format_threshold(parameter: str, threshold: Threshold) -> str:
    """Format a threshold as text that `parse` accepts."""
    bounds = (threshold.critical,) if threshold.warning is None else threshold
    return ",".join(_format_bound(METRIC_BY_PARAMETER[parameter], bound) for bound in bounds)


def _split_bounds(metric: str, given: object) -> tuple[object, object]:
    """Return the warning bound and the critical bound. A single value is the critical bound."""
    if isinstance(given, tuple | list) and len(given) == 2:
        return given[0], given[1]
    if not isinstance(given, str) or "," not in given:
        return OFF, given
    with suppress(InvalidInput):  # a single duration can contain a comma, as in "1h, 30m"
        return OFF, _parse_bound(metric, given)
    warning, _, critical = given.partition(",")
    if re.fullmatch("0[0-9][0-9]", critical):  # "1,000" is more likely one number than two
        raise InvalidInput(f"write {given[:80]} with no separator between the thousands")
    return warning, critical


def _parse_bound(metric: str, given: object) -> float | None:
    if not isinstance(given, str):
        if metric in DURATION_METRICS:
            return checks.seconds("threshold", given)  # type: ignore[arg-type]
        return checks.whole_number("threshold", given, minimum=0)  # type: ignore[arg-type]
    if given.strip().lower() == OFF:
        return None
    if metric in DURATION_METRICS:
        return durations.parse(given)
    if not re.fullmatch(r"\s*\+?[0-9](_?[0-9]){0,14}\s*", given):  # up to 15 digits, as in 1_000
        raise InvalidInput(f"'{given[:80]}' is not a whole number, 0 or more, or off")
    return int(given.strip())
