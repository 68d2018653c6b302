"""`qctl utopia`: commands for the lists of PHP workers. Each subcommand has its own file."""

import typer

from qctl.cli.commands.utopia import ack, orphans, reclaim, retry
from qctl.cli.parsing import Command, CommandGroup

utopia = typer.Typer(
    cls=CommandGroup,
    help="""Recover messages that the PHP workers of utopia-php/queue or Appwrite left behind.

    Example: qctl -n utopia-queue utopia reclaim --all --older-than 1h --front
    """,
)
for subcommand in (reclaim.reclaim, retry.retry, ack.ack, orphans.orphans):
    utopia.command(cls=Command)(subcommand)
