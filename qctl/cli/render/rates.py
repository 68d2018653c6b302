"""Derives rates and a backlog trend from repeated polls of a queue, for `top` and `--watch`."""

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from qctl.cli.render import table
from qctl.health.overview import Overview

_POLLS_IN_TREND = 10
_POLLS_IN_RATE = 4
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"


class _Poll(NamedTuple):
    time: float  # from `time.monotonic`
    published: int
    done: int
    pending: int


class PollHistory:
    """The counts of one queue at its last few polls."""

    def __init__(self) -> None:
        self._polls: deque[_Poll] = deque(maxlen=_POLLS_IN_TREND)

    def add(self, queue: Overview) -> None:
        if not (summary := queue.summary):
            return
        done = summary.counters["acked"] or 0
        if queue.utopia:
            done += queue.utopia.succeeded
        published = summary.counters["published"] or 0
        self._polls.append(_Poll(time.monotonic(), published, done, summary.pending))

    def rates(self) -> tuple[float | None, float | None]:
        """Return the messages published and done per second. Both are None before two polls."""
        if len(self._polls) < 2:
            return None, None
        first, *_, last = list(self._polls)[-_POLLS_IN_RATE:]
        seconds = last.time - first.time
        published = max(0, last.published - first.published)
        done = max(0, last.done - first.done)
        return published / seconds, done / seconds

    def sparkline(self) -> str:
        """Draw the pending count at each poll as one bar."""
        counts = [poll.pending for poll in self._polls]
        lowest = min(counts, default=0)
        tallest_bar = len(_SPARKLINE_BARS) - 1
        # One step is at least one message, so that a tiny change does not fill the whole height.
        span = max(max(counts, default=0) - lowest, tallest_bar)
        return "".join(_SPARKLINE_BARS[(count - lowest) * tallest_bar // span] for count in counts)


def record_poll(
    histories: dict[str, PollHistory], queues: Sequence[Overview]
) -> dict[str, PollHistory]:
    """Add this poll to each queue's history. Return the histories of only these queues, by name."""
    histories = {queue.name: histories.get(queue.name) or PollHistory() for queue in queues}
    for queue in queues:
        histories[queue.name].add(queue)
    return histories


def row_values(queue: Overview, history: PollHistory) -> dict[str, float | None]:
    """Return the figures of a queue's row by heading. Empty if the queue cannot be read.

    Until there are two polls, the rates are those that the queue has recorded in Redis.
    """
    if not (queue.summary and queue.activity):
        return {}
    summary = queue.summary
    published_rate, done_rate = history.rates()
    return {
        "PENDING": summary.pending,
        "OLDEST": queue.totals["age"] if summary.runnable else None,
        "IN/S": queue.activity.in_per_second if published_rate is None else published_rate,
        "DONE/S": queue.activity.out_per_second if done_rate is None else done_rate,
        "DELAYED": summary.delayed,
        "CLAIMED": summary.claimed + (queue.utopia.in_flight if queue.utopia else 0),
        "EXPIRED": queue.totals["expired"],
        "FAILED": queue.totals["failed"],
        "QUARANT.": queue.totals["quarantined"],
        "WORKERS": summary.workers,
    }


def row_cells(queue: Overview, history: PollHistory) -> table.CellsByHeading:
    """Format `row_values`, and add the TREND column after PENDING."""
    values = row_values(queue, history)
    if not values:
        return table.error_cells()
    cells = {}
    for heading, value in values.items():
        if heading in ("IN/S", "DONE/S"):
            cells[heading] = _rate_cell(value)
        else:
            cells[heading] = table.figure_cell(heading, value)
        if heading == "PENDING":
            cells["TREND"] = Text(history.sparkline().rjust(_POLLS_IN_TREND), "cyan")
    return cells


def _rate_cell(rate: float | None) -> Text:
    if rate is None:
        return Text("-", "dim")
    return Text(f"{rate:.1f}") if 0 < rate < 10 else table.count_cell(rate)
