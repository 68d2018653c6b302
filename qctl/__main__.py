"""The `qctl` executable.

A short command spends most of its time on imports and on interpreter shutdown. This module pauses
the garbage collector during the imports, and skips the shutdown.
"""

import contextlib
import gc
import os
import signal
import sys

_STDIN, _STDOUT, _STDERR = 0, 1, 2


def _reserve_closed_standard_streams() -> None:
    """Open /dev/null in place of each standard stream that is closed.

    Otherwise a Redis connection could get the stream's descriptor, and output would go to Redis.
    /dev/null is opened in the wrong direction, so that using the stream still fails.
    """
    wrong_directions = {_STDIN: os.O_WRONLY, _STDOUT: os.O_RDONLY, _STDERR: os.O_RDONLY}
    for descriptor, mode in wrong_directions.items():
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)


def main() -> None:
    _reserve_closed_standard_streams()
    # Some supervisors start qctl with SIGCHLD ignored. Every child would then seem to exit with 0.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.disable()  # cli.app enables the collector again once the command is loaded
    try:
        from qctl.cli.app import run

        code = run(sys.argv[1:])
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    os._exit(code)  # nothing is left to clean up but the interpreter itself


if __name__ == "__main__":
    main()
