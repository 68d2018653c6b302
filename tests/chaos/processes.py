"""Starts and restarts the actors' processes, and injects the faults that affect a process."""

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
from tests.chaos.workload import LEASE, MAX_AGE, NAMESPACE, OLD_RELEASES
from tests.support.processes import ROOT

# Each name is ROLE-QUEUE, with a number added if two actors would have the same name.
ACTOR_NAMES = (
    *("producer-bulk", "consumer-bulk", "functions-bulk", "sweeper-bulk"),
    *("producer-keyed", "consumer-keyed", "commands-keyed", "functions-keyed", "coroutines-keyed"),
    *("coroutines-next", "functions-next", "operator-keyed", "watcher-keyed"),
    *("producer-bulk-2", "consumer-bulk-2", "persistent-keyed", "call-keyed"),
    *("batcher-rows", "replacer-latest", "functions-rows", "coroutines-rows", "reliable-canary"),
)

_WORKER_ROLES = ("commands", "functions", "coroutines", "persistent", "call", "reliable")
_PUBLISHING_ROLES = ("producer", "batcher", "replacer")
_OLD_RELEASE_ROLES = ("producer", "consumer")
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def _queue_of(name):
    return name.split("-")[1]


def _unpack_release(commit, parent_folder):
    """Return a folder with that commit's qctl, which runs on this environment's libraries."""
    folder = parent_folder / commit
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, "qctl", "lua"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


class ActorProcesses:
    def __init__(self, stage, folder, plant, rng, faults):
        self.ended_at = {}  # by pid, a time by which the process had ended
        self.unexpected_exits = {}  # by pid, the actor's name and its exit code
        self._stage, self._folder, self._plant = stage, folder, plant
        self._rng, self._faults = rng, faults
        self._orphan_killer = OrphanKiller()
        self._timers = {}  # by actor name, the timer that ends a fault in progress
        self._allowed_exits = {}
        self._working_pids = set()  # the processes that have made a call
        self._log_locks = defaultdict(threading.Lock)  # holding one stalls the log reader
        self._processes = {}
        self._release_folders = {}  # by queue, while an old release serves that queue
        self._upgrade_began = 0
        self._old_pids = {}  # by actor name, the processes that ran when the upgrade began
        for name in ACTOR_NAMES:
            self._history_path(name).touch()

    def start_old_releases(self):
        """Let old releases create and serve their queues. Start the other queues' actors too."""
        for queue, commit in OLD_RELEASES.items():
            self._release_folders[queue] = _unpack_release(commit, self._folder)
        setups = [self.launch(f"configurer-{queue}") for queue in OLD_RELEASES]
        assert [process.wait() for process in setups] == [0] * len(setups)
        for name in ACTOR_NAMES:
            if name.startswith(_OLD_RELEASE_ROLES) or _queue_of(name) not in OLD_RELEASES:
                self._start(name)

    def start_the_rest(self):
        """Start the actors that are not running. Their first writes upgrade the old queues."""
        self._upgrade_began = time.time()
        self._old_pids = {
            name: process.pid
            for name, process in self._processes.items()
            if _queue_of(name) in self._release_folders
        }
        self._release_folders = {}
        for name in ACTOR_NAMES:
            if name not in self._processes:
                self._start(name)

    def end_old_releases(self):
        """Replace the actors of old releases, which the upgraded queues refuse by now."""
        for name, pid in self._old_pids.items():
            if self._processes[name].pid == pid:
                self._faults.append(self._kill_process(name, "end"))
                self._start(name)
            self._faults.append(Fault("upgrade", self._upgrade_began, time.time(), pid))

    def faults(self):
        """Map each kind of fault to its weight and the function that injects it."""
        return {
            "kill": (22, self._kill),
            "freeze": (12, self._freeze),
            "stopped worker": (1, self._stop_canary_worker),
            "stop signal": (6, self._send_stop_signal),
            "two stop signals": (3, lambda: self._send_stop_signal(twice=True)),
            "other signal": (4, self._send_other_signal),
            "stalled log": (6, self._stall_log),
        }

    def _history_path(self, name):
        return self._folder / f"{name}.jsonl"

    def launch(self, name, url=None, **streams):
        """Start an actor's process, which no fault affects unless `_start` has called this."""
        role, queue, *_ = name.split("-")
        self._history_path(name).touch()
        arguments = [role, queue, self._history_path(name), str(self._stage.replicas), self._plant]
        arguments.append(self._release_folders.get(queue, ""))
        url = url or self._stage.url
        return self._orphan_killer.start(
            [sys.executable, "-m", "tests.chaos.actors", *arguments],
            cwd=ROOT,
            env=os.environb | {b"QCTL_URL": url.encode(), b"QCTL_NAMESPACE": NAMESPACE.encode()},
            bufsize=0,
            **streams,
        )

    def _start(self, name):
        process = self.launch(name, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        self._processes[name] = process
        if hasattr(fcntl, "F_SETPIPE_SZ"):  # a small pipe fills soon after its reader stalls
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
        threading.Thread(target=self._read_log, args=(name, process.stderr), daemon=True).start()

    def _read_log(self, name, pipe):
        with pipe, (self._folder / f"{name}.log").open("ab", buffering=0) as log:
            while data := pipe.read(4096):
                with self._log_locks[name]:
                    log.write(data)

    def restart_exited(self):
        for name, process in self._processes.copy().items():
            if process.poll() is not None:
                if process.returncode not in self._allowed_exits.get(process.pid, ()):
                    self.unexpected_exits[process.pid] = name, process.returncode
                self._reap(process)
                self._start(name)

    def _reap(self, process):
        process.wait()
        self.ended_at[process.pid] = time.time()
        self._orphan_killer.forget(process.pid)

    def _is_working(self, name):
        self.restart_exited()
        pid = self._processes[name].pid
        if pid in self._allowed_exits or (name in self._timers and self._timers[name].is_alive()):
            return False
        if pid not in self._working_pids:
            records = history.read(self._history_path(name), 65536)
            if any(record["pid"] == pid and "call_number" in record for record in records):
                self._working_pids.add(pid)
        return pid in self._working_pids

    def _choose_working_actor(self, roles=""):
        """Return the name and the process of a random actor that is working.

        A fault would test nothing on a process that is starting, frozen or exiting.
        """
        names = [name for name in self._processes if name.startswith(roles)]
        self._rng.shuffle(names)
        chosen = None

        def has_chosen():
            nonlocal chosen
            chosen = next(filter(self._is_working, names), None)
            return chosen is not None

        wait_until(has_chosen, "an actor to be working")
        return chosen, self._processes[chosen]

    def _later(self, name, seconds, action):
        self._timers[name] = threading.Timer(seconds, action)
        self._timers[name].start()

    def _kill_process(self, name, kind):
        process, began = self._processes.pop(name), time.time()
        process.kill()
        self._reap(process)
        return Fault(kind, began, time.time(), process.pid)

    def _kill(self):
        name, _ = self._choose_working_actor()
        fault = self._kill_process(name, "kill")
        self._start(name)
        return fault

    def _freeze(self):
        name, _ = self._choose_working_actor()
        return self._freeze_process(name, self._rng.uniform(0.5, 2) * LEASE, "freeze")

    def _stop_canary_worker(self):
        """Freeze the only worker of CANARY, for long enough that the verdict has to change."""
        if not self._is_working("reliable-canary"):
            return self._freeze()
        return self._freeze_process("reliable-canary", MAX_AGE + 3, "stopped worker")

    def _freeze_process(self, name, seconds, kind):
        process, began = self._processes[name], time.time()
        process.send_signal(signal.SIGSTOP)
        self._later(name, seconds, lambda: process.send_signal(signal.SIGCONT))
        return Fault(kind, began, began + seconds, process.pid)

    def _send_stop_signal(self, twice=False):
        """With `twice`, SIGTERM follows. It may arrive after the worker's handlers are gone."""
        name, process = self._choose_working_actor(_WORKER_ROLES)
        self._allowed_exits[process.pid] = (0, -signal.SIGTERM, 143) if twice else (0,)
        process.send_signal(self._rng.choice(_STOP_SIGNALS))
        if twice:
            self._later(name, 0.3, process.terminate)

    def _send_other_signal(self):
        numbers = signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCHLD
        self._choose_working_actor(_WORKER_ROLES)[1].send_signal(self._rng.choice(numbers))

    def _stall_log(self):
        name, _ = self._choose_working_actor(_WORKER_ROLES)
        self._log_locks[name].acquire()
        self._later(name, self._rng.uniform(1, 2.5) * LEASE, self._log_locks[name].release)

    def wind_down(self):
        """Kill the producers, and wait until the operator only restores messages."""
        (self._folder / "wind_down").touch()
        for name in [name for name in self._processes if name.startswith(_PUBLISHING_ROLES)]:
            self._faults.append(self._kill_process(name, "end"))

        def has_wound_down():
            self.restart_exited()
            records = history.read(self._history_path("operator-keyed"), 65536)
            return any(record["event"] == "wind_down" for record in records)

        wait_until(has_wound_down, "the operator to end its commands")

    def close(self):
        for name in list(self._processes):
            self._faults.append(self._kill_process(name, "end"))
        for timer in self._timers.values():
            timer.cancel()
        self._orphan_killer.close()
