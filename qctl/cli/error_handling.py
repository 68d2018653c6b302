"""The one place where failures become messages and exit codes."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import typer

from qctl import errors
from qctl.cli import output

T = TypeVar("T")

EXIT_CODES: dict[type[errors.QctlError], int] = {
    errors.Refused: 1,
    errors.InvalidInput: 2,
    errors.NotFound: 3,
    errors.Conflict: 4,
    errors.ClaimLost: 5,
    errors.Unavailable: 6,
    errors.OutcomeUnknown: 7,
    errors.NotDurable: 7,
    errors.Wedged: 8,
    errors.NotDone: 9,
    errors.TimedOut: 10,
    errors.NoResult: 11,
}
NOTHING = 3
CONFLICT = 4
NEEDS_ATTENTION = 8
NOT_DONE = 9
BUG = 70
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143
PLUGIN_UNKNOWN = 3

# Click's own up to some release of Typer, and then Typer's copy of it.
_UsageError: Any = next(c for c in typer.BadParameter.__mro__ if c.__name__ == "ClickException")
_PRECEDENCE = (7, 6, 1, 2, 4, 5, 3, 8)


def code_of(error: errors.QctlError) -> int:
    return next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))


def report(error: errors.QctlError, about: str = "") -> int:
    """Print an error that does not end the command, and return its exit code."""
    output.error(f"{about}: {error.cause}" if about else error.cause, error.hint)
    return code_of(error)


def finish(codes: Iterable[int]) -> None:
    """End with the most serious of several outcomes."""
    found = set(codes)
    raise typer.Exit(next((code for code in _PRECEDENCE if code in found), 0))


@contextmanager
def showing_partial(show: Callable[[Any], object]) -> Iterator[None]:
    """Print what a command had done when it failed or was interrupted."""
    try:
        yield
    except (errors.QctlError, KeyboardInterrupt) as error:
        if (partial := getattr(error, "partial", None)) is not None:
            show(partial)
        raise


def despite_dead_shards(call: Callable[[], T], codes: list[int]) -> T:
    """The result of the other shards, if some are down. Those are reported, and go in `codes`."""
    try:
        return call()
    except errors.Unavailable as error:
        if error.partial is None:
            raise
        codes.append(report(error))
        partial: T = error.partial
        return partial


def guard(command: Callable[[], object], as_plugin: bool = False) -> int:
    """Run a command. A monitoring plugin says every failure on stdout, as UNKNOWN."""
    signals: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, interrupt)  # so that it too ends with the counts
    try:
        result = command()
    except (KeyboardInterrupt, typer.Abort):
        result = INTERRUPTED
    except output.PipeClosed:
        return PIPE_CLOSED
    except Exception as error:
        code, cause, hint = _explain(error)
        if as_plugin:
            output.line(output.concealed(f"QCTL UNKNOWN - {cause}").replace("|", "/"))
            return PLUGIN_UNKNOWN
        output.error(cause, hint)
        return code
    finally:
        signal.signal(signal.SIGTERM, before)
    if result == INTERRUPTED:
        output.note("interrupted; a step that was under way ran whole or not at all")
        return TERMINATED if signals else INTERRUPTED
    return result if isinstance(result, int) else 0


def _explain(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, errors.QctlError):
        return code_of(error), error.cause, error.hint
    if isinstance(error, _UsageError):
        path = getattr(getattr(error, "ctx", None), "command_path", "qctl")
        return 2, error.format_message().replace("\n\t", " ").rstrip("."), f"See {path} --help."
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    place = (
        f"{os.path.basename(frame.tb_frame.f_code.co_filename)}:{frame.tb_lineno}" if frame else ""
    )
    return BUG, f"a bug in qctl: {type(error).__name__} at {place}: {error}", "Please report it."
