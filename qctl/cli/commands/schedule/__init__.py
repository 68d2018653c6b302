"""`qctl schedule`: commands for messages that are published at recurring times."""

import typer

from qctl.cli.commands.schedule import control, list_, set_
from qctl.cli.parsing import Command, CommandGroup

schedule = typer.Typer(
    cls=CommandGroup,
    help="""Publish a message at recurring times, like cron, but once for all hosts.

    Any worker or drain of the queue publishes the messages that are due.

    Example: qctl schedule set reports nightly --cron '30 2 * * *' --tz Europe/Berlin
    """,
)
schedule.command("set", cls=Command)(set_.set_)
schedule.command("list", cls=Command)(list_.list_)
for subcommand in (control.run, control.pause, control.resume, control.remove):
    schedule.command(cls=Command)(subcommand)
