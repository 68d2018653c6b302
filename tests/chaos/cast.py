"""The actors' processes, and what can happen to them."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict

from qctl.testing.sandbox import wait_until
from qctl.worker.orphan_killer import OrphanKiller
from tests.chaos import history
from tests.chaos.faults import Fault
from tests.chaos.terms import LEASE, NAMESPACE
from tests.support.processes import ROOT

# Each is a role and a queue.
CAST = (
    *("producer-bulk", "consumer-bulk", "functions-bulk", "sweeper-bulk"),
    *("producer-keyed", "consumer-keyed", "commands-keyed", "functions-keyed", "coroutines-keyed"),
    *("coroutines-next", "functions-next", "operator-keyed", "watcher-keyed"),
    *("producer-bulk-2", "consumer-bulk-2"),
)

_WORKERS = ("commands", "functions", "coroutines")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Cast:
    def __init__(self, stage, folder, plant, chance, faults):
        self.ends = {}  # a time by which each process had ended
        self.exits = {}  # the name and the exit code of those that ended unasked
        self._stage, self._folder, self._plant = stage, folder, plant
        self._chance, self._faults = chance, faults
        self._orphan_killer = OrphanKiller()
        self._timers = {}  # of the faults that are still under way, by name
        self._allowed_exits = {}
        self._readers = defaultdict(threading.Lock)  # held while a log is not read
        self._processes = {}
        names = CAST
        for name in names:
            self._path(name).touch()
        for name in names:
            self._start(name)

    def faults(self):
        """Each kind with its weight and its action."""
        return {
            "kill": (22, self._kill),
            "freeze": (12, self._freeze),
            "stop signal": (6, self._stop),
            "two stop signals": (3, lambda: self._stop(twice=True)),
            "other signal": (4, self._disturb),
            "stalled log": (6, self._stall),
        }

    def _path(self, name):
        return self._folder / f"{name}.jsonl"

    def _start(self, name):
        role, queue, *_ = name.split("-")
        arguments = [role, queue, self._path(name), str(self._stage.replicas), self._plant]
        variables = {b"QCTL_URL": self._stage.url.encode(), b"QCTL_NAMESPACE": NAMESPACE.encode()}
        process = self._processes[name] = self._orphan_killer.start(
            [sys.executable, "-m", "tests.chaos.actors", *arguments],
            cwd=ROOT,
            env=os.environb | variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        if hasattr(fcntl, "F_SETPIPE_SZ"):  # so that a stalled reader is soon felt
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
        threading.Thread(target=self._read_log, args=(name, process.stderr), daemon=True).start()

    def _read_log(self, name, pipe):
        with pipe, (self._folder / f"{name}.log").open("ab", buffering=0) as log:
            while data := pipe.read(4096):
                with self._readers[name]:
                    log.write(data)

    def restart_the_dead(self):
        for name, process in self._processes.copy().items():
            if process.poll() is not None:
                if process.returncode not in self._allowed_exits.get(process.pid, ()):
                    self.exits[process.pid] = name, process.returncode
                self._bury(process)
                self._start(name)

    def _bury(self, process):
        process.wait()
        self.ends[process.pid] = time.time()
        self._orphan_killer.forget(process.pid)

    def _is_at_work(self, name):
        self.restart_the_dead()
        pid = self._processes[name].pid
        if pid in self._allowed_exits or (name in self._timers and self._timers[name].is_alive()):
            return False
        records = history.read(self._path(name), 65536)
        return any(record["pid"] == pid and "turn" in record for record in records)

    def _victim(self, roles=""):
        """A fault on a process that is starting, frozen or ending would test nothing."""
        names = [name for name in self._processes if name.startswith(roles)]
        self._chance.shuffle(names)
        found = []
        wait_until(
            lambda: found.append(next(filter(self._is_at_work, names), None)) or found[-1],
            "an actor to be at work",
        )
        return found[-1], self._processes[found[-1]]

    def _later(self, name, seconds, action):
        self._timers[name] = threading.Timer(seconds, action)
        self._timers[name].start()

    def _end(self, name, kind):
        process, began = self._processes.pop(name), time.time()
        process.kill()
        self._bury(process)
        return Fault(kind, began, time.time(), process.pid)

    def _kill(self):
        name, _ = self._victim()
        fault = self._end(name, "kill")
        self._start(name)
        return fault

    def _freeze(self):
        name, process = self._victim()
        began, seconds = time.time(), self._chance.uniform(0.5, 2) * LEASE
        process.send_signal(signal.SIGSTOP)
        self._later(name, seconds, lambda: process.send_signal(signal.SIGCONT))
        return Fault("freeze", began, began + seconds, process.pid)

    def _stop(self, twice=False):
        """The second signal may come when the worker has ended, and is no longer there for it."""
        name, process = self._victim(_WORKERS)
        self._allowed_exits[process.pid] = (0, -signal.SIGTERM, 143) if twice else (0,)
        process.send_signal(self._chance.choice(_STOP_SIGNALS))
        if twice:
            self._later(name, 0.3, process.terminate)

    def _disturb(self):
        numbers = signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCHLD
        self._victim(_WORKERS)[1].send_signal(self._chance.choice(numbers))

    def _stall(self):
        name, _ = self._victim(_WORKERS)
        self._readers[name].acquire()
        self._later(name, self._chance.uniform(1, 2.5) * LEASE, self._readers[name].release)

    def calm_down(self):
        """No more messages come, and the operator only brings them back."""
        (self._folder / "calm").touch()
        for name in [name for name in self._processes if "producer" in name]:
            self._faults.append(self._end(name, "end"))

        def is_calm():
            self.restart_the_dead()
            records = history.read(self._path("operator-keyed"), 65536)
            return any(record["event"] == "calm" for record in records)

        wait_until(is_calm, "the operator to end its commands")

    def close(self):
        for name in list(self._processes):
            self._faults.append(self._end(name, "end"))
        for timer in self._timers.values():
            timer.cancel()
        self._orphan_killer.close()
