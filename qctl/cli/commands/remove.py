"""purge, delete"""

import os
from functools import partial
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import (
    confirmation,
    error_handling,
    global_options,
    hints,
    options,
    output,
    selection,
    time_options,
)
from qctl.cli.options import flag
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput, NotFound
from qctl.ops.delete import Deleted
from qctl.ops.purge import Purged
from qctl.text import counted


def purge(
    state: Annotated[str, typer.Option(metavar="S", help=options.ANY_STATE_OR_ALL)],
    queue: options.QueueOrMatch = None,
    more: options.MoreValues = None,
    match: options.Match = None,
    ids: options.Ids = None,
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
    where: options.Where = None,
    grep: options.Grep = None,
    key: options.Key = None,
    backup: options.Backup = None,
    forget_ids: Annotated[bool, flag("--forget-ids", "Let their ids be published again.")] = False,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Delete messages, after asking, and with --backup only once they are on disk.

    Example: qctl purge mail --state failed --until 30d --backup old.jsonl
    """
    confirmation.need("purge deletes messages", dry_run or yes)
    options.extend(ids, more)
    chosen = selection.Chosen(queue, match)
    wanted = selection.filters(reason, since, until, where, grep, key)
    ids, cutoffs = (
        selection.ids(queue, ids),
        time_options.fix_cutoffs(wanted, global_options.queue(queue or "-")),
    )
    is_whole = state == "all" and not ids and all(each is None for each in wanted.values())
    missing = set(ids or ())
    if chosen.is_many and backup and os.path.lexists(backup):
        raise InvalidInput(f"{backup} exists, and a backup never overwrites")

    def show(name: str, result: Purged) -> None:
        output.result(
            {"queue": name, **output.fields_of(result, "missing", "unblocked_keys"), **cutoffs},
            f"{name}: {result.purged:,} purged{time_options.stated(cutoffs)}, "
            f"{result.remaining:,} remaining"
            + (f", {counted(result.ids_forgotten, 'id')} forgotten" if forget_ids else ""),
            dry_run,
        )

    def confirm(name: str, count: int) -> bool:
        what = f"{counted(count, 'message')} ({state}{time_options.stated(cutoffs)}) from {name}"
        return (chosen.is_many and not count and not is_whole) or confirmation.ask(
            f"Delete {what}", backup
        )

    def purge_in(source: Queue) -> None:
        with error_handling.showing_partial(partial(show, source.name)), Bar("purging") as bar:
            result = source.purge(
                state,
                ids=ids,
                backup=backup,
                several=chosen.is_many,
                forget_ids=forget_ids,
                dry_run=dry_run,
                confirm=None if yes else partial(confirm, source.name),
                on_progress=bar.update,
                **wanted,
            )
        show(source.name, result)
        hints.if_unblocked(source, result.unblocked_keys)
        missing.intersection_update(result.missing)
        if forget_ids and result.remaining and is_whole:
            output.note("messages remain, so the ids of done messages were kept; run it again")
        hints.php_lists(source.name, state)

    chosen.each(purge_in)
    if missing and not chosen.codes:
        which = "message" if state == "all" else f"{state} message"
        raise NotFound(f"{chosen} has no {which} with id {', '.join(sorted(missing))}")
    error_handling.finish(chosen.codes)


def delete(
    queue: options.Queue,
    backup: options.Backup = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
) -> None:
    """Delete a queue with its messages, ids, policy and journal, after asking.

    Example: qctl delete old-mail --backup old-mail.jsonl
    """
    confirmation.need("delete deletes messages", dry_run or yes)
    source = global_options.queue(queue)
    workers = source.inspect().workers

    def show(result: Deleted) -> None:
        said = "deleted" if result.deleted else f"not deleted, {result.remaining:,} remaining"
        said = "would be deleted" if dry_run else said
        delivered = f", {result.moved:,} delivered from its outbox" if result.moved else ""
        output.result(
            {"queue": queue, **output.fields_of(result, "moved")},
            f"{queue}: {said}, {result.purged:,} purged{delivered}",
            dry_run,
        )

    def confirm(count: int) -> bool:
        served = f" and {counted(workers, 'worker')} on it" if workers else ""
        what = f"the queue {queue}, with {counted(count, 'message')}{served}"
        return confirmation.ask(f"Delete {what}", backup)

    with error_handling.showing_partial(show), Bar("purging") as bar:
        result = source.delete(
            backup=backup, dry_run=dry_run, confirm=None if yes else confirm, on_progress=bar.update
        )
    show(result)
    if not result.deleted:
        output.error(
            "messages came in meanwhile, which the backup does not have",
            "Keep that file. Stop the producers and the workers, and go on with another.",
        )
        raise typer.Exit(error_handling.NEEDS_ATTENTION)
    if workers and not dry_run:
        output.note(f"{counted(workers, 'worker is', 'workers are')} still waiting for {queue}")
