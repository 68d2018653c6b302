"""Answers `qctl --complete WORD...`, which the shell scripts of `qctl completion` call on Tab.

This module finds the option or argument that the last word belongs to. The possible values come
from the `autocompletion=` in that parameter's declaration.
"""

from typing import Any

import typer

from qctl.cli import global_options, output
from qctl.cli.completers import FILES_MARKER


def print_candidates(root_command: Any, words: list[str]) -> None:
    """Print each possible completion of the last word, one per line."""
    *finished_words, current_word = words or [""]
    command_line = _PartialCommandLine(root_command)
    for word in finished_words:
        command_line.add(word)
    candidates = command_line.candidates(current_word)
    if candidates == [FILES_MARKER]:
        output.line(FILES_MARKER)
        return
    for candidate in candidates:
        if candidate.startswith(current_word) and candidate != FILES_MARKER:
            output.line(candidate)


class _PartialCommandLine:
    """A lenient parser for a command line that the user is still typing."""

    def __init__(self, root_command: Any) -> None:
        self._command = root_command
        self._positional_words: list[str] = []
        self._option_awaiting_value: Any = None
        self._is_after_double_dash = False

    def add(self, word: str) -> None:
        flag, equals_sign, value = word.partition("=")
        if self._option_awaiting_value:
            _remember_if_global(self._option_awaiting_value, word)
            self._option_awaiting_value = None
        elif self._is_after_double_dash:
            self._positional_words.append(word)
        elif word == "--":
            self._is_after_double_dash = True
        elif option := self._find_option(flag):
            if equals_sign:
                _remember_if_global(option, value)
            elif not option.is_flag:
                self._option_awaiting_value = option
        elif word in self._subcommands():
            self._command = self._subcommands()[word]
        else:
            self._positional_words.append(word)

    def candidates(self, current_word: str) -> list[str]:
        """Return everything that may come next, whether or not it starts with `current_word`."""
        if self._option_awaiting_value:
            return self._values_of(self._option_awaiting_value)
        if current_word.startswith("-") and not self._is_after_double_dash:
            return self._long_flags()
        if self._subcommands():
            return list(self._subcommands())
        argument = self._next_argument()
        return self._values_of(argument) if argument else []

    def _subcommands(self) -> dict[str, Any]:
        return getattr(self._command, "commands", {})

    def _params(self, kind: str) -> list[Any]:
        return [param for param in self._command.params if param.param_type_name == kind]

    def _find_option(self, flag: str) -> Any:
        return next((option for option in self._params("option") if flag in option.opts), None)

    def _long_flags(self) -> list[str]:
        flags = []
        for option in self._params("option"):
            flags += option.opts + option.secondary_opts
        return [flag for flag in flags if flag.startswith("--")] + ["--help"]

    def _next_argument(self) -> Any:
        """Return the argument that the next positional word belongs to, or None."""
        for position, argument in enumerate(self._params("argument")):
            takes_many_words = argument.nargs == -1
            if takes_many_words or position == len(self._positional_words):
                return argument
        return None

    def _values_of(self, param: Any) -> list[str]:
        context = typer.Context(self._command)
        for argument, word in zip(self._params("argument"), self._positional_words, strict=False):
            context.params[argument.name] = word  # a completer may depend on earlier arguments
        return [item.value for item in param.shell_complete(context, "")]


def _remember_if_global(option: Any, value: str) -> None:
    """Apply options such as --url, so that queue names come from the right server."""
    if option in global_options.OPTIONS:
        global_options.values[option.name] = value
