"""`qctl survey`: find the queues of every supported system, and their stuck jobs."""

from itertools import islice
from typing import Annotated

import typer

from qctl.cli import (
    completers,
    error_handling,
    exit_codes,
    global_options,
    options,
    output,
    row_limit,
    selected_queues,
)
from qctl.cli.parsing import ONCE
from qctl.cli.render.progress import ProgressBar
from qctl.errors import InvalidInput
from qctl.text import format_count


def survey(
    queue_names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[QUEUE]...",
            help="The names of the queues. Default: every queue on the server.",
            autocompletion=completers.surveyed_queue_names,
        ),
    ] = None,
    match: options.QueuePattern = None,
    system: Annotated[
        str | None, options.choice("NAME", options.SYSTEMS, "Only this queue system."), ONCE
    ] = None,
    older_than: options.StuckAfter = None,
    stuck: Annotated[bool, options.flag("--stuck", "List the stuck jobs.")] = False,
    failed: Annotated[bool, options.flag("--failed", "List the failed jobs.")] = False,
    limit: row_limit.RowLimit = None,
    payloads: options.PayloadsFlag = False,
) -> None:
    """Find the queues of qctl and of other queue systems, and their stuck jobs.

    A survey needs no configuration, and writes nothing to Redis.

    It judges the queues of Utopia, Celery, RQ, BullMQ, Redis Streams, Sidekiq,
    Laravel, Bull, Dramatiq and asynq. For arq, Huey and Resque, it only counts
    the backlog.

    Example: qctl survey -u redis://any-redis

    Example: qctl survey --stuck --older-than 10m
    """
    selected_queues.refuse_name_with_match(has_name=bool(queue_names), match=match)
    if stuck or failed:
        options.require_exactly_one(stuck=stuck, failed=failed)
        _list_jobs(
            queue_names or [],
            match=match,
            system=system,
            older_than=older_than,
            failed=failed,
            payloads=payloads,
            limit=limit,
        )
    elif payloads:
        raise InvalidInput("--payloads needs --stuck or --failed")
    elif limit is not None:
        raise InvalidInput("--limit needs --stuck or --failed")
    else:
        _count_jobs(queue_names or [], match=match, system=system, older_than=older_than)


def _count_jobs(
    queue_names: list[str], *, match: str | None, system: str | None, older_than: float | None
) -> None:
    from qctl.cli.render import survey as render_survey
    from qctl.foreign.scan import QueueSelection

    with ProgressBar("scanning") as bar:
        result = global_options.client().survey(
            *queue_names, match=match, system=system, older_than=older_than, on_progress=bar.update
        )
    render_survey.show(result.queues)
    codes = [error_handling.report(row.error, row.title) for row in result.queues if row.error]
    codes += map(error_handling.report, result.errors)
    found_names = {row.queue for row in result.queues}
    if not_found_note := QueueSelection(queue_names, match).describe_missing(
        found_names, result.keys
    ):
        output.note(not_found_note)
        if queue_names or match:
            codes.append(exit_codes.NOT_FOUND)
    for note in result.notes:
        output.note(note)
    if not output.as_json:
        output.note(f"looked for {', '.join(result.systems)} in {format_count(result.keys, 'key')}")
    error_handling.exit_with_most_serious(codes)


def _list_jobs(
    queue_names: list[str],
    *,
    match: str | None,
    system: str | None,
    older_than: float | None,
    failed: bool,
    payloads: bool,
    limit: int | None,
) -> None:
    from qctl.cli.render import survey as render_survey

    codes: list[int] = []
    with ProgressBar("scanning") as bar:
        jobs = global_options.client().stuck(
            *queue_names,
            match=match,
            system=system,
            older_than=older_than,
            failed=failed,
            payloads=payloads,
            on_problem=error_handling.problem_reporter(codes),
            on_note=output.note,
            on_progress=bar.update,
        )
        count = render_survey.show_jobs(islice(jobs, row_limit.effective_limit(limit)), payloads)
        row_limit.note_omitted_rows(jobs, limit)
    if not (count or codes or output.as_json):
        output.note(f"no {'failed' if failed else 'stuck'} job was found")
    error_handling.exit_with_most_serious(codes)
