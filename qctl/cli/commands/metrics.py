"""`qctl metrics`: print or serve metrics for Prometheus."""

import re
import signal
from contextlib import suppress
from typing import Annotated

import typer

from qctl.cli import global_options, options, output
from qctl.errors import InvalidInput

_DEFAULT_HOST = "127.0.0.1"
_MAX_PORT = 65535


def metrics(
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help=f"Serve the metrics over HTTP until stopped. HOST defaults to {_DEFAULT_HOST}.",
        ),
    ] = None,
    foreign: options.ForeignFlag = False,
    older_than: options.StuckAfter = None,
) -> None:
    """Print or serve Prometheus metrics for every queue.

    Example: qctl metrics --listen 9478
    """
    if listen is None:
        text = global_options.client().metrics(foreign=foreign, older_than=older_than)
        output.write(text.encode())
        return
    host, port = _parse_address(listen)
    bound_port = global_options.client().serve_metrics(
        port, host, foreign=foreign, older_than=older_than
    )
    with suppress(KeyboardInterrupt):
        output.note(f"serving metrics on {host}:{bound_port}")
        while True:
            signal.pause()


def _parse_address(text: str) -> tuple[str, int]:
    """Return the host and the port. An IPv6 host may be in brackets."""
    match = re.fullmatch(r"(?:\[?(?P<host>.*?)\]?:)?(?P<port>[0-9]{1,5})", text)
    if not match or int(match["port"]) > _MAX_PORT:
        raise InvalidInput("--listen takes PORT or HOST:PORT")
    return match["host"] or _DEFAULT_HOST, int(match["port"])
