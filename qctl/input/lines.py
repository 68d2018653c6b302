"""Splits an input stream into lines, in bounded memory.

This is a hot path: it handles a whole chunk with each call, and yields lists of lines.
"""

import codecs
import re
from collections.abc import Callable, Iterator

from qctl.errors import InvalidInput
from qctl.input.stream import InputRecord, InputStream, too_long_error

# Lines with their line endings. None stands for a line that is over the size limit.
Lines = list[bytes | None]

_LINE_ENDING_SEARCH_BYTES = 1024 * 1024  # how much input to read in search of an LF
_NUL_HINT = "For the output of find -print0, pass --raw -0. For UTF-16, pass --encoding."


class WrongFormat(InvalidInput):
    """The whole input is in another format.

    Even --keep-going stops at this error, because going on would publish meaningless fragments.
    """


def refuse_nul(data: bytes) -> None:
    """Raise if `data` contains a NUL byte. Data that consists only of NUL bytes is accepted."""
    if b"\0" in data and data.strip(b"\0"):
        raise WrongFormat("the input contains NUL bytes, so it is not lines of text", _NUL_HINT)


def split(stream: InputStream, max_bytes: int, ending: bytes | None = None) -> Iterator[Lines]:
    """For each chunk of the stream, yield the lines that the chunk completes, which may be none.

    `ending` is the byte that ends a line. By default, LF, CRLF and CR all end a line. A line that
    is too long is yielded as None as soon as it passes the limit, and the rest of it is discarded.
    """
    split_chunk: Callable[[bytes], list[bytes]] = _split_at_any_ending
    if ending:
        # Matches a line with its ending, or else the unfinished line at the end of a chunk.
        split_chunk = re.compile(b"[^%s]*%s|[^%s]+" % (ending, ending, ending)).findall
    unfinished: list[bytes] = []  # the pieces of a line whose ending has not been read yet
    unfinished_size = 0
    is_discarding = False
    for chunk in stream if ending else with_whole_crlf(stream):
        lines = split_chunk(chunk)
        ends_mid_line = chunk and not chunk.endswith(ending or (b"\r", b"\n"))
        rest = lines.pop() if ends_mid_line else b""
        if lines:  # the first of these completes the unfinished line
            if is_discarding:
                del lines[0]
            else:
                lines[0] = b"".join([*unfinished, lines[0]])
            unfinished = []
            unfinished_size = 0
            is_discarding = False
        complete: Lines = [
            line if len(line) <= max_bytes else _none_if_too_long(line, max_bytes) for line in lines
        ]
        if not is_discarding:
            unfinished.append(rest)
            unfinished_size += len(rest)
            if unfinished_size > max_bytes + len(b"\r"):  # the last byte may begin a CRLF
                complete.append(None)
                unfinished = []
                is_discarding = True
        stream.line_count += len(complete)
        yield complete
    if last_line := b"".join(unfinished):
        stream.line_count += 1
        yield [_none_if_too_long(last_line, max_bytes)]


def with_whole_crlf(stream: InputStream) -> Iterator[bytes]:
    """Yield the stream's chunks, with any final CR moved to the next chunk, so no CRLF is split."""
    carried = b""
    for chunk in stream:
        chunk = carried + chunk
        carried = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(carried)
    yield carried


def _split_at_any_ending(chunk: bytes) -> list[bytes]:
    return chunk.splitlines(keepends=True)


def _none_if_too_long(line: bytes, max_bytes: int) -> bytes | None:
    """The line ending does not count toward the limit."""
    fits = len(line.rstrip(b"\r\n\0")) <= max_bytes and len(line) <= max_bytes + len(b"\r\n")
    return line if fits else None


def read_records(
    stream: InputStream, max_bytes: int, nul_separated: bool = False
) -> Iterator[list[InputRecord]]:
    """Yield a record for each line that is not blank.

    With `nul_separated`, as for `find -print0`, a NUL byte ends each record instead.
    """
    ending = b"\0" if nul_separated else _detect_line_ending(stream)
    number = 0
    for lines in split(stream, max_bytes, ending):
        if not nul_separated:
            refuse_nul(b"".join(filter(None, lines)))
        found: list[InputRecord] = []
        for line in lines:
            number += 1
            if line is None:
                found.append((number, number, too_long_error(max_bytes)))
                continue
            if nul_separated and number == 1 and line.endswith(b"\n"):
                raise WrongFormat(
                    "the input consists of lines, and has no NUL byte", "Drop -0, and pass --lines."
                )
            line = line.removesuffix(ending)
            if not nul_separated:
                # Files that were joined with cat can each begin with a byte-order mark.
                line = line.removesuffix(b"\r").removeprefix(codecs.BOM_UTF8)
            has_content = line if nul_separated else line.strip()
            if has_content:
                found.append((number, number, line))
        yield found


def _detect_line_ending(stream: InputStream) -> bytes:
    """Lines end with LF, unless the start of the input has a CR and no LF. Consumes no input."""
    start = bytearray()
    for chunk in stream:
        refuse_nul(chunk)
        start += chunk
        if b"\n" in chunk or len(start) >= _LINE_ENDING_SEARCH_BYTES:
            break
    stream.unread([bytes(start)] if start else [])
    has_lf = start.find(b"\n", 0, _LINE_ENDING_SEARCH_BYTES) >= 0
    has_cr = start.find(b"\r", 0, _LINE_ENDING_SEARCH_BYTES) >= 0
    # The output of `find . -print0` begins with "." and a NUL byte, which looks like UTF-16.
    if stream.has_guessed_encoding and not (has_lf or has_cr):
        raise WrongFormat("the input contains NUL bytes and no line ending", _NUL_HINT)
    return b"\r" if has_cr and not has_lf else b"\n"
