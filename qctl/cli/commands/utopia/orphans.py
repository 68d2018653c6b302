"""`qctl utopia orphans`: list, requeue or delete stored messages that no list refers to."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

from qctl.cli import error_handling, global_options, options, output, stdin_ids, utopia_requeue
from qctl.errors import InvalidInput, NotFound
from qctl.foreign.rescue_counts import RescueCounts
from qctl.format import json_lines
from qctl.ops.utopia.orphans import DeletedOrphans, Orphan
from qctl.text import format_count


def orphans(
    queue_name: options.QueueName,
    extra_values: options.ExtraValues = None,
    requeue: Annotated[bool, options.flag("--requeue", "Requeue the selected orphans.")] = False,
    delete: Annotated[
        bool, options.flag("--delete", "Delete the selected orphans. Needs --backup.")
    ] = False,
    ids: utopia_requeue.Pids = None,
    all_orphans: Annotated[bool, options.flag("--all", "Select every orphan.")] = False,
    backup: options.BackupFile = None,
    payloads: options.PayloadsFlag = False,
    dry_run: options.DryRunFlag = False,
) -> None:
    """List, requeue or delete orphans: stored messages that are in none of Utopia's lists.

    An orphan is either a leftover copy from Utopia's own retry, or a message
    that was dropped. Redis does not record which, so you have to decide.

    Example: qctl -n utopia-queue utopia orphans v1-mails --payloads

    Example: qctl -n utopia-queue utopia orphans v1-mails --requeue --id PID
    """
    ids = options.with_extra_values(ids, extra_values)
    if requeue or delete or all_orphans:
        options.require_exactly_one(requeue=requeue, delete=delete)
        options.require_exactly_one(id=ids, all=all_orphans)
    if delete != (backup is not None):
        raise InvalidInput("--delete and --backup FILE go together")
    utopia = global_options.queue(queue_name).utopia
    ids = stdin_ids.read_all(queue_name, ids)
    result: RescueCounts | DeletedOrphans
    show: Callable[[Any], None]
    if requeue:
        show = partial(utopia_requeue.print_requeued, queue_name, verb="requeued", dry_run=dry_run)
        with error_handling.show_partial_on_error(show):
            result = utopia.requeue_orphans(ids=ids, all=all_orphans, dry_run=dry_run)
    elif backup is not None:  # which means --delete
        show = partial(_print_deleted, queue_name, dry_run=dry_run)
        with error_handling.show_partial_on_error(show):
            result = utopia.delete_orphans(backup, ids=ids, all=all_orphans, dry_run=dry_run)
    else:
        _list_orphans(queue_name, utopia.orphans(ids=ids, payloads=payloads))
        return
    show(result)
    if result.unknown_ids:
        raise NotFound(f"not orphans of {queue_name}: {', '.join(result.unknown_ids)}")


def _print_deleted(queue_name: str, result: DeletedOrphans, *, dry_run: bool) -> None:
    record = {"queue": queue_name, "deleted": result.deleted}
    output.result(record, f"{queue_name}: {result.deleted:,} deleted", dry_run)


def _list_orphans(queue_name: str, found: Iterator[Orphan]) -> None:
    count = 0
    total_bytes = 0
    for orphan in found:
        _print_orphan(queue_name, orphan)
        count += 1
        total_bytes += orphan.bytes
    if not output.as_json:
        output.line(f"{format_count(count, 'orphan')}, {format_count(total_bytes, 'byte')}")


def _print_orphan(queue_name: str, orphan: Orphan) -> None:
    message = orphan.message
    record = {
        "queue": queue_name,
        "id": message.id,
        "bytes": orphan.bytes,
        "attempt": message.attempt,
        "published_at": message.published_at,
    }
    when = f"published {message.published_at:%F %T} UTC" if message.published_at else "unreadable"
    text = f"{message.id}  {orphan.bytes:>7,} bytes  {when}"
    if not message.encoding or message.payload is None:
        output.result(record, text)
    elif output.as_json:
        output.write(json_lines.json_line_with_payload(record, message.encoding, message.payload))
    else:
        output.line(f"{text}  {json_lines.payload_as_json(message.encoding, message.payload)}")
