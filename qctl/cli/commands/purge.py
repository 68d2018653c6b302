"""`qctl purge`: delete messages from a queue."""

import os
from functools import partial
from typing import Annotated

from qctl.blocking import Queue
from qctl.cli import confirmation, error_handling, hints, options, output, stdin_ids
from qctl.cli.filters import FilterOptions, describe_cutoffs, resolve_cutoffs
from qctl.cli.parsing import ONCE, expand_option_groups
from qctl.cli.render.progress import ProgressBar
from qctl.cli.selected_queues import SelectedQueues
from qctl.errors import InvalidInput, NotFound
from qctl.ops.purge import Purged
from qctl.text import format_count


@expand_option_groups
def purge(
    *,
    state: Annotated[
        str, options.state(options.STATES_OR_ALL, "Delete messages in this state."), ONCE
    ],
    queue_name: options.QueueNameUnlessMatch = None,
    extra_values: options.ExtraValues = None,
    match: options.QueuePattern = None,
    ids: options.MessageIds = None,
    filters: FilterOptions,
    backup: options.BackupFile = None,
    forget_ids: Annotated[
        bool,
        options.flag(
            "--forget-ids",
            "Stop deduplicating the ids of the deleted messages, so that they can be published "
            "again.",
        ),
    ] = False,
    dry_run: options.DryRunFlag = False,
    yes: options.YesFlag = False,
) -> None:
    """Delete messages from a queue, after asking for confirmation.

    With --backup, each message is on disk before it is deleted.

    Example: qctl purge mail --state failed --until 30d --backup old.jsonl
    """
    if not (dry_run or yes):
        confirmation.require_terminal("purge deletes messages")
    ids = options.with_extra_values(ids, extra_values)
    queues = SelectedQueues(queue_name, match)
    filter_arguments = filters.parse()
    ids = stdin_ids.read_all(queue_name, ids)
    cutoffs = resolve_cutoffs(filter_arguments, queue_name)
    purges_everything = state == "all" and not ids and filters.is_empty
    missing_ids = set(ids or ())
    # With several queues the library appends to the backup, so it cannot make this check.
    if queues.is_pattern and backup and os.path.lexists(backup):
        raise InvalidInput(f"{backup} exists, and a backup never overwrites a file")

    def print_purged(name: str, result: Purged) -> None:
        fields = output.fields_of(
            result, omit_if_empty=("missing", "unblocked_keys", "deleted_batches")
        )
        text = (
            f"{name}: {result.purged:,} purged{describe_cutoffs(cutoffs)}, "
            f"{result.remaining:,} remaining"
        )
        if forget_ids:
            text += f", {format_count(result.ids_forgotten, 'id')} forgotten"
        output.result({"queue": name, **fields, **cutoffs}, text, dry_run)

    def confirm(name: str, count: int) -> bool:
        if queues.is_pattern and not count and not purges_everything:
            return True  # do not ask about each matching queue that has nothing to delete
        messages = f"{format_count(count, 'message')} ({state}{describe_cutoffs(cutoffs)})"
        return confirmation.ask(f"Delete {messages} from {name}", backup)

    def purge_in(queue: Queue) -> None:
        show = partial(print_purged, queue.name)
        with error_handling.show_partial_on_error(show), ProgressBar("purging") as bar:
            result = queue.purge(
                state,
                ids=ids,
                backup=backup,
                several=queues.is_pattern,
                forget_ids=forget_ids,
                dry_run=dry_run,
                confirm=None if yes else partial(confirm, queue.name),
                on_progress=bar.update,
                **filter_arguments,
            )
        show(result)
        hints.note_unblocked_keys(queue, result.unblocked_keys)
        for batch in result.deleted_batches:
            deleted = "would be deleted" if dry_run else "was deleted"
            output.note(f"the unfinished batch {batch} {deleted} too, without a completion")
        missing_ids.intersection_update(result.missing)
        if forget_ids and result.remaining and purges_everything:
            output.note("messages remain, so the ids of done messages were kept; run purge again")
        hints.note_php_lists_not_included(queue.name, state)

    queues.for_each(purge_in)
    if missing_ids and not queues.codes:
        kind = "message" if state == "all" else f"{state} message"
        raise NotFound(f"{queues} has no {kind} with id {', '.join(sorted(missing_ids))}")
    error_handling.exit_with_most_serious(queues.codes)
