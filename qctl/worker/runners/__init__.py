"""The kinds of job. A runner starts its jobs, and tells the dispatcher how they ended."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from qctl.worker.job import Job


class Runner(ABC):
    """None of its methods waits for a job."""

    @abstractmethod
    def start(self, jobs: list[Job]) -> None: ...

    @abstractmethod
    def stop(self, job: Job, hard: bool) -> bool:
        """The job is cancelled. False means that there is nothing to stop."""

    @abstractmethod
    def abandon(self, job: Job) -> None:
        """The job would not stop, and its slot goes to another."""

    @abstractmethod
    def close(self) -> None: ...

    def seconds_run(self, job: Job, now: float) -> float:
        """The time that counts toward the job's timeout."""
        return now - job._started

    def progress(self, job: Job) -> tuple[float, str] | None:
        """The latest that the job has said, with its monotonic time."""
        return job._progress

    def keep_up(self) -> None:  # noqa: B027
        """Called a few times a second."""

    def frozen(self) -> AbstractContextManager[None]:
        """While the worker is suspended. Jobs in its own process need nothing for that."""
        return nullcontext()
