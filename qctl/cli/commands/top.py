"""`qctl top`: start the full-screen dashboard, which is implemented in `cli/top/`."""

import os
from typing import Annotated

from qctl.cli import global_options, options, output, selected_queues
from qctl.errors import InvalidInput


def top(
    queue_name: options.QueueNameOrAll = None,
    match: options.QueuePattern = None,
    write: Annotated[
        bool,
        options.flag("--write", "Enable the shortcuts that change a queue, such as retry."),
    ] = False,
    interval: Annotated[
        float, options.duration("The time between updates.", shown_default="1s")
    ] = 1,
    foreign: options.ForeignFlag = False,
    older_than: options.StuckAfter = None,
) -> None:
    """Watch queues and browse their messages in a full-screen dashboard.

    Press ? for the keyboard shortcuts.

    Example: qctl top
    """
    selected_queues.refuse_name_with_match(has_name=queue_name is not None, match=match)
    if older_than is not None and not foreign:
        raise InvalidInput("--older-than needs --foreign")
    if not interval:
        raise InvalidInput("--interval must be longer than 0")
    if output.as_json or not (os.isatty(output.STDIN) and os.isatty(output.STDOUT)):
        raise InvalidInput(
            "top needs a terminal, and prints no JSON",
            "For the same figures as JSON, run: qctl inspect --watch --json",
        )
    from qctl.cli.top import pages
    from qctl.cli.top.app import TopApp
    from qctl.cli.top.foreign import AllQueuesPage

    client = global_options.client()
    first_page = (
        AllQueuesPage(client, match, older_than) if foreign else pages.QueuesPage(client, match)
    )
    page_stack: list[pages.TopPage] = [first_page]
    if queue_name is not None:
        page_stack.append(pages.StatesPage(client, client.queue(queue_name)))
    app = TopApp(page_stack, client, write, interval)
    app.run()
    if app.unexpected_error:
        raise app.unexpected_error
