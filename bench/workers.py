"""Benchmarks of workers: their throughput, their latency, and their cost while idle."""

import contextlib
import os
import random
import signal
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import qctl
from bench.harness import HERE, Harness, Row, at_least, medians, run, timed
from qctl.testing.sandbox import wait_until
from tests.support import processes
from tests.support.rig import envelope


def _do_nothing(job: qctl.Job) -> None: ...


def slots(harness: Harness) -> Iterator[Row]:
    def asyncio_peer(name: str) -> float:
        harness.empty()
        script = HERE / "asyncio_peers.py"
        return 5000 / float(
            run(sys.executable, script, harness.server.url, name, harness.lines(5000), 32)
        )

    *rates, bullmq = harness.rates_with_bullmq(30_000, 32, "functions", "coroutines")
    for kind, qctl_rate in zip(("functions", "coroutines"), rates, strict=True):
        figures = f"qctl {qctl_rate:,.0f}/s, BullMQ {bullmq:,.0f}/s"
        yield at_least(f"Worker, 32 slots, {kind}", figures, qctl_rate / bullmq, 1.5, "BullMQ")
    names = "SAQ", "streaq", "taskiq"
    peers = medians(3, *(partial(asyncio_peer, name.lower()) for name in names))
    figures = ", ".join(f"{name} {rate:,.0f}/s" for name, rate in zip(names, peers, strict=True))
    yield at_least("Worker, 32 slots, coroutines", figures, rates[1] / max(peers), 8, "the fastest")


def singly(harness: Harness) -> Iterator[Row]:
    rates = harness.rates_with_bullmq(10_000, 1, "functions", "coroutines", "calls")
    (function, coroutine, calls, bullmq), work = rates, "Worker, 1 slot, a function"
    figures = f"qctl {function:,.0f}/s, BullMQ {bullmq:,.0f}/s"
    yield at_least(work, figures, function / bullmq, 1.3, "BullMQ")
    for work, rate in (
        ("Worker, 1 slot, a coroutine", coroutine),
        ("Claim and ack singly, two calls", calls),
    ):
        yield Row(work, f"qctl {rate:,.0f}/s", f"{rate / bullmq:.2f}x BullMQ")


def work(harness: Harness) -> Iterator[Row]:
    count, flags = 5000, ("--concurrency", 2, "--until-empty", "--", "true")

    def measure_qctl() -> float:
        harness.fill(count)
        seconds = timed(lambda: run(*harness.qctl("work", "jobs", *flags)))
        assert harness.queue.inspect().counters["acked"] == count
        return count / seconds

    def xargs() -> float:
        return count / timed(lambda: run("xargs", "-n1", "-P2", "true", stdin=b"x\n" * count))

    qctl_rate, xargs_rate = medians(7, measure_qctl, xargs)
    harness.fill(300, "rq")
    rq, name = 300 / float(run(*harness.rq("work"))), "work --concurrency 2 -- true"
    figures = f"qctl {qctl_rate:,.0f}/s, xargs {xargs_rate:,.0f}/s, one RQ worker {rq:,.0f}/s"
    yield at_least(name, figures, qctl_rate / xargs_rate, 0.7, "xargs -P2")


def idle(harness: Harness) -> Iterator[Row]:
    harness.empty()
    harness.queue.config(max_attempts=10)  # only a queue that exists can be paused
    command = harness.qctl("--json", "work", "jobs", "--concurrency", 8, "--", "true")

    def cpu(seconds: float) -> float:
        worker = processes.Background(command, may_be_warm=False)
        worker.wait_for("ready")
        time.sleep(seconds)
        worker.signal(signal.SIGTERM)
        return sum(os.wait4(worker.pid, 0)[2][:2])

    for state, change in (("paused", harness.queue.pause), ("empty", harness.queue.resume)):
        change()
        share = max(0, cpu(21) - cpu(1)) / 20
        yield Row(
            f"A worker of 8 slots, queue {state}",
            "over 20 s",
            f"{share:.1%} of a core",
            "< 1%",
            share < 0.01,
        )


def latency(harness: Harness) -> Iterator[Row]:
    harness.empty()
    command, rng = harness.qctl("--json", "work", "jobs", "--", "true"), random.Random(1)
    producers = {
        "a publish": (partial(harness.queue.publish, "x"), 10),
        "another client's push": (
            partial(harness.redis.lpush, "qctl.queue.jobs", envelope("a")),
            250,
        ),
    }
    for name, (produce, target_ms) in producers.items():
        with contextlib.closing(processes.Background(command)) as worker:
            worker.wait_for("ready")
            delays = []
            for count in range(1, 101):
                time.sleep(rng.uniform(0.03, 0.3))
                sent = time.time()
                produce()
                started = datetime.fromisoformat(worker.wait_for("started", count)["time"])
                delays.append((started.timestamp() + 0.0005 - sent) * 1000)
        median, p99 = statistics.median(delays), sorted(delays)[98]
        figures, result = f"an idle worker: median {median:.1f} ms", f"99% within {p99:.1f} ms"
        yield Row(
            f"From {name} to the job's start", figures, result, f"< {target_ms} ms", p99 < target_ms
        )


@contextlib.contextmanager
def _idle_workers(harness: Harness, count: int) -> Iterator[None]:
    harness.empty()
    harness.queue.config(max_attempts=10)  # creates the queue
    workers = [qctl.Worker(harness.queue, _do_nothing) for _ in range(count)]
    threads = [threading.Thread(target=worker.run) for worker in workers]
    for thread in threads:
        thread.start()
    wait_until(
        lambda: harness.redis.info("clients")["blocked_clients"] >= count, "the workers to wait"
    )
    harness.redis.config_resetstat()
    yield
    for worker in workers:
        worker.stop()
    for thread in threads:
        thread.join()


def waiters(harness: Harness) -> Iterator[Row]:
    def publish(payload: str, count: int = 1) -> None:
        harness.queue.publish(payload)
        wait_until(
            lambda: harness.redis.hget("qctl:meta:{qctl.queue.jobs}", "acked") == b"%d" % count,
            "the job",
        )

    def scripts() -> int:
        return harness.redis.info("commandstats")["cmdstat_evalsha"]["calls"]

    size = 16 * 1024 * 1024
    with _idle_workers(harness, 50):
        publish("x" * size)
        stats = harness.redis.info("stats")
    copies = (stats["total_net_input_bytes"] + stats["total_net_output_bytes"]) / size
    figures, result = "16 MiB, in and out", f"{copies:.2f} copies"
    yield Row("One message to 50 idle workers", figures, result, "< 3", copies < 3)

    with _idle_workers(harness, 100):
        seconds = timed(lambda: [publish("x", count) for count in range(1, 501)])
        busy = scripts()
        time.sleep(seconds)
        idle = scripts() - busy
    figures = f"{idle / seconds / 100:.1f} a second for each idle worker"
    yield Row(
        "Scripts for a publish to 100 idle workers",
        figures,
        f"{(busy - idle) / 500:.1f}, with the publish and the ack",
    )
