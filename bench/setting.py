"""The server, the input files and the ways of timing that every row shares."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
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


class Row(NamedTuple):
    """`holds` is None for a figure without a target."""

    work: str
    figures: str
    result: str
    target: str = ""
    holds: bool | None = None


def at_least(work: str, figures: str, ratio: float, target: float, of: str = "") -> Row:
    return Row(work, figures, f"{ratio:.2f}x {of}", f">= {target:g}x", ratio >= target)


def at_most(work: str, figures: str, ratio: float, target: float, of: str = "") -> Row:
    return Row(work, figures, f"{ratio:.2f}x {of}", f"<= {target:g}x", ratio <= target)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    results = [[side() for side in sides] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*results, strict=True)]


def run(*command: object, stdin: bytes = b"") -> bytes:
    """The log that a worker writes to stderr is part of its work, so it is written, to nowhere."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.run(list(map(str, command)), input=stdin, check=True, **streams).stdout


class Setting:
    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.server = box.server()
        self.redis = servers.client(self.server.port, socket_timeout=120)
        self.client = qctl.connect(self.server.url, namespace="qctl", timeout=120)
        self.queue = self.client.queue("jobs")

    def empty(self) -> None:
        self.redis.execute_command("FLUSHALL", "ASYNC")
        while self.redis.info("memory")["lazyfree_pending_objects"]:
            time.sleep(0.01)

    def lines(self, count: int) -> Path:
        path = self.box.folder / f"{count}.jsonl"
        if not path.exists():
            with path.open("w") as file:
                for n in range(count):
                    record = {"id": f"m{n:07d}", "to": f"user{n}@example.test", "n": n, "text": ""}
                    record["text"] = "x" * (PAYLOAD_BYTES - len(json.dumps(record)))
                    print(json.dumps(record), file=file)
        return path

    def qctl(self, *arguments: object, side: str = "qctl") -> list[object]:
        return [BINS[side] / "qctl", "--url", self.server.url, "--namespace", "qctl", *arguments]

    def library(self, side: str, task: str, number: int) -> float:
        """The seconds of a task of own_side.py."""
        python = BINS[side] / "python"
        return float(run(python, HERE / "own_side.py", self.server.url, task, number))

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
        """Start from an empty server. Returns the seconds that the publishing process took."""
        command = self.publish(count, side, *more)
        self.empty()
        return timed(lambda: run(*command))

    def beside_bullmq(self, count: int, concurrency: int, *tasks: str) -> list[float]:
        """Messages a second: of each task, and of BullMQ."""

        def own(task: str) -> float:
            self.fill(count)
            seconds = self.library("qctl", task, concurrency)
            assert self.queue.inspect().counters["acked"] == count
            return count / seconds

        def peer() -> float:
            self.fill(count, "bullmq")
            return count / float(run(*self.bullmq("consume", count, concurrency)))

        return medians(11, *(partial(own, task) for task in tasks), peer)
