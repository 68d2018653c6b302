"""Installs a worker's signal handlers, and keeps child processes from inheriting them."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

SignalHandler = Callable[[int], None]

IN_A_JOB = ContextVar("qctl_in_a_job", default=False)  # true in the code that a job runs

SUSPEND_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

_previous_handlers: dict[int, Any] = {}  # by signal: the handler that the worker has replaced
_fork_state = threading.local()  # `mask` is the forking thread's signal mask from before the fork


def ignored_signals() -> list[int]:
    """Return the signals that a new program would inherit as ignored.

    SIGPIPE and SIGXFSZ are left out, because `subprocess` resets them.
    """
    numbers = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
    return [number for number in numbers if signal.getsignal(number) == signal.SIG_IGN]


@contextmanager
def handlers_installed(on_stop: SignalHandler, on_suspend: SignalHandler | None) -> Iterator[None]:
    """Handle the worker's signals inside the block. Does nothing outside the main thread.

    Pass `on_suspend` if, and only if, the worker's jobs are separate processes.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = _choose_handlers(on_stop, on_suspend)
    for number, handler in handlers.items():
        # None means that C code has installed a handler, which Python could not restore.
        if signal.getsignal(number) is not None:
            _previous_handlers[number] = signal.signal(number, _without_frame(handler))
    # A job's process inherits the signal mask, so in that case no signal may stay blocked.
    to_unblock = signal.valid_signals() if on_suspend else handlers
    previous_mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, to_unblock)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        _restore_handlers()


def _choose_handlers(
    on_stop: SignalHandler, on_suspend: SignalHandler | None
) -> dict[int, SignalHandler]:
    """The worker always takes SIGTERM and SIGINT.

    Any other signal keeps its meaning if the program already handles or ignores it.
    """
    optional: dict[int, SignalHandler] = {
        signal.SIGHUP: on_stop,
        signal.SIGQUIT: on_stop,
        signal.SIGUSR1: _do_nothing,
        signal.SIGUSR2: _do_nothing,
    }
    if on_suspend:
        optional |= dict.fromkeys(SUSPEND_SIGNALS, on_suspend)
    handlers = {
        number: handler
        for number, handler in optional.items()
        if signal.getsignal(number) == signal.SIG_DFL
    }
    # Replace "ignore" with a handler that does nothing, for two reasons. A job's process would
    # inherit an ignored signal, but does not inherit a handler. And while SIGCHLD is ignored, the
    # kernel discards exit statuses, which `subprocess` then reports as 0.
    for number in ignored_signals():
        if on_suspend or number == signal.SIGCHLD:
            handlers[number] = _do_nothing
    handlers[signal.SIGTERM] = on_stop
    handlers[signal.SIGINT] = on_stop
    return handlers


def reset_for_exec(ignored: list[int]) -> None:
    """Between a fork and its exec, stop ignoring these signals, and unblock all signals."""
    for number in ignored:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def suspend_this_process() -> None:
    """Stop this process as Ctrl-Z does by default. Returns once the process is continued."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


def _do_nothing(number: int) -> None: ...


def _without_frame(handler: SignalHandler) -> Callable[[int, object], None]:
    return lambda number, frame: handler(number)


def _restore_handlers() -> None:
    for number in list(_previous_handlers):
        signal.signal(number, _previous_handlers[number])
    _previous_handlers.clear()


# A forked child must not keep the worker's handlers. A child that a job forks must not keep any
# SIGTERM handler, not even the program's own (a web server's, for example): multiprocessing.Pool
# ends its children with SIGTERM, and would wait for ever if they survived. These signals stay
# blocked during the fork, until the child has reset its handlers.
def _block_signals_before_fork() -> None:
    numbers = list(_previous_handlers)
    if IN_A_JOB.get():
        numbers.append(signal.SIGTERM)
    _fork_state.mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _unblock_signals_after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _fork_state.mask)


def _reset_handlers_in_child() -> None:
    _restore_handlers()
    if IN_A_JOB.get():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _unblock_signals_after_fork()


os.register_at_fork(
    before=_block_signals_before_fork,
    after_in_parent=_unblock_signals_after_fork,
    after_in_child=_reset_handlers_in_child,
)
