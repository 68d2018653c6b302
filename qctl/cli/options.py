"""Arguments and options that several commands share."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any, BinaryIO

import typer

from qctl.errors import InvalidInput
from qctl.format import payload as payloads
from qctl.format.checks import LIKE_A_UNIX_TIME, PAYLOAD_BYTES
from qctl.input import durations, stream
from qctl.models import STATES, Duration, State


def _parse_duration(text: str | float) -> float:
    try:
        return durations.parse(text) if isinstance(text, str) else text
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None


def _parse_offset(text: str | float) -> Duration:
    """The library refuses a number that looks like a Unix time. One with a unit is none."""
    seconds = _parse_duration(text)
    is_meant = seconds >= LIKE_A_UNIX_TIME and not str(text).strip()[-1].isdigit()
    return timedelta(seconds=seconds) if is_meant else seconds


def duration(help: str, *names: str, default: str | bool = False) -> Any:
    return typer.Option(
        *names, parser=_parse_duration, metavar="D", help=help, show_default=default
    )


def offset(help: str) -> Any:
    """A duration that counts from now."""
    return typer.Option(parser=_parse_offset, metavar="D", help=help, show_default=False)


def number(help: str, least: int = 1) -> Any:
    return typer.Option(metavar="N", min=least, help=help)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


STATE_OR_ALL = f"{', '.join(State)} or all."
SYSTEMS = "qctl, utopia, celery, rq, bullmq or streams."
ANY_STATE_OR_ALL = f"{', '.join(STATES)} or all."

Queue = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]
OptionalQueue = Annotated[
    str | None, typer.Argument(metavar="[QUEUE]", help="Default: every queue of the namespace.")
]
QueueOrMatch = Annotated[
    str | None, typer.Argument(metavar="[QUEUE]", help="The queue's name, unless --match is given.")
]
Match = Annotated[
    str | None, typer.Option(metavar="GLOB", help="The queues that match, as in 'mail-*'.")
]
Queues = Annotated[list[str] | None, typer.Argument(metavar="[QUEUE]...", help="Queue names.")]
AllQueues = Annotated[bool, flag("--all", "Every queue of the namespace.")]
DryRun = Annotated[bool, flag("--dry-run", "Say what would happen, and change nothing.")]
Limit = Annotated[int | None, number("Stop after this many.")]
Payloads = Annotated[bool, flag("--payloads", "Show payloads, which may hold secrets.")]
Reason = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="Only those whose reason has this text or pattern."),
]
Since = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only from this time, or this long ago.")
]
Until = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Only up to this time, or this long ago.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="A.B=VALUE", help="Only those whose payload has this. Repeatable."),
]
Grep = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only those whose payload has this text.")
]
Key = Annotated[str | None, typer.Option(metavar="K", help="Only those with this ordering key.")]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The encoding of the file or stdin, as in cp1252."),
]
Backup = Annotated[
    str | None, typer.Option(metavar="FILE", help="Save them here first, for import.")
]
Foreign = Annotated[bool, flag("--foreign", "Also every other queue that survey finds.")]
StuckAfter = Annotated[
    float | None, offset("For systems without leases: a job held this long is stuck. Default: 1h.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Ids = Annotated[
    list[str] | None,
    typer.Option("--id", metavar="ID...", help="These ids. - reads them from stdin."),
]
# Lets an option such as --id be followed by several values.
MoreValues = Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)]


def one_of(**choices: object) -> None:
    """Refuse unless exactly one of these options was given."""
    if sum(map(bool, choices.values())) != 1:
        *first, last = (name if name.isupper() else f"--{name}" for name in choices)
        raise InvalidInput(f"give exactly one of {', '.join(first)} and {last}")


@contextmanager
def open_input(path: str | None) -> Iterator[BinaryIO]:
    """A file, or stdin for None and `-`."""
    try:
        source = open(0, "rb", closefd=False) if path is None or path == "-" else path  # noqa: SIM115
    except OSError as error:
        raise InvalidInput(f"cannot read stdin: {error.strerror}") from None
    with stream.opened(source) as file:
        yield file


def payload(text: str | None, path: str | None, raw: bool, encoding: str | None = None) -> bytes:
    """The argument, or else the file or stdin."""
    if text is not None and text != "-":
        data = os.fsencode(text)
    else:
        with open_input(path) as file:
            payloads.check_size(size_of(file) or 0)
            try:
                data = file.read(PAYLOAD_BYTES + 1)
            except OSError as error:
                raise InvalidInput(f"cannot read the input: {error.strerror}") from None
    if encoding is not None:
        payloads.check_size(len(data))
        data = b"".join(stream.recoded([data], stream.checked_encoding(encoding)))
    if not raw:
        payloads.check_size(len(data))
        payloads.refuse_misencoded(data)
    return data


def size_of(file: BinaryIO) -> int | None:
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def extend(values: list[str] | None, more: list[str] | None) -> None:
    """Add `MoreValues` to the option that they follow."""
    if more and not values:
        raise InvalidInput(f"unexpected argument {more[0]}")
    if values:
        values += more or []
