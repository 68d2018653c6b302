"""A progress bar on stderr. It appears only on a terminal, and only if the work takes a while."""

import math
import os
import time
from typing import Any, BinaryIO, Self

from qctl.cli import input_files, output

_STDERR = 2
_FIRST_DRAW_DELAY_SECONDS = 0.3
_REDRAW_INTERVAL_SECONDS = 0.1


class ProgressBar:
    """A context manager whose `update` method serves as an `on_progress` callback.

    If `source` is a file of known size, the bar shows how much of that file has been read.
    """

    def __init__(self, label: str, source: BinaryIO | None = None) -> None:
        self._label = label
        self._source = source
        self._source_size = input_files.regular_file_size(source) if source else None
        self._next_draw_at = math.inf
        if os.isatty(_STDERR):
            self._next_draw_at = time.monotonic() + _FIRST_DRAW_DELAY_SECONDS
        self._progress: Any = None  # Rich's Progress, while the bar is on the screen

    def update(self, count: int, total: int | None) -> None:
        if time.monotonic() < self._next_draw_at:
            return
        if self._progress is None:
            self._start()
        completed = count
        if self._source and self._source_size:
            completed = self._source.tell()
            total = self._source_size
        self._progress.update(self._task, completed=completed, total=total, count=count)
        self._progress.refresh()
        self._next_draw_at = time.monotonic() + _REDRAW_INTERVAL_SECONDS

    def _start(self) -> None:
        # Rich is slow to import, and most commands end before the bar appears.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeRemainingColumn

        self._progress = Progress(
            "{task.description}",
            BarColumn(),
            "{task.fields[count]:,}",
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task(self._label, total=None, count=0)
        self._progress.start()
        output.before_write = self._clear  # so that other output never lands inside the bar

    def _clear(self) -> None:
        if self._progress:
            self._progress.stop()
        self._progress = None
        output.before_write = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._clear()
