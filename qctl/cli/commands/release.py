"""`qctl release`: return claimed messages to the queue."""

from functools import partial
from typing import Annotated

from qctl.cli import global_options, hints, options
from qctl.cli.parsing import ONCE
from qctl.cli.receipts import Receipts, apply_to_receipts


def release(
    queue_name: options.QueueName,
    receipts: Receipts,
    delay: Annotated[
        float, options.duration_from_now("Wait this long before the messages can run again."), ONCE
    ] = 0,
    front: Annotated[
        bool,
        options.flag("--front", "Put the messages at the front of the queue, in the order given."),
    ] = False,
) -> None:
    """Return claimed messages to the queue, without using up an attempt.

    Example: qctl release mail "$receipt" --delay 1m
    """
    operation = partial(global_options.queue(queue_name).release, delay=delay, front=front)
    # With --front, a later chunk would go ahead of an earlier chunk.
    apply_to_receipts(queue_name, receipts, operation, in_one_call=front)
    if delay:
        hints.note_php_ignores_delays(queue_name)
