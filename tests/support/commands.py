"""Gives tests the command line's own list of commands."""

from functools import cache

from qctl.cli import app


@cache
def every_command():
    """Return every runnable command by its full name, such as `publish` or `utopia ack`."""
    commands = {}
    for name, command in app.build().commands.items():
        if hasattr(command, "commands"):
            for subcommand_name, subcommand in command.commands.items():
                commands[f"{name} {subcommand_name}"] = subcommand
        else:
            commands[name] = command
    return commands
