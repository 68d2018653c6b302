"""Turns a file into UTF-8, however it was saved or packed, a piece at a time."""

import codecs
import contextlib
import itertools
import json
import os
import re
import select
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from qctl.errors import InvalidInput
from qctl.format import checks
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


class Doubt(InvalidInput):
    """A flag settles it, and the command is then run again. So little is published before it."""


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
    """Iterates once. It unpacks gzip, and recodes a file that `is_text` to UTF-8.

    With no `encoding`, the first bytes tell UTF-8, UTF-16 and UTF-32 apart.
    """

    def __init__(self, file: BinaryIO, is_text: bool = True, encoding: str | None = None) -> None:
        self._encoding = encoding
        self.has_guessed_encoding = False  # UTF-16 or UTF-32 with no byte-order mark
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

    def is_ready(self) -> bool:
        """Whether more input, or its end, is there. It may decide when to send, but never what."""
        return bool(self._held) or self._has_unpacked_more or self._poll(0)

    def _poll(self, milliseconds: int | None) -> bool:
        if self._descriptor is None:
            return True
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(milliseconds))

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
        encoding = self._encoding or json.detect_encoding(start)
        self.has_guessed_encoding = not self._encoding and encoding.endswith(("-le", "-be"))
        if encoding not in ("utf-8", "utf-8-sig"):  # in UTF-8, a bad byte costs only its own line
            if start.startswith(codecs.BOM_UTF8):
                raise InvalidInput("the input is marked as UTF-8", "Drop --encoding.")
            chunks = recoded(chunks, encoding)
        yield from filter(None, [next(chunks, b"").removeprefix(codecs.BOM_UTF8)])
        yield from chunks


def checked_encoding(name: str) -> str:
    """Python's own name for a text encoding."""
    try:
        "a".encode(name)
        return codecs.lookup(name).name
    except (LookupError, TypeError, ValueError):
        hint = "Give a name that Python knows, such as cp1252, latin-1 or shift_jis."
        raise InvalidInput(f"'{str(name)[:80]}' is not a text encoding", hint) from None


def recoded(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Text in that encoding, as UTF-8."""
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding))
    except UnicodeError:
        hint = "Give its encoding with --encoding. For the output of find -print0, pass --raw -0."
        raise InvalidInput(f"the input is not valid {encoding.upper()}", hint) from None


def _start_of(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough to know a file by, and all of the chunks still."""
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= 4 or (b"\n" in start[1:] and b"\0" not in start):
            return start, itertools.chain([start], chunks)
    return start, iter([start] if start else [])
