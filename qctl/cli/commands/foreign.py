"""survey, rescue"""

from functools import partial
from itertools import islice
from typing import Annotated, Any

import typer

from qctl.cli import (
    confirmation,
    error_handling,
    global_options,
    options,
    output,
    row_limit,
    selection,
    stdin_ids,
)
from qctl.cli.options import flag, offset
from qctl.cli.render import rescue as rescues
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput, NotFound
from qctl.ops.rescue import Rescue


def survey(
    queues: options.Queues = None,
    match: options.Match = None,
    system: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Only this system: {options.SYSTEMS}")
    ] = None,
    older_than: options.StuckAfter = None,
    stuck: Annotated[bool, flag("--stuck", "List the stuck jobs.")] = False,
    failed: Annotated[bool, flag("--failed", "List the failed jobs.")] = False,
    limit: row_limit.Option = None,
    payloads: options.Payloads = False,
) -> None:
    """Find the queues of qctl, Utopia, Celery, RQ, BullMQ and Streams, and what is stuck in them.

    It needs no configuration, and writes nothing.

    Example: qctl survey -u redis://any-redis

    Example: qctl survey --stuck --older-than 10m
    """
    selection.at_most_one(queues, match)
    wanted: dict[str, Any] = {"match": match, "system": system, "older_than": older_than}
    if stuck or failed:
        options.one_of(stuck=stuck, failed=failed)
        _list(queues or [], wanted | {"failed": failed, "payloads": payloads}, limit)
    elif payloads or limit is not None:
        raise InvalidInput(f"--{'payloads' if payloads else 'limit'} needs --stuck or --failed")
    else:
        _count(queues or [], wanted)


def _count(queues: list[str], wanted: dict[str, Any]) -> None:
    from qctl.cli.render import survey as surveys
    from qctl.foreign.scan import Wanted

    with Bar("scanning") as bar:
        found = global_options.client().survey(*queues, on_progress=bar.update, **wanted)
    surveys.show(found.queues)
    codes = [error_handling.report(row.error, row.title) for row in found.queues if row.error]
    codes += map(error_handling.report, found.errors)
    asked = Wanted(queues, wanted["match"])
    if said := asked.absence({row.queue for row in found.queues}, found.keys):
        output.note(said)
        codes += [error_handling.NOTHING] if queues or asked.match else []
    for note in found.notes:
        output.note(note)
    error_handling.finish(codes)


def _list(queues: list[str], wanted: dict[str, Any], limit: int | None) -> None:
    from qctl.cli.render import survey as surveys

    codes: list[int] = []
    with Bar("scanning") as bar:
        report = selection.reporter(codes)
        found = global_options.client().stuck(
            *queues, on_problem=report, on_note=output.note, on_progress=bar.update, **wanted
        )
        count = surveys.show_jobs(islice(found, row_limit.in_effect(limit)), wanted["payloads"])
        row_limit.note_the_rest(found, limit)
    if not (count or codes or output.as_json):
        output.note(f"no {'failed' if wanted['failed'] else 'stuck'} job was found")
    error_handling.finish(codes)


def rescue(
    system: Annotated[str, typer.Argument(metavar="SYSTEM", help=f"One of: {options.SYSTEMS}")],
    queue: Annotated[str, typer.Argument(metavar="QUEUE", help="Its name, as survey gives it.")],
    more: options.MoreValues = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Of its keys, if several have that queue.")
    ] = None,
    older_than: Annotated[
        float | None, offset("Only those held this long. Default: 1h where only age tells.")
    ] = None,
    ids: options.Ids = None,
    failed: Annotated[bool, flag("--failed", "Requeue the failed jobs instead.")] = False,
    limit: options.Limit = None,
    backup: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save them here first, as they are stored.")
    ] = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Streams: the group, if there are several.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="CONSUMER", help="Streams: hand entries to this one.")
    ] = None,
    ack_gone: Annotated[
        bool, flag("--ack-gone", "Streams: ack those whose bodies are gone.")
    ] = False,
    drop_consumers: Annotated[
        bool, flag("--drop-consumers", "Streams: delete consumers that hold nothing.")
    ] = False,
) -> None:
    """Give a queue's stuck jobs back to its own system's workers, after stating the risk.

    Example: qctl rescue celery celery --older-than 2h --dry-run

    Example: qctl rescue streams orders --group billing --to worker-2
    """
    confirmation.need("rescue can make a job run twice", dry_run or yes)
    options.extend(ids, more)
    ids = stdin_ids.whole(queue, ids)
    verb = "handed" if to else "acked" if ack_gone else "deleted" if drop_consumers else "requeued"
    show = partial(rescues.show, verb, dry_run)

    def confirm(plan: Rescue) -> bool:
        output.note(plan.risk)
        return yes or confirmation.ask(rescues.question(plan, verb, failed, to), backup)

    with error_handling.showing_partial(show), Bar("rescuing") as bar:
        result = global_options.client().rescue(
            system,
            queue,
            prefix=prefix,
            group=group,
            older_than=older_than,
            ids=ids,
            failed=failed,
            limit=limit,
            to=to,
            ack_gone=ack_gone,
            drop_consumers=drop_consumers,
            backup=backup,
            dry_run=dry_run,
            confirm=confirm,
            on_progress=bar.update,
        )
    if dry_run and result.ids:
        output.note(result.risk)
    show(result)
    if result.too_young and not result.ids:
        output.note(f"--older-than sets the age, and 0s takes them now. {result.risk}")
    if result.unknown_ids:
        state = "failed" if failed else "held"
        raise NotFound(f"{result.title} has no {state} job with id {', '.join(result.unknown_ids)}")
    if ids and (left := result.waiting + result.scheduled + result.skipped):
        output.note(f"left {left:,} of the named jobs in place")
        raise typer.Exit(error_handling.NEEDS_ATTENTION)
