"""The processes of one job: the command, and every process that it starts in its session."""

import signal
import threading
import time

from qctl.worker import sessions
from qctl.worker.job import KILL_AFTER_SECONDS, Job
from qctl.worker.log import WorkerLog
from qctl.worker.runners import exits
from qctl.worker.runners.job_pipes import POLL_MS, JobPipes, Spawn

_NO_PID_WRAPAROUND_SECONDS = 1.0  # within this time, the kernel cannot have used up all pids
_MAX_COUNTED_ROUND_SECONDS = 0.2  # see `_wait_for_session`
_LOG_WAITING_AFTER_SECONDS = 1.0  # counted from the command's exit with code 0
_LOG_WAITING_EVERY_SECONDS = 60.0
_WAIT_AFTER_FAILURE_SECONDS = 0.5  # for the processes that a failed command leaves running
_WAIT_AFTER_SIGKILL_SECONDS = 0.4


class JobProcesses:
    """The job's own thread calls `start`, `wait_for_exit` and `clean_up`, in that order.

    The supervisor's thread may call `live_groups` and `stop` at any time once `pid` is set.
    """

    def __init__(self, job: Job, log: WorkerLog, pipes: JobPipes) -> None:
        # Acquired while the command is being started. A thread that signals all jobs acquires it
        # too, so that it cannot miss a process that exists but whose pid is not yet recorded.
        self.start_lock = threading.Lock()
        self.pipes = pipes
        self.pid = 0  # of the command, and so also the id of the session
        self.exit_code: int | None = None  # stays None if other code has reaped the command
        self.had_background_processes = False  # they outlived a command that exited with code 0
        self.killed_programs: list[str] = []  # these outlived the command, and were stopped
        self._has_exited = False  # the command itself
        self._job = job
        self._log = log

    @property
    def was_stopped(self) -> bool:
        """Whether the worker has cut the job short. Such a job is never acked."""
        return self.pipes.was_job_stopped

    @was_stopped.setter
    def was_stopped(self, value: bool) -> None:
        self.pipes.was_job_stopped = value

    def start(self, spawn: Spawn) -> None:
        self._started_at = time.monotonic()
        self._command = self.pipes.spawn_connected(spawn)
        self.pid = self._command.pid

    def live_groups(self) -> dict[int, str]:
        """Return the job's live process groups, each with the name of one of its programs."""
        after_pid = 0
        if self._has_exited and time.monotonic() - self._started_at < _NO_PID_WRAPAROUND_SECONDS:
            after_pid = self.pid  # any process that is left has a higher pid than the command
        return sessions.groups_of_leader(self.pid, after_pid)

    def stop(self, force: bool) -> bool:
        """Send SIGTERM, or with `force` SIGKILL. Returns False if the job is ending by itself."""
        groups = self.live_groups()
        if not self.was_stopped:
            is_running = groups or (self._has_exited and self.pipes.is_writing_stdin)
            has_failed = self._has_exited and self.exit_code != 0
            # A command that has failed keeps its own reason, and not "timeout". `clean_up` is about
            # to end the processes that it left running.
            if not is_running or (has_failed and self._job._cancellation == "timeout"):
                return False
            self.killed_programs = _program_names(groups) if self._has_exited else []
            self.was_stopped = True
            self._job._seen_cancellation = self._job._cancellation
        # SIGCONT follows, because a suspended process cannot handle SIGTERM.
        sessions.signal_groups(groups, signal.SIGKILL if force else signal.SIGTERM, signal.SIGCONT)
        return True

    def wait_for_exit(self) -> None:
        """Serve the pipes until the command itself has exited."""
        while not self._has_exited:
            if self.pipes.is_any_open():
                self.pipes.transfer_once(POLL_MS)
            may_wait = not self.pipes.is_any_open()
            has_exited, self.exit_code = exits.reap(self._command, may_wait)
            self._has_exited = has_exited  # set last, because `stop` then reads the exit code

    def clean_up(self) -> None:
        """After the command has exited, wait for the job's other processes, or end them."""
        survivors: dict[int, str] = {}
        if self.exit_code == 0:
            self._wait_for_background_processes()
        if self.was_stopped:
            survivors = self._wait_for_session(KILL_AFTER_SECONDS)
        elif self.exit_code != 0:
            survivors = self._wait_for_session(_WAIT_AFTER_FAILURE_SECONDS)
            if survivors:
                self.killed_programs = _program_names(survivors)
                sessions.signal_groups(survivors, signal.SIGTERM, signal.SIGCONT)
                survivors = self._wait_for_session(KILL_AFTER_SECONDS)
        if survivors:
            self._wait_for_session(_WAIT_AFTER_SIGKILL_SECONDS, kill=True)
        self.pipes.close()

    def _wait_for_background_processes(self) -> None:
        """Wait until they end or the job is stopped, since they may be doing the job's work."""
        job = self._job
        log_at = time.monotonic() + _LOG_WAITING_AFTER_SECONDS
        pause_ms = 1
        while (
            (groups := self.live_groups()) or self.pipes.is_writing_stdin
        ) and not self.was_stopped:
            self.had_background_processes = True
            if time.monotonic() > log_at:
                names = ", ".join(_program_names(groups))
                names = names or "a daemon that has not read all of stdin"
                reason = f"the command has exited, and this is still running: {names}"
                self._log.about(job, "waiting", reason=reason)
                log_at += _LOG_WAITING_EVERY_SECONDS
            self.pipes.transfer_for(pause_ms)
            pause_ms = min(2 * pause_ms, 5 * POLL_MS)

    def _wait_for_session(self, seconds: float, kill: bool = False) -> dict[int, str]:
        """Wait up to `seconds` for the job's processes to end. Returns the groups that are left.

        With `kill`, each round sends SIGKILL to the processes that it finds.
        """
        pause_ms = 1
        while ((groups := self.live_groups()) or self.pipes.is_writing_stdin) and seconds > 0:
            if kill:
                sessions.signal_groups(groups, signal.SIGKILL)
            began_at = time.monotonic()
            self.pipes.transfer_for(pause_ms)
            # If a round took longer, the processes were suspended together with the worker, or
            # were blocked by a slow log. That time does not count.
            seconds -= min(time.monotonic() - began_at, _MAX_COUNTED_ROUND_SECONDS)
            pause_ms = min(2 * pause_ms, 2 * POLL_MS)
        return groups


def _program_names(groups: dict[int, str]) -> list[str]:
    return sorted(set(groups.values()))
