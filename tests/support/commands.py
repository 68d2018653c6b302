"""The command line's own table of commands."""

from functools import cache

from qctl.cli import app


@cache
def every_command():
    """By full name, such as `utopia ack`."""
    found = {}
    for name, command in app.build().commands.items():
        children = getattr(command, "commands", {"": command})
        found |= {f"{name} {child}".strip(): each for child, each in children.items()}
    return found
