"""`qctl wait`: wait for a message to end, or for a batch to complete."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import completers, error_handling, global_options, options, output
from qctl.cli.parsing import ONCE
from qctl.cli.render.progress import ProgressBar
from qctl.cli.waiting import wait_and_print_result

if TYPE_CHECKING:
    from qctl.storage.batches import Batch


def wait(
    queue_name: options.QueueName,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The id of the message.")] = None,
    batch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Wait for all messages of this batch, instead of an ID, and print the counts.",
            autocompletion=completers.batch_names,
        ),
        ONCE,
    ] = None,
    max_wait: Annotated[
        float | None, options.duration("Give up after this long. Default: never.", "--for")
    ] = None,
) -> None:
    """Wait until a message or a batch has ended. Print a tracked message's result.

    Exits 0 if the message or the whole batch is done, 3 if it is unknown, 9 if
    a message failed or was removed, 10 if the time ran out, and 11 if the
    message is done but its result was not kept in full.

    Example: qctl wait reports may --for 10m > may.csv

    Example: qctl wait rows --batch may --for 2h
    """
    options.require_exactly_one(ID=id is not None, batch=batch is not None)
    if max_wait is None and "timeout" in global_options.values:
        output.note("--timeout applies to each request to Redis. To limit the wait, give --for")
    queue = global_options.queue(queue_name)
    if id is not None:
        wait_and_print_result(queue, id, max_wait)
    elif batch is not None:
        _wait_for_batch(queue, batch, max_wait)


def _wait_for_batch(queue: Queue, name: str, max_wait: float | None) -> None:
    with error_handling.show_partial_on_error(_print_batch), ProgressBar("waiting") as bar:
        complete = queue.wait_batch(name, timeout=max_wait, on_progress=bar.update)
    _print_batch(complete)


def _print_batch(batch: "Batch") -> None:
    output.result(asdict(batch), batch.describe())
