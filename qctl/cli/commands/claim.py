"""claim"""

import os
from contextlib import suppress
from typing import Annotated, Any

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, options, output
from qctl.cli.options import duration, number
from qctl.errors import ClaimLost, InvalidInput, QctlError
from qctl.files import private_opener
from qctl.models import Claim
from qctl.text import counted


def claim(
    queue: options.Queue,
    lease: Annotated[
        float | None,
        options.offset("Until a sweep may take it back. Without one, only an operator can."),
    ] = None,
    count: Annotated[int, number("Claim up to this many.")] = 1,
    wait: Annotated[float, duration("Wait this long for the first message.")] = 0,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who holds it. Default: HOST:PID.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write the payload here; print the receipt."
        ),
    ] = None,
) -> None:
    """Take messages, and print each as a JSON line with its receipt.

    Example: receipt=$(qctl claim mail --lease 1m --wait 30s -o job.json)
    """
    if file is not None and count > 1:
        raise InvalidInput("--output takes one payload, so it does not go with --count")
    if file == "-":
        raise InvalidInput("--output needs a file: stdout carries the receipt")
    source, delivered, obstacle = global_options.queue(queue), 0, ""
    batches = source.claim_batches(lease=lease, count=count, wait=wait, owner=owner)
    with error_handling.showing_partial(lambda claims: _deliver(source, claims, file)):
        for batch in batches:
            if batch.quarantined:
                entries = counted(batch.quarantined, "unreadable entry", "unreadable entries")
                output.note(f"quarantined {entries}")
            _deliver(source, batch.claims, file)
            delivered += len(batch.claims)
            limit = batch.limited_by and f"held back by its {batch.limited_by}"
            obstacle = "paused" if batch.paused else limit or ""
    if not delivered:
        if obstacle or os.isatty(2):
            output.note(f"nothing to claim: {queue} is {obstacle or _emptiness(source)}")
        raise typer.Exit(error_handling.NOTHING)
    if lease is None and os.isatty(2):
        output.note("no --lease: if this claim is never settled, only an operator brings it back")


def _emptiness(queue: Queue) -> str:
    with suppress(QctlError):
        if behind := queue.inspect().behind:
            return f"empty, but for {behind:,} behind their keys"
    return "empty"


def _deliver(queue: Queue, claims: list[Claim], file: str | None) -> None:
    """Write claims out, and release those that could not be."""
    for at, claim in enumerate(claims):
        try:
            _write(claim, file)
        except (InvalidInput, output.PipeClosed, KeyboardInterrupt) as error:
            try:
                with suppress(ClaimLost):
                    queue.release(*claims[at:], front=True)
            except QctlError as failure:
                failure.cause = f"could not release what was not written out: {failure.cause}"
                failure.hint, failure.partial = "It comes back with a reclaim.", None
                raise
            if isinstance(error, InvalidInput):
                error.hint = f"Released {counted(len(claims) - at, 'message')} to the front."
            raise


def _write(claim: Claim, file: str | None) -> None:
    record: dict[str, Any] = {
        "queue": claim.queue,
        "id": claim.id,
        "receipt": claim.receipt,
        "attempt": claim.attempt,
        "published_at": claim.published_at,
        "lease_until": claim.lease_until,
        **({} if claim.key is None else {"key": claim.key}),
    }
    if file is None:
        output.write(output.json_line_with_payload(record, claim.encoding, claim.payload))
        return
    try:
        with open(file, "wb", opener=private_opener) as target:
            target.write(claim.payload)
    except OSError as error:
        raise InvalidInput(f"cannot write {file}: {error.strerror}") from None
    output.result({**record, "encoding": claim.encoding}, claim.receipt)
