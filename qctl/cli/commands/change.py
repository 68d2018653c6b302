"""cancel, edit, move"""

from functools import partial
from typing import Annotated

import typer

from qctl.blocking import Queue
from qctl.cli import (
    error_handling,
    global_options,
    hints,
    options,
    output,
    selection,
    stdin_ids,
    time_options,
)
from qctl.cli.editor import Editor
from qctl.cli.options import flag
from qctl.cli.render.progress import Bar
from qctl.errors import Conflict, InvalidInput, NotFound
from qctl.ops.move import Moved
from qctl.text import counted


def cancel(
    queue: options.Queue,
    more: options.MoreValues = None,
    ids: options.Ids = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept in the journal.")] = "",
) -> None:
    """End messages in any state, and stop their jobs. They are not retried, and raise no alarm.

    Example: qctl cancel mail --id welcome-42
    """
    if not ids:
        raise InvalidInput("give the messages to cancel with --id")
    options.extend(ids, more)
    chosen = list(dict.fromkeys(stdin_ids.whole(queue, ids) or []))
    show = partial(output.statuses, queue, chosen)
    with error_handling.showing_partial(show), Bar("cancelling") as bar:
        statuses = global_options.queue(queue).cancel(
            *chosen, reason=reason, on_progress=bar.update
        )
    show(statuses)


def edit(
    queue: options.Queue,
    id: Annotated[str, typer.Option("--id", metavar="ID", help="The message's id; - is stdin.")],
    text: Annotated[
        str | None, typer.Argument(metavar="[PAYLOAD]", help="Default: open $EDITOR. - is stdin.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", "-f", metavar="FILE", help="Read the payload here.")
    ] = None,
    raw: Annotated[bool, flag("--raw", "Take the bytes as they are, even if not JSON.")] = False,
    encoding: options.Encoding = None,
) -> None:
    """Replace the payload of a message that is not claimed. It keeps its place and its attempts.

    Example: qctl edit mail --id welcome-42 '{"to":"ada@example.org"}'
    """
    if None not in (text, file):
        raise InvalidInput("give the payload as an argument or with --file, not both")
    if encoding is not None and file is None and text != "-":
        raise InvalidInput("--encoding is for a file or stdin")
    if id == "-" and {text, file} <= {None, "-"}:
        raise InvalidInput("--id - reads stdin, so give the payload as an argument or a file")
    source, id = global_options.queue(queue), stdin_ids.one(queue, id)
    if (text, file) == (None, None):
        editor = Editor()
        with editor.keeping_work():
            has_changed = source.edit(id, editor.edit, raw=raw)
    else:
        has_changed = source.edit(id, options.payload(text, file, raw, encoding), raw=raw)
    output.statuses(queue, [id], {id: "edited" if has_changed else "unchanged"})


def move(
    to: Annotated[str, typer.Option(metavar="QUEUE", help="The queue that they go to.")],
    queue: options.QueueOrMatch = None,
    more: options.MoreValues = None,
    match: options.Match = None,
    ids: options.Ids = None,
    state: Annotated[
        str | None, typer.Option(metavar="S", help="pending, delayed, failed, quarantined or all.")
    ] = None,
    reason: options.Reason = None,
    since: options.Since = None,
    until: options.Until = None,
    where: options.Where = None,
    grep: options.Grep = None,
    key: options.Key = None,
    dry_run: options.DryRun = False,
) -> None:
    """Move messages to another queue, each exactly once, and in the state that it has.

    Example: qctl move mail --to mail-slow --state pending --where customer.id=42
    """
    chosen = selection.Chosen(queue, match)
    wanted = selection.filters(reason, since, until, where, grep, key)
    options.extend(ids, more)
    ids, cutoffs = (
        selection.ids(queue, ids),
        time_options.fix_cutoffs(wanted, global_options.queue(queue or to)),
    )
    missing, is_new = set(ids or ()), not global_options.client().inspect(to)[0].exists

    def show(name: str, result: Moved) -> None:
        output.result(
            {
                "queue": name,
                "to": to,
                **output.fields_of(
                    result, "missing", "conflict", "conflict_ids", "behind", "unblocked_keys"
                ),
                **cutoffs,
            },
            f"{name}: {result.moved:,} moved to {to}{time_options.stated(cutoffs)}, "
            f"{result.remaining:,} remaining",
            dry_run,
        )

    def move_from(source: Queue) -> None:
        if chosen.is_many and source.name == to:
            return
        with error_handling.showing_partial(partial(show, source.name)), Bar("moving") as bar:
            result = source.move(
                to, state=state, ids=ids, dry_run=dry_run, on_progress=bar.update, **wanted
            )
        show(source.name, result)
        hints.if_unblocked(source, result.unblocked_keys)
        missing.intersection_update(result.missing)
        if result.conflict:
            held = f"{to} holds other messages with these ids: {', '.join(result.conflict_ids)}"
            hint = f"{source.name} keeps {result.conflict:,}. Move them once those have ended."
            chosen.codes.append(error_handling.report(Conflict(held, hint)))
        if result.behind:
            said = f"{source.name} keeps {result.behind:,} behind earlier messages of their keys"
            hint = "Choose those too, as with --key and --state all. If they run, pause it first."
            chosen.codes.append(error_handling.report(Conflict(said, hint)))
        if result.claimed:
            said = f"{source.name} keeps {counted(result.claimed, 'message')} that may be running"
            left = Conflict(
                said, "A claimed message is not moved. Move it once its claim has ended."
            )
            if ids:
                chosen.codes.append(error_handling.report(left))
            else:
                output.note(str(left))

    chosen.each(move_from)
    if is_new:
        output.note(f"there was no queue named {to} before")
    if missing and not chosen.codes:
        raise NotFound(f"{chosen} holds no such message with id {', '.join(sorted(missing))}")
    error_handling.finish(chosen.codes)
