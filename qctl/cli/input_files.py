"""Reads a command's input from an argument, a file or stdin."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from qctl.cli import output
from qctl.errors import InvalidInput
from qctl.format import payload as payloads
from qctl.format.checks import MAX_PAYLOAD_BYTES
from qctl.input import stream


@contextmanager
def open_input(path: str | None) -> Iterator[BinaryIO]:
    """Open the file at `path`, or stdin if `path` is None or `-`."""
    source = _open_stdin() if path is None or path == "-" else path
    with stream.open_binary(source) as file:
        yield file


def _open_stdin() -> BinaryIO:
    try:
        return open(output.STDIN, "rb", closefd=False)
    except OSError as error:
        raise InvalidInput(f"cannot read stdin: {error.strerror}") from None


def read_payload(
    argument: str | None, *, path: str | None = None, raw: bool, encoding: str | None = None
) -> bytes:
    """Return the payload in `argument`. If that is None or `-`, read the file or stdin."""
    if argument is not None and argument != "-":
        payload = os.fsencode(argument)
    else:
        with open_input(path) as file:
            payloads.check_size(regular_file_size(file) or 0)
            try:
                # The extra byte reveals an oversized input.
                payload = file.read(MAX_PAYLOAD_BYTES + 1)
            except OSError as error:
                raise InvalidInput(f"cannot read the input: {error.strerror}") from None
    if encoding is not None:
        payloads.check_size(len(payload))
        payload = b"".join(stream.to_utf8([payload], stream.check_encoding(encoding)))
    if not raw:
        payloads.check_size(len(payload))
        payloads.refuse_misencoded_json(payload)
    return payload


def refuse_two_payloads(argument: str | None, path: str | None) -> None:
    if argument is not None and path is not None:
        raise InvalidInput("give the payload as an argument or with --file, not both")


def refuse_id_and_payload_on_stdin(id: str | None, argument: str | None, path: str | None) -> None:
    if id == "-" and argument in (None, "-") and path in (None, "-"):
        raise InvalidInput("--id - reads stdin, so give the payload as an argument or a file")


def regular_file_size(file: BinaryIO) -> int | None:
    """Return the size of a regular file in bytes, or None for a pipe or a terminal."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None
