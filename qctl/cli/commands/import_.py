"""`qctl import`: restore messages from an export or a backup."""

import os
from functools import partial
from typing import Annotated

import typer

from qctl.cli import error_handling, exit_codes, global_options, input_files, options, output
from qctl.cli.parsing import ONCE
from qctl.cli.render.progress import ProgressBar
from qctl.errors import InvalidInput
from qctl.ops.import_ import Imported
from qctl.text import format_count


def import_(
    queue_name: options.QueueName,
    file: Annotated[
        str | None,
        options.file_path("The export or backup to read. Default: stdin.", "--file", "-f"),
        ONCE,
    ] = None,
    again: Annotated[
        bool,
        options.flag("--again", "Import the file even if it was imported into this queue before."),
    ] = False,
) -> None:
    """Restore messages from an export or a backup.

    Importing the same file a second time adds nothing, unless you give --again.

    The backup of a rescue goes back to the system that its jobs came from.

    Example: qctl import mail -f mail.jsonl -u redis+cluster://new-1:6379
    """
    if file is None and os.isatty(output.STDIN):
        raise InvalidInput("nothing to import: give --file, or pipe an export in")
    queue = global_options.queue(queue_name)
    show = partial(_print_imported, queue_name)
    with (
        error_handling.show_partial_on_error(show),
        input_files.open_input(file) as source,
        ProgressBar("importing", source) as bar,
    ):
        counts = queue.import_(source, again=again, on_progress=bar.update)
    show(counts)
    if counts.conflict:
        raise typer.Exit(exit_codes.CONFLICT)


def _print_imported(queue_name: str, counts: Imported) -> None:
    optional: tuple[str, ...] = (
        "live",
        "conflict",
        "conflict_ids",
        "behind",
        "outbox",
        "schedules",
        "batches",
    )
    optional += ("missing", "rescued_from")
    text = f"{queue_name}: {counts.imported:,} imported, {counts.already:,} already imported"
    if counts.rescued_from:
        text = f"{counts.rescued_from} {text}"
    else:
        text += f", {format_count(counts.ids, 'new id')}"
    if counts.schedules:
        text += f", {format_count(counts.schedules, 'schedule')}"
    if counts.batches:
        text += f", {format_count(counts.batches, 'batch', 'batches')}"
    output.result({"queue": queue_name, **output.fields_of(counts, optional)}, text)
    if counts.rescued_from and counts.imported:
        output.note("the imported jobs will run, even if they have already run since the backup")
    if counts.rescued_from and counts.already:
        output.note("an earlier import has handled some jobs. To check them again, add --again")
    if counts.missing:
        jobs = format_count(counts.missing, "job")
        output.note(f"left out {jobs} with no data in the backup")
    if counts.outbox:
        messages = format_count(counts.outbox, "message")
        command = global_options.suggest_command("drain", queue_name)
        output.note(f"the outbox has {messages} for other queues. To forward them, run: {command}")
    if counts.live:
        output.note(
            f"left out {format_count(counts.live, 'message')} that {queue_name} already has"
        )
    if counts.conflict:
        hint = (
            "Keep the file. Once the queue's messages with these ids have ended, import it again."
        )
        if counts.rescued_from not in (None, "qctl"):
            hint = "Keep the file. Once the jobs with these ids are deleted, import it again."
        output.error(
            f"left out {format_count(counts.conflict, 'message')}, because {queue_name} has the "
            f"same id with another payload: {', '.join(counts.conflict_ids)}",
            hint,
        )
    if counts.behind:
        output.note(
            f"also left out {format_count(counts.behind, 'later message')} with the same "
            "ordering key as a conflicting message"
        )
    if counts.unconfirmed:
        output.note(
            "the purge that wrote this backup was interrupted, so the last "
            f"{counts.unconfirmed:,} may also still be in their old queue"
        )
