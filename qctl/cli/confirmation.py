"""The question before a change that cannot be undone."""

import os
from contextlib import suppress

import typer

from qctl.cli import output
from qctl.errors import InvalidInput
from qctl.text import printable


def need(why: str, has_it: bool) -> None:
    if not (has_it or os.isatty(0)):
        raise InvalidInput(f"{why}, and there is no terminal to ask on", "Add --yes.")


def ask(what: str, backup: str | None) -> bool:
    safety = f"with a backup in {backup}" if backup else "with no backup"
    if output.before_write:
        output.before_write()
    with suppress(typer.Abort):
        return typer.confirm(printable(f"{what}, {safety}?"), err=True)
    return False
