"""The table of commands. Only the command that is about to run is imported and built."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer

from qctl import __version__
from qctl.cli import error_handling, global_options, output
from qctl.errors import InvalidInput

# Help panel, then each command's module.
PANELS = {
    "Start here": {"publish": "publish", "work": "work", "inspect": "inspect"},
    "Stuck jobs of any system": {"survey": "foreign", "rescue": "foreign", "utopia": "utopia"},
    "Look closer": {
        "top": "top",
        "status": "story",
        "wait": "story",
        "log": "story",
        "workers": "workers",
        "check": "monitor",
        "metrics": "monitor",
        "doctor": "monitor",
    },
    "Repair": {
        "retry": "recover",
        "cancel": "change",
        "edit": "change",
        "move": "change",
        "quarantine": "recover",
        "drain": "recover",
        "reclaim": "recover",
    },
    "Administer": {
        "config": "config",
        "pause": "config",
        "resume": "config",
        "export": "transfer",
        "import": "transfer",
        "purge": "remove",
        "delete": "remove",
    },
    "Consume by hand, without work": {
        "claim": "claim",
        "ack": "settle",
        "reject": "settle",
        "release": "settle",
        "renew": "settle",
    },
    "Set up": {"sandbox": "sandbox", "completion": "completion"},
}
COMMANDS = {name: (panel, module) for panel, of in PANELS.items() for name, module in of.items()}
# These say what a command is to work on. Any other option is a setting, and can be overridden.
_ONCE_ONLY = {
    *("--id", "--id-field", "--id-prefix", "--file", "--output", "--backup", "--delay", "--at"),
    *("--state", "--reason", "--owner", "--since", "--until", "--older-than"),
    *("--match", "--grep", "--to", "--result", "--key", "--key-field", "--then", "--payload"),
    *("--system", "--prefix", "--group", "--columns"),
}


def _version(asked: bool) -> None:
    if asked:
        output.line(f"qctl {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run jobs from Redis queues that survive crashes, and rescue those that are stuck.

    Try it on a private Redis with: qctl sandbox
    """


def build(names: Iterable[str] = COMMANDS) -> Any:
    """The root command, with these commands under it."""
    app = typer.Typer(
        add_completion=False, context_settings={"help_option_names": ["--help", "-h"]}
    )
    app.callback()(_root)
    for name in names:
        panel, module = COMMANDS[name]
        found = import_module(f"qctl.cli.commands.{module}")
        command = getattr(found, "import_" if name == "import" else name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            parsing = {"allow_interspersed_args": name != "sandbox"}  # the rest is its command's
            app.command(name, rich_help_panel=panel, context_settings=parsing)(command)
    root = typer.main.get_command(app)
    _finish(root)
    return root


def _finish(command: Any) -> None:
    """Add the shared options, and keep Typer from writing QUEUE as {QUEUE}, like a hash tag."""
    for param in command.params:
        if param.param_type_name == "argument":
            param.get_usage_pieces = lambda context, word=param.metavar: [word] if word else []
    command.parse_args = partial(_parse_once, command, list(command.params), command.parse_args)
    command.params += global_options.OPTIONS
    for child in getattr(command, "commands", {}).values():
        _finish(child)


def _parse_once(
    command: Any, own: list[Any], parse: Callable[..., object], context: Any, words: list[str]
) -> object:
    """Typer keeps the last value of an option that is given twice, and says nothing."""
    given = Counter(command.make_parser(context).parse_args(list(words))[2])
    for option in own:
        if given[option] > 1 and not (option.multiple or option.is_flag):
            name = option.opts[0]
            if name in _ONCE_ONLY:
                raise InvalidInput(f"{name} is given more than once, and takes one value")
            output.note(f"{name} is given more than once; the last counts")
    return parse(context, words)


def command_named(arguments: Sequence[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        if word in global_options.WITH_VALUE:
            next(words, None)
        elif word in ("--help", "-h") or not word.startswith("-"):
            return word if word in COMMANDS else None
    return None


def run(arguments: list[str]) -> int:
    name = command_named(arguments)

    def dispatch() -> object:
        if arguments[:1] == ["--complete"]:
            return import_module("qctl.cli.commands.completion").complete(arguments[1:], build)
        root = build([name] if name else [] if arguments == ["--version"] else COMMANDS)
        gc.freeze()
        gc.enable()
        return root.main(arguments or ["--help"], "qctl", standalone_mode=False)

    global_options.arguments = arguments
    output.hide_secrets_of(arguments)
    return error_handling.guard(dispatch, as_plugin=name == "check")
