"""The files that $QCTL_PROGRESS names. One exists only once its job has written to it."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress

from qctl.worker.job import Job

_TAIL_BYTES = 4096


class ProgressFiles:
    """With no folder to write to, as in a read-only container, progress goes nowhere."""

    def __init__(self) -> None:
        self.folder = ""
        self._checked = time.monotonic()
        for parent in (None, "/dev/shm"):
            with suppress(OSError):
                self.folder = self.folder or tempfile.mkdtemp(prefix="qctl-progress-", dir=parent)

    def path(self, job: Job) -> str:
        return f"{self.folder}/{job._lane}-{job._receipt}" if self.folder else os.devnull

    def read(self, job: Job) -> None:
        """Give the job the last line of its file, if that is new."""
        with suppress(OSError):
            descriptor = os.open(self.path(job), os.O_RDONLY | os.O_NONBLOCK)
            try:
                self._read(job, descriptor)
            finally:
                os.close(descriptor)

    def _read(self, job: Job, descriptor: int) -> None:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return
        tail = os.pread(descriptor, _TAIL_BYTES, max(0, status.st_size - _TAIL_BYTES))
        if lines := tail.strip().splitlines():  # none, in the middle of an `echo >`
            written = time.monotonic() - max(0, time.time() - status.st_mtime)
            told = written, lines[-1].decode(errors="replace")
            if not job._progress or told[1] != job._progress[1] or written > job._progress[0] + 0.1:
                job._progress = told

    def keep_up(self, running: Mapping[Job, object]) -> None:
        """Remove the files of ended jobs, and keep the folder from cleaners of old files."""
        if self.folder and time.monotonic() > self._checked + 1:
            self._checked = time.monotonic()
            with suppress(OSError):
                os.makedirs(self.folder, 0o700, exist_ok=True)
                os.utime(self.folder)
                found = {entry.path for entry in os.scandir(self.folder)}
                for path in found - set(map(self.path, list(running))):
                    with suppress(OSError):
                        os.unlink(path)

    def close(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
