"""The one place where failures become messages and exit codes."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import typer

from qctl import errors
from qctl.cli import exit_codes, output

T = TypeVar("T")

EXIT_CODES: dict[type[errors.QctlError], int] = {
    errors.Refused: exit_codes.REFUSED,
    errors.InvalidInput: exit_codes.INVALID_INPUT,
    errors.NotFound: exit_codes.NOT_FOUND,
    errors.Conflict: exit_codes.CONFLICT,
    errors.ClaimLost: exit_codes.CLAIM_LOST,
    errors.Unavailable: exit_codes.UNAVAILABLE,
    errors.OutcomeUnknown: exit_codes.OUTCOME_UNKNOWN,
    errors.NotDurable: exit_codes.OUTCOME_UNKNOWN,
    errors.Wedged: exit_codes.NEEDS_ATTENTION,
    errors.NotDone: exit_codes.NOT_DONE,
    errors.TimedOut: exit_codes.TIMED_OUT,
    errors.NoResult: exit_codes.NO_RESULT,
}

# The base class of usage errors. Older releases of Typer use Click's class and newer releases have
# their own copy, so no single import works for all of them.
_UsageError: Any = next(
    base for base in typer.BadParameter.__mro__ if base.__name__ == "ClickException"
)


def _exit_code_for(error: errors.QctlError) -> int:
    return next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind))


def report(error: errors.QctlError, subject: str = "") -> int:
    """Print an error that does not end the command, and return the error's exit code."""
    output.error(f"{subject}: {error.cause}" if subject else error.cause, error.hint)
    return _exit_code_for(error)


def problem_reporter(codes: list[int]) -> Callable[[errors.QctlError], None]:
    """Return an `on_problem` callback that prints each error and adds its exit code to `codes`."""
    return lambda error: codes.append(report(error))


def exit_with_most_serious(codes: Iterable[int]) -> None:
    """End the command with the most serious of these exit codes, or with 0 if there is none."""
    occurred = set(codes)
    for code in exit_codes.MOST_SERIOUS_FIRST:
        if code in occurred:
            raise typer.Exit(code)
    raise typer.Exit(exit_codes.OK)


@contextmanager
def show_partial_on_error(show: Callable[[Any], object]) -> Iterator[None]:
    """If the block fails or is interrupted, call `show` with the result that it had so far."""
    try:
        yield
    except (errors.QctlError, KeyboardInterrupt) as error:
        if (partial_result := getattr(error, "partial", None)) is not None:
            show(partial_result)
        raise


def tolerate_dead_shards(call: Callable[[], T], codes: list[int]) -> T:
    """Return `call()`, or the result of the remaining shards if some shards are down.

    In that case the error is printed, and its exit code is added to `codes`.
    """
    try:
        return call()
    except errors.Unavailable as error:
        if error.partial is None:
            raise
        codes.append(report(error))
        partial_result: T = error.partial
        return partial_result


def run_and_report_errors(command: Callable[[], object], as_monitoring_plugin: bool = False) -> int:
    """Run a command, print any failure, and return the exit code.

    A monitoring plugin prints every failure on stdout, with the status UNKNOWN.
    """
    received_sigterm = False

    def on_sigterm(signal_number: int, frame: object) -> None:
        """Treat SIGTERM like Ctrl-C, so that the command still prints its counts."""
        nonlocal received_sigterm
        received_sigterm = True
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        result = command()
    except (KeyboardInterrupt, typer.Abort):
        result = exit_codes.INTERRUPTED
    except output.PipeClosed:
        return exit_codes.PIPE_CLOSED
    except Exception as error:
        code, cause, hint = _describe(error)
        if as_monitoring_plugin:
            # In a plugin's output, "|" would start the performance data.
            output.line(output.redact_secrets(f"QCTL UNKNOWN - {cause}").replace("|", "/"))
            return exit_codes.MONITORING_PLUGIN["unknown"]
        output.error(cause, hint)
        return code
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    if result == exit_codes.INTERRUPTED:
        output.note("interrupted; any step in progress either ran completely or did not run")
        return exit_codes.TERMINATED if received_sigterm else exit_codes.INTERRUPTED
    return result if isinstance(result, int) else exit_codes.OK


def _describe(error: Exception) -> tuple[int, str, str]:
    """Return the exit code, the cause and the hint for any exception."""
    if isinstance(error, errors.QctlError):
        return _exit_code_for(error), error.cause, error.hint
    if isinstance(error, _UsageError):
        context = getattr(error, "ctx", None)
        command_path = getattr(context, "command_path", "qctl")
        cause = error.format_message().replace("\n\t", " ").rstrip(".")
        return exit_codes.INVALID_INPUT, cause, f"See {command_path} --help."
    cause = f"a bug in qctl: {type(error).__name__} at {_source_location(error)}: {error}"
    return exit_codes.BUG, cause, "Please report it."


def _source_location(error: Exception) -> str:
    """Return the file name and the line number at which `error` was raised."""
    traceback = error.__traceback__
    if traceback is None:
        return ""
    while traceback.tb_next:
        traceback = traceback.tb_next
    return f"{os.path.basename(traceback.tb_frame.f_code.co_filename)}:{traceback.tb_lineno}"
