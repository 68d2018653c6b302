"""`inspect --watch`: the table of queues, refreshed at intervals, with rates and a trend."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from qctl.cli import error_handling, output
from qctl.cli.render import rates, table
from qctl.cli.render.rates import PollHistory
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks, json_lines
from qctl.health.overview import Overview
from qctl.text import escape_unprintable

_STDOUT = 1


class _PollResult(NamedTuple):
    queues: list[Overview]
    histories: dict[str, PollHistory]
    error: QctlError | None


def watch(
    read_queues: Callable[[], list[Overview]],
    interval: float,
    to_record: Callable[[Overview], dict[str, Any]],
    show_all: bool,
) -> None:
    """Poll until Ctrl-C. A terminal gets one table that is redrawn, and a pipe gets every poll."""
    checks.milliseconds("interval", interval, allow_zero=False)
    is_live = os.isatty(_STDOUT) and not output.as_json
    display = Live(console=table.make_console(), auto_refresh=False) if is_live else nullcontext()
    with suppress(KeyboardInterrupt), display as live:
        for poll in _poll_forever(read_queues, interval):
            if live:
                live.update(_render_frame(poll, show_all), refresh=True)
                continue
            if poll.error:
                error_handling.report(poll.error)
                if poll.error.partial is None:  # no shard was read, so there is nothing new
                    continue
            if output.as_json:
                _write_json(poll, to_record)
            else:  # any error is on stderr already
                table.draw(_render_frame(poll._replace(error=None), show_all), "")


def _write_json(poll: _PollResult, to_record: Callable[[Overview], dict[str, Any]]) -> None:
    for queue in poll.queues:
        published_rate, done_rate = poll.histories[queue.name].rates()
        rate_fields = {"published_per_second": published_rate, "acked_per_second": done_rate}
        output.write(json_lines.json_line(to_record(queue) | rate_fields))


def _poll_forever(
    read_queues: Callable[[], list[Overview]], interval: float
) -> Iterator[_PollResult]:
    """Yield one result per interval. In an outage, yield the last known figures and the error."""
    queues: list[Overview] = []
    histories: dict[str, PollHistory] = {}
    while True:
        started = time.monotonic()
        error = None
        try:
            fresh = read_queues()
        except InvalidInput:
            raise
        except QctlError as failure:
            error = failure
            fresh = failure.partial  # the queues of the shards that are up, or None
        if fresh is not None:
            queues = fresh
            histories = rates.record_poll(histories, fresh)
        yield _PollResult(queues, histories, error)
        # Even after a slow poll, pause for half an interval, to limit the load on Redis.
        time.sleep(max(interval / 2, started + interval - time.monotonic()))


def _render_frame(poll: _PollResult, show_all: bool) -> RenderableType:
    shown, footer = table.select_rows(poll.queues, show_all)
    rows = [
        (table.name_cell(queue), rates.row_cells(queue, poll.histories[queue.name]))
        for queue in shown
    ]
    problems = [finding for queue in shown for finding in queue.findings if finding.is_problem]
    if poll.error:
        status = Text(
            f"stale: {escape_unprintable(output.redact_secrets(poll.error.cause))}", "bold red"
        )
    else:
        status = Text(f"{time.strftime('%H:%M:%S')}  Ctrl-C to stop", "dim")
    return Group(
        *table.layout_grid("QUEUE", rows),
        *footer,
        "",
        *table.render_abridged_findings(problems, show_all),
        status,
    )
