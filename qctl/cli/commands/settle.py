"""renew, ack, reject, release"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated

import typer

from qctl.cli import asides, boundary, options, output, settings
from qctl.cli.options import duration, flag
from qctl.errors import ClaimLost, InvalidInput, claim_lost
from qctl.format import checks
from qctl.format.receipts import check_receipt
from qctl.input.lines import LineReader
from qctl.models import Status

Receipts = Annotated[
    list[str],
    typer.Argument(
        metavar="RECEIPT...", help="From claim. - reads them, or claim's lines, from stdin."
    ),
]


def renew(
    queue: options.Queue,
    receipts: Receipts,
    lease: Annotated[float | None, duration("The new lease. Default: as claimed.")] = None,
) -> None:
    """Extend leases, counting from now.

    Example: qctl renew mail "$receipt" --lease 5m
    """
    _apply(queue, receipts, partial(settings.queue(queue).renew, lease=lease))


def ack(queue: options.Queue, receipts: Receipts) -> None:
    """Complete claimed messages.

    Example: qctl claim mail --count 500 --lease 1m | qctl ack mail -
    """
    _apply(queue, receipts, settings.queue(queue).ack)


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
    _apply(queue, receipts, partial(settings.queue(queue).reject, reason=reason, retry=retry))


def release(
    queue: options.Queue,
    receipts: Receipts,
    delay: Annotated[float, duration("Hold them back this long.")] = 0,
    front: Annotated[bool, flag("--front", "To the front of the queue, in this order.")] = False,
) -> None:
    """Give claimed messages back, spending no attempt.

    Example: qctl release mail "$receipt" --delay 1m
    """
    operation = partial(settings.queue(queue).release, delay=delay, front=front)
    _apply(queue, receipts, operation, whole=front)
    if delay:
        asides.php_ignores_delays(queue)


def show_statuses(queue: str, receipts: Sequence[str], statuses: Sequence[Status]) -> None:
    output.write(
        b"".join(
            output.json_line({"status": status, "queue": queue, "receipt": receipt})
            if output.as_json
            else f"{status} {receipt}\n".encode()
            for receipt, status in zip(receipts, statuses, strict=False)
        )
    )


def _apply(
    queue: str,
    words: list[str],
    operation: Callable[..., list[Status]],
    whole: bool = False,
) -> None:
    """Run an operation on receipts as they come, or with `whole` once all are there."""
    batches = _batches(queue, words)
    lost = 0
    for batch in [[receipt for some in batches for receipt in some]] if whole else batches:
        with boundary.showing_partial(partial(show_statuses, queue, batch)):
            try:
                statuses = operation(*batch)
            except ClaimLost as error:  # the batches that follow still count
                statuses = error.partial
        show_statuses(queue, batch, statuses)
        lost += statuses.count(Status.LOST)
    if lost:
        raise claim_lost(lost)


def _batches(queue: str, words: list[str]) -> Iterator[list[str]]:
    yield [word for word in words if word != "-"]
    if "-" not in words:
        return
    with options.open_input("-") as stdin:
        yield from _read_batches(queue, LineReader(stdin, 8 * checks.PAYLOAD_BYTES))


def _read_batches(queue: str, reader: LineReader) -> Iterator[list[str]]:
    number = 0
    for lines in reader:
        batch = []
        for line in lines:
            number += 1
            try:
                batch += _receipt_in(queue, line)
            except InvalidInput as error:
                yield batch
                raise InvalidInput(f"line {number} of stdin: {error.cause}", error.hint) from None
        yield batch


def _receipt_in(queue: str, line: bytes | None) -> list[str]:
    if line is None:
        raise InvalidInput("it is too long")
    text = line.decode(errors="replace").strip()
    if not text.startswith("{"):
        return [check_receipt(text.strip('"'))] if text else []
    try:
        record = json.loads(text, parse_int=len, parse_float=len)
        receipt = record["receipt"]
    except (ValueError, KeyError, RecursionError):
        raise InvalidInput("it is neither a receipt nor a line from claim") from None
    if record.get("queue", queue) != queue:
        raise InvalidInput(f"it is a claim of {record['queue']}, not of {queue}")
    return [check_receipt(receipt)]
