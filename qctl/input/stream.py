"""Turns a file into UTF-8, however it was saved or packed, a piece at a time."""

import codecs
import contextlib
import itertools
import os
import re
import select
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from qctl.errors import InvalidInput
from qctl.format import checks, payload
from qctl.models import Path

# A message to be: its first line, the last line that is done with it, and its bytes or its fault.
Record = tuple[int, int, bytes | InvalidInput]

_CHUNK = 256 * 1024
_GZIP = b"\x1f\x8b\x08"
_OTHER_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet",
    rb"\x28\xb5\x2f\xfd": "a zstd archive",
    rb"\xfd7zXZ\0": "an xz archive",
    rb"BZh[1-9]1AY&SY": "a bzip2 archive",
    rb"(?s).{257}ustar(?:\0|  \0)": "a tar archive",
}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")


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


def too_long(longest: int) -> InvalidInput:
    return InvalidInput(f"it is longer than {longest >> 20} MiB")


class Stream:
    """Iterates once. It unpacks gzip and, if the file `is_text`, recodes UTF-16 and UTF-32."""

    def __init__(self, file: BinaryIO, is_text: bool = True) -> None:
        self._read_some = getattr(file, "read1", file.read)
        self._descriptor: int | None = None
        with contextlib.suppress(OSError, AttributeError, ValueError):  # a file in memory has none
            self._descriptor = file.fileno()
        self.is_array = False  # its records are elements, so a line does not name one
        self.lines = 0  # that have been read whole
        self._has_unpacked_more = False
        self._held: list[bytes] = []
        self._chunks = self._recoded() if is_text else self._unpacked()

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> bytes:
        return self._held.pop() if self._held else next(self._chunks)

    def unread(self, chunks: list[bytes]) -> None:
        self._held += reversed(chunks)

    def is_ready(self, wait: float | None = 0) -> bool:
        """Whether more input, or its end, is there to be read."""
        return bool(self._held) or self._has_unpacked_more or self._poll(wait)

    def _poll(self, wait: float | None) -> bool:
        if self._descriptor is None:
            return True
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(wait and wait * 1000))

    def _read(self) -> bytes:
        try:
            if self._descriptor is not None and not os.get_blocking(self._descriptor):
                self._poll(None)  # or no input yet would look like the end
            chunk: bytes = self._read_some(_CHUNK)
        except (OSError, EOFError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidInput(f"cannot read the input: {cause}") from None
        return chunk

    def _unpacked(self) -> Iterator[bytes]:
        start, chunks = _start_of(iter(self._read, b""))
        if start.startswith(_GZIP):
            start, chunks = _start_of(self._gunzipped(chunks))
        for magic, kind in _OTHER_ARCHIVES.items():
            if re.match(magic, start):
                raise InvalidInput(
                    f"the input is {kind}", "Unpack it or save it as text. qctl unpacks only gzip."
                )
        yield from chunks

    def _gunzipped(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        member = zlib.decompressobj(31)
        try:
            for data in chunks:
                while data or self._has_unpacked_more:
                    if member.eof:  # archives can be joined, and padded
                        if not (data := data.lstrip(b"\0")):
                            break
                        member = zlib.decompressobj(31)
                    text = member.decompress(data, _CHUNK)
                    data = member.unused_data if member.eof else member.unconsumed_tail
                    self._has_unpacked_more = len(text) == _CHUNK and not member.eof
                    yield from filter(None, [text])
        except zlib.error as error:
            cause = str(error).rpartition(": ")[2]
            raise InvalidInput(f"the gzip archive is damaged: {cause}") from None
        if not member.eof:
            raise InvalidInput("the gzip archive is cut off")

    def _recoded(self) -> Iterator[bytes]:
        start, chunks = _start_of(self._unpacked())
        codec = payload.marked_encoding(start) or _unmarked_encoding(start)
        if codec in (None, "utf-8-sig"):
            yield from filter(None, [next(chunks, b"").removeprefix(codecs.BOM_UTF8)])
            yield from chunks
            return
        try:
            yield from map(str.encode, codecs.iterdecode(chunks, codec))
        except UnicodeError:
            raise InvalidInput(f"the input begins as {codec.upper()}, but is not valid") from None


def _start_of(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough to know a file by, and all of the chunks still."""
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= 4 or (b"\n" in start and b"\0" not in start):
            return start, itertools.chain([start], chunks)
    return start, iter([start] if start else [])


def _unmarked_encoding(start: bytes) -> str | None:
    """Text that has NUL bytes, and makes sense in a wide encoding: as JSON, or as lines."""
    if b"\0" not in start or re.match(rb"[ -~]{3,}\r?\n[^\0]", start):  # it begins as plain text
        return None
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        with contextlib.suppress(UnicodeError):
            text = codecs.getincrementaldecoder(codec)().decode(start[:65536])
            if not _CONTROL.search(text) and re.search(r"^\s*[{\[]|[\r\n]", text):
                return codec
    return None
