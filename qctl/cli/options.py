"""Arguments and options that several commands share, and helpers that declare options."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

import typer

from qctl.cli import completers
from qctl.cli.parsing import ONCE
from qctl.errors import InvalidInput
from qctl.format.checks import UNIX_TIME_THRESHOLD
from qctl.input import durations
from qctl.models import LISTABLE_STATES, Duration

RESCUED_SYSTEMS = (
    *("qctl", "utopia", "celery", "rq", "bullmq", "streams"),
    *("sidekiq", "laravel", "bull", "dramatiq", "asynq"),
)
SYSTEMS = (*RESCUED_SYSTEMS, "arq", "huey", "resque")
STATES_OR_ALL = (*LISTABLE_STATES, "all")


def _parse_duration(text: str | float) -> float:
    """Return seconds. Typer also passes the option's default, which is already a number."""
    try:
        return durations.parse(text) if isinstance(text, str) else text
    except InvalidInput as error:
        raise typer.BadParameter(str(error)) from None


def _parse_duration_from_now(text: str | float) -> Duration:
    """Return seconds, or a `timedelta` if the duration is huge but was written with a unit.

    The library refuses a number of seconds that looks like a Unix time. A value with a unit cannot
    be that mistake, and a `timedelta` passes the library's check.
    """
    seconds = _parse_duration(text)
    has_unit = not str(text).strip()[-1].isdigit()
    if seconds >= UNIX_TIME_THRESHOLD and has_unit:
        return timedelta(seconds=seconds)
    return seconds


def duration(help: str, *flags: str, shown_default: str | bool = False) -> Any:
    return typer.Option(
        *flags, parser=_parse_duration, metavar="DURATION", help=help, show_default=shown_default
    )


def duration_from_now(help: str) -> Any:
    """Declare a delay, a lease or an age, where a user might give a Unix time by mistake."""
    return typer.Option(
        parser=_parse_duration_from_now, metavar="DURATION", help=help, show_default=False
    )


def number(help: str, minimum: int = 1) -> Any:
    return typer.Option(metavar="N", min=minimum, help=help)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def choice(metavar: str, values: Sequence[str], help: str, *flags: str) -> Any:
    """Declare an option with fixed values, for the help and for Tab. The library validates it."""
    return typer.Option(
        *flags,
        metavar=metavar,
        help=f"{help} One of: {', '.join(values)}.",
        autocompletion=completers.fixed(values),
    )


def state(states: Sequence[str], help: str) -> Any:
    return choice("STATE", states, help, "--state")


def file_path(help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="FILE", help=help, autocompletion=completers.files)


def other_queue(help: str) -> Any:
    """Declare an option whose value is the name of a queue."""
    return typer.Option(metavar="QUEUE", help=help, autocompletion=completers.queue_names)


def _queue_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=completers.queue_names)


QueueName = Annotated[str, _queue_argument("QUEUE", "The name of the queue.")]
QueueNameOrAll = Annotated[
    str | None,
    _queue_argument("[QUEUE]", "The name of the queue. Default: every queue in the namespace."),
]
QueueNameUnlessMatch = Annotated[
    str | None, _queue_argument("[QUEUE]", "The name of the queue. Leave it out with --match.")
]
QueueNames = Annotated[list[str] | None, _queue_argument("[QUEUE]...", "The names of the queues.")]
QueuePattern = Annotated[
    str | None,
    typer.Option(
        metavar="GLOB", help="Use every queue whose name matches this pattern, such as 'mail-*'."
    ),
    ONCE,
]
AllQueuesFlag = Annotated[bool, flag("--all", "Use every queue in the namespace.")]

ScheduleName = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The name of the schedule.", autocompletion=completers.schedule_names
    ),
]
MessageId = Annotated[str, typer.Argument(metavar="ID", help="The id of the message.")]
MessageIds = Annotated[
    list[str] | None,
    typer.Option(
        "--id", metavar="ID...", help="Select the messages with these ids. Use - to read stdin."
    ),
]
# Collects the b and c of `--id a b c`, which Typer parses as arguments. See `with_extra_values`.
ExtraValues = Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)]

DryRunFlag = Annotated[bool, flag("--dry-run", "Show what would happen, and change nothing.")]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
PayloadsFlag = Annotated[bool, flag("--payloads", "Show the payloads, which may contain secrets.")]
RawFlag = Annotated[
    bool, flag("--raw", "Store the payload's bytes as they are, even if empty or invalid JSON.")
]
MessageLimit = Annotated[int | None, number("Stop after this many messages.")]
InputEncoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Convert the file or stdin from this encoding, such as cp1252."
    ),
]
BackupFile = Annotated[
    str | None,
    file_path("Save the messages to this new file first. qctl import can restore them."),
    ONCE,
]
ForeignFlag = Annotated[
    bool,
    flag("--foreign", "Include every queue that qctl survey finds, in any system or namespace."),
]
StuckAfter = Annotated[
    float | None,
    duration_from_now(
        "For Celery and Redis Streams: count a job as stuck once it has been in flight this long. "
        "Default: 1h."
    ),
    ONCE,
]


def require_exactly_one(**options: object) -> None:
    """Refuse unless exactly one value is truthy. A keyword in capitals names an argument."""
    given = [name for name, value in options.items() if value]
    if len(given) != 1:
        names = [name if name.isupper() else f"--{name}" for name in options]
        raise InvalidInput(f"give exactly one of {', '.join(names[:-1])} and {names[-1]}")


def with_extra_values(values: list[str] | None, extra_values: list[str] | None) -> list[str] | None:
    """Return the values of an option such as --id, followed by the command's `ExtraValues`."""
    if not extra_values:
        return values
    if not values:
        raise InvalidInput(f"unexpected argument {extra_values[0]}")
    return values + extra_values
