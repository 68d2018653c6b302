"""`qctl quarantine`: set messages aside as dead letters."""

from functools import partial
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, options, output, stdin_ids
from qctl.cli.parsing import ONCE
from qctl.cli.receipts import apply_to_receipts
from qctl.errors import ClaimLost, InvalidInput, attach_partial
from qctl.format.receipts import check_receipt
from qctl.models import QUARANTINE_REASON, Status


def quarantine(
    queue_name: options.QueueName,
    extra_values: options.ExtraValues = None,
    receipts: Annotated[
        list[str] | None,
        typer.Option(
            "--receipt",
            metavar="RECEIPT...",
            help="Select the claims with these receipts. Use - to read stdin.",
        ),
    ] = None,
    ids: options.MessageIds = None,
    reason: Annotated[
        str,
        typer.Option(metavar="TEXT", help="A reason, which qctl inspect shows."),
        ONCE,
    ] = QUARANTINE_REASON,
) -> None:
    """Set claimed, pending or delayed messages aside as dead letters.

    To run them again, use qctl retry --state quarantined.

    Example: qctl quarantine mail --id welcome-42 --reason 'crashes the renderer'
    """
    if bool(receipts) == bool(ids):
        command = global_options.suggest_command("inspect", queue_name, "--state quarantined")
        raise InvalidInput(
            "give exactly one of --receipt and --id",
            f"To list the quarantined messages, run: {command}",
        )
    words = options.with_extra_values(ids or receipts, extra_values) or []
    queue = global_options.queue(queue_name)
    if receipts:
        apply_to_receipts(queue_name, words, partial(_quarantine_claims, queue, reason))
        return
    ids = stdin_ids.read_distinct_ids(queue_name, words)
    show = partial(output.print_statuses, queue_name, ids)
    with error_handling.show_partial_on_error(show):
        statuses = queue.quarantine_many(ids, reason=reason)
    show(statuses)


def _quarantine_claims(queue: Queue, reason: str, *receipts: str) -> list[Status]:
    statuses: list[Status] = []
    with attach_partial(statuses):
        # Validate every receipt before the first claim is changed.
        valid_receipts = [check_receipt(receipt) for receipt in receipts]
        for receipt in valid_receipts:
            try:
                statuses.append(queue.quarantine(receipt, reason=reason))
            except ClaimLost:
                statuses.append(Status.LOST)
    return statuses
