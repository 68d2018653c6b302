"""`qctl move`: move messages to another queue."""

from datetime import datetime
from functools import partial
from typing import Annotated

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, hints, options, output, stdin_ids
from qctl.cli.filters import FilterOptions, describe_cutoffs, resolve_cutoffs
from qctl.cli.parsing import ONCE, expand_option_groups
from qctl.cli.render.progress import ProgressBar
from qctl.cli.selected_queues import SelectedQueues
from qctl.errors import Conflict, NotFound
from qctl.ops.move import Moved
from qctl.text import format_count

_MOVABLE_STATES = ("pending", "delayed", "failed", "quarantined", "all")


@expand_option_groups
def move(
    *,
    to: Annotated[str, options.other_queue("The queue to move the messages to."), ONCE],
    queue_name: options.QueueNameUnlessMatch = None,
    extra_values: options.ExtraValues = None,
    match: options.QueuePattern = None,
    ids: options.MessageIds = None,
    state: Annotated[
        str | None, options.state(_MOVABLE_STATES, "Move messages in this state."), ONCE
    ] = None,
    filters: FilterOptions,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Move messages to another queue, each exactly once.

    Each message keeps its state. Claimed messages are not moved.

    Example: qctl move mail --to mail-slow --state pending --where customer.id=42
    """
    queues = SelectedQueues(queue_name, match)
    filter_arguments = filters.parse()
    ids = stdin_ids.read_all(queue_name, options.with_extra_values(ids, extra_values))
    cutoffs = resolve_cutoffs(filter_arguments, queue_name or to)
    missing_ids = set(ids or ())
    target_existed = global_options.client().inspect(to)[0].exists

    def move_from(source: Queue) -> None:
        if queues.is_pattern and source.name == to:
            return
        show = partial(_print_moved, source.name, to, cutoffs=cutoffs, dry_run=dry_run)
        with error_handling.show_partial_on_error(show), ProgressBar("moving") as bar:
            result = source.move(
                to,
                state=state,
                ids=ids,
                dry_run=dry_run,
                on_progress=bar.update,
                **filter_arguments,
            )
        show(result)
        hints.note_unblocked_keys(source, result.unblocked_keys)
        missing_ids.intersection_update(result.missing)
        _report_unmoved(queues, source.name, to, result, selected_by_id=bool(ids))

    queues.for_each(move_from)
    if not target_existed:
        output.note(f"no queue named {to} existed when the move began")
    if missing_ids and not queues.codes:
        raise NotFound(f"{queues} has no matching message with id {', '.join(sorted(missing_ids))}")
    error_handling.exit_with_most_serious(queues.codes)


def _print_moved(
    source: str, target: str, result: Moved, *, cutoffs: dict[str, datetime], dry_run: bool
) -> None:
    fields = output.fields_of(
        result, omit_if_empty=("missing", "conflict", "conflict_ids", "behind", "unblocked_keys")
    )
    output.result(
        {"queue": source, "to": target, **fields, **cutoffs},
        f"{source}: {result.moved:,} moved to {target}{describe_cutoffs(cutoffs)}, "
        f"{result.remaining:,} remaining",
        dry_run,
    )


def _report_unmoved(
    queues: SelectedQueues, source: str, target: str, result: Moved, *, selected_by_id: bool
) -> None:
    """Explain why some of the selected messages had to stay in the source queue."""
    if result.conflict:
        cause = f"{target} has other messages with these ids: {', '.join(result.conflict_ids)}"
        hint = (
            f"{source} keeps {format_count(result.conflict, 'message')}. "
            f"Move again once the messages in {target} have ended."
        )
        queues.report(Conflict(cause, hint))
    if result.behind:
        cause = (
            f"{source} keeps {format_count(result.behind, 'message')} behind earlier messages "
            "with the same ordering key"
        )
        hint = (
            "Select the earlier messages too, for example with --key and --state all. "
            "If they are running, pause the queue first."
        )
        queues.report(Conflict(cause, hint))
    if result.claimed:
        error = Conflict(
            f"{source} keeps {format_count(result.claimed, 'message')} that may be running",
            "A claimed message is not moved. Move it once its claim has ended.",
        )
        if selected_by_id:
            queues.report(error)
        else:
            output.note(str(error))
