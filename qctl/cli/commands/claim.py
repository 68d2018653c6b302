"""`qctl claim`: take messages from a queue, for a script to process."""

import os
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, exit_codes, global_options, options, output
from qctl.cli.parsing import ONCE
from qctl.errors import ClaimLost, InvalidInput, QctlError
from qctl.files import private_opener
from qctl.format import json_lines
from qctl.models import Claim
from qctl.text import format_count


def claim(
    queue_name: options.QueueName,
    lease: Annotated[
        float | None,
        options.duration_from_now(
            "How long the claim is valid (the visibility timeout). After that, the message can be "
            "reclaimed. Without a lease, only an operator can reclaim the message."
        ),
    ] = None,
    count: Annotated[int, options.number("Claim up to this many messages.")] = 1,
    wait: Annotated[float, options.duration("Wait up to this long for the first message.")] = 0,
    owner: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The owner to record on the claim. Default: HOST:PID."),
        ONCE,
    ] = None,
    output_file: Annotated[
        str | None,
        options.file_path(
            "Write the payload to this file, and print only the receipt.", "--output", "-o"
        ),
        ONCE,
    ] = None,
) -> None:
    """Claim messages, and print each as a JSON line with its payload and receipt.

    Pass the receipt to ack, reject or release when the job has ended.

    Example: receipt=$(qctl claim mail --lease 1m --wait 30s -o job.json)
    """
    if output_file is not None and count > 1:
        raise InvalidInput("--output writes one payload, so it cannot be used with --count")
    if output_file == "-":
        raise InvalidInput("--output needs a file, because the receipt is printed on stdout")
    queue = global_options.queue(queue_name)
    write_claims = partial(_write_or_release, queue, output_file=output_file)
    claimed_count = 0
    obstacle = ""
    batches = queue.claim_batches(lease=lease, count=count, wait=wait, owner=owner)
    with error_handling.show_partial_on_error(write_claims):
        for batch in batches:
            if batch.quarantined:
                entries = format_count(batch.quarantined, "unreadable entry", "unreadable entries")
                output.note(f"quarantined {entries}")
            write_claims(batch.claims)
            claimed_count += len(batch.claims)
            obstacle = _describe_obstacle(is_paused=batch.paused, limit=batch.limited_by)
    if not claimed_count:
        if obstacle or os.isatty(output.STDERR):
            output.note(f"nothing to claim: {queue_name} is {obstacle or _describe_empty(queue)}")
        raise typer.Exit(exit_codes.NOT_FOUND)
    if lease is None and os.isatty(output.STDERR):
        output.note("no --lease: if this claim is never settled, only an operator can reclaim it")


def _describe_obstacle(*, is_paused: bool, limit: str | None) -> str:
    """Return what prevents claims, or "" if nothing does."""
    if is_paused:
        return "paused"
    if limit:
        return f"held back by its {limit} limit"
    return ""


def _describe_empty(queue: Queue) -> str:
    with suppress(QctlError):
        if successors := queue.inspect().behind:
            messages = format_count(successors, "message")
            return f"empty, except for {messages} waiting for an earlier message of the same key"
    return "empty"


def _write_or_release(queue: Queue, claims: list[Claim], output_file: str | None) -> None:
    """Write out each claim. If that fails, release the claims that were not written."""
    for index, claim in enumerate(claims):
        try:
            _write_claim(claim, output_file)
        except (InvalidInput, output.PipeClosed, KeyboardInterrupt) as error:
            unwritten = claims[index:]
            _release_unwritten(queue, unwritten)
            if isinstance(error, InvalidInput):
                messages = format_count(len(unwritten), "message")
                error.hint = f"Released {messages} to the front of the queue."
            raise


def _release_unwritten(queue: Queue, claims: list[Claim]) -> None:
    try:
        with suppress(ClaimLost):
            queue.release(*claims, front=True)
    except QctlError as error:
        error.cause = f"could not release the claims that were not written out: {error.cause}"
        error.hint = "A reclaim returns those messages to the queue."
        error.partial = None  # the caller would mistake the release's statuses for claims
        raise


def _write_claim(claim: Claim, output_file: str | None) -> None:
    record = json_lines.claim_record(claim)
    if output_file is None:
        output.write(json_lines.json_line_with_payload(record, claim.encoding, claim.payload))
        return
    try:
        with open(output_file, "wb", opener=private_opener) as file:
            file.write(claim.payload)
    except OSError as error:
        raise InvalidInput(f"cannot write {output_file}: {error.strerror}") from None
    output.result({**record, "encoding": claim.encoding}, claim.receipt)
