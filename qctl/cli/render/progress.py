"""A progress bar on stderr, for work that turns out to be long and has a terminal to show it."""

import os
import time
from typing import Any, BinaryIO, Self

from qctl.cli import options, output

_QUIET_SECONDS = 0.3


class Bar:
    """With a `source` of known size, the bar shows how much of that is read."""

    def __init__(self, label: str, source: BinaryIO | None = None) -> None:
        self._label = label
        self._source = source
        self._size = source and options.size_of(source)
        self._show_at = time.monotonic() + _QUIET_SECONDS if os.isatty(2) else float("inf")
        self._progress: Any = None

    def update(self, count: int, total: int | None) -> None:
        if time.monotonic() < self._show_at:
            return
        if self._progress is None:
            self._start()
        done = self._source.tell() if self._source and self._size else count
        self._progress.update(self._task, completed=done, total=self._size or total, count=count)
        self._progress.refresh()
        self._show_at = time.monotonic() + 0.1

    def _start(self) -> None:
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
        output.before_write = self._clear

    def _clear(self) -> None:
        if self._progress:
            self._progress.stop()
        self._progress = output.before_write = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._clear()
