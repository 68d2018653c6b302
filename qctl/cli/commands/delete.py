"""`qctl delete`: delete a whole queue."""

from functools import partial

import typer

from qctl.cli import confirmation, error_handling, exit_codes, global_options, options, output
from qctl.cli.render.progress import ProgressBar
from qctl.ops.delete import DeletedQueue
from qctl.text import format_count


def delete(
    queue_name: options.QueueName,
    backup: options.BackupFile = None,
    dry_run: options.DryRunFlag = False,
    yes: options.YesFlag = False,
) -> None:
    """Delete a queue with its messages, ids, policy and journal, after asking for confirmation.

    Example: qctl delete old-mail --backup old-mail.jsonl
    """
    if not (dry_run or yes):
        confirmation.require_terminal("this command deletes messages")
    queue = global_options.queue(queue_name)
    worker_count = queue.inspect().workers

    def confirm(message_count: int) -> bool:
        action = f"Delete the queue {queue_name}, with {format_count(message_count, 'message')}"
        if worker_count:
            action += f" and {format_count(worker_count, 'worker')} on it"
        return confirmation.ask(action, backup)

    show = partial(_print_deleted, queue_name, dry_run=dry_run)
    with error_handling.show_partial_on_error(show), ProgressBar("purging") as bar:
        result = queue.delete(
            backup=backup, dry_run=dry_run, confirm=None if yes else confirm, on_progress=bar.update
        )
    show(result)
    if not result.deleted:
        output.error(
            "new messages arrived during the delete, and they are not in the backup",
            "Keep the backup file. Stop the producers and the workers, and run delete again "
            "with another backup file.",
        )
        raise typer.Exit(exit_codes.NEEDS_ATTENTION)
    if worker_count and not dry_run:
        workers_are = format_count(worker_count, "worker is", "workers are")
        output.note(f"{workers_are} still waiting for {queue_name}")


def _print_deleted(queue_name: str, result: DeletedQueue, *, dry_run: bool) -> None:
    if dry_run:
        outcome = "would be deleted"
    elif result.deleted:
        outcome = "deleted"
    else:
        outcome = f"not deleted, {result.remaining:,} remaining"
    text = f"{queue_name}: {outcome}, {result.purged:,} purged"
    if result.moved:
        text += f", {result.moved:,} forwarded from its outbox"
    fields = output.fields_of(result, omit_if_empty=["moved"])
    output.result({"queue": queue_name, **fields}, text, dry_run)
