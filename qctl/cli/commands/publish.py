"""`qctl publish`: add one message to a queue, or many messages from a file."""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from qctl.blocking import Queue
from qctl.cli import (
    completers,
    error_handling,
    exit_codes,
    global_options,
    hints,
    input_files,
    options,
    output,
    stdin_ids,
    time_options,
)
from qctl.cli.parsing import ONCE, expand_option_groups
from qctl.errors import InvalidInput, QctlError
from qctl.models import Published
from qctl.text import format_count

if TYPE_CHECKING:
    from qctl.ops.publish_lines import PublishedLines

_bulk_option = partial(typer.Option, rich_help_panel="Publishing many messages")
_csv_option = partial(typer.Option, rich_help_panel="With --csv")


class BulkOptions(NamedTuple):
    """The options for publishing many messages from one input."""

    lines: Annotated[
        bool,
        _bulk_option(
            "--lines", help="Publish one message for each line, JSON value or JSON array element."
        ),
    ] = False
    csv: Annotated[
        bool,
        _bulk_option(
            "--csv", help="Publish each CSV row as a JSON object, with the header's column names."
        ),
    ] = False
    null: Annotated[
        bool,
        _bulk_option(
            "--null",
            "-0",
            help="With --raw: publish one message for each NUL-separated entry, as from "
            "find -print0.",
        ),
    ] = False
    id_field: Annotated[
        str | None,
        _bulk_option(
            metavar="FIELD", help="Take each message's id from this field, such as user.id."
        ),
        ONCE,
    ] = None
    key_field: Annotated[
        str | None,
        _bulk_option(metavar="FIELD", help="Take each message's ordering key from this field."),
        ONCE,
    ] = None
    id_prefix: Annotated[
        str | None, _bulk_option(metavar="TEXT", help="Put this text before each id."), ONCE
    ] = None
    keep_going: Annotated[
        bool, _bulk_option("--keep-going", help="Skip invalid lines instead of stopping.")
    ] = False
    batch: Annotated[
        str | None,
        _bulk_option(
            metavar="NAME",
            help="Count the messages as one batch, which qctl wait --batch can wait for.",
            autocompletion=completers.batch_names,
        ),
        ONCE,
    ] = None
    then: Annotated[
        str | None,
        _bulk_option(
            metavar="QUEUE",
            help="With --batch: publish one message to this queue when the batch completes.",
            autocompletion=completers.queue_names,
        ),
        ONCE,
    ] = None

    @property
    def is_enabled(self) -> bool:
        """Whether the input contains many messages."""
        return self.lines or self.csv or self.null


class CsvOptions(NamedTuple):
    """The options that describe a CSV file's layout."""

    separator: Annotated[
        str | None,
        _csv_option(
            metavar="CHAR",
            help="The field separator: comma, semicolon, tab, or any one character.",
            autocompletion=completers.fixed(("comma", "semicolon", "tab")),
        ),
    ] = None
    header_line: Annotated[
        int | None,
        _csv_option(
            metavar="N", min=1, help="The line number of the header, if qctl cannot detect it."
        ),
    ] = None
    columns: Annotated[
        str | None,
        _csv_option(metavar="A,B", help="The column names, if the file has no header."),
        ONCE,
    ] = None
    skip_first: Annotated[
        int | None, _csv_option(metavar="N", min=0, help="Skip this many rows after the header.")
    ] = None
    skip_last: Annotated[
        int | None, _csv_option(metavar="N", min=0, help="Skip this many rows at the end.")
    ] = None
    no_quotes: Annotated[
        bool, _csv_option("--no-quotes", help="Treat quotation marks as ordinary characters.")
    ] = False

    def parse(self) -> dict[str, Any]:
        """Return the options as keyword arguments for the library."""
        arguments = self._asdict()
        if self.columns is not None:
            arguments["columns"] = [name.strip() for name in self.columns.split(",")]
        return arguments


@expand_option_groups
def publish(
    *,
    queue_name: options.QueueName,
    payload: Annotated[
        str | None,
        typer.Argument(metavar="[PAYLOAD]", help="The payload. Default: read --file or stdin."),
    ] = None,
    file: Annotated[
        str | None,
        options.file_path("Read the input from this file. Use - for stdin.", "--file", "-f"),
        ONCE,
    ] = None,
    id: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="The message's id, to deduplicate: a second publish of the same id queues "
            "nothing. Use - to read the id from stdin.",
        ),
        ONCE,
    ] = None,
    id_from_content: Annotated[
        bool,
        options.flag("--id-from-content", "Deduplicate by using a hash of the payload as the id."),
    ] = False,
    replace: Annotated[
        bool,
        options.flag(
            "--replace",
            "If the id was published before, replace its message, so that the latest payload "
            "runs. Add --delay to debounce.",
        ),
    ] = False,
    key: Annotated[
        str | None,
        typer.Option(
            "--key",
            metavar="KEY",
            help="An ordering key. Messages with the same key run one at a time, in order (FIFO).",
        ),
        ONCE,
    ] = None,
    priority: Annotated[
        bool, options.flag("--priority", "Put the message at the front of the queue.")
    ] = False,
    delay: Annotated[
        float, options.duration_from_now("Wait this long before the message can run."), ONCE
    ] = 0,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Run the message no earlier than this time, such as 2027-03-01T09:00Z.",
        ),
        ONCE,
    ] = None,
    raw: options.RawFlag = False,
    encoding: options.InputEncoding = None,
    track: Annotated[
        bool,
        options.flag("--track", "Keep the message's outcome and result, for qctl wait and status."),
    ] = False,
    wait: Annotated[
        float | None,
        options.duration(
            "Track the message, wait up to this long for it to end, and print its result."
        ),
    ] = None,
    bulk: BulkOptions,
    csv_layout: CsvOptions,
) -> None:
    """Add a message to a queue, or many messages from a file.

    qctl deduplicates by id. So if you give an id, and not --replace, the
    command is safe to repeat.

    Example: qctl publish mail '{"to":"ada"}' --id welcome-42

    Example: qctl publish mail --lines -f users.jsonl --id-field user.id
    """
    input_files.refuse_two_payloads(payload, file)
    _check_id_options(bulk, id=id, id_from_content=id_from_content, replace=replace)
    if bulk.is_enabled:
        _refuse_single_message_options(payload=payload, wait=wait, id=id)
    else:
        _refuse_bulk_options(bulk)
    if not bulk.csv and csv_layout != CsvOptions():
        raise InvalidInput(
            "--separator, --header-line, --columns, --skip-first, --skip-last and --no-quotes "
            "need --csv"
        )
    if encoding is not None and payload not in (None, "-"):
        raise InvalidInput("--encoding is for a file or stdin")
    input_files.refuse_id_and_payload_on_stdin(id, payload, file)
    if "" in (bulk.id_field, bulk.id_prefix):
        raise InvalidInput("--id-field or --id-prefix is empty; is a variable unset?")
    if payload is None and file is None and os.isatty(output.STDIN):
        raise InvalidInput("no payload: give an argument or --file, or pipe the payload in")

    queue = global_options.queue(queue_name)
    due_time = None if at is None else time_options.parse_due_time(at)
    if due_time and due_time < queue.now():
        output.note(f"{due_time:%F %T} UTC has passed, so there is no delay")
    message_arguments: dict[str, Any] = {
        "id_from_content": id_from_content,
        "key": key,
        "priority": priority,
        "delay": delay,
        "at": due_time,
        "raw": raw,
        "replace": replace,
        "track": track or wait is not None,
    }
    if bulk.is_enabled:
        arguments = message_arguments | csv_layout.parse() | {"encoding": encoding}
        _publish_many(queue, file, bulk, arguments)
        return
    if id:
        id = stdin_ids.read_one_id(queue_name, id)
    payload_bytes = input_files.read_payload(payload, path=file, raw=raw, encoding=encoding)
    _publish_one(queue, payload_bytes, message_arguments | {"id": id}, wait)


def _check_id_options(
    bulk: BulkOptions, *, id: str | None, id_from_content: bool, replace: bool
) -> None:
    id_sources = [id is not None, bulk.id_field is not None, id_from_content]
    if id_sources.count(True) > 1:
        raise InvalidInput("give only one source of ids: --id, --id-field or --id-from-content")
    if replace and not any(id_sources):
        raise InvalidInput("--replace needs --id, --id-field or --id-from-content")


def _refuse_single_message_options(
    *, payload: str | None, wait: float | None, id: str | None
) -> None:
    if payload is not None:
        raise InvalidInput("--lines reads --file or stdin, not an argument")
    if wait is not None:
        raise InvalidInput("--wait is for one message; with --lines use --track or --batch")
    if id is not None:
        raise InvalidInput("--id names one message; with --lines use --id-field")


def _refuse_bulk_options(bulk: BulkOptions) -> None:
    if bulk.id_field is not None or bulk.id_prefix is not None or bulk.keep_going:
        raise InvalidInput("--id-field, --id-prefix and --keep-going need --lines or --csv")
    if bulk.key_field is not None:
        raise InvalidInput("--key-field needs --lines or --csv; for one message use --key")
    if bulk.batch is not None or bulk.then is not None:
        raise InvalidInput(
            "--batch and --then need --lines or --csv",
            "One command publishes the whole batch, and then closes it.",
        )


def _publish_one(
    queue: Queue, payload: bytes, arguments: dict[str, Any], wait: float | None
) -> None:
    show = partial(_print_published, queue.name)
    with error_handling.show_partial_on_error(show):
        result = queue.publish(payload, **arguments)
    if wait is None:
        show(result)
        if arguments["track"] and result.status == "existing":
            hints.note_untracked_message(queue.name, result.id)
    elif not output.as_json:
        output.note(f"{result.status} {result.id}")  # stdout is reserved for the job's result
    if arguments["delay"] or arguments["at"]:
        hints.note_php_ignores_delays(queue.name)
    if wait is not None:
        from qctl.cli.waiting import wait_and_print_result

        wait_and_print_result(
            queue, result.id, wait, require_result=True, extra_fields={"status": result.status}
        )


def _print_published(queue_name: str, result: Published) -> None:
    record: dict[str, Any] = {"status": result.status, "queue": queue_name, "id": result.id}
    if result.status != "enqueued":
        record["state"] = result.state
    output.result(record, f"{result.status} {result.id}")
    if result.state and os.isatty(output.STDERR) and not output.as_json:
        output.note(f"the state of the earlier message with this id: {result.state}")


def _publish_many(
    queue: Queue, path: str | None, bulk: BulkOptions, arguments: dict[str, Any]
) -> None:
    from qctl.cli.render.progress import ProgressBar

    show = partial(_print_counts, queue.name, replace=arguments["replace"])

    def note_problem(line_number: int, problem: str) -> None:
        output.note(f"line {line_number}: {problem}")

    try:
        with (
            error_handling.show_partial_on_error(show),
            input_files.open_input(path) as file,
            ProgressBar("publishing", file) as bar,
        ):
            counts = queue.publish_lines(
                file,
                csv=bulk.csv,
                null=bulk.null,
                id_field=bulk.id_field,
                key_field=bulk.key_field,
                id_prefix=bulk.id_prefix or "",
                keep_going=bulk.keep_going,
                batch=bulk.batch,
                then=bulk.then,
                on_problem=note_problem,
                on_progress=bar.update,
                **arguments,
            )
    except QctlError as error:
        if bulk.batch is None:  # a batch has to be published again from its first line
            _add_progress_to_hint(error)
        raise
    show(counts)
    if arguments["delay"] or arguments["at"]:
        hints.note_php_ignores_delays(queue.name)
    if counts.invalid:
        raise typer.Exit(exit_codes.INVALID_INPUT)
    if counts.conflict:
        raise typer.Exit(exit_codes.CONFLICT)


def _add_progress_to_hint(error: QctlError) -> None:
    """Tell the user up to which line the input was processed before the error."""
    counts: PublishedLines | None = error.partial
    if not counts or not counts.last_line:
        return
    if counts.enqueued or counts.existing or counts.replaced or counts.conflict:
        error.hint = f"{error.hint} Lines up to {counts.last_line} are done.".strip()


def _print_counts(queue_name: str, counts: "PublishedLines", *, replace: bool) -> None:
    if replace:
        fields = output.fields_of(counts, omit_if_empty=["outside", "batch"])
        repeats = f"{counts.replaced:,} replaced"
    else:
        fields = output.fields_of(counts, omit_if_empty=["replaced", "outside", "batch"])
        repeats = f"{counts.existing:,} existing"
    output.result(
        {"queue": queue_name, **fields},
        f"{counts.enqueued:,} enqueued, {repeats}, {counts.conflict:,} conflict, "
        f"{counts.invalid:,} invalid; last line {counts.last_line}",
    )
    if counts.batch and not output.as_json:
        output.line(counts.batch.describe())
    if counts.outside:
        rows = format_count(counts.outside, "row")
        output.note(
            f"the batch leaves out {rows} whose id was published earlier and is done. "
            "To run such rows again, use --id-prefix and a new batch name"
        )
