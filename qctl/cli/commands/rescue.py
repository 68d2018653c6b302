"""`qctl rescue`: give the stuck jobs of any supported system back to that system's workers."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

from qctl.cli import (
    completers,
    confirmation,
    error_handling,
    exit_codes,
    global_options,
    options,
    output,
    stdin_ids,
)
from qctl.cli.parsing import ONCE
from qctl.cli.render import rescue as render_rescue
from qctl.cli.render.progress import ProgressBar
from qctl.errors import InvalidInput, NotFound
from qctl.ops.rescue import RescueResult


def rescue(
    system: Annotated[
        str,
        typer.Argument(
            metavar="SYSTEM",
            help=f"The queue system. One of: {', '.join(options.RESCUED_SYSTEMS)}.",
            autocompletion=completers.fixed(options.RESCUED_SYSTEMS),
        ),
    ],
    queue_name: Annotated[
        str,
        typer.Argument(
            metavar="QUEUE",
            help="The name of the queue, as qctl survey shows it.",
            autocompletion=completers.surveyed_queue_names,
        ),
    ],
    extra_values: options.ExtraValues = None,
    prefix: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The Redis key prefix. Needed only if the queue exists under several prefixes.",
        ),
        ONCE,
    ] = None,
    older_than: Annotated[
        float | None,
        options.duration_from_now(
            "Only jobs that have been in flight at least this long. Default: 1h for celery, "
            "streams and utopia, and any age for the other systems."
        ),
        ONCE,
    ] = None,
    ids: options.MessageIds = None,
    failed: Annotated[
        bool, options.flag("--failed", "Requeue the failed jobs instead of the stuck jobs.")
    ] = False,
    limit: Annotated[int | None, options.number("Stop after this many jobs.")] = None,
    backup: Annotated[
        str | None,
        options.file_path("Save the jobs to this new file first. qctl import can restore them."),
        ONCE,
    ] = None,
    every: Annotated[
        float | None,
        options.duration("Repeat at this interval until stopped, and print only what was done."),
    ] = None,
    dry_run: options.DryRunFlag = False,
    yes: options.YesFlag = False,
    group: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For streams: the consumer group, if the stream has several."
        ),
        ONCE,
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="CONSUMER", help="For streams: give idle entries to this consumer."),
        ONCE,
    ] = None,
    ack_gone: Annotated[
        bool,
        options.flag(
            "--ack-gone", "For streams: ack idle entries whose bodies were deleted or trimmed."
        ),
    ] = False,
    drop_consumers: Annotated[
        bool,
        options.flag(
            "--drop-consumers", "For streams: delete idle consumers that have no pending entries."
        ),
    ] = False,
) -> None:
    """Requeue the stuck jobs of any supported system, for that system's own workers.

    A rescue can make a job run twice, so qctl explains the risk and asks first.

    Sidekiq forgets a killed job within a minute, so for Sidekiq use --every.

    Example: qctl rescue celery celery --older-than 2h --dry-run

    Example: qctl rescue sidekiq default --every 5s --yes

    Example: qctl rescue streams orders --group billing --to worker-2
    """
    if every is not None and (failed or ids or backup or dry_run):
        raise InvalidInput("--every cannot be combined with --failed, --id, --backup or --dry-run")

    def require_consent() -> None:
        if not (dry_run or yes):
            confirmation.require_terminal("rescue can make a job run twice")

    # A refusal must not let Sidekiq's jobs expire, so a plain rescue checks only after its plan.
    # --every would wait for its queue first, and --backup would leave a file, so these check now.
    if every is not None or backup:
        require_consent()
    ids = stdin_ids.read_all(queue_name, options.with_extra_values(ids, extra_values))
    if to:
        verb = "handed"
    elif ack_gone:
        verb = "acked"
    elif drop_consumers:
        verb = "deleted"
    else:
        verb = "requeued"
    show = partial(render_rescue.show, verb, dry_run)

    def confirm(plan: RescueResult) -> bool:
        require_consent()
        output.note(plan.risk)
        question = render_rescue.confirmation_question(plan, verb, failed, to, every)
        is_confirmed = yes or confirmation.ask(question, backup)
        if is_confirmed and every is not None:
            output.note(f"watching {plan.title}")
        return is_confirmed

    client = global_options.client()
    shared: dict[str, Any] = {
        "prefix": prefix,
        "group": group,
        "older_than": older_than,
        "limit": limit,
        "to": to,
        "ack_gone": ack_gone,
        "drop_consumers": drop_consumers,
        "confirm": confirm,
    }
    if every is not None:
        rounds = client.rescue_every(
            system, queue_name, every, on_problem=error_handling.report, **shared
        )
        show_round = partial(render_rescue.show_round, verb)
        with suppress(KeyboardInterrupt), error_handling.show_partial_on_error(show_round):
            for result in rounds:
                show_round(result)
        return

    with error_handling.show_partial_on_error(show), ProgressBar("rescuing") as bar:
        result = client.rescue(
            system,
            queue_name,
            ids=ids,
            failed=failed,
            backup=backup,
            dry_run=dry_run,
            on_progress=bar.update,
            **shared,
        )
    require_consent()  # so that a script without --yes fails before there is a stuck job
    if dry_run and result.ids:
        output.note(result.risk)
    show(result)
    if result.too_young and not result.ids:
        output.note("to rescue younger jobs, lower --older-than; 0s takes any age")
        output.note(result.risk)
    if result.unknown_ids:
        state = "failed" if failed else "held"
        raise NotFound(
            f"{result.title} has no {state} job with id {', '.join(result.unknown_ids)}",
            "" if failed else "For a job that has failed, add --failed.",
        )
    left_in_place = result.waiting + result.scheduled + result.skipped
    if ids and left_in_place:
        output.note(f"left {left_in_place:,} of the named jobs in place")
        raise typer.Exit(exit_codes.NEEDS_ATTENTION)
