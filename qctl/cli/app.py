"""Lists the commands, and runs the one that the user named.

To start quickly, qctl imports only the command that is about to run. The command NAME is the
function NAME in `commands/NAME.py`. To add a command, write that file and list NAME in `PANELS`.
"""

import gc
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from keyword import iskeyword
from typing import Annotated, Any

import typer

from qctl import __version__
from qctl.cli import error_handling, global_options, output
from qctl.cli.parsing import Command, CommandGroup

# The sections of `qctl --help`, and the commands in each section.
PANELS = {
    "Start here": ("publish", "work", "inspect"),
    "Stuck jobs of any system": ("survey", "rescue", "utopia"),
    "Monitor": ("top", "status", "wait", "log", "workers", "check", "metrics", "doctor"),
    "Repair": ("retry", "cancel", "edit", "move", "quarantine", "drain", "reclaim"),
    "Administer": ("config", "schedule", "pause", "resume", "export", "import", "purge", "delete"),
    "Consume from your own script": ("claim", "ack", "reject", "release", "renew"),
    "Set up": ("sandbox", "completion"),
}
_PANEL_OF_COMMAND = {name: panel for panel, names in PANELS.items() for name in names}
COMMANDS = tuple(_PANEL_OF_COMMAND)
_HELP_FLAGS = ["--help", "-h"]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        output.line(f"qctl {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Run jobs from Redis queues that survive crashes, and rescue jobs that are stuck.

    To try qctl on a private Redis server, run: qctl sandbox
    """


def _import_command(name: str) -> Callable[..., None] | typer.Typer:
    """Return the command's function, or its `Typer` if the command has subcommands."""
    python_name = f"{name}_" if iskeyword(name) else name
    module = import_module(f"qctl.cli.commands.{python_name}")
    command: Callable[..., None] | typer.Typer = getattr(module, python_name)
    return command


def build(names: Iterable[str] = COMMANDS) -> Any:
    """Return the root command, with the named commands under it."""
    app = typer.Typer(
        cls=CommandGroup, add_completion=False, context_settings={"help_option_names": _HELP_FLAGS}
    )
    app.callback()(_root)
    for name in names:
        command = _import_command(name)
        panel = _PANEL_OF_COMMAND[name]
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            # In `qctl sandbox ls -l`, the option -l belongs to the program that the sandbox runs.
            settings = {"allow_interspersed_args": name != "sandbox"}
            register = app.command(
                name, cls=Command, rich_help_panel=panel, context_settings=settings
            )
            register(command)
    return typer.main.get_command(app)


def _find_command_name(arguments: Sequence[str]) -> str | None:
    """Return the command that will run, or None if the arguments name no known command."""
    words = iter(arguments)
    for word in words:
        if word in global_options.FLAGS_WITH_VALUE:
            next(words, None)
        elif word in _HELP_FLAGS or not word.startswith("-"):
            return word if word in COMMANDS else None
    return None


def _dispatch(command_name: str | None, arguments: list[str]) -> object:
    if arguments[:1] == ["--complete"]:
        from qctl.cli import tab_completion

        tab_completion.print_candidates(build(), arguments[1:])
        return None
    if command_name:
        root = build([command_name])
    elif arguments == ["--version"]:
        root = build([])
    else:
        root = build()  # the help and the suggestions for a typo need every command
    gc.freeze()
    gc.enable()
    return root.main(arguments or ["--help"], "qctl", standalone_mode=False)


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit code."""
    command_name = _find_command_name(arguments)
    global_options.raw_arguments = arguments
    output.remember_passwords(arguments)
    return error_handling.run_and_report_errors(
        lambda: _dispatch(command_name, arguments), as_monitoring_plugin=command_name == "check"
    )
