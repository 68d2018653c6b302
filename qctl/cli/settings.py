"""The options that every command takes, before or after its name, and the connection they mean."""

import os
from functools import cache
from typing import Any

from typer.core import TyperOption

from qctl.cli import output
from qctl.connection import urls
from qctl.connection.store import Store
from qctl.connection.transport import Transport
from qctl.errors import InvalidInput
from qctl.format import keys
from qctl.input import durations
from qctl.text import shell_word, without_passwords

arguments: list[str] = []  # as typed
given: dict[str, Any] = {}


def _remember(context: object, option: TyperOption, value: object) -> None:
    if value is not None and value is not False:
        given[option.name or ""] = value
        output.as_json = "json" in given


def _option(names: str, metavar: str | None, help: str) -> TyperOption:
    return TyperOption(
        param_decls=names.split(),
        metavar=metavar,
        is_flag=metavar is None or None,
        expose_value=False,
        callback=_remember,
        help=help,
        rich_help_panel="Every command",
    )


OPTIONS = [
    _option("--url -u", "URL", f"The server (QCTL_URL; default {urls.DEFAULT_URL})."),
    _option("--namespace -n", "NAME", "The prefix of its keys (QCTL_NAMESPACE; default qctl)."),
    _option("--timeout", "D", "To reach Redis and be answered (QCTL_TIMEOUT; default 10s)."),
    _option("--password-file", "FILE", "Holds the password (or set QCTL_PASSWORD)."),
    _option("--replicas", "N", "Publish and settle only once N replicas have it (QCTL_REPLICAS)."),
    _option("--fsync", None, "Publish and settle only once it is on disk (QCTL_FSYNC=1)."),
    _option("--json", None, "Print one JSON object a line."),
]
WITH_VALUE = {name for option in OPTIONS if not option.is_flag for name in option.opts}


def _setting(name: str, default: str) -> str:
    return str(given.get(name, os.environ.get(f"QCTL_{name.upper()}", default)))


def namespace() -> str:
    return keys.check_name("namespace", _setting("namespace", "qctl"))


def _password() -> str | None:
    if "password_file" not in given:
        return None
    try:  # the path is not shown: it may be the password itself, given by mistake
        with open(given["password_file"], encoding="utf-8-sig", errors="surrogateescape") as file:
            password = file.readline(65536).rstrip("\r\n")
    except OSError as error:
        raise InvalidInput(f"cannot read the --password-file: {error.strerror}") from None
    if not password:
        raise InvalidInput("the --password-file is empty")
    output.hide(password)
    return password


@cache
def transport() -> Transport:
    try:
        timeout = durations.parse(_setting("timeout", "10s"))
    except InvalidInput as error:
        raise InvalidInput(f"--timeout or QCTL_TIMEOUT: {error.cause}", error.hint) from None
    replicas, fsync = _setting("replicas", "0"), _setting("fsync", "0").lower()
    if not (replicas.isascii() and replicas.isdigit() and len(replicas) < 5):
        raise InvalidInput("--replicas or QCTL_REPLICAS must be a whole number")
    if fsync not in ("0", "false", "no", "1", "true", "yes"):
        raise InvalidInput("QCTL_FSYNC must be 1 or 0")
    endpoint = urls.resolve(given.get("url"), _password())
    return Transport(endpoint, timeout, int(replicas), fsync in ("1", "true", "yes"))


def store(queue: str) -> Store:
    return Store(transport(), namespace(), queue)


def command(verb: str, queue: str, flags: str = "") -> str:
    """A command to suggest, aimed at the same server and namespace as this one."""
    words = ["qctl"]
    if url := given.get("url"):
        words += ["-u", shell_word(url) if without_passwords(url) == url else "URL"]
    if "namespace" in given:
        words += ["-n", shell_word(given["namespace"])]
    name = shell_word(queue)
    words += [verb, flags, "--", name] if queue.startswith("-") else [verb, name, flags]
    return " ".join(word for word in words if word)
