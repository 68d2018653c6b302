"""work"""

import json
import threading
import time
from functools import partial
from typing import Annotated, Any

import typer

from qctl.cli import options, output, settings
from qctl.cli.options import duration, flag, number
from qctl.errors import InvalidInput
from qctl.text import printable
from qctl.worker.runners.command import CommandRunner, find_program
from qctl.worker.shift import Rules
from qctl.worker.supervisor import Supervisor


def work(
    queue: options.Queue,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- CMD...", help="Run once a message, with no shell."),
    ] = None,
    concurrency: Annotated[
        int, typer.Option("--concurrency", "-c", metavar="N", min=1, help="Jobs at a time.")
    ] = 1,
    lease: Annotated[float, duration("How soon a dead worker's job returns.", default="30s")] = 30,
    heartbeat: Annotated[float | None, duration("Between renewals. Default: lease/3.")] = None,
    job_timeout: Annotated[float | None, duration("Stop and retry a job after this long.")] = None,
    grace: Annotated[float, duration("For jobs to finish at shutdown.", default="25s")] = 25,
    max_jobs: Annotated[int | None, number("Exit after this many jobs.")] = None,
    until_empty: Annotated[
        bool, flag("--until-empty", "Exit when nothing is pending, delayed or leased.")
    ] = False,
) -> None:
    """Run a command for each message, with heartbeats, retries and recovery.

    The payload is on its stdin. Exit 0 acks, 65 fails the message, anything else retries.

    Example: qctl work thumbnails --concurrency 4 -- ./resize.sh
    """
    if not command or not (queue.startswith("-") or _is_set_apart(command)):
        raise InvalidInput(
            "give the queue and qctl's options, then --, then the command",
            "For example: qctl work mail --concurrency 4 -- ./send --verbose",
        )
    rules = Rules(concurrency, lease, heartbeat, job_timeout, grace, max_jobs, until_empty)
    path, output_closed = find_program(command[0]), threading.Event()

    def on_output_closed() -> None:
        output_closed.set()
        supervisor.stop()

    runner = partial(CommandRunner, path, command, output.to_stderr, on_output_closed)
    supervisor = Supervisor(settings.queue(queue)._source._store, runner, rules, _log)
    supervisor.run()
    if output_closed.is_set():
        raise output.PipeClosed


def _is_set_apart(command: list[str]) -> bool:
    """False if the parser took a word of the command for an option or for the queue."""
    words = settings.arguments
    return command == (words[words.index("--") + 1 :] if "--" in words else words[-len(command) :])


def _log(event: dict[str, Any]) -> None:
    now = time.time()
    stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03d}Z"
    if "error" in event:
        event["error"] = output.concealed(event["error"])
    if output.as_json:
        output.to_stderr(output.json_line({"time": stamp, **event}))
        return
    name = event.pop("event")
    fields = " ".join(f"{key}={_word(value)}" for key, value in event.items())
    output.to_stderr(f"{stamp} {name} {printable(fields)}\n".encode())


def _word(value: object) -> str:
    text = str(value)
    return (
        json.dumps(text, ensure_ascii=False) if " " in text or '"' in text or "=" in text else text
    )
