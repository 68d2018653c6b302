"""What a series of looks at a queue shows: its rates, and the trend of its backlog."""

import time
from collections import deque
from collections.abc import Sequence

from rich.text import Text

from qctl.cli.render import table
from qctl.health.overview import Overview

_SAMPLES = 10
_BARS = "▁▂▃▄▅▆▇█"


class History:
    """A queue's last few samples."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int, int, int]] = deque(maxlen=_SAMPLES)

    def add(self, view: Overview) -> None:
        if counts := view.summary:
            done = (counts.counters["acked"] or 0) + (view.utopia.succeeded if view.utopia else 0)
            published = counts.counters["published"] or 0
            self._samples.append((time.monotonic(), published, done, counts.pending))

    def rates(self) -> tuple[float | None, float | None]:
        """Messages published, and messages done, a second."""
        if len(self._samples) < 2:
            return None, None
        old, new = self._samples[max(0, len(self._samples) - 4)], self._samples[-1]
        seconds = new[0] - old[0]
        return max(0, new[1] - old[1]) / seconds, max(0, new[2] - old[2]) / seconds

    def trend(self) -> str:
        backlog = [sample[3] for sample in self._samples]
        low, high = min(backlog, default=0), max(backlog, default=0)
        return "".join(_BARS[(n - low) * 7 // max(high - low, 7)] for n in backlog)


def continued(histories: dict[str, History], views: Sequence[Overview]) -> dict[str, History]:
    """Those of these queues, each with this look added."""
    histories = {view.name: histories.get(view.name) or History() for view in views}
    for view in views:
        histories[view.name].add(view)
    return histories


def _rate(rate: float | None) -> Text:
    if rate is None:
        return Text("-", "dim")
    return Text(f"{rate:.1f}") if 0 < rate < 10 else table.amount(rate)


def values(view: Overview, history: History) -> dict[str, float | None]:
    """By heading. Until there are two looks, the rates are those that the queue has recorded."""
    if not (view.summary and view.activity):
        return {}
    counts, (published, done) = view.summary, history.rates()
    return {
        "PENDING": counts.pending,
        "OLDEST": view.totals["age"] if counts.runnable else None,
        "IN/S": view.activity.in_per_second if published is None else published,
        "DONE/S": view.activity.out_per_second if done is None else done,
        "DELAYED": counts.delayed,
        "CLAIMED": counts.claimed + (view.utopia.held if view.utopia else 0),
        "EXPIRED": view.totals["expired"],
        "FAILED": view.totals["failed"],
        "QUARANT.": view.totals["quarantined"],
        "WORKERS": counts.workers,
    }


def cells(view: Overview, history: History) -> table.Cells:
    if not (found := values(view, history)):
        return {"PENDING": Text("error", "red")}
    shown = {
        heading: _rate(value) if heading.endswith("/S") else table.cell(heading, value)
        for heading, value in found.items()
    }
    trend = Text(history.trend().rjust(_SAMPLES), "cyan")
    return {"PENDING": shown["PENDING"], "TREND": trend} | shown
