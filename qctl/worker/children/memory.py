"""Measures a child's memory, for `--max-memory`."""

from contextlib import suppress
from time import monotonic

import psutil

_SEARCH_EVERY_SECONDS = 1.0


class MemoryMeter:
    """Counts the child's descendants too, because the child may be a wrapper such as a shell."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._processes: list[psutil.Process] = []
        self._search_at = 0.0

    def resident_bytes(self) -> int:
        # Searching for descendants reads every process of the machine, which is too slow per job.
        if monotonic() >= self._search_at:
            self._search_at = monotonic() + _SEARCH_EVERY_SECONDS
            with suppress(psutil.Error):
                child = psutil.Process(self._pid)
                self._processes = [child, *child.children(recursive=True)]
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):  # the process has ended
                total += process.memory_info().rss
        return total
