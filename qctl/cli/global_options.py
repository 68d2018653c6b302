"""The options that every command takes, before or after its name, and the client they mean."""

import os
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import typer

from qctl import redaction
from qctl.blocking import Client, Queue, connect
from qctl.cli import output
from qctl.connection.settings import parse_replicas, parse_timeout
from qctl.connection.urls import DEFAULT_URL, Password
from qctl.errors import InvalidInput
from qctl.text import command as plain_command
from qctl.text import shell_word, without_passwords

arguments: list[str] = []  # as typed
given: dict[str, Any] = {}


def _remember(option: typer.CallbackParam, value: object) -> None:
    if value is not None and value is not False:
        given[option.name or ""] = value
        output.as_json = "json" in given


def _option(names: str, metavar: str | None, help: str) -> Any:
    return typer.Option(
        *names.split(),
        metavar=metavar,
        expose_value=False,
        callback=_remember,
        help=help,
        show_default=False,
        rich_help_panel="Every command",
    )


_URL = _option("--url -u", "URL", f"The server (QCTL_URL; default {DEFAULT_URL}).")
_NAMESPACE = _option(
    "--namespace -n", "NAME", "The prefix of its keys (QCTL_NAMESPACE; default qctl)."
)
_TIMEOUT = _option("--timeout", "D", "To reach Redis and be answered (QCTL_TIMEOUT; default 10s).")
_PASSWORD_FILE = _option("--password-file", "FILE", "Holds the password (or set QCTL_PASSWORD).")
_REPLICAS = _option(
    "--replicas", "N", "Publish and settle only once N replicas have it (QCTL_REPLICAS)."
)
_FSYNC = _option("--fsync", None, "Publish and settle only once it is on disk (QCTL_FSYNC=1).")
_JSON = _option("--json", None, "Print one JSON object a line.")

# Typer's only stable way to make options is to read them from a command.
_holder = typer.Typer(add_completion=False)


@_holder.command()
def _shared(
    url: Annotated[str | None, _URL] = None,
    namespace: Annotated[str | None, _NAMESPACE] = None,
    timeout: Annotated[str | None, _TIMEOUT] = None,
    password_file: Annotated[str | None, _PASSWORD_FILE] = None,
    replicas: Annotated[str | None, _REPLICAS] = None,
    fsync: Annotated[bool, _FSYNC] = False,
    json: Annotated[bool, _JSON] = False,
) -> None: ...


OPTIONS: list[Any] = typer.main.get_command(_holder).params
WITH_VALUE = {name for option in OPTIONS if not option.is_flag for name in option.opts}


def _password() -> Password | None:
    """A file is read again for each connection, since passwords are rotated. A pipe cannot be."""
    if "password_file" not in given:
        return None
    password = _read_password()

    def latest() -> str:
        nonlocal password
        with suppress(InvalidInput):  # it is being replaced
            password = _read_password()
        return password

    return latest if os.path.isfile(given["password_file"]) else password


def _read_password() -> str:
    try:  # the path is not shown: it may be the password itself, given by mistake
        with open(given["password_file"], encoding="utf-8-sig", errors="surrogateescape") as file:
            password = file.readline(65536).rstrip("\r\n")
    except OSError as error:
        raise InvalidInput(f"cannot read the --password-file: {error.strerror}") from None
    if not password:
        raise InvalidInput("the --password-file is empty")
    redaction.remember(password)
    return password


@cache
def client() -> Client:
    timeout, replicas = given.get("timeout"), given.get("replicas")
    return connect(
        given.get("url"),
        namespace=given.get("namespace"),
        password=_password(),
        timeout=None if timeout is None else parse_timeout("--timeout", timeout),
        replicas=None if replicas is None else parse_replicas("--replicas", replicas),
        fsync=given.get("fsync"),
    )


def queue(name: str) -> Queue:
    return client().queue(name)


def aimed(fix: str) -> str:
    """A fix that is a qctl command, aimed at the same server and namespace as this one."""
    if not fix.startswith("qctl "):
        return fix
    words = ["qctl"]
    if url := given.get("url"):
        words += ["-u", shell_word(url) if without_passwords(url) == url else "URL"]
    if "namespace" in given and not fix.startswith("qctl -n "):
        words += ["-n", shell_word(given["namespace"])]
    return " ".join([*words, fix.removeprefix("qctl ")])


def command(verb: str, queue: str, flags: str = "", id: str | None = None) -> str:
    return aimed(plain_command(verb, queue, flags, id))
