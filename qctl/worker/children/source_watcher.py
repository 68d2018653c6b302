"""Watches source files, for `--reload`."""

import os
import threading
from collections.abc import Callable, Iterable

import watchfiles

from qctl.errors import InvalidInput

# Only source files count, so that a job that writes a log or a result does not cause a reload.
SOURCE_SUFFIXES = (
    *(".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"),
    *(".php", ".rb", ".pl", ".lua", ".go", ".sh", ".bash"),
)
_CHECK_FOR_STOP_MS = 200


class SourceWatcher:
    """Watches the working directory, and the folders of the source files among `program_files`.

    `program_files` are the words of a command, or the file of a handler.
    """

    def __init__(self, program_files: Iterable[str]) -> None:
        program, *others = map(os.path.abspath, program_files)
        self._program = program  # a script or a compiled program needs no suffix
        sources = [path for path in (program, *others) if path.endswith(SOURCE_SUFFIXES)]
        self._folders = {os.getcwd(), *map(os.path.dirname, filter(os.path.isfile, sources))}
        self._default_filter = watchfiles.DefaultFilter()  # skips .git, node_modules and the like
        self._stop = threading.Event()
        self._is_watching = threading.Event()
        self._has_stopped = threading.Event()

    def _is_source(self, change: watchfiles.Change, path: str) -> bool:
        is_program = path.endswith(SOURCE_SUFFIXES) or path == self._program
        # Filter only the part inside a watched folder, since that folder may be in a ".venv".
        inside = min((path.removeprefix(folder) for folder in self._folders), key=len)
        return is_program and self._default_filter(change, inside)

    def run(self, on_change: Callable[[str], None]) -> None:
        """The watcher's thread. Calls `on_change` with the path of a file that has changed."""
        try:
            for changes in watchfiles.watch(
                *self._folders,
                watch_filter=self._is_source,
                stop_event=self._stop,
                rust_timeout=_CHECK_FOR_STOP_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                self._is_watching.set()
                if changes:
                    on_change(os.path.relpath(min(path for _, path in changes)))
        except OSError as error:
            raise InvalidInput(f"cannot watch the source files: {error}") from None
        finally:
            self._is_watching.set()
            self._has_stopped.set()

    def wait_until_watching(self) -> None:
        self._is_watching.wait()

    def close(self) -> None:
        """Wait for the thread, because Python may crash if it exits during a call to watchfiles."""
        self._stop.set()
        self._has_stopped.wait(1)
