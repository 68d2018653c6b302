"""Waits for a message to end and prints its result, for `wait` and `publish --wait`."""

from dataclasses import replace
from typing import Any

from qctl.blocking import Queue
from qctl.cli import global_options, output
from qctl.cli.render import status as render_status
from qctl.errors import NoResult, NotDone, NotFound, TimedOut, attach_partial
from qctl.format import json_lines


def wait_and_print_result(
    queue: Queue,
    id: str,
    timeout: float | None,
    *,
    require_result: bool = False,
    extra_fields: dict[str, object] | None = None,
) -> None:
    """Print the job's result, or with --json a record that starts with `extra_fields`.

    With `require_result`, a message that is done but was not tracked raises `NoResult`.
    """

    def print_record(record: dict[str, Any]) -> None:
        output.write(json_lines.json_line((extra_fields or {}) | record))

    try:
        status = queue.wait(id, timeout=timeout)
        if require_result and not status.tracked:
            reason = "no result was kept, since the first publish of this id was not tracked"
            with attach_partial(replace(status, result_error=reason)):
                raise NoResult(f"{id} is done, but {reason}")
    except (NoResult, NotDone, NotFound, TimedOut) as error:
        if output.as_json and error.partial:
            print_record(render_status.outcome_record(error.partial))
        elif output.as_json and isinstance(error, TimedOut):
            print_record({"queue": queue.name, "id": id, "state": None})
        if isinstance(error, NotFound) and not error.partial:
            global_options.client().expect(queue.name)  # a mistyped queue is the better error
        if isinstance(error, TimedOut):
            command = global_options.suggest_command("status", queue.name, id=id)
            error.hint += f" To see the message's state, run: {command}"
        raise
    if output.as_json:
        print_record(render_status.outcome_record(status))
        return
    output.write(status.result or b"")
    if not status.tracked:
        output.note(f"{id} is done. It was not tracked, so it has no result")
