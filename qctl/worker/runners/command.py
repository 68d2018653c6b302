"""Jobs that are commands."""

import errno
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from qctl.format.hand_on import Handing
from qctl.redaction import redacted_tail
from qctl.worker import sessions, signals
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import TAIL_BYTES, Job, Outcome
from qctl.worker.orphan_killer import Lifeline
from qctl.worker.runners.process import Processes
from qctl.worker.runners.program import Program
from qctl.worker.runners.progress import ProgressFiles
from qctl.worker.runners.threaded import Threaded

FAIL_FOR_GOOD = 65  # EX_DATAERR
SNOOZE = 75  # EX_TEMPFAIL

_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_SIGNAL_LAG = 0.5  # a service manager may signal a job just before its worker


class Commands(Threaded):
    def __init__(self, dispatcher: Dispatcher, program: Program) -> None:
        super().__init__(dispatcher)
        self._program = program
        self._environments = [
            dict(os.environb)
            | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
            | {b"QCTL_QUEUE": lane.name.encode()}
            for lane in dispatcher.lanes
            for variables in [lane.store.transport.settings.variables()]
        ]
        # The main thread has seen to both. Elsewhere it takes a fork, which is slower than a vfork.
        ignored, blocked = signals.ignored(), signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._reset = partial(_reset_signals, ignored) if ignored or blocked else None
        self._files = ProgressFiles()
        self._lifeline = Lifeline(self._files.folder)
        self._processes: dict[Job, Processes] = {}
        self._is_awake = threading.Event()
        self._is_awake.set()

    def perform(self, job: Job) -> Outcome:
        if refusal := self._dispatcher.begin(job):
            return refusal
        log, hands_on = self._dispatcher.log, self._dispatcher.rules.then is not None
        processes = self._processes[job] = Processes(job, log, hands_on, self._on_unwritable)
        try:
            if unstarted := self._start(job, processes):
                return unstarted
            processes.wait_for_exit()
            processes.clear_up()
            if processes.killed:
                log.about(job, "killed", reason=_outlived(processes))
            self._lifeline.forget(processes.pid)
        finally:
            del self._processes[job]
        return self._outcome(job, processes)

    def _on_unwritable(self, error: OSError) -> None:
        if isinstance(error, BrokenPipeError):
            self._dispatcher.threads.fail(error)
        else:
            self._dispatcher.log.event("dropped", count=1)

    def _start(self, job: Job, processes: Processes) -> Outcome | None:
        id = job.id.encode().replace(b"\0", b"")[:4096]  # other producers' ids are free
        environment = self._environments[job._lane] | {
            b"QCTL_ID": id,
            b"QCTL_KEY": (job.key or "").encode()[:4096],
            b"QCTL_ATTEMPT": b"%d" % job.attempt,
            b"QCTL_PROGRESS": os.fsencode(self._files.path(job)),
        }
        spawn = partial(
            self._lifeline.start,
            self._program.words,
            environment,
            executable=self._program.path,
            preexec_fn=self._reset,
        )
        while True:
            with processes.lock:
                if self._dispatcher.threads.over.is_set() or job._cancellation == "lost":
                    return Outcome(job._cancellation or "shutdown")
                if self._is_awake.is_set():
                    try:
                        processes.start(spawn)
                    except OSError as error:
                        return Outcome("unstarted", f"cannot start the job: {error.strerror}")
                    return None
            self._is_awake.wait()

    def _outcome(self, job: Job, processes: Processes) -> Outcome:
        code, threads = processes.code, self._dispatcher.threads
        # The worker's stop signal may also have ended the processes that the job was waiting for.
        if processes.has_waited and 0 <= time.monotonic() - threads.stopping_since < _SIGNAL_LAG:
            return Outcome("shutdown")
        if (code == 0 or processes.has_said_too_much) and not processes.was_stopped:
            if self._dispatcher.rules.then is not None:
                job._next = Handing(job.queue)  # a command hands on one message, which keeps the id
            return job._done(bytes(processes.stdout), self._dispatcher.rules.then)
        detail = redacted_tail(processes.tail, TAIL_BYTES).strip()
        if processes.was_stopped:
            detail = f"{detail}\n{_outlived(processes)}".strip() if processes.killed else detail
            return Outcome(job._cancellation or job._seen_cancellation or "shutdown", detail=detail)
        if code is None:
            return Outcome("retry", "exit status unknown", detail)
        if code == SNOOZE and self._program.snooze is not None:
            return Outcome("snooze", delay=self._program.snooze)
        cause = f"exit {code}" if code > 0 else f"signal {_signal_name(-code)}"
        if code == FAIL_FOR_GOOD:
            return Outcome("fail", cause, detail)
        # Every job would fail, through no fault of its message.
        if self._dispatcher.rules.then is None and _has_no_reader(1):
            threads.fail(BrokenPipeError(errno.EPIPE, "the reader of stdout has gone"))
            return Outcome("shutdown")
        if -code in _SHUTDOWN_SIGNALS or code - 128 in _SHUTDOWN_SIGNALS:
            give_up = time.monotonic() + _SIGNAL_LAG
            while not threads.is_stopping and time.monotonic() < give_up:
                time.sleep(0.01)
            if threads.is_stopping:
                return Outcome("shutdown")
        return Outcome("retry", cause, detail)

    def stop(self, job: Job, hard: bool) -> bool:
        processes = self._processes.get(job)
        return bool(processes and processes.pid and processes.stop(hard))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._is_awake.clear()
        try:
            for _ in range(2):  # one may have made a new group during the first search
                self._signal_all(signal.SIGSTOP)
            yield
        finally:
            self._signal_all(signal.SIGCONT)
            self._is_awake.set()

    def _signal_all(self, number: int) -> None:
        for processes in self._processes.copy().values():
            with processes.lock:
                if processes.pid:
                    sessions.send(processes.groups(), number)

    def progress(self, job: Job) -> tuple[float, str] | None:
        self._files.read(job)
        return job._progress

    def keep_up(self) -> None:
        self._files.keep_up(self._processes)
        self._lifeline.keep_up()

    def close(self) -> None:
        super().close()
        for processes in self._processes.copy().values():
            processes.was_stopped = True  # so that a job is never acked after this kill
        self._signal_all(signal.SIGKILL)
        self._lifeline.close()
        self._files.close()


def _outlived(processes: Processes) -> str:
    return f"still running after the command had exited: {', '.join(processes.killed)}"


def _reset_signals(ignored: list[int]) -> None:
    for number in ignored:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _has_no_reader(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return str(number)
