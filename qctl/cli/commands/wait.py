"""`qctl wait`: wait for a message to end."""

from typing import Annotated

from qctl.cli import global_options, options, output
from qctl.cli.waiting import wait_and_print_result


def wait(
    queue_name: options.QueueName,
    id: options.MessageId,
    max_wait: Annotated[
        float | None, options.duration("Give up after this long. Default: never.", "--for")
    ] = None,
) -> None:
    """Wait until a message has ended. If the message is tracked, print its result.

    Exits 0 if the message is done, 3 if its id is unknown, 9 if it failed or
    was removed, 10 if the time ran out, and 11 if it is done but its result
    was not kept in full.

    Example: qctl wait reports may --for 10m > may.csv
    """
    if max_wait is None and "timeout" in global_options.values:
        output.note("--timeout applies to each request to Redis. To limit the wait, give --for")
    wait_and_print_result(global_options.queue(queue_name), id, max_wait)
