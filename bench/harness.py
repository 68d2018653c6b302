"""What all benchmarks share: the server, the input files, the timing helpers and the result row.

A side is one of the things that a benchmark compares. Where a side is given by name, it is "qctl"
(this checkout), "bullmq", "rq", or "released" (the qctl that writes format 2, for a migration).
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import qctl
from qctl.testing.sandbox import Sandbox
from tests.support import servers

HERE = Path(__file__).parent
BIN = Path(sys.executable).parent
BINS = {"qctl": BIN, "released": Path(os.environ["QCTL_BENCH_RELEASED"]).parent}
PAYLOAD_BYTES = 200
_QUICK_ROUNDS = 3


class Row(NamedTuple):
    """One row of the results table. `meets_target` is None if the row has no target."""

    work: str
    figures: str
    result: str
    target: str = ""
    meets_target: bool | None = None


def at_least(work: str, figures: str, ratio: float, target: float, baseline: str = "") -> Row:
    return Row(work, figures, f"{ratio:.2f}x {baseline}", f">= {target:g}x", ratio >= target)


def at_most(work: str, figures: str, ratio: float, target: float, baseline: str = "") -> Row:
    return Row(work, figures, f"{ratio:.2f}x {baseline}", f"<= {target:g}x", ratio <= target)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """Return the median result of each side.

    The sides take turns, so that a slow period of the machine affects all of them alike.
    """
    results = [[side() for side in sides] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*results, strict=True)]


def run(*command: object, stdin: bytes = b"") -> bytes:
    """Run a command, and return its stdout.

    A worker's log is part of the measured work, so stderr is still written, to /dev/null.
    """
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.run(list(map(str, command)), input=stdin, check=True, **streams).stdout


@contextlib.contextmanager
def running(command: list[object], **variables: str) -> Iterator[subprocess.Popen[bytes]]:
    """A worker's log is part of the measured work, so the log is still written, to /dev/null."""
    words = ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, words)), cwd=HERE, **output) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def steady_rate(count: int, jobs_left: Callable[[], int]) -> float:
    """Return the jobs a second of a running worker. The first tenth of the jobs is left out."""

    def wait_for(at_most_left: int) -> tuple[int, float]:
        deadline = time.monotonic() + 600
        while (left := jobs_left()) > at_most_left:
            assert time.monotonic() < deadline, "the worker does not finish"
            time.sleep(0.02)
        return left, time.perf_counter()

    left, began = wait_for(count * 9 // 10)
    _, ended = wait_for(0)
    return left / (ended - began)


class Harness:
    """A private Redis server with the queue `jobs`, and the commands that run each side on it."""

    def __init__(self, sandbox: Sandbox, is_quick: bool = False) -> None:
        self.sandbox = sandbox
        self.is_quick = is_quick
        self.server = sandbox.server()
        self.redis = servers.client(self.server.port, socket_timeout=120)
        self.client = qctl.connect(self.server.url, namespace="qctl", timeout=120)
        self.queue = self.client.queue("jobs")

    def rounds(self, count: int) -> int:
        """Return how many rounds to run of a measurement that has `count` rounds in full."""
        return min(count, _QUICK_ROUNDS) if self.is_quick else count

    def empty(self) -> None:
        self.redis.execute_command("FLUSHALL", "ASYNC")
        while self.redis.info("memory")["lazyfree_pending_objects"]:
            time.sleep(0.01)

    def lines(self, count: int) -> Path:
        """Return the path of a JSON Lines file with `count` payloads."""
        path = self.sandbox.folder / f"{count}.jsonl"
        if not path.exists():
            with path.open("w") as file:
                for n in range(count):
                    record = {"id": f"m{n:07d}", "to": f"user{n}@example.test", "n": n, "text": ""}
                    record["text"] = "x" * (PAYLOAD_BYTES - len(json.dumps(record)))
                    print(json.dumps(record), file=file)
        return path

    def qctl(self, *arguments: object, side: str = "qctl") -> list[object]:
        return [BINS[side] / "qctl", "--url", self.server.url, "--namespace", "qctl", *arguments]

    def library(self, task: str, number: int) -> float:
        """Run a task of library_tasks.py, and return its seconds."""
        return float(run(sys.executable, HERE / "library_tasks.py", self.server.url, task, number))

    def bullmq(self, *arguments: object) -> list[object]:
        return ["node", HERE / "bullmq.mjs", self.server.port, *arguments]

    def rq(self, *arguments: object) -> list[object]:
        return [sys.executable, HERE / "rq_peer.py", self.server.port, *arguments]

    def publish(self, count: int, side: str = "qctl", *more: object) -> list[object]:
        if side in BINS:
            flags = "--lines", "--id-field", "id", "-f", self.lines(count)
            return self.qctl("publish", "jobs", *flags, side=side)
        return getattr(self, side)("publish", self.lines(count), *more)

    def fill(self, count: int, side: str = "qctl", *more: object) -> float:
        """Empty the server and publish `count` messages. Return the seconds of the publish."""
        command = self.publish(count, side, *more)
        self.empty()
        return timed(lambda: run(*command))

    def rates_with_bullmq(self, count: int, concurrency: int, *tasks: str) -> list[float]:
        """Return the messages a second of each library task, followed by BullMQ's."""

        def measure_qctl(task: str) -> float:
            self.fill(count)
            seconds = self.library(task, concurrency)
            assert self.queue.inspect().counters["acked"] == count
            return count / seconds

        def measure_bullmq() -> float:
            self.fill(count, "bullmq")
            return count / float(run(*self.bullmq("consume", count, concurrency)))

        sides = *(partial(measure_qctl, task) for task in tasks), measure_bullmq
        return medians(self.rounds(9), *sides)
