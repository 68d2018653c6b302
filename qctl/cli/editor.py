"""Lets the user change a payload in their editor."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qctl.errors import InvalidInput, QctlError
from qctl.format.entry import Message


class Editor:
    def __init__(self) -> None:
        self._program = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi" * os.isatty(0)
        self._path = ""
        self._has_work = False
        if not self._program:
            raise InvalidInput("no payload: give an argument, --file or -, or set EDITOR")

    def edit(self, message: Message) -> bytes:
        old = message.payload or b""
        suffix = {"json": ".json", "text": ".txt"}.get(message.encoding or "", "")
        try:
            descriptor, self._path = tempfile.mkstemp(suffix, "qctl-edit-")
            with open(descriptor, "wb") as file:
                file.write(old)
            self._run()
            with open(self._path, "rb") as file:
                new = file.read()
        except OSError as error:
            raise InvalidInput(f"cannot edit in a file: {error.strerror}") from None
        if not new.strip() and old.strip():
            raise InvalidInput("the file was left empty, so nothing was changed")
        new = new if old.endswith(b"\n") else new.removesuffix(b"\n")  # most editors add one
        self._has_work = new != old
        return new

    def _run(self) -> None:
        before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the editor's
        try:
            code = subprocess.call(["sh", "-c", f'{self._program} "$1"', "sh", self._path])
        finally:
            signal.signal(signal.SIGINT, before)
        if code:
            raise InvalidInput(f"the editor exited with {code}, so nothing was changed")

    @contextmanager
    def keeping_work(self) -> Iterator[None]:
        """What was typed and could not be stored stays in its file."""
        try:
            yield
            self._has_work = False
        except QctlError as error:
            if self._has_work:
                error.hint = f"{error.hint} Your text is in {self._path}.".strip()
            raise
        finally:
            if self._path and not self._has_work:
                with suppress(OSError):
                    os.unlink(self._path)
