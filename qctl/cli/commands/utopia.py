"""utopia reclaim, retry, ack, orphans"""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

import typer

from qctl.cli import error_handling, global_options, hints, options, output, stdin_ids
from qctl.cli.options import flag, offset
from qctl.cli.render import rescue
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput, NotFound, QctlError
from qctl.foreign.rescue_counts import Rescued
from qctl.ops.utopia.orphans import Deleted, Orphan
from qctl.text import counted

utopia = typer.Typer(
    help="""Rescue the stranded messages of stock utopia-php/queue and Appwrite workers.

    Example: qctl -n utopia-queue utopia reclaim --all --older-than 1h --front
    """
)

Pids = Annotated[
    list[str] | None,
    typer.Option("--id", metavar="PID...", help="These pids. - reads them from stdin."),
]

Front = Annotated[bool, flag("--front", "Ahead of the backlog, in their original order.")]


def _show(queue: str, verb: str, dry_run: bool, tally: Rescued) -> None:
    record = asdict(tally) | {"waiting": tally.waiting}
    record = {"queue": queue, verb: record.pop("requeued"), **record}
    del record["unknown_ids"]
    if verb != "reclaimed":
        del record["too_young"], record["run_again_seconds"], record["waiting"]
    output.result(record, rescue.counts(queue, tally.requeued, verb, tally), dry_run)
    rescue.note_missing(queue, tally)


@utopia.command()
def reclaim(
    older_than: Annotated[
        float, offset("Since qctl first saw the entry. 0s: the workers are stopped.")
    ],
    queues: options.Queues = None,
    every_queue: options.AllQueues = False,
    front: Front = False,
    limit: Annotated[int | None, options.number("Stop after this many a queue.")] = None,
    dry_run: options.DryRun = False,
) -> None:
    """Requeue what dead workers left in processing or in a reservation, oldest first.

    Example: qctl -n utopia-queue utopia reclaim v1-mails --older-than 1h --front
    """
    options.one_of(QUEUE=queues, all=every_queue)
    codes: list[int] = []
    names = queues or error_handling.despite_dead_shards(global_options.client().queues, codes)
    if not (names or codes):
        hints.if_absent(None)
    for name in dict.fromkeys(names):
        show = partial(_show, name, "reclaimed", dry_run)
        try:
            with error_handling.showing_partial(show), Bar("reclaiming") as bar:
                tally = global_options.queue(name).utopia.reclaim(
                    older_than, front=front, limit=limit, dry_run=dry_run, on_progress=bar.update
                )
        except QctlError as error:
            codes.append(error_handling.report(error, name))
            continue
        show(tally)
        if dry_run and tally.too_young:
            output.note("a dry run starts no clock: ages count from the first real run")
        if front and tally.remaining + tally.waiting and tally.requeued:
            output.note("let these be consumed first: another --front run goes ahead of them")
    error_handling.finish(codes)


@utopia.command()
def retry(
    queue: options.Queue,
    more: options.MoreValues = None,
    ids: Pids = None,
    everything: Annotated[bool, flag("--all", "The whole list.")] = False,
    state: Annotated[str, typer.Option(metavar="S", help="failed or dead.")] = "failed",
    front: Front = False,
    limit: options.Limit = None,
    dry_run: options.DryRun = False,
) -> None:
    """Requeue failed or dead messages, leaving no jobs key behind.

    Example: qctl -n utopia-queue utopia retry v1-mails --all
    """
    options.one_of(id=ids, all=everything)
    options.extend(ids, more)
    ids = stdin_ids.whole(queue, ids)
    show, state = partial(_show, queue, "retried", dry_run), state.removeprefix("utopia-")
    with error_handling.showing_partial(show), Bar("retrying") as bar:
        tally = global_options.queue(queue).utopia.retry(
            ids=ids,
            all=everything,
            state=state,
            front=front,
            limit=limit,
            dry_run=dry_run,
            on_progress=bar.update,
        )
    show(tally)
    if tally.unknown_ids:
        raise NotFound(f"not in the {state} list of {queue}: {', '.join(tally.unknown_ids)}")
    if ids and tally.skipped:
        output.note(f"left {tally.skipped:,} of the named messages in place")
        raise typer.Exit(error_handling.NEEDS_ATTENTION)


@utopia.command()
def ack(
    queue: options.Queue,
    pids: Annotated[
        list[str], typer.Argument(metavar="PID...", help="Entries of processing. - reads stdin.")
    ],
) -> None:
    """Complete in-flight entries as their worker would have.

    Example: qctl -n utopia-queue utopia ack v1-mails 6b2dcd334fda73.36720925
    """
    held, missing = global_options.queue(queue).utopia, 0
    for pid in stdin_ids.whole(queue, pids) or []:
        status = "acked" if held.ack(pid) else "missing"
        missing += status == "missing"
        output.result({"status": status, "queue": queue, "id": pid}, f"{status} {pid}")
    if missing:
        raise NotFound(f"{counted(missing, 'pid')} not in the processing list of {queue}")


@utopia.command()
def orphans(
    queue: options.Queue,
    more: options.MoreValues = None,
    requeue: Annotated[bool, flag("--requeue", "Requeue the chosen ones.")] = False,
    delete: Annotated[bool, flag("--delete", "Delete the chosen ones; needs --backup.")] = False,
    ids: Pids = None,
    everything: Annotated[bool, flag("--all", "Choose every orphan.")] = False,
    backup: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save them here first, for import.")
    ] = None,
    payloads: options.Payloads = False,
    dry_run: options.DryRun = False,
) -> None:
    """List the jobs keys that nothing refers to, and requeue or delete chosen ones.

    Example: qctl -n utopia-queue utopia orphans v1-mails --payloads

    Example: qctl -n utopia-queue utopia orphans v1-mails --requeue --id PID
    """
    options.extend(ids, more)
    if requeue or delete or everything:
        options.one_of(requeue=requeue, delete=delete)
        options.one_of(id=ids, all=everything)
    if delete != (backup is not None):
        raise InvalidInput("--delete and --backup FILE go together")
    held, ids = global_options.queue(queue).utopia, stdin_ids.whole(queue, ids)
    result: Rescued | Deleted
    show: Callable[[Any], None]
    if requeue:
        show = partial(_show, queue, "requeued", dry_run)
        with error_handling.showing_partial(show):
            result = held.requeue_orphans(ids=ids, all=everything, dry_run=dry_run)
    elif backup is not None:
        show = partial(_show_deleted, queue, dry_run)
        with error_handling.showing_partial(show):
            result = held.delete_orphans(backup, ids=ids, all=everything, dry_run=dry_run)
    else:
        _list_orphans(queue, held.orphans(ids=ids, payloads=payloads))
        return
    show(result)
    if result.unknown_ids:
        raise NotFound(f"not orphans of {queue}: {', '.join(result.unknown_ids)}")


def _show_deleted(queue: str, dry_run: bool, result: Deleted) -> None:
    record = {"queue": queue, "deleted": result.deleted}
    output.result(record, f"{queue}: {result.deleted:,} deleted", dry_run)


def _list_orphans(queue: str, found: Iterator[Orphan]) -> None:
    count = size = 0
    for orphan in found:
        message, count, size = orphan.message, count + 1, size + orphan.bytes
        record = {
            "queue": queue,
            "id": message.id,
            "bytes": orphan.bytes,
            "attempt": message.attempt,
            "published_at": message.published_at,
        }
        when = (
            f"published {message.published_at:%F %T} UTC" if message.published_at else "unreadable"
        )
        said = f"{message.id}  {orphan.bytes:>7,} bytes  {when}"
        if not message.encoding or message.payload is None:
            output.result(record, said)
        elif output.as_json:
            output.write(output.json_line_with_payload(record, message.encoding, message.payload))
        else:
            output.line(f"{said}  {output.payload_as_json(message.encoding, message.payload)}")
    if not output.as_json:
        output.line(f"{counted(count, 'orphan')}, {counted(size, 'byte')}")
