"""The default thresholds, and the level that a figure has under them."""

from qctl.health.finding import Level
from qctl.input import durations
from qctl.input.thresholds import DURATIONS, Threshold, Thresholds, is_beyond

_MINUTE, _HOUR = 60, 3600

DEFAULTS: Thresholds = {
    "pending": Threshold(),
    "age": Threshold(warning=_HOUR),
    "expired": Threshold(critical=0),
    "failed": Threshold(warning=0),
    "quarantined": Threshold(critical=0),
    "blocked_keys": Threshold(critical=0),
    "job_time": Threshold(30 * _MINUTE, _HOUR),
    "workers": Threshold(),
    "pause": Threshold(warning=_HOUR),
    "ids": Threshold(warning=1_000_000),
    "missing": Threshold(critical=0),
}
# By default, a message that nothing moves may wait for less time than one in a backlog that moves.
STANDSTILL_SECONDS = 5 * _MINUTE


class Levels:
    """`chosen` are the thresholds of flags and of the queue's policy. Each replaces its default."""

    def __init__(self, chosen: Thresholds) -> None:
        self.chosen = chosen

    def threshold(self, figure: str) -> Threshold:
        return self.chosen.get(figure, DEFAULTS[figure])

    def of(self, figure: str, value: float | None) -> Level:
        """A figure that is within its threshold is at most worth a note."""
        warning, critical = self.threshold(figure)
        if value is not None and is_beyond(figure, value, critical):
            return "critical"
        return "warning" if value is not None and is_beyond(figure, value, warning) else "note"

    def of_standstill(self, seconds: float) -> Level:
        """Work that has stopped is critical, once its messages have waited longer than they may."""
        limit = self.chosen["age"].first if "age" in self.chosen else STANDSTILL_SECONDS
        return "critical" if is_beyond("age", seconds, limit) else "note"

    def bound(self, figure: str, level: Level) -> str:
        """The bound that a figure of this level has passed, for a finding's text."""
        threshold = self.threshold(figure)
        passed = (threshold.critical if level == "critical" else threshold.warning) or 0
        return durations.exact(passed) if figure in DURATIONS else f"{passed:,.0f}"
