"""renew, ack, reject, release"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

import typer

from qctl.cli import error_handling, global_options, hints, options, output, stdin_ids
from qctl.cli.options import flag, offset
from qctl.errors import ClaimLost, InvalidInput, claim_lost
from qctl.format.checks import RESULT_BYTES
from qctl.format.hand_on import is_empty
from qctl.format.receipts import check_receipt
from qctl.models import Status

Receipts = Annotated[
    list[str],
    typer.Argument(
        metavar="RECEIPT...", help="- reads them, or JSON lines that have one, from stdin."
    ),
]


def renew(
    queue: options.Queue,
    receipts: Receipts,
    lease: Annotated[float | None, offset("The new lease. Default: as claimed.")] = None,
) -> None:
    """Extend leases, counting from now.

    Example: qctl renew mail "$receipt" --lease 5m
    """
    apply(queue, receipts, partial(global_options.queue(queue).renew, lease=lease))


def ack(
    queue: options.Queue,
    receipts: Receipts,
    result: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Kept for a tracked message. - reads it from stdin."),
    ] = None,
    then: Annotated[
        str | None, typer.Option(metavar="QUEUE", help="Publish --payload there, with the ack.")
    ] = None,
    payload: Annotated[
        str | None, typer.Option(metavar="TEXT", help="For --then. - reads it from stdin.")
    ] = None,
    raw: Annotated[bool, flag("--raw", "Take the payload as it is, even if not JSON.")] = False,
) -> None:
    """Complete claimed messages.

    Example: qctl claim mail --count 500 --lease 1m | qctl ack mail -

    Example: qctl ack scans "$receipt" --then index --payload '{"pages":3}'
    """
    if (result == "-") + (payload == "-") + ("-" in receipts) > 1:
        raise InvalidInput("stdin can hold only one of the receipts, the result and the payload")
    if (then is None) != (payload is None) or (raw and then is None):
        raise InvalidInput("to hand on, give both --then and --payload")
    kept = None if result is None else _stdins_end() if result == "-" else os.fsencode(result)
    data = None if payload is None else options.payload(payload, None, raw)
    operation = partial(
        global_options.queue(queue).ack, result=kept, then=then, payload=data, raw=raw
    )
    apply(queue, receipts, operation, whole=then is not None)
    if then is not None and not raw and is_empty(data):
        output.note(f"the payload is empty, so nothing was handed on to {then}")
    if kept is not None:
        hints.if_untracked(queue)
        if len(kept) > RESULT_BYTES:
            output.note("the result is larger than 16 MiB, so a wait for it will fail")


def _stdins_end() -> bytes:
    """As much as a result keeps, and a byte more if there was more."""
    end = bytearray()
    with options.open_input("-") as stdin:
        while data := stdin.read(1024 * 1024):
            end += data
            del end[: -RESULT_BYTES - 1]
    return bytes(end)


def reject(
    queue: options.Queue,
    receipts: Receipts,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with a failed message.")] = "",
    retry: Annotated[
        bool, flag("--retry", "Try again after a backoff, while attempts last.")
    ] = False,
) -> None:
    """Fail claimed messages, or try them again later.

    Example: qctl reject mail "$receipt" --retry --reason 'SMTP timeout'
    """
    apply(queue, receipts, partial(global_options.queue(queue).reject, reason=reason, retry=retry))


def release(
    queue: options.Queue,
    receipts: Receipts,
    delay: Annotated[float, offset("Hold them back this long.")] = 0,
    front: Annotated[bool, flag("--front", "To the front of the queue, in this order.")] = False,
) -> None:
    """Give claimed messages back, spending no attempt.

    Example: qctl release mail "$receipt" --delay 1m
    """
    operation = partial(global_options.queue(queue).release, delay=delay, front=front)
    apply(queue, receipts, operation, whole=front)
    if delay:
        hints.php_ignores_delays(queue)


def _show(queue: str, receipts: Sequence[str], statuses: Sequence[Status]) -> None:
    output.write(
        b"".join(
            output.json_line({"status": status, "queue": queue, "receipt": receipt})
            if output.as_json
            else f"{status} {receipt}\n".encode()
            for receipt, status in zip(receipts, statuses, strict=False)
        )
    )


def apply(
    queue: str,
    words: list[str],
    operation: Callable[..., list[Status]],
    whole: bool = False,
) -> None:
    """Run an operation on receipts as they come, or with `whole` once all are there."""
    batches = stdin_ids.batches(queue, words, "receipt", check_receipt)
    lost = 0
    for batch in [[receipt for some in batches for receipt in some]] if whole else batches:
        with error_handling.showing_partial(partial(_show, queue, batch)):
            try:
                statuses = operation(*batch)
            except ClaimLost as error:  # the batches that follow still count
                statuses = error.partial
        _show(queue, batch, statuses)
        lost += statuses.count(Status.LOST) + statuses.count(Status.CANCELLED)
    if lost:
        raise claim_lost(lost)
