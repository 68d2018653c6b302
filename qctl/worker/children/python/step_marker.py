"""Shows the worker which async job is running in a child, even if the child hangs or has crashed.

A step is the run of a task from one `await` to the next. Around each step, the child writes the
job's number to shared memory.
"""

import mmap
import os
import struct
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

_LAYOUT = struct.Struct("ddd")  # the fields of a `Step`
SIZE = _LAYOUT.size


class Step(NamedTuple):
    job_number: int  # 0 if no job's step is running
    began_at: float  # a monotonic time, which is the same in all processes
    has_threads: bool  # some job also has code running in a thread


def read(descriptor: int) -> Step:
    job_number, began_at, thread_count = _LAYOUT.unpack(os.pread(descriptor, SIZE, 0))
    return Step(int(job_number), began_at, thread_count > 0)


class StepMarker:
    """The child's side. Takes over the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._fields = memoryview(mmap.mmap(descriptor, SIZE)).cast("d")
        os.close(descriptor)

    def set_thread_count(self, count: int) -> None:
        self._fields[2] = count

    def run_step(self, job: Any, resume: Callable[..., Any], *arguments: Any) -> Any:
        fields = self._fields
        if fields[0]:  # an eager task, which runs inside a step of its parent
            return resume(*arguments)
        fields[1] = monotonic()
        fields[0] = job.number
        try:
            return resume(*arguments)
        finally:
            fields[0] = 0
