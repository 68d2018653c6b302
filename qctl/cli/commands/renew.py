"""`qctl renew`: extend the leases of claims."""

from functools import partial
from typing import Annotated

from qctl.cli import global_options, options
from qctl.cli.receipts import Receipts, apply_to_receipts


def renew(
    queue_name: options.QueueName,
    receipts: Receipts,
    lease: Annotated[
        float | None,
        options.duration_from_now(
            "The new lease, counted from now. Default: the lease that the claim was made with."
        ),
    ] = None,
) -> None:
    """Extend the lease (visibility timeout) of claimed messages.

    Example: qctl renew mail "$receipt" --lease 5m
    """
    queue = global_options.queue(queue_name)
    apply_to_receipts(queue_name, receipts, partial(queue.renew, lease=lease))
