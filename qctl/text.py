"""Formats text for people, and escapes untrusted text so that a terminal only displays it."""

import os
import re
import select
import shlex
from collections.abc import Iterable, Sequence

_URL_CREDENTIALS = re.compile(r"(?<=://).*@|(?<=password=)[^&\n]*", re.IGNORECASE)


def escape_unprintable(text: str) -> str:
    """Return the text as one line, with control, format and invalid characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_quote(text: str) -> str:
    """Quote the text so that a shell reads it as one word, and so that it is safe to print."""
    if text.isprintable():
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    return "$'" + "".join(map(_escape_byte, data)) + "'"


def _escape_byte(byte: int) -> str:
    character = chr(byte)
    return character if character.isascii() and character.isalnum() else f"\\x{byte:02x}"


def suggest_command(verb: str, queue: str, flags: str = "", id: str | None = None) -> str:
    """Return a qctl command line to suggest to the user. An `id` follows the queue's name."""
    arguments = [queue] if id is None else [queue, id]
    quoted = [shell_quote(argument) for argument in arguments]
    if any(argument.startswith("-") for argument in arguments):  # would be parsed as a flag
        words = ["qctl", verb, flags, "--", *quoted]
    else:
        words = ["qctl", verb, *quoted, flags]
    return " ".join(word for word in words if word)


def suggest_similar(name: str, known_names: Iterable[str]) -> str:
    """Return a hint such as "Did you mean mail?", or "" if no known name is similar."""
    import difflib  # here, so that only a failing command loads it

    similar = difflib.get_close_matches(name, known_names)
    return f"Did you mean {' or '.join(similar)}?" if similar else ""


def without_passwords(text: str) -> str:
    """Return the text with *** in place of the credentials of any URL in it."""
    return _URL_CREDENTIALS.sub(lambda match: "***@" if match[0].endswith("@") else "***", text)


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return, for example, "1 message" or "2,000 messages". Give `plural` if it is irregular."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"


def format_list(items: Sequence[str], limit: int = 20) -> str:
    """Join the first `limit` items, and count the others, as in "a, b and 3 more"."""
    listed = ", ".join(items[:limit])
    return f"{listed} and {len(items) - limit:,} more" if len(items) > limit else listed


def format_bytes(count: float) -> str:
    """Format a number of bytes, for example as "512 B" or "1.5 MiB"."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"


def write_all(descriptor: int, data: bytes) -> None:
    """Write all the data, without buffering, so that a return means the data has been written."""
    unwritten = memoryview(data)
    while unwritten:
        try:
            written = os.write(descriptor, unwritten)
            unwritten = unwritten[written:]
        except BlockingIOError:
            select.select([], [descriptor], [])
