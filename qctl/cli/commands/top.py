"""top"""

import os
from typing import Annotated

from qctl.cli import global_options, options, output, selection
from qctl.cli.options import duration, flag
from qctl.errors import InvalidInput


def top(
    queue: options.OptionalQueue = None,
    match: options.Match = None,
    write: Annotated[bool, flag("--write", "Allow the keys that change a queue.")] = False,
    interval: Annotated[float, duration("Between looks.", default="1s")] = 1,
    foreign: options.Foreign = False,
    older_than: options.StuckAfter = None,
) -> None:
    """Watch all queues on a full screen, and look into them. ? lists the keys.

    Example: qctl top
    """
    selection.at_most_one(queue is not None, match)
    if older_than is not None and not foreign:
        raise InvalidInput("--older-than needs --foreign")
    if not interval:
        raise InvalidInput("--interval must be longer than 0")
    if output.as_json or not (os.isatty(0) and os.isatty(1)):
        raise InvalidInput(
            "top needs a terminal, and prints no JSON",
            "qctl inspect --watch --json has its figures.",
        )
    from qctl.cli.top import pages
    from qctl.cli.top.app import Top
    from qctl.cli.top.foreign import AllQueues

    client = global_options.client()
    first = AllQueues(client, match, older_than) if foreign else pages.Queues(client, match)
    stack: list[pages.Page] = [first]
    if queue is not None:
        stack.append(pages.States(client, client.queue(queue)))
    app = Top(stack, client, write, interval)
    app.run()
    if app.failure:
        raise app.failure
