"""publish"""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qctl.blocking import Queue
from qctl.cli import error_handling, global_options, hints, options, output, stdin_ids, time_options
from qctl.cli.options import flag, offset
from qctl.errors import InvalidInput, QctlError
from qctl.models import Published

if TYPE_CHECKING:
    from qctl.ops.publish_lines import PublishedLines


def publish(
    queue: options.Queue,
    text: Annotated[
        str | None, typer.Argument(metavar="[PAYLOAD]", help="Default: the file, or stdin.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", "-f", metavar="FILE", help="Read this; - is stdin.")
    ] = None,
    id: Annotated[
        str | None,
        typer.Option(
            "--id", metavar="ID", help="Enqueue once under this id. - reads it from stdin."
        ),
    ] = None,
    id_from_content: Annotated[
        bool, flag("--id-from-content", "Use a hash of the payload as the id.")
    ] = False,
    replace: Annotated[
        bool, flag("--replace", "With an id: the latest payload wins. With --delay, it debounces.")
    ] = False,
    key: Annotated[
        str | None, typer.Option(metavar="K", help="Run this key's messages one by one, in order.")
    ] = None,
    priority: Annotated[bool, flag("--priority", "Go to the front of the queue.")] = False,
    delay: Annotated[float, offset("Hold the message back this long.")] = 0,
    at: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Hold the message back until this time.")
    ] = None,
    raw: Annotated[bool, flag("--raw", "Take the bytes as they are, even if not JSON.")] = False,
    track: Annotated[bool, flag("--track", "Keep its outcome and result, for wait.")] = False,
    wait: Annotated[
        float | None, options.duration("Track it, wait this long for its end, print its result.")
    ] = None,
    lines: Annotated[
        bool, flag("--lines", "A message a line, JSON value or array element.")
    ] = False,
    csv: Annotated[bool, flag("--csv", "A message a row, under the header's names.")] = False,
    separator: Annotated[
        str | None,
        typer.Option(metavar="S", help="With --csv: comma, semicolon, tab or one character."),
    ] = None,
    header_line: Annotated[
        int | None, options.number("With --csv, if unclear: the header's line.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="With --csv: the names, if the file has no header."),
    ] = None,
    skip_first: Annotated[
        int | None, options.number("With --csv: rows to leave out under the header.", least=0)
    ] = None,
    skip_last: Annotated[
        int | None, options.number("With --csv: rows to leave out at the end.", least=0)
    ] = None,
    no_quotes: Annotated[bool, flag("--no-quotes", "With --csv: quotes are plain text.")] = False,
    encoding: options.Encoding = None,
    null: Annotated[
        bool, typer.Option("--null", "-0", help="With --raw: a message an entry of find -print0.")
    ] = False,
    id_field: Annotated[
        str | None, typer.Option(metavar="A.B", help="Of many: the field that holds the id.")
    ] = None,
    key_field: Annotated[
        str | None, typer.Option(metavar="A.B", help="Of many: the field that holds the key.")
    ] = None,
    id_prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Of many: put this before each id.")
    ] = None,
    keep_going: Annotated[bool, flag("--keep-going", "Of many: pass over bad lines.")] = False,
) -> None:
    """Enqueue a message, or one a line. With an id, repeating it is safe.

    Example: qctl publish mail '{"to":"ada"}' --id welcome-42

    Example: qctl publish mail --lines -f users.jsonl --id-field user.id
    """
    lines = lines or csv or null
    table = {
        "separator": separator,
        "header_line": header_line,
        "columns": None if columns is None else [name.strip() for name in columns.split(",")],
        "skip_first": skip_first,
        "skip_last": skip_last,
    }
    refusals = {
        "give the payload as an argument or with --file, not both": None not in (text, file),
        "give only one source of ids": (id is not None) + (id_field is not None) + id_from_content
        > 1,
        "--replace needs --id, --id-field or --id-from-content": replace
        and not (id_from_content or (id, id_field) != (None, None)),
        "--lines reads --file or stdin, not an argument": lines and text is not None,
        "--wait is for one message; with --lines use --track": lines and wait is not None,
        "--id names one message; with --lines use --id-field": lines and id is not None,
        "--id-field, --id-prefix and --keep-going need --lines or --csv": not lines
        and (id_field is not None or id_prefix is not None or keep_going),
        "--key-field needs --lines or --csv; for one message use --key": not lines
        and key_field is not None,
        "--separator, --header-line, --columns, --skip-first, --skip-last and --no-quotes need "
        "--csv": not csv and (no_quotes or any(each is not None for each in table.values())),
        "--encoding is for a file or stdin": encoding is not None and text not in (None, "-"),
        "--id - reads stdin, so give the payload as an argument or a file": id == "-"
        and {text, file} <= {None, "-"},
        "--id-field or --id-prefix is empty; is a variable unset?": "" in (id_field, id_prefix),
        "no payload: give an argument, --file, or pipe one in": (text, file) == (None, None)
        and os.isatty(0),
    }
    for cause, applies in refusals.items():
        if applies:
            raise InvalidInput(cause)
    target = global_options.queue(queue)
    shared: dict[str, Any] = {
        "id_from_content": id_from_content,
        "key": key,
        "priority": priority,
        "delay": delay,
        "at": None if at is None else time_options.at(at),
        "raw": raw,
        "replace": replace,
        "track": track or wait is not None,
    }
    if shared["at"] and shared["at"] < target.now():
        output.note(f"{shared['at']:%F %T} UTC has passed, so nothing is held back")
    if lines:
        shared |= {"id_field": id_field, "id_prefix": id_prefix or "", "keep_going": keep_going}
        shared |= {"csv": csv, **table, "no_quotes": no_quotes, "null": null, "encoding": encoding}
        _publish_lines(target, file, shared | {"key_field": key_field})
        return

    def show(result: Published) -> None:
        record: dict[str, Any] = {"status": result.status, "queue": queue, "id": result.id}
        state = {"state": result.state} if result.status != "enqueued" else {}
        output.result(record | state, f"{result.status} {result.id}")
        if result.state and os.isatty(2) and not output.as_json:
            output.note(f"the id's earlier message: {result.state}")

    id = id and stdin_ids.one(queue, id)
    data = options.payload(text, file, raw, encoding)
    with error_handling.showing_partial(show):
        result = target.publish(data, id=id, **shared)
    if wait is None:
        show(result)
        if track and result.status == "existing":
            hints.if_first_publish_was_untracked(queue, result.id)
    elif not output.as_json:  # stdout is for the result
        output.note(f"{result.status} {result.id}")
    if delay or at:
        hints.php_ignores_delays(queue)
    if wait is not None:
        from qctl.cli.commands import story

        story.await_end(target, result.id, wait, needs_result=True, status=result.status)


def _publish_lines(queue: Queue, path: str | None, arguments: dict[str, Any]) -> None:
    from qctl.cli.render.progress import Bar

    def show(tally: "PublishedLines") -> None:
        record = asdict(tally) if arguments["replace"] else output.fields_of(tally, "replaced")
        known = f"{tally.existing:,} existing"
        known = f"{tally.replaced:,} replaced" if arguments["replace"] else known
        output.result(
            {"queue": queue.name, **record},
            f"{tally.enqueued:,} enqueued, {known}, "
            f"{tally.conflict:,} conflict, {tally.invalid:,} invalid; last line {tally.last_line}",
        )

    def on_problem(number: int, problem: str) -> None:
        output.note(f"line {number}: {problem}")

    try:
        with (
            error_handling.showing_partial(show),
            options.open_input(path) as file,
            Bar("publishing", file) as bar,
        ):
            tally = queue.publish_lines(
                file, on_problem=on_problem, on_progress=bar.update, **arguments
            )
    except QctlError as error:
        done = error.partial
        if (
            done
            and done.last_line
            and (done.enqueued or done.existing or done.replaced or done.conflict)
        ):
            error.hint = f"{error.hint} Lines up to {done.last_line} are done.".strip()
        raise
    show(tally)
    if arguments["delay"] or arguments["at"]:
        hints.php_ignores_delays(queue.name)
    error_handling.finish(
        [2 if tally.invalid else 0, error_handling.CONFLICT if tally.conflict else 0]
    )
