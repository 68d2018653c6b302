"""export, import, purge"""

import os
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

from qctl.cli import absence, options, output, php, settings
from qctl.cli.options import flag
from qctl.cli.render.progress import Bar
from qctl.errors import InvalidInput, NotFound
from qctl.format import archive
from qctl.input.lines import LineReader
from qctl.models import State
from qctl.ops import export as exporting
from qctl.ops import import_ as importing
from qctl.ops import listing
from qctl.ops import purge as purging
from qctl.text import counted, printable

_STATE_HELP = f"{', '.join(State)} or all."


def _state(name: str) -> State | None:
    return None if name == "all" else listing.state_of(name)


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
    chosen, wanted = _state(state), options.filter_of(reason, since, until)
    store = absence.require(settings.store(queue))
    with Bar("exporting") as bar:
        result = exporting.export(store, output.write, chosen, wanted, bar.update)
    if os.isatty(2):
        output.note(
            f"exported {counted(result.messages, 'message')} and {counted(result.ids, 'id')}"
        )
    if result.moved:
        output.note(
            "the queue moved during the export, so a message may be missing or in it twice. "
            "To move a live queue, use purge --backup."
        )
    if result.inconsistent:
        output.note(f"{result.inconsistent:,} broken entries were left out; drain repairs them")
    php.mention_lists(store)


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
    importer = importing.Importer(settings.store(queue), again)
    tally = importer.tally
    with options.open_input(file) as source:
        reader = LineReader(source.fileno(), archive.LONGEST_LINE)
        try:
            with Bar("importing", options.size_of(source)) as bar:
                importer.run(reader, lambda: bar.update(reader.bytes_read, count=tally.imported))
        finally:
            output.result(
                {"queue": queue, **asdict(tally)},
                f"{queue}: {tally.imported:,} imported, {tally.already:,} imported before, "
                f"{counted(tally.ids, 'new id')}",
            )
            if tally.unconfirmed:
                output.note(
                    f"the purge was interrupted, so the last {tally.unconfirmed:,} may also still "
                    "be in their old queue"
                )


def purge(
    queue: options.Queue,
    state: Annotated[str, typer.Option(metavar="S", help=_STATE_HELP)],
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Only this id.")
    ] = None,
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
    chosen, wanted = _state(state), options.filter_of(reason, since, until, ids)
    plan = purging.Purge(absence.require(settings.store(queue)), chosen, wanted, forget_ids)

    def show(result: purging.Purged) -> None:
        output.result(
            {"queue": queue, **asdict(result)},
            f"{queue}: {result.purged:,} purged, {result.remaining:,} remaining"
            + (f", {counted(result.ids_forgotten, 'id')} forgotten" if forget_ids else ""),
            dry_run,
        )

    if dry_run:
        result = plan.preview()
        show(result)
    else:
        if not yes:
            _confirm(queue, state, plan.preview().purged, backup)
        try:
            with Bar("purging") as bar:
                plan.run(backup, bar.update)
        finally:
            result = plan.result
            show(result)
    if forget_ids and result.remaining and plan.is_whole:
        output.note("messages remain, so the ids of done messages were kept; run it again")
    php.mention_lists(settings.store(queue))
    if ids and not result.purged:
        raise NotFound(f"{queue} has no {state} message with id {', '.join(ids)}")


def _confirm(queue: str, state: str, count: int, backup: str | None) -> None:
    safety = f"with a backup in {backup}" if backup else "with no backup"
    question = f"Delete {counted(count, 'message')} ({state}) from {queue}, {safety}?"
    with suppress(typer.Abort):
        if typer.confirm(printable(question), err=True):
            return
    raise InvalidInput("not confirmed, so nothing was deleted")
