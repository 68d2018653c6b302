"""Reads a stream line by line, as people and their tools save text, in bounded memory."""

import codecs
import contextlib
import os
import select
from collections.abc import Iterator
from typing import BinaryIO

from qctl.errors import InvalidInput
from qctl.format import checks, payload
from qctl.models import Path

_CHUNK = 256 * 1024


@contextlib.contextmanager
def opened(source: Path | BinaryIO) -> Iterator[BinaryIO]:
    """The file at a path, or a file that its owner has opened and will close."""
    if not isinstance(source, str | os.PathLike):
        yield checks.binary_file(source, "read")
        return
    try:
        file = open(source, "rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidInput(f"cannot read {os.fspath(source)}: {error.strerror}") from None
    with file:
        yield file


class LineReader:
    """Splits a file into UTF-8 lines without their endings.

    It takes CRLF, a missing final newline, and UTF-16 or UTF-32 with a byte-order mark.
    """

    def __init__(self, file: BinaryIO, longest: int) -> None:
        self._read_some = getattr(file, "read1", file.read)
        self._longest = longest
        self._descriptor: int | None = None
        with contextlib.suppress(OSError, AttributeError, ValueError):  # a file in memory has none
            self._descriptor = file.fileno()

    def is_ready(self, wait: float | None = 0) -> bool:
        """Whether more input, or its end, is there to be read."""
        if self._descriptor is None:
            return True
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(wait and wait * 1000))

    def __iter__(self) -> Iterator[list[bytes | None]]:
        """Yield the lines that each read completes, which may be none.

        A line that is too long is None. It is yielded as soon as it passes the limit.
        """
        pieces: list[bytes] = []
        size, skipping = 0, False
        for chunk in self._chunks():
            *lines, rest = chunk.split(b"\n")
            found: list[bytes | None] = []
            if lines:
                if skipping:
                    del lines[0]
                else:
                    lines[0] = b"".join([*pieces, lines[0]])
                lines = [line.removesuffix(b"\r") for line in lines]
                found = [line if len(line) <= self._longest else None for line in lines]
                pieces, size, skipping = [], 0, False
            if not skipping:
                pieces.append(rest)
                size += len(rest)
                if size > self._longest + 1:
                    found.append(None)
                    pieces, skipping = [], True
            yield found
        if last := b"".join(pieces).removesuffix(b"\r"):
            yield [last if len(last) <= self._longest else None]

    def _read(self) -> bytes:
        try:
            if self._descriptor is not None and not os.get_blocking(self._descriptor):
                self.is_ready(None)  # or no input yet would look like the end
            chunk: bytes = self._read_some(_CHUNK)
        except (OSError, EOFError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidInput(f"cannot read the input: {cause}") from None
        return chunk

    def _chunks(self) -> Iterator[bytes]:
        chunk = self._read()
        while 0 < len(chunk) < 4 and b"\n" not in chunk and (more := self._read()):
            chunk += more  # enough to know a byte-order mark
        codec = payload.marked_encoding(chunk) or _unmarked_encoding(chunk)
        if codec in (None, "utf-8-sig"):
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
            yield chunk
            yield from iter(self._read, b"")
            return
        decoder = codecs.getincrementaldecoder(codec)()
        try:
            while chunk:
                yield decoder.decode(chunk).encode()
                chunk = self._read()
            decoder.decode(b"", final=True)
        except UnicodeError:
            raise InvalidInput(f"the input begins as {codec.upper()}, but is not valid") from None


def _unmarked_encoding(start: bytes) -> str | None:
    """JSON begins with a brace, which gives UTF-16 away even without a mark."""
    return {b"{\0": "utf-16-le", b"\0{": "utf-16-be"}.get(start[:2])
