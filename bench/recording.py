"""Measures the cost of recording rates and durations.

It compares a commit without the recording and a commit with it, which differ in little else.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bench.harness import HERE, Harness, Row, at_most, run
from tests.support.rig import envelope

BEFORE, AFTER = "ac7ef34", "416b32b"
ROUNDS = 101  # many short rounds, because the machine's speed drifts by more than the cost


def recording(harness: Harness) -> Iterator[Row]:
    earlier, later = harness.sandbox.folder / BEFORE, harness.sandbox.folder / AFTER
    for tree in (earlier, later):
        tree.mkdir()
        run("tar", "-x", "-C", tree, stdin=run("git", "-C", HERE.parent, "archive", tree.name))
    with (
        _on_one_core(harness),
        _start_worker(harness, later) as after,
        _start_worker(harness, earlier) as before,
    ):
        for slots, count in ((1, 500), (32, 4000)):
            ratios = []
            for number in range(ROUNDS):
                sides = (after, before) if number % 2 else (before, after)
                seconds = {side: _time_worker(harness, side, slots, count) for side in sides}
                ratios.append(seconds[after] / seconds[before])
            low, median, high = statistics.quantiles(ratios)
            work, spread = f"Worker, concurrency {slots}", f"quartiles {low:.2f}x to {high:.2f}x"
            yield at_most(
                work, spread, median, 1.03, f"({median - 1:+.1%}) its time without recording"
            )


@contextmanager
def _on_one_core(harness: Harness) -> Iterator[None]:
    """Pin the workers and Redis to one core.

    On separate cores, the time to wake an idle core varies by more than the cost to be measured.
    """
    cores, pids = os.sched_getaffinity(0), (0, harness.redis.info("server")["process_id"])
    for pid in pids:
        os.sched_setaffinity(pid, {min(cores)})
    yield
    for pid in pids:
        os.sched_setaffinity(pid, cores)


def _start_worker(harness: Harness, tree: os.PathLike[str]) -> "subprocess.Popen[str]":
    command = [sys.executable, HERE / "timed_worker.py", harness.server.url]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": tree}, text=True, **streams)


def _time_worker(harness: Harness, side: "subprocess.Popen[str]", slots: int, count: int) -> float:
    """The messages are backdated by a minute, because recording a wait of 0 s saves one write."""
    harness.empty()
    published = harness.redis.time()[0] - 60
    payloads = map(json.loads, harness.lines(count).read_text().splitlines())
    harness.redis.lpush(
        "qctl.queue.jobs", *(envelope(payload["id"], payload, published) for payload in payloads)
    )
    print(slots, count, file=side.stdin, flush=True)
    return float(side.stdout.readline())
