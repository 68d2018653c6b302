"""The command of a worker, checked before any message is claimed for it."""

import os
import shutil

from qctl.errors import InvalidInput

_BINARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O


class Program:
    """`snooze` is the seconds for which exit 75 puts a message off, if it does."""

    def __init__(self, words: list[str], snooze: float | None) -> None:
        if any("\0" in word for word in words):
            raise InvalidInput("a word of the command holds a NUL byte")
        self.words = words
        self.path = _find(words[0])
        self.snooze = snooze


def _find(name: str) -> str:
    """The path of a command, once it is known that it can be run."""
    path = shutil.which(name)
    if path is None:
        if os.path.isfile(name):
            hint = "Make it executable with chmod +x." if os.sep in name else f"Write ./{name}."
        else:
            hint = "No shell is involved: for one, write -- sh -c '...'." if " " in name else ""
        raise InvalidInput(f"cannot run {name}: not found, or not executable", hint)
    try:
        with open(path, "rb") as file:
            first = file.readline(256)
    except OSError:  # a binary may be executable and not readable
        return path
    if first.startswith(b"#!"):
        if first.endswith(b"\r\n"):
            raise InvalidInput(f"cannot run {name}: its #! line ends in CRLF", "Save it with LF.")
        words = os.fsdecode(first[2:]).split() or [""]
        through_env = words[0].endswith("/env") and len(words) == 2 and words[1][0] != "-"
        for interpreter in words[: 2 if through_env else 1]:
            if not shutil.which(interpreter):
                raise InvalidInput(f"cannot run {name}: its interpreter {interpreter} is missing")
    elif not first.startswith(_BINARIES):
        raise InvalidInput(f"cannot run {name}: it has no #! line", "Begin it with #!/bin/sh.")
    return path
