"""Applies an operation to claims by their receipts, for ack, reject, release, renew, quarantine."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Annotated

import typer

from qctl.cli import error_handling, output, stdin_ids
from qctl.errors import ClaimLost, claim_lost_error
from qctl.format.receipts import check_receipt
from qctl.models import Status

Receipts = Annotated[
    list[str],
    typer.Argument(
        metavar="RECEIPT...",
        help="The receipts that qctl claim printed. Use - to read receipts, or the JSON lines of "
        "qctl claim, from stdin.",
    ),
]


def apply_to_receipts(
    queue_name: str,
    words: list[str],
    operation: Callable[..., list[Status]],
    in_one_call: bool = False,
) -> None:
    """Call `operation(*receipts)` for each chunk of receipts as it arrives, and print the statuses.

    With `in_one_call`, all receipts are read first. If any claim was lost or cancelled, `ClaimLost`
    is raised at the end.
    """
    chunks: Iterable[list[str]] = stdin_ids.read_chunks(queue_name, words, "receipt", check_receipt)
    if in_one_call:
        chunks = [list(chain.from_iterable(chunks))]
    lost_count = 0
    for chunk in chunks:
        show = partial(_print_statuses, queue_name, chunk)
        with error_handling.show_partial_on_error(show):
            try:
                statuses = operation(*chunk)
            except ClaimLost as error:  # a lost claim must not stop the later chunks
                statuses = error.partial
        show(statuses)
        lost_count += statuses.count(Status.LOST) + statuses.count(Status.CANCELLED)
    if lost_count:
        raise claim_lost_error(lost_count)


def _print_statuses(queue_name: str, receipts: Sequence[str], statuses: Sequence[Status]) -> None:
    """After a failure there are fewer statuses than receipts."""
    pairs = zip(receipts, statuses, strict=False)
    if output.as_json:
        output.print_json_lines(
            {"status": status, "queue": queue_name, "receipt": receipt} for receipt, status in pairs
        )
    else:
        output.write("".join(f"{status} {receipt}\n" for receipt, status in pairs).encode())
