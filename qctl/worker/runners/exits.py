"""What it means when a job's process has ended. Commands and children share these rules."""

import errno
import os
import select
import signal
import subprocess
from contextlib import suppress

from qctl.worker.threads import WorkerThreads

WORKER_STDOUT = 1
# A service manager signals a worker and its jobs separately, up to about this long apart.
SIGNAL_LAG_SECONDS = 0.5
EXIT_SIGNAL_BASE = 128  # a shell exits with this plus the signal that killed its child

_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def reap(process: subprocess.Popen[bytes], wait: bool) -> tuple[bool, int | None]:
    """Return whether the process has exited, and if so its exit code.

    The code is None if other code has reaped the process. `Popen.wait` would report 0 for that.
    """
    exit_code = None
    with suppress(ChildProcessError):
        pid, status = os.waitpid(process.pid, 0 if wait else os.WNOHANG)
        if not pid:
            return False, None
        exit_code = os.waitstatus_to_exitcode(status)
    # Otherwise `subprocess` would later wait for this pid, which may by then be another process's.
    process.returncode = exit_code or 0
    return True, exit_code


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
