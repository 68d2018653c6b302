"""What it means when a job's process has ended. Commands and children share these rules."""

import errno
import select
import signal

from qctl.worker.threads import WorkerThreads

WORKER_STDOUT = 1
# A service manager signals a worker and its jobs separately, up to about this long apart.
SIGNAL_LAG_SECONDS = 0.5
EXIT_SIGNAL_BASE = 128  # a shell exits with this plus the signal that killed its child

_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def describe(exit_code: int | None) -> str:
    """Return the words that begin a reason. A negative `exit_code` is a signal."""
    if exit_code is None:
        return "exit status unknown"
    if exit_code >= 0:
        return f"exit {exit_code}"
    try:
        return f"signal {signal.Signals(-exit_code).name}"
    except ValueError:
        return f"signal {-exit_code}"


def is_from_shutdown_signal(exit_code: int) -> bool:
    return -exit_code in _SHUTDOWN_SIGNALS or exit_code - EXIT_SIGNAL_BASE in _SHUTDOWN_SIGNALS


def stop_if_stdout_is_closed(threads: WorkerThreads) -> bool:
    """Shut the worker down if nothing reads its stdout, and return whether that is the case.

    Every job that prints would then fail, whatever its message.
    """
    poller = select.poll()
    poller.register(WORKER_STDOUT, select.POLLOUT)
    is_closed = any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))
    if is_closed:
        threads.fail(BrokenPipeError(errno.EPIPE, "the reader of stdout has gone"))
    return is_closed
