"""Benchmarks of workers with long-lived children: `work --persistent` and `work --call`."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import psutil

from bench.harness import (
    BIN,
    HERE,
    Harness,
    Row,
    at_least,
    at_most,
    medians,
    run,
    running,
    steady_rate,
    timed,
)
from qctl.testing.sandbox import wait_until

_PYTHON_CHILD = sys.executable, HERE / "empty_child.py"


def _qctl_rate(harness: Harness, count: int, *arguments: object) -> float:
    def jobs_left() -> int:
        return count - int(harness.redis.hget("qctl:meta:{qctl.queue.jobs}", "acked") or 0)

    harness.fill(count)
    with running(harness.qctl("work", "jobs", *arguments)):
        return steady_rate(count, jobs_left)


def persistent(harness: Harness) -> Iterator[Row]:
    def xargs() -> float:
        return 5000 / timed(lambda: run("xargs", "-n1", "-P2", "true", stdin=b"x\n" * 5000))

    rate = partial(_qctl_rate, harness)
    eight, xargs_rate = medians(
        7, partial(rate, 30_000, "-c", 8, "--persistent", "--", *_PYTHON_CHILD), xargs
    )
    figures = f"qctl {eight:,.0f}/s, xargs {xargs_rate:,.0f}/s"
    yield at_least("--persistent, 8 slots", figures, eight / xargs_rate, 3, "xargs -P2")
    kept, restarted = medians(
        7,
        partial(rate, 15_000, "-c", 2, "--persistent", "--", *_PYTHON_CHILD),
        partial(rate, 300, "-c", 2, "--", *_PYTHON_CHILD, "once"),
    )
    figures = f"persistent {kept:,.0f}/s, a process for each job {restarted:,.0f}/s"
    yield at_least("--persistent, a Python child, 2 slots", figures, kept / restarted, 30)


def call(harness: Harness) -> Iterator[Row]:
    def peer_rate(module: str, count: int, command: list[object], left: Callable[[], int]) -> float:
        harness.empty()
        url = harness.server.url
        run("env", f"BROKER={url}", sys.executable, HERE / f"{module}.py", harness.lines(count))
        with running(command, BROKER=url):
            return steady_rate(count, left)

    def celery() -> float:
        def jobs_left() -> int:
            with harness.redis.pipeline() as both:
                return sum(both.llen("celery").hlen("unacked").execute())

        command = [BIN / "celery", "-A", "celery_peer", "worker", "--pool", "prefork", "-c", 2]
        return peer_rate("celery_peer", 3000, command, jobs_left)

    def dramatiq(threads: int) -> float:
        command = [BIN / "dramatiq", "dramatiq_peer", "--processes", 2, "--threads", threads]
        jobs_left = partial(harness.redis.hlen, "dramatiq:default.msgs")
        return peer_rate("dramatiq_peer", 10_000, command, jobs_left)

    def qctl(slots: int) -> float:
        flags = "--processes", 2, "-c", slots, "--call", "handlers:nothing"
        return _qctl_rate(harness, 20_000, *flags)

    two, sixteen, celery_rate, dramatiq_two, dramatiq_sixteen = medians(
        5, partial(qctl, 2), partial(qctl, 16), celery, partial(dramatiq, 1), partial(dramatiq, 8)
    )
    work = "--call, 2 processes"
    figures = f"qctl {two:,.0f}/s, Celery {celery_rate:,.0f}/s"
    yield at_least(work, figures, two / celery_rate, 3, "Celery prefork")
    for threads, ours, theirs in ((1, two, dramatiq_two), (8, sixteen, dramatiq_sixteen)):
        figures = f"qctl {ours:,.0f}/s, Dramatiq {theirs:,.0f}/s"
        name = f"{work}, {threads} {'thread' if threads == 1 else 'threads'} in each"
        yield at_least(name, figures, ours / theirs, 1.5, "Dramatiq")


def cpu_bound(harness: Harness) -> Iterator[Row]:
    def rate(processes: int) -> float:
        flags = "--processes", processes, "-c", 2, "--call", "handlers:compute"
        return _qctl_rate(harness, 200, *flags)

    one, two = medians(7, partial(rate, 1), partial(rate, 2))
    figures = f"2 processes {two:.0f}/s, 1 process {one:.0f}/s"
    yield at_least("A CPU-bound function, 2 slots", figures, two / one, 1.7, "one process")


def worker_memory(harness: Harness) -> Iterator[Row]:
    count = 1_000_000
    for name, arguments in (
        ("--persistent", ("--persistent", "--", *_PYTHON_CHILD)),
        ("--call", ("--processes", 2, "--call", "handlers:nothing")),
    ):
        harness.fill(count)
        command = harness.qctl("work", "jobs", "-c", 16, "--recycle-after", 20_000, *arguments)
        with running(command) as worker:
            sizes = []
            for done in (count // 10, count):
                wait_until(partial(_has_acked, harness, done), "the jobs", 900)
                sizes.append(psutil.Process(worker.pid).memory_info().rss / 1024**2)
        early, late = sizes
        figures = f"{early:.1f} MiB after 100,000 jobs, {late:.1f} MiB after 1,000,000"
        yield at_most(f"The worker's memory, {name}", figures, late / early, 1.1)


def _has_acked(harness: Harness, count: int) -> bool:
    return int(harness.redis.hget("qctl:meta:{qctl.queue.jobs}", "acked") or 0) >= count
