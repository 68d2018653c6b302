"""Lets the user change a payload in their text editor."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qctl.cli import output
from qctl.errors import InvalidInput, QctlError
from qctl.format.entry import Message

_SUFFIX_BY_ENCODING = {"json": ".json", "text": ".txt"}


def _editor_command() -> str:
    if command := os.environ.get("VISUAL") or os.environ.get("EDITOR"):
        return command
    if os.isatty(output.STDIN):
        return "vi"
    raise InvalidInput("no payload: give an argument, --file or -, or set EDITOR")


class Editor:
    """One editing session in a temporary file. Call `edit` inside `keep_file_on_failure`."""

    def __init__(self) -> None:
        self._command = _editor_command()
        self._path = ""
        self._has_unsaved_changes = False

    def edit(self, message: Message) -> bytes:
        """Open the message's payload in the editor, and return the new payload."""
        old_payload = message.payload or b""
        suffix = _SUFFIX_BY_ENCODING.get(message.encoding or "", "")
        try:
            descriptor, self._path = tempfile.mkstemp(suffix=suffix, prefix="qctl-edit-")
            with open(descriptor, "wb") as file:
                file.write(old_payload)
            self._run_editor()
            with open(self._path, "rb") as file:
                new_payload = file.read()
        except OSError as error:
            raise InvalidInput(f"cannot edit in a temporary file: {error.strerror}") from None
        if not new_payload.strip() and old_payload.strip():
            raise InvalidInput("the file was left empty, so nothing was changed")
        if not old_payload.endswith(b"\n"):
            new_payload = new_payload.removesuffix(b"\n")  # most editors add a final newline
        self._has_unsaved_changes = new_payload != old_payload
        return new_payload

    def _run_editor(self) -> None:
        # While the editor runs, Ctrl-C is meant for the editor and must not stop qctl.
        previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            code = subprocess.call(["sh", "-c", f'{self._command} "$1"', "sh", self._path])
        finally:
            signal.signal(signal.SIGINT, previous_handler)
        if code:
            raise InvalidInput(f"the editor exited with {code}, so nothing was changed")

    @contextmanager
    def keep_file_on_failure(self) -> Iterator[None]:
        """Delete the temporary file afterwards, unless it has changes that could not be stored."""
        try:
            yield
            self._has_unsaved_changes = False
        except QctlError as error:
            if self._has_unsaved_changes:
                error.hint = f"{error.hint} Your text is in {self._path}.".strip()
            raise
        finally:
            if self._path and not self._has_unsaved_changes:
                with suppress(OSError):
                    os.unlink(self._path)
