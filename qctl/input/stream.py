"""Reads a file or a pipe chunk by chunk, decompresses gzip, and converts the text to UTF-8.

The readers of lines, of JSON values and of CSV all consume an `InputStream`.
"""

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
from qctl.models import FilePath

# The input for one message. The three items are:
# - the number of its first line;
# - the number of the last line that is fully consumed once this record is handled;
# - its bytes, or the error that says why it cannot become a message.
InputRecord = tuple[int, int, bytes | InvalidInput]

_CHUNK_BYTES = 256 * 1024
_GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP_WBITS = 16 + zlib.MAX_WBITS  # makes zlib expect a gzip header
_MIN_PEEK_BYTES = 4  # enough for the longest byte-order mark
# A regular expression for the first bytes of each format, and the format's name for the error.
_UNSUPPORTED_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet",
    rb"\x28\xb5\x2f\xfd": "a zstd archive",
    rb"\xfd7zXZ\0": "an xz archive",
    rb"BZh[1-9]1AY&SY": "a bzip2 archive",
    rb"(?s).{257}ustar(?:\0|  \0)": "a tar archive",
}


class AmbiguousInput(InvalidInput):
    """The input can be read in two ways, and the hint names the flag that decides.

    The user will run the command again with that flag. So the publisher sends as few messages as it
    can before it raises this error, or the second run would publish them twice.
    """


@contextlib.contextmanager
def open_binary(source: FilePath | BinaryIO) -> Iterator[BinaryIO]:
    """Open a path, and close it afterwards. A file that is already open is left open."""
    if not isinstance(source, str | os.PathLike):
        yield checks.binary_file(source, "read")
        return
    try:
        file = open(source, "rb")  # noqa: SIM115
    except OSError as error:
        raise InvalidInput(f"cannot read {os.fspath(source)}: {error.strerror}") from None
    with file:
        yield file


def too_long_error(max_bytes: int) -> InvalidInput:
    """The error for a line or a value that is over the size limit."""
    return InvalidInput(f"it is longer than {max_bytes // 1024**2} MiB")


class InputStream:
    """A one-pass iterator over the decompressed chunks of a file.

    If `is_text` is true, the chunks are converted to UTF-8. Without an `encoding`, the first bytes
    decide between UTF-8, UTF-16 and UTF-32.
    """

    def __init__(self, file: BinaryIO, is_text: bool = True, encoding: str | None = None) -> None:
        self._encoding = encoding
        # Whether the input was taken for UTF-16 or UTF-32 although it has no byte-order mark.
        self.has_guessed_encoding = False
        self._read_some = getattr(file, "read1", file.read)
        self._descriptor: int | None = None
        with contextlib.suppress(OSError, AttributeError, ValueError):  # as for a file in memory
            self._descriptor = file.fileno()
        # Whether the input is one JSON array. Its elements can share a line, so an error has to
        # give the element's number too.
        self.is_array = False
        self.line_count = 0  # how many complete lines have been read
        self._gzip_has_more_output = False
        self._unread_chunks: list[bytes] = []
        self._chunks = self._utf8_chunks() if is_text else self._decompressed_chunks()

    def __iter__(self) -> "InputStream":
        return self

    def __next__(self) -> bytes:
        return self._unread_chunks.pop() if self._unread_chunks else next(self._chunks)

    def unread(self, chunks: list[bytes]) -> None:
        """Put chunks back, so that the iteration yields them again in the same order."""
        self._unread_chunks += reversed(chunks)

    def is_ready(self) -> bool:
        """Whether the next read would return at once, with more input or with the end of input.

        Use this only to decide when to send a chunk. How the input is parsed must not depend on
        how fast it arrives.
        """
        return bool(self._unread_chunks) or self._gzip_has_more_output or self._poll(0)

    def _poll(self, milliseconds: int | None) -> bool:
        if self._descriptor is None:
            return True
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return bool(poller.poll(milliseconds))

    def _read_chunk(self) -> bytes:
        try:
            if self._descriptor is not None and not os.get_blocking(self._descriptor):
                # Without this wait, a pause in the input would look like its end.
                self._poll(None)
            chunk: bytes = self._read_some(_CHUNK_BYTES)
        except (OSError, EOFError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InvalidInput(f"cannot read the input: {cause}") from None
        return chunk

    def _decompressed_chunks(self) -> Iterator[bytes]:
        start, chunks = _peek_start(iter(self._read_chunk, b""))
        if start.startswith(_GZIP_MAGIC):
            start, chunks = _peek_start(self._gunzip(chunks))
        for magic, kind in _UNSUPPORTED_ARCHIVES.items():
            if re.match(magic, start):
                raise InvalidInput(
                    f"the input is {kind}", "Unpack it or save it as text. qctl unpacks only gzip."
                )
        yield from chunks

    def _gunzip(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        member = zlib.decompressobj(_GZIP_WBITS)
        try:
            for data in chunks:
                while data or self._gzip_has_more_output:
                    if member.eof:  # another gzip member may follow, perhaps after NUL padding
                        data = data.lstrip(b"\0")
                        if not data:
                            break
                        member = zlib.decompressobj(_GZIP_WBITS)
                    text = member.decompress(data, _CHUNK_BYTES)
                    data = member.unused_data if member.eof else member.unconsumed_tail
                    self._gzip_has_more_output = len(text) == _CHUNK_BYTES and not member.eof
                    if text:
                        yield text
        except zlib.error as error:
            cause = str(error).rpartition(": ")[2]
            raise InvalidInput(f"the gzip archive is damaged: {cause}") from None
        if not member.eof:
            raise InvalidInput("the gzip archive is cut off")

    def _utf8_chunks(self) -> Iterator[bytes]:
        start, chunks = _peek_start(self._decompressed_chunks())
        encoding = self._encoding or json.detect_encoding(start)
        self.has_guessed_encoding = not self._encoding and encoding.endswith(("-le", "-be"))
        # UTF-8 is not validated here, so that an invalid byte spoils only its own line.
        if encoding not in ("utf-8", "utf-8-sig"):
            if start.startswith(codecs.BOM_UTF8):
                raise InvalidInput(
                    "the input is marked as UTF-8 by a byte-order mark", "Drop --encoding."
                )
            chunks = to_utf8(chunks, encoding)
        if first := next(chunks, b"").removeprefix(codecs.BOM_UTF8):
            yield first
        yield from chunks


def check_encoding(name: str) -> str:
    """Check that `name` is a text encoding, and return Python's canonical name for it."""
    try:
        "a".encode(name)
        return codecs.lookup(name).name
    except (LookupError, TypeError, ValueError):
        hint = "Give a name that Python knows, such as cp1252, latin-1 or shift_jis."
        raise InvalidInput(f"'{str(name)[:80]}' is not a text encoding", hint) from None


def to_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Convert chunks of text from `encoding` to UTF-8."""
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding))
    except UnicodeError:
        hint = "Give its encoding with --encoding. For the output of find -print0, pass --raw -0."
        raise InvalidInput(f"the input is not valid {encoding.upper()}", hint) from None


def _peek_start(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough of the first bytes to detect the format, and an iterator over all the input.

    A short first line is enough too, so that a slow pipe does not have to wait for more.
    """
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= _MIN_PEEK_BYTES or (b"\n" in start[1:] and b"\0" not in start):
            return start, itertools.chain([start], chunks)
    return start, iter([start] if start else [])
