"""Writes for people, and keeps other people's text as text."""

import os
import re
import select
import shlex

_URL_SECRET = re.compile(r"(?<=://).*@|(?<=password=)[^&\n]*", re.IGNORECASE)


def printable(text: str) -> str:
    """One line, with control, format and invalid characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_word(text: str) -> str:
    """Text that a shell reads back as this one word, and that is safe to print."""
    if text.isprintable():
        return shlex.quote(text)
    data = text.encode(errors="surrogateescape")
    return (
        "$'"
        + "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in data)
        + "'"
    )


def command(verb: str, queue: str, flags: str = "", id: str | None = None) -> str:
    """A qctl command to suggest. The `id` is an argument after the queue."""
    name = shell_word(queue)
    is_dashed = any(word.startswith("-") for word in (queue, id or ""))
    name = name if id is None else f"{name} {shell_word(id)}"
    words = [verb, flags, "--", name] if is_dashed else [verb, name, flags]
    return " ".join(word for word in ["qctl", *words] if word)


def without_passwords(text: str) -> str:
    """Text with the credentials of any URL in it starred out."""
    return _URL_SECRET.sub(lambda match: "***@" if match[0].endswith("@") else "***", text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of it, unbuffered, so that what has been said is known."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
