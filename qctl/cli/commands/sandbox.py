"""sandbox"""

import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from qctl.cli import output
from qctl.cli.options import flag
from qctl.errors import InvalidInput
from qctl.testing.sandbox import OF_ANOTHER_SERVER, Sandbox


def sandbox(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", help="Default: your shell.")
    ] = None,
    cluster: Annotated[bool, flag("--cluster", "Start a cluster of three nodes.")] = False,
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Keep the data here, durably.")
    ] = None,
) -> None:
    """Run a command or a shell with QCTL_URL set to a private Redis.

    Example: qctl sandbox --cluster -- ./my-test.sh
    """
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with Sandbox(folder) as box:
        url = box.cluster() if cluster else box.standalone()
        environment = {
            name: value for name, value in os.environ.items() if name not in OF_ANOTHER_SERVER
        }
        if not command:
            output.note(f"QCTL_URL={url} in this shell. Type exit to stop the sandbox.")
        code = _run(
            command or [os.environ.get("SHELL") or "/bin/sh"], environment | {"QCTL_URL": url}
        )
    os._exit(code)  # the command's own code, whatever qctl would mean by it


def _run(command: list[str], environment: dict[str, str]) -> int:
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise InvalidInput(f"cannot run {command[0]}: {error.strerror}") from None

    def forward(number: int, frame: object) -> None:
        # A terminal sends Ctrl-C to the child too, and an interactive shell ignores SIGTERM.
        if number != signal.SIGINT or not os.isatty(0):
            is_shell = len(command) == 1 and command[0] == os.environ.get("SHELL")
            child.send_signal(signal.SIGHUP if is_shell else number)

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, forward)
    code = child.wait()
    return 128 - code if code < 0 else code
