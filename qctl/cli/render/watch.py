"""inspect --watch: the live table, with rates and a backlog trend."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from qctl.cli import boundary, output
from qctl.cli.render import table
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.monitor.overview import Overview
from qctl.text import printable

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
        return "".join(_BARS[(n - low) * 7 // (high - low or 1)] for n in backlog)


Look = tuple[list[Overview], dict[str, History], QctlError | None]


def watch(
    survey: Callable[[], list[Overview]],
    interval: float,
    record_of: Callable[[Overview], dict[str, Any]],
) -> None:
    checks.milliseconds("interval", interval, zero=False)
    is_live = os.isatty(1) and not output.as_json
    screen = Live(console=table.console(), auto_refresh=False) if is_live else nullcontext()
    with suppress(KeyboardInterrupt), screen as live:
        for views, histories, error in _looks(survey, interval):
            if live:
                live.update(_frame(views, histories, error), refresh=True)
                continue
            if error:
                boundary.report(error)
            if error and error.partial is None:
                continue
            if output.as_json:
                for view in views:
                    published, done = histories[view.name].rates()
                    rates = {"published_per_second": published, "acked_per_second": done}
                    output.write(output.json_line(record_of(view) | rates))
            else:
                table.draw(_frame(views, histories, None), "")


def _looks(survey: Callable[[], list[Overview]], interval: float) -> Iterator[Look]:
    """An outage does not end the watch: the last counts stay, with the error."""
    views: list[Overview] = []
    histories: dict[str, History] = {}
    while True:
        started, error = time.monotonic(), None
        try:
            fresh = survey()
        except InvalidInput:
            raise
        except QctlError as failure:
            fresh, error = failure.partial, failure  # that of the shards that are up
        if fresh is not None:
            views = fresh
            histories = {view.name: histories.get(view.name) or History() for view in views}
            for view in views:
                histories[view.name].add(view)
        yield views, histories, error
        time.sleep(max(interval / 2, started + interval - time.monotonic()))


def _rate(rate: float | None) -> Text:
    if rate is None:
        return Text("-", "dim")
    return Text(f"{rate:.1f}") if 0 < rate < 10 else table.amount(rate)


def _frame(
    views: list[Overview], histories: dict[str, History], error: QctlError | None
) -> RenderableType:
    rows = table.new_table("PENDING", "TREND", "OLDEST", "IN/S", "DONE/S", "CLAIMED", "FAILED")
    found = []
    for view in views:
        found += [f for f in view.findings if f.level == "problem"]
        if not (counts := view.summary):
            rows.add_row(table.name_cell(view), Text("error", "red"))
            continue
        history, totals = histories[view.name], view.totals
        rows.add_row(
            table.name_cell(view),
            table.amount(counts.pending),
            Text(history.trend().rjust(_SAMPLES), "cyan"),
            table.age_cell(counts.oldest_pending_seconds),
            *map(_rate, history.rates()),
            table.amount(counts.claimed + (view.utopia.processing if view.utopia else 0)),
            table.amount(totals["failed"], "yellow"),
        )
    status = Text(f"{time.strftime('%H:%M:%S')}  Ctrl-C to stop", "dim")
    if error:
        status = Text(f"stale: {printable(output.concealed(error.cause))}", "bold red")
    return Group(rows, "", *table.findings(found), status)
