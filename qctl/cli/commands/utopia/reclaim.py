"""`qctl utopia reclaim`: requeue the in-flight messages of dead PHP workers."""

from functools import partial
from typing import Annotated

from qctl.cli import error_handling, global_options, hints, options, output, utopia_requeue
from qctl.cli.parsing import ONCE
from qctl.cli.render.progress import ProgressBar
from qctl.errors import QctlError


def reclaim(
    older_than: Annotated[
        float,
        options.duration_from_now(
            "Only messages that have been in flight this long. The time starts when a run of this "
            "command first sees a message. Use 0s if the workers are stopped."
        ),
        ONCE,
    ],
    queue_names: options.QueueNames = None,
    all_queues: options.AllQueuesFlag = False,
    front: utopia_requeue.FrontFlag = False,
    limit: Annotated[
        int | None, options.number("Stop after this many messages in each queue.")
    ] = None,
    dry_run: options.DryRunFlag = False,
) -> None:
    """Requeue the messages that dead PHP workers had taken, oldest first.

    These messages are in Utopia's processing list, or in a worker's reservation.

    Example: qctl -n utopia-queue utopia reclaim v1-mails --older-than 1h --front
    """
    options.require_exactly_one(QUEUE=queue_names, all=all_queues)
    codes: list[int] = []
    if not queue_names:
        queue_names = error_handling.tolerate_dead_shards(global_options.client().queues, codes)
    if not queue_names and not codes:
        hints.note_missing_queue(None)
    for name in dict.fromkeys(queue_names):
        show = partial(utopia_requeue.print_requeued, name, verb="reclaimed", dry_run=dry_run)
        try:
            with error_handling.show_partial_on_error(show), ProgressBar("reclaiming") as bar:
                counts = global_options.queue(name).utopia.reclaim(
                    older_than, front=front, limit=limit, dry_run=dry_run, on_progress=bar.update
                )
        except QctlError as error:
            codes.append(error_handling.report(error, name))
            continue
        show(counts)
        if dry_run and counts.too_young:
            output.note("a dry run records nothing, so ages count from the first real run")
        if front and counts.requeued and (counts.remaining or counts.waiting):
            output.note(
                "let the workers consume these messages before you run this again: "
                "another run with --front would put newer messages ahead of them"
            )
    error_handling.exit_with_most_serious(codes)
