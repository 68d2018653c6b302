"""What signals mean to a worker, and keeping that from the processes that it starts."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Handler = Callable[[int], None]

IN_A_JOB = ContextVar("qctl_in_a_job", default=False)

_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

_replaced: dict[int, Any] = {}  # what each signal did before the worker
_forking = threading.local()


def ignored() -> list[int]:
    """The signals that a new program would find ignored. subprocess itself resets these two."""
    numbers = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
    return [number for number in numbers if signal.getsignal(number) == signal.SIG_IGN]


@contextmanager
def handled(on_stop: Handler, on_suspend: Handler | None) -> Iterator[None]:
    """Only the main thread can do this. `on_suspend` is for a worker whose jobs are commands.

    Beyond SIGTERM and SIGINT, a signal that the program handles or ignores keeps that meaning.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    wanted: dict[int, Handler] = {signal.SIGHUP: on_stop, signal.SIGQUIT: on_stop}
    wanted |= dict.fromkeys((signal.SIGUSR1, signal.SIGUSR2), _do_nothing)
    if on_suspend:
        wanted |= dict.fromkeys(_SUSPENDING, on_suspend)
    wanted = {n: handler for n, handler in wanted.items() if signal.getsignal(n) == signal.SIG_DFL}
    # A program inherits an ignored signal, but not a handler that does nothing. And while SIGCHLD
    # is ignored the kernel discards exit statuses, which subprocess then reports as 0.
    wanted |= {n: _do_nothing for n in ignored() if on_suspend or n == signal.SIGCHLD}
    wanted |= dict.fromkeys((signal.SIGTERM, signal.SIGINT), on_stop)

    for number, handler in wanted.items():
        if signal.getsignal(number) is not None:  # or C code has one, which could not be put back
            _replaced[number] = signal.signal(number, _calling(handler))
    mask = signal.pthread_sigmask(
        signal.SIG_UNBLOCK, signal.valid_signals() if on_suspend else wanted
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _restore()


def suspend() -> None:
    """Stop as Ctrl-Z would have, and return once this process is continued."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


def _do_nothing(number: int) -> None: ...


def _calling(handler: Handler) -> Callable[[int, object], None]:
    return lambda number, frame: handler(number)


def _restore() -> None:
    for number in list(_replaced):
        signal.signal(number, _replaced[number])
    _replaced.clear()


# A forked child must not keep the worker's handlers, nor a job's child any for SIGTERM, such as a
# web server's: multiprocessing.Pool ends its children with that, and waits for them. Signals are
# held back until the child has its own.
def _before_fork() -> None:
    numbers = [*_replaced, *([signal.SIGTERM] if IN_A_JOB.get() else [])]
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_child() -> None:
    _restore()
    if IN_A_JOB.get():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
