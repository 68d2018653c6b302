"""`qctl reclaim`: requeue one chunk of expired claims."""

from typing import Annotated

from qctl.cli import global_options, hints, options, output, reclaiming
from qctl.models import RECLAIM_LIMIT, State


def reclaim(
    queue_name: options.QueueName,
    limit: Annotated[
        int, options.number("Reclaim at most this many claims, up to 1,000.")
    ] = RECLAIM_LIMIT,
    older_than: reclaiming.UnleasedOlderThan = None,
    owner: reclaiming.ClaimOwner = None,
    force: reclaiming.ForceFlag = False,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Requeue one chunk of messages whose lease has expired, oldest first.

    To requeue all of them, use qctl drain.

    Example: qctl reclaim mail --owner web-3 --force --dry-run
    """
    queue = global_options.queue(queue_name)
    result = queue.reclaim(
        limit=limit, older_than=older_than, owner=owner, force=force, dry_run=dry_run
    )
    reclaiming.print_reclaimed(queue_name, result, dry_run=dry_run, with_ids=True)
    hints.note_php_jobs_not_reclaimed(queue_name)
    if owner and not reclaiming.took_claims(result):
        if any(queue.messages(State.CLAIMED, owner=owner)):
            output.note(f"no lease of {owner} has expired; --force takes its claims anyway")
        else:
            command = global_options.suggest_command("inspect", queue_name, "--state claimed")
            output.note(f"{owner} holds no claim; to see the owners, run: {command}")
