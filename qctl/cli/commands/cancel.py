"""`qctl cancel`: end messages by their ids."""

from functools import partial
from typing import Annotated

import typer

from qctl.cli import error_handling, global_options, options, output, stdin_ids
from qctl.cli.parsing import ONCE
from qctl.cli.render.progress import ProgressBar
from qctl.errors import InvalidInput


def cancel(
    queue_name: options.QueueName,
    extra_values: options.ExtraValues = None,
    ids: options.MessageIds = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="A reason, which qctl log shows."), ONCE
    ] = "",
) -> None:
    """Cancel messages in any state, and stop their running jobs.

    A cancelled message is not retried, and does not count as a failure.

    Example: qctl cancel mail --id welcome-42
    """
    if not ids:
        raise InvalidInput("give the messages to cancel with --id")
    ids = stdin_ids.read_distinct_ids(queue_name, options.with_extra_values(ids, extra_values))
    show = partial(output.print_statuses, queue_name, ids)
    with error_handling.show_partial_on_error(show), ProgressBar("cancelling") as bar:
        queue = global_options.queue(queue_name)
        statuses = queue.cancel(*ids, reason=reason, on_progress=bar.update)
    show(statuses)
