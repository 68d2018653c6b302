"""publish"""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from qctl.cli import boundary, options, output, php, settings
from qctl.cli.options import duration, flag
from qctl.errors import InvalidInput, QctlError
from qctl.format import checks, payload
from qctl.models import Published
from qctl.ops import publish as publishing

if TYPE_CHECKING:
    from qctl.ops.publish_lines import LinePublisher


def publish(
    queue: options.Queue,
    text: Annotated[
        str | None, typer.Argument(metavar="[PAYLOAD]", help="Default: the file, or stdin.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", "-f", metavar="FILE", help="Read this; - is stdin.")
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Enqueue at most once under this id.")
    ] = None,
    id_from_content: Annotated[
        bool, flag("--id-from-content", "Use a hash of the payload as the id.")
    ] = False,
    priority: Annotated[bool, flag("--priority", "Go to the front of the queue.")] = False,
    delay: Annotated[float, duration("Hold the message back this long.")] = 0,
    raw: Annotated[bool, flag("--raw", "Take the bytes as they are, even if not JSON.")] = False,
    lines: Annotated[bool, flag("--lines", "Publish one message a line.")] = False,
    id_field: Annotated[
        str | None, typer.Option(metavar="A.B", help="With --lines: the field that holds the id.")
    ] = None,
    id_prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --lines: put this before each id.")
    ] = None,
    keep_going: Annotated[bool, flag("--keep-going", "With --lines: pass over bad lines.")] = False,
) -> None:
    """Enqueue a message, or one a line. With an id, repeating it is safe.

    Example: qctl publish mail '{"to":"ada"}' --id welcome-42

    Example: qctl publish mail --lines -f users.jsonl --id-field user.id
    """
    refusals = {
        "give the payload as an argument or with --file, not both": None not in (text, file),
        "give only one source of ids": (id is not None) + (id_field is not None) + id_from_content
        > 1,
        "--lines reads --file or stdin, not an argument": lines and text is not None,
        "--id names one message; with --lines use --id-field": lines and id is not None,
        "--id-field, --id-prefix and --keep-going need --lines": not lines
        and (id_field is not None or id_prefix is not None or keep_going),
        "--id-field or --id-prefix is empty; is a variable unset?": "" in (id_field, id_prefix),
        "--id-field needs JSON, so it does not go with --raw": raw and id_field,
        "--id-prefix needs --id-field or --id-from-content": id_prefix
        and not (id_field or id_from_content),
        "no payload: give an argument, --file, or pipe one in": (text, file) == (None, None)
        and os.isatty(0),
    }
    for cause, applies in refusals.items():
        if applies:
            raise InvalidInput(cause)
    store = settings.store(queue)
    if lines:
        from qctl.ops.publish_lines import LinePublisher

        _publish_lines(
            LinePublisher(
                store, id_field, id_from_content, id_prefix or "", priority, delay, raw, keep_going
            ),
            file,
        )
        return

    def show(result: Published) -> None:
        record = {"status": result.status, "queue": queue, "id": result.id}
        output.result(record, f"{result.status} {result.id}")

    encoded = payload.encode(_read(text, file), raw=raw)
    id = payload.content_id(encoded[1]) if id_from_content else id
    with boundary.showing_partial(show):
        result = publishing.publish(store, encoded, id, priority, delay)
    show(result)
    if delay:
        php.warn_of_delay(store)


def _read(text: str | None, path: str | None) -> bytes:
    if text is not None and text != "-":
        return os.fsencode(text)
    with options.open_input(path) as file:
        payload.check_size(options.size_of(file) or 0)
        try:
            return file.read(checks.PAYLOAD_BYTES + 1)
        except OSError as error:
            raise InvalidInput(f"cannot read the input: {error.strerror}") from None


def _publish_lines(publisher: "LinePublisher", path: str | None) -> None:
    from qctl.cli.render.progress import Bar
    from qctl.input.lines import LineReader

    tally = publisher.tally
    try:
        with options.open_input(path) as file, Bar("publishing", options.size_of(file)) as bar:
            reader = LineReader(file.fileno(), checks.PAYLOAD_BYTES)
            publisher.run(
                reader,
                on_problem=lambda number, problem: output.note(f"line {number}: {problem}"),
                on_progress=lambda: bar.update(reader.bytes_read, count=tally.last_line),
            )
    except QctlError as error:
        if tally.last_line:
            error.hint += f" Lines up to {tally.last_line} are done."
        error.hint = error.hint.strip()
        raise
    finally:
        output.result(
            {"queue": publisher.store.name, **asdict(tally)},
            f"{tally.enqueued:,} enqueued, {tally.existing:,} existing, "
            f"{tally.conflict:,} conflict, {tally.invalid:,} invalid; last line {tally.last_line}",
        )
    if publisher.delay:
        php.warn_of_delay(publisher.store)
    boundary.finish([2 if tally.invalid else 0, boundary.CONFLICT if tally.conflict else 0])
