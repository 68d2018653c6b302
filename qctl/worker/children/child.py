"""The jobs of one child: which jobs the child has read, and what the child's end costs them."""

import math
import signal
from abc import ABC, abstractmethod
from dataclasses import dataclass
from time import monotonic

from qctl.worker.children.process import ChildProcess
from qctl.worker.children.python.messages import StartFailure
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import Job, JobOutcome
from qctl.worker.runners import exits


class BadAnswer(Exception):
    """A child has broken the protocol.

    `cause` goes to the log. `detail` may quote the child, so it goes only to the stored reason.
    """

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.detail = detail


@dataclass(slots=True)
class Delivery:
    """A job that was sent to a child. All times are monotonic."""

    job: Job
    number: int  # counts the child's jobs from 1
    stdin_offset: int  # where the job's line begins in the child's stdin
    stderr_offset: int  # how much the child had written to stderr before the job
    sent_at: float
    is_read: bool = False  # the child has read at least one byte of the line
    outcome: JobOutcome | None = None  # already known, but waits until the child has ended


class Child(ABC):
    """A subclass supplies the protocol. The caller has acquired the lock of `ChildRunner`."""

    def __init__(self, dispatcher: Dispatcher, process: ChildProcess, slots: int) -> None:
        self.process = process
        self.slots = slots
        self.deliveries: dict[int, Delivery] = {}  # by number, for the jobs that have not ended
        self.ended_jobs: list[tuple[Job, JobOutcome]] = []  # `ChildRunner` takes these
        self.jobs_sent = 0
        self.is_ready = True  # the child can be sent jobs
        self.is_async = False  # the handler is an `async def`. Known once the child is ready
        self.start_failure: StartFailure | None = None  # the child's own report
        self.cannot_import = False  # the failure to start is the user's mistake, and will not pass
        self.has_answered = False
        self.is_retired = False  # gets no more jobs, and is asked to exit after its last job
        self.is_reserved = False  # gets no other job until its only job has ended
        self.was_asked_to_end = False  # by the worker, and not because the child misbehaved
        self.problem: BadAnswer | None = None  # why the worker has given up on the child
        self._dispatcher = dispatcher
        self._partial_line = bytearray()

    @abstractmethod
    def _encode(self, delivery: Delivery) -> bytes:
        """Return the line that gives the job to the child."""

    @abstractmethod
    def _on_line(self, line: bytes) -> None:
        """Handle a line from the child. Call `_finish` for an answer, or raise `BadAnswer`."""

    def _check_partial_line(self, start: bytearray) -> None:  # noqa: B027
        """Raise `BadAnswer` if the start of a line shows that the line cannot be valid."""

    @property
    def takes_jobs(self) -> bool:
        return self.is_ready and not (self.is_retired or self.is_reserved or self.process.is_ending)

    def send(self, job: Job) -> None:
        process = self.process
        self.jobs_sent += 1
        delivery = self.deliveries[self.jobs_sent] = Delivery(
            job, self.jobs_sent, process.bytes_sent, process.stderr_bytes, monotonic()
        )
        process.send(self._encode(delivery))

    def delivery_of(self, job: Job) -> Delivery:
        return next(each for each in self.deliveries.values() if each.job is job)

    def has_read(self, delivery: Delivery) -> bool:
        """A child that has not read a job's line cannot have run the job."""
        if not delivery.is_read:
            delivery.is_read = self.process.bytes_read() > delivery.stdin_offset
        return delivery.is_read

    def unread_since(self, now: float) -> float:
        """Return when the oldest unread job was sent, or infinity if there is no such job.

        Also restarts the clocks of the unread jobs, so that the child's start-up does not count
        toward a job's timeout.
        """
        unread = [each for each in self.deliveries.values() if not self.has_read(each)]
        for delivery in unread:
            delivery.job._started_at = now
        return unread[0].sent_at if unread else math.inf

    def seconds_run(self, delivery: Delivery, now: float) -> float:
        """Return the time that counts toward the job's timeout."""
        if self.process.is_ending or not self.has_read(delivery):
            return 0
        return now - delivery.job._started_at

    def tick(self) -> None:  # noqa: B027
        """Do periodic work."""

    def resume(self, suspended_seconds: float) -> None:
        """Continue the child after Ctrl-Z. The suspension counts toward no deadline."""
        for delivery in self.deliveries.values():
            delivery.sent_at += suspended_seconds
        self.process.resume(suspended_seconds)

    def read_answers(self) -> None:
        """Handle the lines that have arrived. Gives up on a child that breaks the protocol."""
        try:
            for chunk in self.process.read_answers():
                *lines, rest = chunk.split(b"\n")
                if lines and self._partial_line:
                    lines[0] = b"".join((self._partial_line, lines[0]))
                    self._partial_line.clear()
                for line in lines:
                    self._on_line(line)
                if rest:
                    self._partial_line += rest
                    self._check_partial_line(self._partial_line)
        except BadAnswer as problem:
            self.give_up(problem)

    def _finish(self, delivery: Delivery, outcome: JobOutcome) -> None:
        del self.deliveries[delivery.number]
        self.has_answered = True
        self.is_reserved = False
        self.process.finish_stderr()
        if outcome.kind == "retry" and exits.stop_if_stdout_is_closed(self._dispatcher.threads):
            outcome = JobOutcome("shutdown")
        self.ended_jobs.append((delivery.job, outcome))

    # Ending

    def retire(self) -> None:
        """Give the child no more jobs, and ask the child to exit once it has no job left."""
        self.is_retired = True
        if not (self.deliveries or self.process.is_ending or self.process.has_exited()):
            self.was_asked_to_end = True
            self.process.ask_to_exit()

    def give_up(self, problem: BadAnswer) -> None:
        self.problem = self.problem or problem
        self._partial_line.clear()
        self._end_process(force=False)

    def stop(self, delivery: Delivery, force: bool) -> bool:
        """Stop a cancelled job by ending the whole child. The return value is as in `Runner`."""
        delivery.job._seen_cancellation = delivery.job._cancellation
        self.was_asked_to_end = self.was_asked_to_end or not self.process.has_exited()
        self._end_process(force)
        return True

    def _end_process(self, force: bool) -> None:
        # A signal may cut a job's work short, so no later answer is trusted.
        self.process.unwatch(self.process.answers)
        if force:
            self.process.kill()
        else:
            self.process.terminate()

    def has_ended(self) -> bool:
        """Whether all of the child's processes have ended, and `end_jobs` may be called."""
        has_ended = self.process.has_ended()
        if self.process.exited_at < math.inf:  # the child may have answered just before it exited
            self.read_answers()
        if not has_ended:
            return False
        # The signal that ended the child may be about to reach the worker too.
        return not (
            self.deliveries
            and self._may_have_got_shutdown_signal()
            and not self._dispatcher.threads.is_stopping
            and monotonic() < self.process.exited_at + exits.SIGNAL_LAG_SECONDS
        )

    def _may_have_got_shutdown_signal(self) -> bool:
        """Exit code 0 counts, because many programs handle SIGTERM by exiting with 0."""
        code = self.process.exit_code
        if self.process.was_signalled or code is None:
            return False
        return code == 0 or exits.is_from_shutdown_signal(code)

    def describe_end(self) -> str:
        """Say why the child has ended, if the worker did not ask for that."""
        if self.problem:
            return self.problem.cause
        if self.start_failure:
            return self.start_failure.cause
        if self.process.was_signalled:
            return f"the child closed {self.process.closed_pipe}"
        cause = exits.describe(self.process.exit_code)
        if self.process.exit_code == -signal.SIGKILL:
            return f"{cause}, perhaps from the out-of-memory killer"
        if self._partial_line:
            return f"{cause}, after an answer without a line break"
        return cause

    def end_jobs(self) -> list[Job]:
        """Decide the outcomes of the jobs of a child that has ended, and close the child.

        Returns the jobs that the child never read. Those jobs get no outcome here.
        """
        self.process.finish_stderr()
        unread = [each.job for each in self.deliveries.values() if not self.has_read(each)]
        started = [each for each in self.deliveries.values() if each.is_read]
        # Each release goes to the front of the queue, so reversing keeps the messages in order.
        self.ended_jobs += ((each.job, self._outcome(each, started)) for each in reversed(started))
        self.deliveries.clear()
        self.close()
        return unread

    def _outcome(self, delivery: Delivery, started: list[Delivery]) -> JobOutcome:
        """Decide the outcome of one of the `started` jobs, none of which the child has answered."""
        job = delivery.job
        threads = self._dispatcher.threads
        stderr = self.process.stderr_since(delivery.stderr_offset)
        if delivery.outcome:
            return delivery.outcome
        if job._seen_cancellation and not self.problem:
            detail = stderr
            if self.process.was_killed:
                detail = f"{stderr}\nthe job would not stop, so its process was killed".strip()
            return JobOutcome(job._cancellation or job._seen_cancellation, detail=detail)
        if exits.stop_if_stdout_is_closed(threads) or (
            threads.is_stopping and self._may_have_got_shutdown_signal()
        ):
            return JobOutcome("shutdown")
        cause = self.describe_end()
        if self.process.exit_code == 0 and not (self.process.was_signalled or self._partial_line):
            cause = f"{cause} without an answer"
        detail = f"{self.problem.detail}\n{stderr}".strip() if self.problem else stderr
        return JobOutcome("retry", cause, detail)

    def close(self) -> None:
        self.process.close()
