"""Runs actors on one stage, injects faults until there were enough, and has the history checked."""

import contextlib
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass

import qctl
from qctl.format.keys import Keys
from qctl.testing.sandbox import Sandbox, wait_until
from qctl.worker.lifeline import Lifeline
from tests.chaos import actors, history
from tests.chaos.checker import Checker
from tests.chaos.history import Fault, History
from tests.chaos.stages import STAGES
from tests.support.processes import ROOT

CAST = (
    "producer-1",
    "producer-2",
    "consumer-1",
    "consumer-2",
    "consumer-3",
    "worker-1",
    "sweeper-1",
)
NAMESPACE = "chaos"


@dataclass
class Report:
    accepted: int
    faults: Counter
    repeats: Counter
    violations: dict


class Clients:
    """The actors' processes, and the two things that can happen to them."""

    def __init__(self, stage, folder, plant, chance, faults):
        self._stage, self._folder, self._plant = stage, folder, plant
        self._chance, self._faults = chance, faults
        self._lifeline = Lifeline()
        self._thaws = {}
        self._processes = {name: self._start(name) for name in CAST}

    def _path(self, name):
        return self._folder / f"{name}.jsonl"

    def _start(self, name):
        self._path(name).touch()
        arguments = [
            name.partition("-")[0],
            self._path(name),
            str(self._stage.replicas),
            self._plant,
        ]
        return self._lifeline.start(
            [sys.executable, "-m", "tests.chaos.actors", *arguments],
            env=os.environb
            | {b"QCTL_URL": self._stage.url.encode(), b"QCTL_NAMESPACE": NAMESPACE.encode()},
            cwd=ROOT,
        )

    def _is_at_work(self, name):
        process = self._processes[name]
        assert process.poll() is None, f"{name} ended by itself"
        is_frozen = name in self._thaws and self._thaws[name].is_alive()
        records = history.read(self._path(name), 65536)
        return not is_frozen and any(record["pid"] == process.pid for record in records)

    def _victim(self):
        """A fault on a process that is frozen or still starting would test nothing."""
        names = self._chance.sample(CAST, len(CAST))
        wait_until(lambda: any(map(self._is_at_work, names)), "an actor to be at work")
        return next(filter(self._is_at_work, names))

    def _end(self, name, kind):
        process, began = self._processes[name], time.time()
        process.kill()
        process.wait()
        self._lifeline.forget(process.pid)
        self._faults.append(Fault(kind, began, time.time(), process.pid))

    def kill(self):
        name = self._victim()
        self._end(name, "kill")
        self._processes[name] = self._start(name)

    def freeze(self):
        name = self._victim()
        process, began = self._processes[name], time.time()
        process.send_signal(signal.SIGSTOP)

        def thaw():
            process.send_signal(signal.SIGCONT)
            self._faults.append(Fault("stop", began, time.time(), process.pid))

        self._thaws[name] = threading.Timer(self._chance.uniform(0.5, 2) * actors.LEASE, thaw)
        self._thaws[name].start()

    def stop_producing(self):
        wait_until(lambda: all(map(self._is_at_work, CAST)), "every actor to be at work")
        for name in CAST:
            if name.startswith("producer"):
                self._end(name, "end")

    def close(self):
        for thaw in self._thaws.values():
            thaw.cancel()
        for name in CAST:
            self._end(name, "end")
        self._lifeline.close()


def deck(weights, size, chance):
    """Fault kinds without end, in shuffled rounds of about `size` that each have every kind."""
    total = sum(weights.values())
    kinds = [kind for kind, w in weights.items() for _ in range(max(1, round(size * w / total)))]
    while True:
        yield chance.sample(kinds, len(kinds))


def run(stage_name, folder, messages, fault_count, seed, plant="", only=None):
    """`only` limits the faults to those kinds."""
    chance, faults = random.Random(f"{seed} {stage_name}"), []
    folder.mkdir(parents=True)
    with contextlib.ExitStack() as cleanup:
        box = cleanup.enter_context(Sandbox())
        stage = STAGES[stage_name](box, Keys(NAMESPACE, actors.QUEUE).pending, chance)
        cleanup.callback(stage.close)
        client = qctl.connect(stage.direct_url, namespace=NAMESPACE, timeout=30)
        queue = cleanup.enter_context(client).queue(actors.QUEUE)
        queue.config(max_attempts=1000)
        clients = Clients(stage, folder, plant, chance, faults)
        cleanup.callback(clients.close)
        wait_until(lambda: queue.inspect().counters["acked"], "the first ack")

        kinds = stage.faults() | {"kill": (35, clients.kill), "stop": (15, clients.freeze)}
        weights = {kind: weight for kind, (weight, _) in kinds.items() if not only or kind in only}
        injected = 0
        for round_ in deck(weights, min(fault_count, 50), chance):
            for kind in round_:
                began = time.time()
                kinds[kind][1]()
                if kind not in ("kill", "stop"):
                    faults.append(Fault(kind, began, time.time()))
                time.sleep(chance.uniform(0.05, 0.3))
            injected += len(round_)
            # The last batch of each producer may stay unanswered, and so not count as accepted.
            published = queue.inspect().counters["published"] - 2 * actors.BATCH
            if injected >= fault_count and published >= messages:
                break

        clients.stop_producing()
        wait_until(lambda: not (s := queue.inspect()).pending + s.claimed, "an empty queue", 300)
        time.sleep(0.5)  # for the last answers to reach the histories
        summary = queue.inspect()

    known = History(folder, actors.BATCH)
    checker = Checker(known, faults, summary)
    (folder / "faults.txt").write_text("".join(f"{fault}\n" for fault in faults))
    counts = Counter(fault.kind for fault in faults if fault.kind != "end")
    return Report(len(known.accepted), counts, checker.repeats, dict(checker.violations))
