"""Splits a stream into lines, in bounded memory."""

import codecs
import re
from collections.abc import Callable, Iterator

from qctl.errors import InvalidInput
from qctl.input.stream import Record, Stream, too_long

Lines = list[bytes | None]  # with their endings; None is one that is too long

_LOOK_AHEAD = 1024 * 1024  # bytes with a CR and no LF, after which CR counts as the ending
_NUL_HINT = "For the output of find -print0, pass --raw -0. For UTF-16, pass --encoding."


class WrongFormat(InvalidInput):
    """The whole input is something else, so going on would only publish pieces of it."""


def refuse_nul(data: bytes) -> None:
    if b"\0" in data and data.strip(b"\0"):
        raise WrongFormat("the input holds NUL bytes, so it is not lines of text", _NUL_HINT)


def split(stream: Stream, longest: int, ending: bytes | None = None) -> Iterator[Lines]:
    """Yield the lines that each read completes, which may be none.

    With no `ending`, each of LF, CRLF and CR is one. A line that is too long is yielded as soon as
    it passes the limit.
    """
    cut: Callable[[bytes], list[bytes]] = _at_any_ending
    if ending:
        cut = re.compile(b"[^%s]*%s|[^%s]+" % ((ending,) * 3)).findall
    pieces: list[bytes] = []
    size, is_skipping = 0, False
    for chunk in stream if ending else with_whole_crlf(stream):
        lines = cut(chunk)
        rest = b"" if not chunk or chunk.endswith(ending or (b"\r", b"\n")) else lines.pop()
        if lines:
            lines[:1] = [] if is_skipping else [b"".join([*pieces, lines[0]])]
            pieces, size, is_skipping = [], 0, False
        found: Lines = [line if len(line) <= longest else _if_fits(line, longest) for line in lines]
        if not is_skipping:
            pieces.append(rest)
            size += len(rest)
            if size > longest + 1:
                found.append(None)
                pieces, is_skipping = [], True
        stream.lines += len(found)
        yield found
    if last := b"".join(pieces):
        stream.lines += 1
        yield [_if_fits(last, longest)]


def with_whole_crlf(stream: Stream) -> Iterator[bytes]:
    """A CR at a chunk's end is held back, since the next chunk may begin with its LF."""
    held = b""
    for chunk in stream:
        chunk = held + chunk
        held = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(held)
    yield held


def _at_any_ending(chunk: bytes) -> list[bytes]:
    return chunk.splitlines(keepends=True)


def _if_fits(line: bytes, longest: int) -> bytes | None:
    return line if len(line.rstrip(b"\r\n\0")) <= longest and len(line) <= longest + 2 else None


def records(stream: Stream, longest: int, null: bool = False) -> Iterator[list[Record]]:
    """Each line that is not blank, or with `null` each entry that a NUL byte ends."""
    ending, number = b"\0" if null else _ending_of(stream), 0
    for lines in split(stream, longest, ending):
        if not null:
            refuse_nul(b"".join(filter(None, lines)))
        found: list[Record] = []
        for line in lines:
            number += 1
            if line is None:
                found.append((number, number, too_long(longest)))
                continue
            if null and number == 1 and line.endswith(b"\n"):
                raise WrongFormat(
                    "the input is lines, with no NUL byte", "Drop -0, and pass --lines."
                )
            line = line.removesuffix(ending)
            if not null:  # files that were joined with cat have several marks
                line = line.removesuffix(b"\r").removeprefix(codecs.BOM_UTF8)
            if line if null else line.strip():
                found.append((number, number, line))
        yield found


def _ending_of(stream: Stream) -> bytes:
    """A CR in a line of text is a part of it, unless there is no LF."""
    start = bytearray()
    for chunk in stream:
        refuse_nul(chunk)
        start += chunk
        if b"\n" in chunk or len(start) >= _LOOK_AHEAD:
            break
    stream.unread([bytes(start)] if start else [])
    has_lf, has_cr = (start.find(ending, 0, _LOOK_AHEAD) >= 0 for ending in (b"\n", b"\r"))
    if stream.has_guessed_encoding and not (has_lf or has_cr):  # `find . -print0` begins like it
        raise WrongFormat("the input holds NUL bytes and no line", _NUL_HINT)
    return b"\r" if has_cr and not has_lf else b"\n"
