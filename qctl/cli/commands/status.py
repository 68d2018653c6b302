"""`qctl status`: show the state and the history of one message."""

from qctl.cli import global_options, options, output
from qctl.cli.render import status as render_status
from qctl.cli.render.progress import ProgressBar
from qctl.errors import NotFound
from qctl.format import json_lines


def status(queue_name: options.QueueName, id: options.MessageId) -> None:
    """Show one message's current state or outcome, and its history.

    Example: qctl status mail welcome-42
    """
    queue = global_options.queue(queue_name)
    try:
        with ProgressBar("searching") as bar:
            message_status = queue.status(id, on_progress=bar.update)
    except NotFound:
        global_options.client().expect(queue_name)  # a mistyped queue is the better error
        raise
    if output.as_json:
        output.write(json_lines.json_line(render_status.status_record(message_status, queue.now())))
        return
    for line in render_status.format_status(message_status, queue.now()):
        output.line(line)
    if message_status.result and not message_status.result_error:
        command = global_options.suggest_command("wait", queue_name, id=id)
        output.note(f"to print the result, run: {command}")
    elif message_status.moved_to:
        command = global_options.suggest_command("status", message_status.moved_to, id=id)
        output.note(f"to see what happened after the move, run: {command}")
