"""The `qctl` executable. Most of a short command's time is imports and exit; both are cut here."""

import contextlib
import gc
import os
import sys


def main() -> None:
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
