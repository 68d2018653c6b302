"""The `qctl` executable. Most of a short command's time is imports and exit; both are cut here."""

import contextlib
import gc
import os
import signal
import sys


def _fill_closed_streams() -> None:
    """A connection must not get the number of one: the output would be sent to Redis.

    Each stand-in is opened the wrong way round, so that using it fails as it did before.
    """
    for descriptor, mode in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)


def main() -> None:
    _fill_closed_streams()
    # While it is ignored, as some supervisors leave it, every child seems to have exited with 0.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.disable()  # cli.app turns it back on once the command is loaded
    try:
        from qctl.cli.app import run

        code = run(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    os._exit(code)  # nothing is left to clean up but the interpreter itself


if __name__ == "__main__":
    main()
