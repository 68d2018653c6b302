"""`qctl pause`: stop claims on a queue."""

from typing import Annotated

import typer

from qctl.cli import global_options, hints, options, output
from qctl.cli.parsing import ONCE


def pause(
    queue_name: options.QueueName,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="A reason, which qctl inspect shows."), ONCE
    ] = "",
) -> None:
    """Pause a queue, so that no new jobs start.

    Running jobs finish, and messages can still be published.

    Example: qctl pause mail --reason 'SMTP outage'
    """
    policy = global_options.queue(queue_name).pause(reason=reason)
    output.print_pause_state(queue_name, policy.paused)
    hints.note_php_ignores_pause(queue_name)
