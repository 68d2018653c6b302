"""`qctl edit`: replace the payload of a message."""

from typing import Annotated

import typer

from qctl.cli import global_options, input_files, options, output, stdin_ids
from qctl.cli.editor import Editor
from qctl.cli.parsing import ONCE
from qctl.errors import InvalidInput


def edit(
    queue_name: options.QueueName,
    id: Annotated[
        str,
        typer.Option("--id", metavar="ID", help="The id of the message. Use - to read stdin."),
        ONCE,
    ],
    payload: Annotated[
        str | None,
        typer.Argument(
            metavar="[PAYLOAD]",
            help="The new payload. Use - to read stdin. Default: open the payload in $EDITOR.",
        ),
    ] = None,
    file: Annotated[
        str | None, options.file_path("Read the new payload from this file.", "--file", "-f"), ONCE
    ] = None,
    raw: options.RawFlag = False,
    encoding: options.InputEncoding = None,
) -> None:
    """Replace the payload of a message that is not claimed.

    The message keeps its state, its position and its count of attempts.

    Example: qctl edit mail --id welcome-42 '{"to":"ada@example.org"}'
    """
    input_files.refuse_two_payloads(payload, file)
    if encoding is not None and file is None and payload != "-":
        raise InvalidInput("--encoding is for a file or stdin")
    input_files.refuse_id_and_payload_on_stdin(id, payload, file)
    queue = global_options.queue(queue_name)
    id = stdin_ids.read_one_id(queue_name, id)
    if payload is None and file is None:
        editor = Editor()
        with editor.keep_file_on_failure():
            has_changed = queue.edit(id, editor.edit, raw=raw)
    else:
        new_payload = input_files.read_payload(payload, path=file, raw=raw, encoding=encoding)
        has_changed = queue.edit(id, new_payload, raw=raw)
    output.print_statuses(queue_name, [id], {id: "edited" if has_changed else "unchanged"})
