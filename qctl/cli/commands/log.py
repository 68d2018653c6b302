"""`qctl log`: print the journal of queues."""

from dataclasses import asdict
from typing import Annotated

import typer

from qctl.cli import (
    error_handling,
    global_options,
    options,
    output,
    selected_queues,
    stdin_ids,
    time_options,
)
from qctl.cli.parsing import ONCE
from qctl.cli.render import status as render_status
from qctl.errors import NotFound


def log(
    queue_name: options.QueueNameOrAll = None,
    extra_values: options.ExtraValues = None,
    match: options.QueuePattern = None,
    ids: options.MessageIds = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Only events from this time on. Give a time, or a duration ago such as 2h.",
        ),
        ONCE,
    ] = None,
    follow: Annotated[
        bool, options.flag("--follow", "Keep printing new events, until stopped.")
    ] = False,
) -> None:
    """Print the journal: retries, failures and operators' commands.

    Ordinary publishes, claims and acks are not in the journal.

    Example: qctl log mail --since 1h
    """
    selected_queues.refuse_name_with_match(has_name=queue_name is not None, match=match)
    ids = options.with_extra_values(ids, extra_values)
    queue_names = [] if queue_name is None else [queue_name]
    codes: list[int] = []
    events = global_options.client().log(
        *queue_names,
        match=match,
        ids=stdin_ids.read_all(queue_name, ids),
        since=time_options.parse_cutoff("--since", since),
        follow=follow,
        on_problem=error_handling.problem_reporter(codes),
    )
    if follow:  # an unreachable server ends the command here, but a queue may still be created
        _check_queues_exist(queue_name, match, missing_is_error=False)
    has_events = False
    try:
        for event in events:
            if event.event == "trimmed":
                output.note(
                    f"the journal of {event.queue} was trimmed: "
                    f"it is complete only from {event.time:%F %T} UTC"
                )
            else:
                output.result(asdict(event), render_status.format_event(event))
                has_events = True
    except KeyboardInterrupt:
        if follow:
            return  # Ctrl-C is the normal way to end --follow
        raise
    if not has_events and not codes:
        _check_queues_exist(queue_name, match, missing_is_error=bool(queue_name or match))
        if not output.as_json:
            output.note("no events. Ordinary publishes, claims and acks are not in the journal")
    error_handling.exit_with_most_serious(codes)


def _check_queues_exist(
    queue_name: str | None, match: str | None, *, missing_is_error: bool
) -> None:
    """If there is no such queue, raise `NotFound` or print a note."""
    try:
        if match is None:
            global_options.client().expect(queue_name)
        else:
            selected_queues.SelectedQueues(None, match).for_each(lambda queue: None)
    except NotFound as error:
        if missing_is_error:
            raise
        output.note(str(error))
