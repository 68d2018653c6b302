"""A child of `work --call`, as the worker sees it. The child's own program is in python/.

Unlike a persistent child, this child may run several jobs at once. The jobs then share a process.
"""

import fcntl
import os
import signal
import sys
from pathlib import Path
from time import monotonic

import qctl
from qctl import redaction
from qctl.worker.children import ANSWER_DESCRIPTOR
from qctl.worker.children.child import BadAnswer, Child, Delivery
from qctl.worker.children.process import ChildProcess, Launcher
from qctl.worker.children.python import messages, step_marker
from qctl.worker.children.python.target import Target
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import PLAIN_SUCCESS, Job, JobOutcome
from qctl.worker.orphan_killer import shared_memory_file
from qctl.worker.runners.program import Program

# -P keeps the application's modules from hiding the standard modules that qctl imports. The worker
# may have found qctl through a changed `sys.path`, so the child is told qctl's folder.
_CHILD_SOURCE = (
    "import sys; sys.path.append(sys.argv.pop()); import qctl; sys.path.pop(); "
    "from qctl.worker.children.python.main import main; main()"
)
_MIN_BLOCKING_SECONDS = 0.01  # a shorter step does not count as blocking the event loop
_LOG_STALLING_AFTER_SECONDS = 1.0

_BYSTANDER = JobOutcome("interrupted", "its process ended because of another job")
# `ChildRunner` gives a job with this outcome a process of its own next time.
SUSPECT = JobOutcome("interrupted", "its process ended, and it runs alone next to find the cause")


def child_program(target: Target) -> Program:
    qctl_folder = str(Path(qctl.__file__).parents[1])
    words = [sys.executable, "-P", "-c", _CHILD_SOURCE, target.name, qctl_folder]
    return Program(words, snooze_seconds=None)


class CallChild(Child):
    def __init__(
        self,
        dispatcher: Dispatcher,
        program: Program,
        target: Target,
        launcher: Launcher,
        slots: int,
    ) -> None:
        with open(shared_memory_file(step_marker.SIZE), "rb", buffering=0) as file:
            # The child keeps the descriptor's number, which must differ from that of the answers.
            self._marker_file = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, ANSWER_DESCRIPTOR + 1)
        try:
            process = ChildProcess(launcher, program, [self._marker_file])
        except BaseException:
            os.close(self._marker_file)
            raise
        super().__init__(dispatcher, process, slots)
        self.is_ready = False
        self._has_unanswered_stop = False  # the child has not confirmed a `messages.Stop`
        self._blocked_until: dict[int, float] = {}  # by job number: blocking is counted up to then
        self._logged_at = 0.0  # the start of the last step that was logged as stalling
        options = dispatcher.options
        start = messages.Start(
            target=target,
            slots=slots,
            next_queue=options.next_queue,
            abandon_after=options.abandon_after,
            marker_file=self._marker_file,
            passwords=redaction.registered_passwords(),
        )
        self._name = target.name
        process.send(messages.encode(start))

    def _encode(self, delivery: Delivery) -> bytes:
        job = delivery.job
        fields = delivery.number, job.queue, tuple(job._envelope), job.attempt, job._is_tracked
        return messages.encode((messages.RUN, *fields))

    def _on_line(self, line: bytes) -> None:
        try:
            kind, number, value = messages.decode(line)
        except Exception:  # unpickling can raise any error
            raise BadAnswer("the application wrote to a file descriptor of qctl") from None
        delivery = self.deliveries.get(number)
        if kind == messages.ENDED and delivery:
            self._on_outcome(delivery, value or PLAIN_SUCCESS)
        elif kind == messages.PROGRESS and delivery:
            delivery.job.progress(value)
        elif kind == messages.STOP_RECEIVED:
            self._has_unanswered_stop = False
        elif kind == messages.READY:
            self.is_ready = True
            self.is_async = value
        elif kind in (messages.SETUP_FAILED, messages.IMPORT_FAILED):
            self.start_failure = value
            self.cannot_import = kind == messages.IMPORT_FAILED

    def _on_outcome(self, delivery: Delivery, outcome: JobOutcome) -> None:
        self._blocked_until.pop(delivery.number, None)
        if outcome.kind == delivery.job._seen_cancellation and len(self.deliveries) == 1:
            # No other job would suffer, so also end whatever the stopped job has left running.
            delivery.outcome = outcome
            super().stop(delivery, force=False)
        else:
            self._finish(delivery, outcome)

    def retire(self) -> None:
        super().retire()
        if not self.is_ready:  # importing may take long, and the child has nothing to finish
            self.process.terminate()

    def end_jobs(self) -> list[Job]:
        if not (self.is_ready or self.was_asked_to_end or self.start_failure):
            cause = f"the process ended with {self.describe_end()}"
            self.start_failure = messages.StartFailure(f"cannot import {self._name}: {cause}")
            self.cannot_import = True
        return super().end_jobs()

    # Jobs that share the process

    def stop(self, delivery: Delivery, force: bool) -> bool:
        """Ask a job in a shared process to stop, and end the process only with `force`."""
        if force or self.process.is_ending or not (self.is_async or self.slots > 1):
            return super().stop(delivery, force)
        cancellation = delivery.job._seen_cancellation = delivery.job._cancellation
        self._has_unanswered_stop = True
        self.process.send(messages.encode((messages.STOP, delivery.number, cancellation)))
        return True

    def _running_step(self) -> tuple[Delivery | None, step_marker.Step]:
        """Return the async job whose code is running, if any. This works after a crash too."""
        step = step_marker.read(self._marker_file)
        return self.deliveries.get(step.job_number), step

    def seconds_run(self, delivery: Delivery, now: float) -> float:
        """Leave out the time for which another job has blocked the event loop."""
        job = delivery.job
        if self.is_async and self.has_read(delivery):
            running, step = self._running_step()
            if running not in (None, delivery) and now - step.began_at > _MIN_BLOCKING_SECONDS:
                counted_until = self._blocked_until.get(delivery.number, job._started_at)
                job._excluded_seconds += max(0, now - max(counted_until, step.began_at))
                self._blocked_until[delivery.number] = now
        return super().seconds_run(delivery, now) - job._excluded_seconds

    def tick(self) -> None:
        """Log a job that blocks the event loop, once for each step."""
        if not (self.is_async and self.slots > 1 and self.deliveries):
            return
        running, step = self._running_step()
        seconds = round(monotonic() - step.began_at, 3)
        if running and seconds > _LOG_STALLING_AFTER_SECONDS and step.began_at != self._logged_at:
            self._logged_at = step.began_at
            reason = "it blocks the event loop"
            self._dispatcher.log.about(running.job, "stalling", seconds=seconds, reason=reason)

    def _outcome(self, delivery: Delivery, started: list[Delivery]) -> JobOutcome:
        """Of several jobs, only a job that is known to be at fault spends an attempt."""
        outcome = super()._outcome(delivery, started)
        if outcome.kind not in ("retry", "timeout"):
            return outcome
        if len(started) == 1 and not self.was_asked_to_end:
            return outcome
        running, step = self._running_step()
        # Any thread may have crashed the process, or have delayed every job by keeping the GIL.
        is_unclear = running is None or step.has_threads
        if self.was_asked_to_end:
            if len(started) > 1 and self._has_unanswered_stop and is_unclear:
                return SUSPECT
        elif is_unclear:
            return SUSPECT
        elif delivery is running:
            # SIGKILL comes from outside. Another job may have used up the memory.
            return SUSPECT if self.process.exit_code == -signal.SIGKILL else outcome
        return outcome if outcome.kind == "timeout" else _BYSTANDER

    def close(self) -> None:
        super().close()
        os.close(self._marker_file)
