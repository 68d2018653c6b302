"""export, import, purge"""

import os
from contextlib import suppress
from functools import partial
from typing import Annotated, BinaryIO, cast

import typer

from qctl.cli import asides, boundary, options, output, piped, settings, when
from qctl.cli.options import flag
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput, NotFound
from qctl.models import State
from qctl.ops.import_ import Imported
from qctl.ops.purge import Purged
from qctl.text import counted, printable

_STATE_HELP = f"{', '.join(State)} or all."


def export(
    queue: options.Queue,
    state: Annotated[str, typer.Option(metavar="S", help=_STATE_HELP)] = "all",
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """Write a queue to stdout as JSON Lines, with its ids and policy. Changes nothing.

    Example: qctl export mail > mail.jsonl
    """
    wanted, stdout = when.filters(reason, since, until), cast(BinaryIO, output)  # it has write
    with Bar("exporting") as bar:
        result = settings.queue(queue).export(stdout, state=state, on_progress=bar.update, **wanted)
    if os.isatty(2):
        output.note(
            f"exported {counted(result.messages, 'message')} and {counted(result.ids, 'id')}"
        )
    if result.moved:
        output.note(
            "the queue moved during the export, so a message that moved may be missing or in it "
            "twice. To move a live queue, use purge --backup."
        )
    if result.inconsistent:
        output.note(f"{result.inconsistent:,} broken entries were left out; drain repairs them")
    asides.php_lists(queue)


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
            {"queue": queue, **output.fields_of(tally, "live", "conflict", "conflict_ids")},
            f"{queue}: {tally.imported:,} imported, {tally.already:,} imported before, "
            f"{counted(tally.ids, 'new id')}",
        )
        if tally.live:
            output.note(f"left out {counted(tally.live, 'message')} that {queue} holds already")
        if tally.conflict:
            output.error(
                f"left out {counted(tally.conflict, 'message')} whose id {queue} holds with "
                f"another payload: {', '.join(tally.conflict_ids)}",
                "Keep the file: once those are gone, importing it again adds its own.",
            )
        if tally.unconfirmed:
            output.note(
                f"the purge was interrupted, so the last {tally.unconfirmed:,} may also still "
                "be in their old queue"
            )

    target = settings.queue(queue)
    with (
        boundary.showing_partial(show),
        options.open_input(file) as source,
        Bar("importing", source) as bar,
    ):
        tally = target.import_(source, again=again, on_progress=bar.update)
    show(tally)
    boundary.finish([boundary.CONFLICT] if tally.conflict else [])


def purge(
    queue: options.Queue,
    state: Annotated[str, typer.Option(metavar="S", help=_STATE_HELP)],
    more: options.MoreValues = None,
    ids: options.Ids = None,
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
    backup: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save them here first, for import.")
    ] = None,
    forget_ids: Annotated[bool, flag("--forget-ids", "Let their ids be published again.")] = False,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete messages, after asking, and with --backup only once they are on disk.

    Example: qctl purge mail --state failed --until 30d --backup old.jsonl
    """
    if not (dry_run or yes or os.isatty(0)):
        raise InvalidInput(
            "purge deletes messages, and there is no terminal to ask on", "Add --yes."
        )
    options.extend(ids, more)
    source, wanted = settings.queue(queue), when.filters(reason, since, until)
    ids, cutoffs = piped.whole(queue, ids), when.fix_cutoffs(wanted, source)

    def show(result: Purged) -> None:
        output.result(
            {"queue": queue, **output.fields_of(result, "missing"), **cutoffs},
            f"{queue}: {result.purged:,} purged{when.stated(cutoffs)}, "
            f"{result.remaining:,} remaining"
            + (f", {counted(result.ids_forgotten, 'id')} forgotten" if forget_ids else ""),
            dry_run,
        )

    with boundary.showing_partial(show), Bar("purging") as bar:
        result = source.purge(
            state,
            ids=ids,
            backup=backup,
            forget_ids=forget_ids,
            dry_run=dry_run,
            confirm=None if yes else partial(_confirm, queue, state + when.stated(cutoffs), backup),
            on_progress=bar.update,
            **wanted,
        )
    show(result)
    is_whole = state == "all" and not ids and all(each is None for each in wanted.values())
    if forget_ids and result.remaining and is_whole:
        output.note("messages remain, so the ids of done messages were kept; run it again")
    asides.php_lists(queue)
    if ids and not result.purged:
        raise NotFound(f"{queue} has no {state} message with id {', '.join(ids)}")
    if result.missing:
        output.note(f"{queue} has no {state} message with id {', '.join(result.missing)}")


def _confirm(queue: str, state: str, backup: str | None, count: int) -> bool:
    safety = f"with a backup in {backup}" if backup else "with no backup"
    question = f"Delete {counted(count, 'message')} ({state}) from {queue}, {safety}?"
    with suppress(typer.Abort):
        return typer.confirm(printable(question), err=True)
    return False
