"""`qctl utopia ack`: mark messages in Utopia's processing list as done."""

from typing import Annotated

import typer

from qctl.cli import global_options, options, output, stdin_ids
from qctl.errors import NotFound
from qctl.text import format_count


def ack(
    queue_name: options.QueueName,
    pids: Annotated[
        list[str],
        typer.Argument(
            metavar="PID...",
            help="The pids (Utopia's message ids) in the processing list. Use - to read stdin.",
        ),
    ],
) -> None:
    """Mark in-flight messages as done, as their PHP worker would have.

    Use this when a job has finished, but its worker died before the ack.

    Example: qctl -n utopia-queue utopia ack v1-mails 6b2dcd334fda73.36720925
    """
    utopia = global_options.queue(queue_name).utopia
    missing_count = 0
    for pid in stdin_ids.read_all(queue_name, pids) or []:
        if utopia.ack(pid):
            status = "acked"
        else:
            status = "missing"
            missing_count += 1
        output.print_statuses(queue_name, [pid], {pid: status})
    if missing_count:
        missing = format_count(missing_count, "pid")
        raise NotFound(f"{missing} not in the processing list of {queue_name}")
