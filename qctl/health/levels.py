"""The default thresholds, and how a figure's value maps to the level of a finding."""

from qctl.health.finding import Level
from qctl.input import durations
from qctl.input.thresholds import DURATION_METRICS, Threshold, Thresholds, is_beyond

_MINUTE = 60
_HOUR = 3600

DEFAULT_THRESHOLDS: Thresholds = {
    "pending": Threshold(),
    "age": Threshold(warning=_HOUR),
    "expired": Threshold(critical=0),
    "failed": Threshold(warning=0),
    "quarantined": Threshold(critical=0),
    "blocked_keys": Threshold(critical=0),
    "job_time": Threshold(warning=30 * _MINUTE, critical=_HOUR),
    "workers": Threshold(),
    "pause": Threshold(warning=_HOUR),
    "ids": Threshold(warning=1_000_000),
    "missing": Threshold(critical=0),
}
# How long work may be stalled before that is critical, unless the user has set --max-age. This is
# shorter than the default for "age", which applies to a backlog that is being worked on.
STALL_SECONDS = 5 * _MINUTE


class EffectiveThresholds:
    """The thresholds that apply to one queue.

    `explicit` has the thresholds that the user has set, with a flag or in the queue's policy.
    Every other figure has its default threshold.
    """

    def __init__(self, explicit: Thresholds) -> None:
        self.explicit = explicit

    def get(self, figure: str) -> Threshold:
        return self.explicit.get(figure, DEFAULT_THRESHOLDS[figure])

    def level_for(self, figure: str, value: float | None) -> Level:
        """Return "critical" or "warning", or "note" if the value is unknown or within bounds."""
        if value is None:
            return "note"
        threshold = self.get(figure)
        if is_beyond(figure, value, threshold.critical):
            return "critical"
        if is_beyond(figure, value, threshold.warning):
            return "warning"
        return "note"

    def level_for_stall(self, seconds: float) -> Level:
        """Return "critical" if work has been stalled for too long, and otherwise "note".

        The limit is the first bound of an explicit "age" threshold, or else `STALL_SECONDS`.
        """
        limit = self.explicit["age"].first_bound if "age" in self.explicit else STALL_SECONDS
        return "critical" if is_beyond("age", seconds, limit) else "note"

    def format_bound(self, figure: str, level: Level) -> str:
        """Format the bound that the figure has crossed to reach `level`, for a finding's text."""
        threshold = self.get(figure)
        bound = (threshold.critical if level == "critical" else threshold.warning) or 0
        return durations.format_exact(bound) if figure in DURATION_METRICS else f"{bound:,.0f}"
