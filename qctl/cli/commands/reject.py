"""`qctl reject`: mark claimed messages as failed, or schedule a retry."""

from functools import partial
from typing import Annotated

import typer

from qctl.cli import global_options, options
from qctl.cli.parsing import ONCE
from qctl.cli.receipts import Receipts, apply_to_receipts


def reject(
    queue_name: options.QueueName,
    receipts: Receipts,
    reason: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Why the job failed. qctl inspect shows this text."),
        ONCE,
    ] = "",
    retry: Annotated[
        bool,
        options.flag("--retry", "Run the message again after a backoff, if it has attempts left."),
    ] = False,
) -> None:
    """Fail claimed messages: make them dead letters, or retry them later.

    Example: qctl reject mail "$receipt" --retry --reason 'SMTP timeout'
    """
    queue = global_options.queue(queue_name)
    apply_to_receipts(queue_name, receipts, partial(queue.reject, reason=reason, retry=retry))
