"""The files that $QCTL_PROGRESS names. A file exists only once its job has written to it."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress

from qctl.worker.job import Job

_TAIL_BYTES = 4096  # how much of the end of a file is read
_CLEAN_EVERY_SECONDS = 1
# A file's time is converted from wall-clock time on each read, so it varies a little. An unchanged
# line counts as a new report only if its time is later by more than this.
_TIME_TOLERANCE_SECONDS = 0.1


class ProgressFiles:
    """A private folder with a file for each job.

    If no folder can be created, as in a read-only container, jobs write to /dev/null.
    """

    def __init__(self) -> None:
        self.folder = ""
        self._cleaned_at = time.monotonic()
        for parent in (None, "/dev/shm"):  # None is the default folder for temporary files
            with suppress(OSError):
                self.folder = tempfile.mkdtemp(prefix="qctl-progress-", dir=parent)
                break

    def path(self, job: Job) -> str:
        if not self.folder:
            return os.devnull
        return f"{self.folder}/{job._consumer_index}-{job._receipt}"

    def update_progress(self, job: Job) -> None:
        """Set `job._progress` to the last line of the job's file, if that line is new."""
        with suppress(OSError):
            descriptor = os.open(self.path(job), os.O_RDONLY | os.O_NONBLOCK)
            try:
                self._update_from(descriptor, job)
            finally:
                os.close(descriptor)

    def _update_from(self, descriptor: int, job: Job) -> None:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return
        tail = os.pread(descriptor, _TAIL_BYTES, max(0, status.st_size - _TAIL_BYTES))
        lines = tail.strip().splitlines()
        if not lines:  # `echo >` has truncated the file, and has not written yet
            return
        written_at = time.monotonic() - max(0, time.time() - status.st_mtime)
        text = lines[-1].decode(errors="replace")
        if job._progress:
            previous_at, previous_text = job._progress
            if text == previous_text and written_at <= previous_at + _TIME_TOLERANCE_SECONDS:
                return
        job._progress = written_at, text

    def remove_stale_files(self, running_jobs: Iterable[Job]) -> None:
        """Remove the files of jobs that have ended, at most once a second.

        Also touches the folder, or creates it again, since some systems delete old temporary files.
        """
        if not self.folder or time.monotonic() <= self._cleaned_at + _CLEAN_EVERY_SECONDS:
            return
        self._cleaned_at = time.monotonic()
        with suppress(OSError):
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            os.utime(self.folder)
            existing = {entry.path for entry in os.scandir(self.folder)}
            # Read the jobs after the folder, so that the file of a job that is just starting is
            # kept. The list is a copy, because other threads change `running_jobs`.
            in_use = {self.path(job) for job in list(running_jobs)}
            for path in existing - in_use:
                with suppress(OSError):
                    os.unlink(path)

    def close(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
