"""export, import"""

import os
from typing import Annotated, Any, BinaryIO, cast

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, hints, options, output, selection
from qctl.cli.options import flag
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput
from qctl.models import UTOPIA_STATES
from qctl.ops.import_ import Imported
from qctl.text import counted


def export(
    queue: options.QueueOrMatch = None,
    match: options.Match = None,
    state: Annotated[str, typer.Option(metavar="S", help=options.ANY_STATE_OR_ALL)] = "all",
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
    where: options.Where = None,
    grep: options.Grep = None,
    key: options.Key = None,
) -> None:
    """Write a queue to stdout as JSON Lines, with its ids and policy. Changes nothing.

    Example: qctl export mail > mail.jsonl
    """
    chosen = selection.Chosen(queue, match)
    wanted = selection.filters(reason, since, until, where, grep, key)
    arguments = wanted | {"state": state, "several": chosen.is_many}
    chosen.each(lambda queue: chosen.codes.append(_export(arguments, queue)))
    error_handling.finish(chosen.codes)


def _export(arguments: dict[str, Any], queue: Queue) -> int:
    """Returns the exit code."""
    with Bar("exporting") as bar:
        stdout = cast(BinaryIO, output)  # it has write
        result = queue.export(stdout, on_progress=bar.update, **arguments)
    about = f"{queue.name}: " * arguments["several"]
    if os.isatty(2):
        counts = f"{counted(result.messages, 'message')} and {counted(result.ids, 'id')}"
        in_outbox = f", and {result.outbox:,} in the outbox" if result.outbox else ""
        output.note(f"{about}exported {counts}{in_outbox}")
    if result.moved:
        output.note(
            f"{about}the queue moved during the export, and it has messages that qctl has not "
            "indexed or that other clients take. So a message may be missing. Stop those clients "
            "first, or use purge --backup."
        )
    if result.inconsistent:
        is_of_php = arguments["state"] in UTOPIA_STATES
        why = "their jobs keys are gone" if is_of_php else "drain repairs them"
        output.note(f"{about}{result.inconsistent:,} broken entries were left out; {why}")
    if result.moving:
        output.note(
            f"{about}{result.moving:,} on their way to another queue were left out; see drain"
        )
    hints.php_lists(queue.name, arguments["state"])
    may_lack_messages = result.moved or result.inconsistent or result.moving
    return error_handling.NEEDS_ATTENTION if may_lack_messages else 0


def import_(
    queue: options.Queue,
    file: Annotated[
        str | None, typer.Option("--file", "-f", metavar="FILE", help="Default: stdin.")
    ] = None,
    again: Annotated[bool, flag("--again", "Import a file that was imported here before.")] = False,
) -> None:
    """Restore an export or a backup. Importing one twice adds nothing.

    Example: qctl import mail -f mail.jsonl -u redis+cluster://new-1:6379
    """
    if file is None and os.isatty(0):
        raise InvalidInput("nothing to import: give --file, or pipe an export in")

    def show(tally: Imported) -> None:
        output.result(
            {
                "queue": queue,
                **output.fields_of(tally, "live", "conflict", "conflict_ids", "behind", "outbox"),
            },
            f"{queue}: {tally.imported:,} imported, {tally.already:,} imported before, "
            f"{counted(tally.ids, 'new id')}",
        )
        if tally.outbox:
            waiting, drain = (
                counted(tally.outbox, "message"),
                global_options.command("drain", queue),
            )
            output.note(f"the outbox has {waiting} for other queues. To deliver: {drain}")
        if tally.live:
            output.note(f"left out {counted(tally.live, 'message')} that {queue} holds already")
        if tally.conflict:
            output.error(
                f"left out {counted(tally.conflict, 'message')} whose id {queue} holds with "
                f"another payload: {', '.join(tally.conflict_ids)}",
                "Keep the file: once those are gone, importing it again adds its own.",
            )
        if tally.behind:
            output.note(f"also left out {tally.behind:,} that come after those in their keys")
        if tally.unconfirmed:
            output.note(
                f"the purge was interrupted, so the last {tally.unconfirmed:,} may also still "
                "be in their old queue"
            )

    target = global_options.queue(queue)
    with (
        error_handling.showing_partial(show),
        options.open_input(file) as source,
        Bar("importing", source) as bar,
    ):
        tally = target.import_(source, again=again, on_progress=bar.update)
    show(tally)
    error_handling.finish([error_handling.CONFLICT] if tally.conflict else [])
