"""`qctl sandbox`: run a program or a shell against a private Redis server."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from qctl.cli import completers, exit_codes, options, output
from qctl.errors import InvalidInput
from qctl.testing.sandbox import OTHER_SERVER_VARIABLES, Sandbox


def sandbox(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- CMD...]",
            help="The command to run. Default: your shell.",
            autocompletion=completers.files,
        ),
    ] = None,
    cluster: Annotated[
        bool, options.flag("--cluster", "Start a Redis Cluster of three nodes.")
    ] = False,
    data_folder: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            metavar="DIR",
            help="Keep the data in this folder, synced to disk on every write.",
            autocompletion=completers.files,
        ),
    ] = None,
) -> None:
    """Start a private Redis server, and run a shell or a command with QCTL_URL set to it.

    The server stops when the shell or the command exits.

    Example: qctl sandbox --cluster -- ./my-test.sh
    """
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with Sandbox(data_folder) as servers:
        url = servers.cluster() if cluster else servers.standalone()
        environment = {
            name: value for name, value in os.environ.items() if name not in OTHER_SERVER_VARIABLES
        }
        environment["QCTL_URL"] = url
        if not command:
            output.note(f"QCTL_URL={url} in this shell. Type exit to stop the sandbox.")
            command = [os.environ.get("SHELL") or "/bin/sh"]
        code = _run_forwarding_signals(command, environment)
    os._exit(code)  # bypass the error handling, which would interpret a code such as 130


def _run_forwarding_signals(command: list[str], environment: dict[str, str]) -> int:
    """Run the command to its end, and return its exit code as a shell would report it."""
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise InvalidInput(f"cannot run {command[0]}: {error.strerror}") from None

    def forward_signal(signal_number: int, frame: object) -> None:
        if signal_number == signal.SIGINT and os.isatty(output.STDIN):
            return  # the terminal has sent Ctrl-C to the child too
        is_interactive_shell = command == [os.environ.get("SHELL")]
        # An interactive shell ignores SIGTERM, but exits on SIGHUP.
        child.send_signal(signal.SIGHUP if is_interactive_shell else signal_number)

    for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(signal_number, forward_signal)
    code = child.wait()
    was_killed_by_signal = code < 0
    return exit_codes.SIGNAL_BASE + abs(code) if was_killed_by_signal else code
