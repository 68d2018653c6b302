"""`qctl utopia retry`: requeue messages from Utopia's failed or dead list."""

from functools import partial
from typing import Annotated

import typer

from qctl.cli import (
    error_handling,
    exit_codes,
    global_options,
    options,
    output,
    stdin_ids,
    utopia_requeue,
)
from qctl.cli.parsing import ONCE
from qctl.cli.render.progress import ProgressBar
from qctl.errors import NotFound


def retry(
    queue_name: options.QueueName,
    extra_values: options.ExtraValues = None,
    ids: utopia_requeue.Pids = None,
    all_messages: Annotated[
        bool, options.flag("--all", "Select every message in the list.")
    ] = False,
    state: Annotated[
        str, options.state(("failed", "dead"), "The list to take messages from."), ONCE
    ] = "failed",
    front: utopia_requeue.FrontFlag = False,
    limit: options.MessageLimit = None,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Requeue messages from Utopia's failed list or dead letter list.

    Unlike Utopia's own retry, this command leaves no orphaned Redis key behind.

    Example: qctl -n utopia-queue utopia retry v1-mails --all
    """
    options.require_exactly_one(id=ids, all=all_messages)
    ids = stdin_ids.read_all(queue_name, options.with_extra_values(ids, extra_values))
    state = state.removeprefix("utopia-")  # accept the state as inspect prints it
    show = partial(utopia_requeue.print_requeued, queue_name, verb="retried", dry_run=dry_run)
    with error_handling.show_partial_on_error(show), ProgressBar("retrying") as bar:
        counts = global_options.queue(queue_name).utopia.retry(
            ids=ids,
            all=all_messages,
            state=state,
            front=front,
            limit=limit,
            dry_run=dry_run,
            on_progress=bar.update,
        )
    show(counts)
    if counts.unknown_ids:
        raise NotFound(f"not in the {state} list of {queue_name}: {', '.join(counts.unknown_ids)}")
    if ids and counts.skipped:
        output.note(f"left {counts.skipped:,} of the named messages in place")
        raise typer.Exit(exit_codes.NEEDS_ATTENTION)
