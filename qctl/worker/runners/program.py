"""The command of a worker. It is checked before the worker claims any message."""

import os
import re
import shutil
from codecs import BOM_UTF8

from qctl.connection.settings import Settings
from qctl.errors import InvalidInput

_BINARY_MAGIC_NUMBERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O
_MAX_FIRST_LINE_BYTES = 256


class Program:
    """A command line whose executable has been found.

    `snooze_seconds` is the delay for exit code 75, or for a child's snooze that names no delay.
    """

    def __init__(self, words: list[str], snooze_seconds: float | None) -> None:
        if any("\0" in word for word in words):
            raise InvalidInput("a word of the command contains a NUL byte")
        self.words = words
        self.path = _find_executable(words[0])
        self.snooze_seconds = snooze_seconds


def job_environment(settings: Settings) -> dict[bytes, bytes]:
    """Return the worker's environment, with the settings of the worker's connection added."""
    variables = settings.to_environment().items()
    return dict(os.environb) | {os.fsencode(name): os.fsencode(value) for name, value in variables}


def _find_executable(name: str) -> str:
    """Return the path of a command. Raises `InvalidInput` if the command cannot be run."""
    path = shutil.which(name)
    if path is None:
        problem = "it is not executable" if _is_path_of_file(name) else "not found"
        raise InvalidInput(f"cannot run {name}: {problem}", _hint_for(name))
    try:
        with open(path, "rb") as file:
            first_line = file.readline(_MAX_FIRST_LINE_BYTES)
    except OSError:  # a binary may be executable but not readable
        return path
    if first_line.startswith(BOM_UTF8 + b"#!"):
        raise InvalidInput(
            f"cannot run {name}: it begins with a byte-order mark",
            "Save it as UTF-8 without a BOM.",
        )
    if first_line.startswith(b"#!"):
        _check_shebang(name, first_line)
    elif not first_line.startswith(_BINARY_MAGIC_NUMBERS):
        raise InvalidInput(f"cannot run {name}: it has no #! line", "Begin it with #!/bin/sh.")
    return path


def _is_path_of_file(name: str) -> bool:
    return os.sep in name and os.path.isfile(name)


def _hint_for(missing_command: str) -> str:
    if _is_path_of_file(missing_command):
        return "Make it executable with chmod +x."
    if os.path.isfile(missing_command):
        return f"Write ./{missing_command}."
    if re.fullmatch(r"[\w.]+:[\w.]+", missing_command):
        return f"For a Python function, write --call {missing_command}."
    if " " in missing_command:
        return "No shell is involved. To use a shell, write -- sh -c '...'."
    return ""


def _check_shebang(name: str, line: bytes) -> None:
    if line.endswith(b"\r\n"):
        raise InvalidInput(f"cannot run {name}: its #! line ends in CRLF", "Save it with LF.")
    interpreter, *arguments = os.fsdecode(line.removeprefix(b"#!")).split() or [""]
    programs = [interpreter]
    if interpreter.endswith("/env") and len(arguments) == 1 and not arguments[0].startswith("-"):
        programs += arguments  # as in "#!/usr/bin/env python3"
    for program in programs:
        if not shutil.which(program):
            raise InvalidInput(f"cannot run {name}: its interpreter {program} is missing")
