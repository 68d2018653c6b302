"""What it costs to record rates and durations: two commits that differ in little else."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bench.setting import HERE, Row, Setting, at_most, run
from tests.support.rig import envelope

BEFORE, AFTER = "ac7ef34", "416b32b"
ROUNDS = 101  # short ones, since the machine's speed drifts by more than the cost


def recording(s: Setting) -> Iterator[Row]:
    earlier, later = s.box.folder / BEFORE, s.box.folder / AFTER
    for tree in (earlier, later):
        tree.mkdir()
        run("tar", "-x", "-C", tree, stdin=run("git", "-C", HERE.parent, "archive", tree.name))
    with _on_one_core(s), _start(s, later) as now, _start(s, earlier) as before:
        for slots, count in ((1, 500), (32, 4000)):
            ratios = []
            for number in range(ROUNDS):
                sides = (now, before) if number % 2 else (before, now)
                seconds = {side: _time(s, side, slots, count) for side in sides}
                ratios.append(seconds[now] / seconds[before])
            low, median, high = statistics.quantiles(ratios)
            work, spread = f"Worker, concurrency {slots}", f"quartiles {low:.2f}x to {high:.2f}x"
            yield at_most(work, spread, median, 1.03, f"({median - 1:+.1%}) its time without")


@contextmanager
def _on_one_core(s: Setting) -> Iterator[None]:
    """With a core each, the time to wake an idle core varies by more than the cost."""
    cores, pids = os.sched_getaffinity(0), (0, s.redis.info("server")["process_id"])
    for pid in pids:
        os.sched_setaffinity(pid, {min(cores)})
    yield
    for pid in pids:
        os.sched_setaffinity(pid, cores)


def _start(s: Setting, tree: os.PathLike[str]) -> "subprocess.Popen[str]":
    command = [sys.executable, HERE / "timed_worker.py", s.server.url]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": tree}, text=True, **streams)


def _time(s: Setting, side: "subprocess.Popen[str]", slots: int, count: int) -> float:
    """The messages have waited a minute, since a wait of 0 s costs one write less."""
    s.empty()
    published = s.redis.time()[0] - 60
    payloads = map(json.loads, s.lines(count).read_text().splitlines())
    s.redis.lpush("qctl.queue.jobs", *(envelope(p["id"], p, published) for p in payloads))
    print(slots, count, file=side.stdin, flush=True)
    return float(side.stdout.readline())
