"""`qctl ack`: mark claimed messages as done."""

import os
from functools import partial
from typing import Annotated

import typer

from qctl.cli import global_options, hints, input_files, options, output, stdin_ids
from qctl.cli.parsing import ONCE
from qctl.cli.receipts import Receipts, apply_to_receipts
from qctl.errors import InvalidInput
from qctl.format.checks import MAX_RESULT_BYTES
from qctl.format.hand_on import is_blank_output

_READ_CHUNK_BYTES = 1024 * 1024


def ack(
    queue_name: options.QueueName,
    receipts: Receipts,
    result: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The job's result, which is kept if the message is tracked. Use - to read stdin.",
        ),
        ONCE,
    ] = None,
    then: Annotated[
        str | None,
        options.other_queue("Publish --payload to this queue, together with the ack."),
        ONCE,
    ] = None,
    payload: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The payload for --then. Use - to read stdin."),
        ONCE,
    ] = None,
    id: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="The id for --then. Use - to read stdin. Default: the claimed message's id.",
        ),
        ONCE,
    ] = None,
    raw: options.RawFlag = False,
) -> None:
    """Acknowledge claimed messages: mark them as done.

    Example: qctl claim mail --count 500 --lease 1m | qctl ack mail -

    Example: qctl ack scans "$receipt" --then index --payload '{"pages":3}'
    """
    stdin_readers = [result == "-", payload == "-", id == "-", "-" in receipts]
    if stdin_readers.count(True) > 1:
        raise InvalidInput(
            "only one of the receipts, --result, --payload and --id can come from stdin"
        )
    if (then is None) != (payload is None) or ((raw or id is not None) and then is None):
        raise InvalidInput("to hand on to another queue, give both --then and --payload")
    result_bytes = None if result is None else _read_result(result)
    next_payload = None if payload is None else input_files.read_payload(payload, raw=raw)
    id = id and stdin_ids.read_one_id(queue_name, id)
    queue = global_options.queue(queue_name)
    operation = partial(
        queue.ack, result=result_bytes, then=then, payload=next_payload, id=id, raw=raw
    )
    apply_to_receipts(queue_name, receipts, operation, in_one_call=then is not None)
    if then is not None and not raw and is_blank_output(next_payload):
        output.note(f"the payload is empty, so nothing was handed on to {then}")
    if result_bytes is not None:
        hints.note_untracked_queue(queue_name)
        if len(result_bytes) > MAX_RESULT_BYTES:
            output.note("the result is larger than 16 MiB, so qctl wait will fail for this message")


def _read_result(argument: str) -> bytes:
    """Return the value of --result.

    Of stdin, only the end is kept: as much as qctl stores, plus one byte to show an overflow.
    """
    if argument != "-":
        return os.fsencode(argument)
    tail = bytearray()
    with input_files.open_input("-") as stdin:
        while chunk := stdin.read(_READ_CHUNK_BYTES):
            tail += chunk
            del tail[: -(MAX_RESULT_BYTES + 1)]
    return bytes(tail)
