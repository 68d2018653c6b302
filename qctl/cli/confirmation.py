"""Asks the user before a change that cannot be undone."""

import os

import typer

from qctl.cli import output
from qctl.errors import InvalidInput
from qctl.text import escape_unprintable


def require_terminal(risk: str) -> None:
    """Refuse to start if the user cannot be asked. `risk` says why the command has to ask."""
    if not os.isatty(output.STDIN):
        raise InvalidInput(
            f"{risk}, and there is no terminal to ask for confirmation", "Add --yes."
        )


def ask(action: str, backup: str | None) -> bool:
    """Ask whether to carry out `action`. Ctrl-C and the end of input count as no."""
    backup_clause = f"with a backup in {backup}" if backup else "with no backup"
    if output.before_write:
        output.before_write()
    try:
        return typer.confirm(escape_unprintable(f"{action}, {backup_clause}?"), err=True)
    except typer.Abort:
        return False
