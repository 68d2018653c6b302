"""`qctl retry`: requeue dead letters, or run delayed messages now."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, exit_codes, hints, options, output, stdin_ids
from qctl.cli.filters import FilterOptions, describe_cutoffs, resolve_cutoffs
from qctl.cli.parsing import ONCE, expand_option_groups
from qctl.cli.render.progress import ProgressBar
from qctl.cli.selected_queues import SelectedQueues
from qctl.errors import InvalidInput, NotFound
from qctl.models import State
from qctl.ops.retry import Retried
from qctl.text import format_count

_RETRYABLE_STATES = ("failed", "quarantined", "delayed")


@expand_option_groups
def retry(
    *,
    queue_name: options.QueueNameUnlessMatch = None,
    extra_values: options.ExtraValues = None,
    match: options.QueuePattern = None,
    ids: options.MessageIds = None,
    entries: Annotated[
        list[str] | None,
        typer.Option(
            "--entry",
            metavar="ENTRY...",
            help="Select dead letters by the entry field of inspect --json. Use - to read stdin.",
        ),
    ] = None,
    all_messages: Annotated[
        bool, options.flag("--all", "Select every message that passes the filters.")
    ] = False,
    state: Annotated[
        str, options.state(_RETRYABLE_STATES, "Retry messages in this state."), ONCE
    ] = "failed",
    filters: FilterOptions,
    limit: options.MessageLimit = None,
    force: Annotated[
        bool, options.flag("--force", "Also requeue entries that qctl cannot read.")
    ] = False,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Requeue dead letters (failed or quarantined messages), or run delayed messages now.

    Select the messages with --id, --entry, --all or --key. A dead letter's
    attempt count is reset.

    Example: qctl retry mail --all --reason 'SMTP timeout' --since 2h
    """
    if not (ids or entries or all_messages) and filters.key is None:
        raise InvalidInput(
            "give --key, or exactly one of --id, --entry and --all",
            ""
            if filters.is_empty
            else "To retry every message that the filters select, add --all.",
        )
    if ids or entries:
        options.require_exactly_one(id=ids, entry=entries, all=all_messages)
    if entries:
        entries = options.with_extra_values(entries, extra_values)
        if queue_name is None:
            raise InvalidInput("an entry belongs to one queue, so --entry needs that queue's name")
    else:
        ids = options.with_extra_values(ids, extra_values)
    queues = SelectedQueues(queue_name, match)
    filter_arguments = filters.parse()
    ids = stdin_ids.read_all(queue_name, ids)
    entries = stdin_ids.read_all(queue_name, entries, field="entry")
    cutoffs = resolve_cutoffs(filter_arguments, queue_name)
    not_found = set(ids or entries or ())

    def print_retried(name: str, result: Retried) -> None:
        output.result(
            {"queue": name, **asdict(result), **cutoffs},
            f"{name}: {result.retried:,} retried{describe_cutoffs(cutoffs)}, "
            f"{result.remaining:,} remaining",
            dry_run,
        )

    def retry_in(queue: Queue) -> None:
        show = partial(print_retried, queue.name)
        with error_handling.show_partial_on_error(show), ProgressBar("retrying") as bar:
            result = queue.retry(
                ids=ids,
                entries=entries,
                all=all_messages,
                state=state,
                limit=limit,
                force=force,
                dry_run=dry_run,
                on_progress=bar.update,
                **filter_arguments,
            )
        show(result)
        not_found.intersection_update(result.missing)
        if result.skipped:
            skipped = format_count(result.skipped, "unreadable entry", "unreadable entries")
            output.note(f"skipped {skipped}; --force requeues any that still have stored bytes")
            if ids or entries:
                queues.codes.append(exit_codes.NEEDS_ATTENTION)
        if all_messages and state == State.FAILED:
            hints.note_quarantined_not_retried(queue)
        if not result.retried and not queues.is_pattern:
            hints.note_php_lists_not_included(queue.name)
            if filters.key is not None:
                hints.note_key_blocked_in_other_state(queue, filters.key, state)

    queues.for_each(retry_in)
    if not_found and not queues.codes:
        hint = ""
        if state == State.FAILED:
            hint = "For messages in other states, add --state quarantined or --state delayed."
        raise NotFound(
            f"not among the {state} messages of {queues}: {', '.join(sorted(not_found))}", hint
        )
    error_handling.exit_with_most_serious(queues.codes)
