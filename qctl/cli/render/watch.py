"""inspect --watch: the live table, with rates and a backlog trend."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from qctl.cli import error_handling, output
from qctl.cli.render import rates, table
from qctl.cli.render.rates import History
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks
from qctl.health.overview import Overview
from qctl.text import printable

Look = tuple[list[Overview], dict[str, History], QctlError | None]


def watch(
    survey: Callable[[], list[Overview]],
    interval: float,
    record_of: Callable[[Overview], dict[str, Any]],
    unfolded: bool,
) -> None:
    checks.milliseconds("interval", interval, zero=False)
    is_live = os.isatty(1) and not output.as_json
    screen = Live(console=table.console(), auto_refresh=False) if is_live else nullcontext()
    with suppress(KeyboardInterrupt), screen as live:
        for views, histories, error in _looks(survey, interval):
            if live:
                live.update(_frame(views, histories, error, unfolded), refresh=True)
                continue
            if error:
                error_handling.report(error)
            if error and error.partial is None:
                continue
            if output.as_json:
                for view in views:
                    published, done = histories[view.name].rates()
                    more = {"published_per_second": published, "acked_per_second": done}
                    output.write(output.json_line(record_of(view) | more))
            else:
                table.draw(_frame(views, histories, None, unfolded), "")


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
            views, histories = fresh, rates.continued(histories, fresh)
        yield views, histories, error
        time.sleep(max(interval / 2, started + interval - time.monotonic()))


def _frame(
    views: list[Overview], histories: dict[str, History], error: QctlError | None, unfolded: bool
) -> RenderableType:
    shown, rest = table.folded(views, unfolded)
    rows = [(table.name_cell(view), rates.cells(view, histories[view.name])) for view in shown]
    found = [finding for view in shown for finding in view.findings if finding.is_problem]
    status = Text(f"{time.strftime('%H:%M:%S')}  Ctrl-C to stop", "dim")
    if error:
        status = Text(f"stale: {printable(output.concealed(error.cause))}", "bold red")
    return Group(*table.grid("QUEUE", rows), *rest, "", *table.abridged(found, unfolded), status)
