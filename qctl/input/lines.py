"""Reads a stream line by line, as people and their tools save text, in bounded memory."""

import codecs
import os
import select
from collections.abc import Iterator

from qctl.errors import InvalidInput
from qctl.format import payload

_CHUNK = 256 * 1024


class LineReader:
    """Splits a file descriptor's input into UTF-8 lines without their endings.

    It takes CRLF, a missing final newline, and UTF-16 or UTF-32 with a byte-order mark.
    """

    def __init__(self, descriptor: int, longest: int) -> None:
        self.bytes_read = 0
        self._descriptor = descriptor
        self._longest = longest

    def is_ready(self, wait: float = 0) -> bool:
        """Whether more input, or its end, is there to be read."""
        return bool(select.select([self._descriptor], [], [], wait)[0])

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
            select.select([self._descriptor], [], [])  # it may have been left non-blocking
            chunk = os.read(self._descriptor, _CHUNK)
        except OSError as error:
            raise InvalidInput(f"cannot read the input: {error.strerror}") from None
        self.bytes_read += len(chunk)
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
