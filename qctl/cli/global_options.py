"""The options that every command takes, before or after its name, and the client that they set up.

A command does not receive these options as parameters. It calls `client()` or `queue()`.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import typer

from qctl import redaction
from qctl.blocking import Client, Queue, connect
from qctl.cli import completers, output
from qctl.connection.settings import parse_replicas, parse_timeout
from qctl.connection.urls import DEFAULT_URL, Password
from qctl.errors import InvalidInput
from qctl.text import shell_quote, without_passwords
from qctl.text import suggest_command as plain_command

_MAX_PASSWORD_LENGTH = 65536

raw_arguments: list[str] = []  # the whole command line, as the user typed it
values: dict[str, Any] = {}  # the global options that were given, by parameter name


def _store_value(option: typer.CallbackParam, value: object) -> None:
    if value is not None and value is not False:
        values[option.name or ""] = value
        output.as_json = "json" in values


def _option(
    *flags: str,
    help: str,
    metavar: str | None = None,
    autocompletion: Callable[[], list[str]] | None = None,
) -> Any:
    return typer.Option(
        *flags,
        metavar=metavar,
        expose_value=False,
        callback=_store_value,
        autocompletion=autocompletion,
        help=help,
        show_default=False,
        rich_help_panel="Options of every command",
    )


_URL = _option(
    "--url", "-u", metavar="URL", help=f"The Redis server. Default: QCTL_URL, or {DEFAULT_URL}."
)
_NAMESPACE = _option(
    "--namespace",
    "-n",
    metavar="NAME",
    help="The prefix of the queues' Redis keys. Default: QCTL_NAMESPACE, or qctl.",
)
_TIMEOUT = _option(
    "--timeout",
    metavar="DURATION",
    help="The time limit for each request to Redis, including the connection. "
    "Default: QCTL_TIMEOUT, or 10s.",
)
_PASSWORD_FILE = _option(
    "--password-file",
    metavar="FILE",
    autocompletion=completers.files,
    help="Read the Redis password from this file. Or put the password itself in QCTL_PASSWORD.",
)
_REPLICAS = _option(
    "--replicas",
    metavar="N",
    help="Wait until N replicas have confirmed a write such as a publish or an ack. "
    "Default: QCTL_REPLICAS, or 0.",
)
_FSYNC = _option(
    "--fsync",
    help="Wait until Redis has synced a write such as a publish or an ack to disk. "
    "Or set QCTL_FSYNC=1.",
)
_JSON = _option("--json", help="Print results as JSON, one object per line.")

# The only way to create option objects that works in every release of Typer is to declare a
# command, and to take its parameters. This command never runs.
_template_app = typer.Typer(add_completion=False)


@_template_app.command()
def _template_command(
    url: Annotated[str | None, _URL] = None,
    namespace: Annotated[str | None, _NAMESPACE] = None,
    timeout: Annotated[str | None, _TIMEOUT] = None,
    password_file: Annotated[str | None, _PASSWORD_FILE] = None,
    replicas: Annotated[str | None, _REPLICAS] = None,
    fsync: Annotated[bool, _FSYNC] = False,
    json: Annotated[bool, _JSON] = False,
) -> None: ...


OPTIONS: list[Any] = typer.main.get_command(_template_app).params
FLAGS_WITH_VALUE = {flag for option in OPTIONS if not option.is_flag for flag in option.opts}


def _password() -> Password | None:
    """Return the password from --password-file, or a function that returns the current password.

    A regular file is read again for each connection, because passwords are rotated. A pipe can be
    read only once.
    """
    if "password_file" not in values:
        return None
    path = values["password_file"]
    password = _read_password(path)

    def current_password() -> str:
        nonlocal password
        with suppress(InvalidInput):  # while the file is being replaced, use the last password
            password = _read_password(path)
        return password

    return current_password if os.path.isfile(path) else password


def _read_password(path: str) -> str:
    """Errors do not show `path`, because the user may have given the password itself by mistake."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            password = file.readline(_MAX_PASSWORD_LENGTH).rstrip("\r\n")
    except OSError as error:
        raise InvalidInput(f"cannot read the --password-file: {error.strerror}") from None
    if not password:
        raise InvalidInput("the --password-file is empty")
    redaction.register_password(password)
    return password


@cache
def client() -> Client:
    """Return the one client of this process, set up from the global options."""
    timeout = values.get("timeout")
    replicas = values.get("replicas")
    return connect(
        values.get("url"),
        namespace=values.get("namespace"),
        password=_password(),
        timeout=None if timeout is None else parse_timeout("--timeout", timeout),
        replicas=None if replicas is None else parse_replicas("--replicas", replicas),
        fsync=values.get("fsync"),
    )


def queue(name: str) -> Queue:
    return client().queue(name)


def with_connection_flags(fix: str) -> str:
    """Add the user's --url and --namespace to a suggested qctl command.

    A URL with a password is written as the word URL. Text that is not a qctl command is returned
    unchanged.
    """
    if not fix.startswith("qctl "):
        return fix
    words = ["qctl"]
    if url := values.get("url"):
        has_password = without_passwords(url) != url
        words += ["-u", "URL" if has_password else shell_quote(url)]
    if "namespace" in values and not fix.startswith("qctl -n "):
        words += ["-n", shell_quote(values["namespace"])]
    return " ".join([*words, fix.removeprefix("qctl ")])


def suggest_command(verb: str, queue: str, flags: str = "", id: str | None = None) -> str:
    """Return a qctl command to suggest, for the same server and namespace as this command."""
    return with_connection_flags(plain_command(verb, queue, flags, id))
