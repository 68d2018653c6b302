"""`qctl export`: write queues to stdout as an export file."""

import os
from typing import Annotated, Any, BinaryIO, cast

from qctl.blocking import Queue
from qctl.cli import error_handling, exit_codes, hints, options, output
from qctl.cli.filters import FilterOptions
from qctl.cli.parsing import ONCE, expand_option_groups
from qctl.cli.render.progress import ProgressBar
from qctl.cli.selected_queues import SelectedQueues
from qctl.models import UTOPIA_STATES
from qctl.text import format_count


@expand_option_groups
def export(
    *,
    queue_name: options.QueueNameUnlessMatch = None,
    match: options.QueuePattern = None,
    state: Annotated[
        str, options.state(options.STATES_OR_ALL, "Export messages in this state."), ONCE
    ] = "all",
    filters: FilterOptions,
) -> None:
    """Write a queue's messages to stdout as JSON Lines, for qctl import.

    Unless you give a state or a filter, the export also has the queue's ids,
    policy, schedules and batches. The queue is not changed.

    Example: qctl export mail > mail.jsonl
    """
    queues = SelectedQueues(queue_name, match)
    filter_arguments = filters.parse()

    def export_from(queue: Queue) -> None:
        if not _export_queue(queue, state, filter_arguments, several=queues.is_pattern):
            queues.codes.append(exit_codes.NEEDS_ATTENTION)

    queues.for_each(export_from)
    error_handling.exit_with_most_serious(queues.codes)


def _export_queue(
    queue: Queue, state: str, filter_arguments: dict[str, Any], *, several: bool
) -> bool:
    """Export one queue. Return False if the export may lack a message."""
    stdout = cast(BinaryIO, output)  # the export calls only `write`, which that module has
    with ProgressBar("exporting") as bar:
        result = queue.export(
            stdout, state=state, several=several, on_progress=bar.update, **filter_arguments
        )
    prefix = f"{queue.name}: " if several else ""
    if os.isatty(output.STDERR):
        counts = f"{format_count(result.messages, 'message')} and {format_count(result.ids, 'id')}"
        if result.outbox:
            counts += f", and {result.outbox:,} in the outbox"
        output.note(f"{prefix}exported {counts}")
    if result.moved:
        output.note(
            f"{prefix}a message may be missing: the queue changed during the export, and it has "
            "messages that qctl has not indexed or that other clients consume. Stop those clients "
            "first, or use purge --backup."
        )
    if result.inconsistent:
        if state in UTOPIA_STATES:
            explanation = "the Redis keys with their payloads are gone"
        else:
            explanation = "qctl drain repairs them"
        output.note(f"{prefix}{result.inconsistent:,} broken entries were left out; {explanation}")
    if result.moving:
        output.note(
            f"{prefix}{result.moving:,} messages in the outbox were left out; "
            "qctl drain forwards them to their queues"
        )
    if result.grown_batches:
        batches = format_count(result.grown_batches, "batch", "batches")
        output.note(
            f"{prefix}jobs added messages to {batches} during the export. The file may lack those "
            "messages, so an import leaves such a batch open. Pause the queue, and export again."
        )
    hints.note_php_lists_not_included(queue.name, state)
    return not (result.moved or result.inconsistent or result.moving or result.grown_batches)
