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
from bench.harness import (
    BIN,
    HERE,
    Harness,
    Row,
    at_least,
    medians,
    run,
    running,
    steady_rate,
    timed,
)
from qctl.testing.sandbox import wait_until
from tests.support import processes
from tests.support.rig import envelope


def _do_nothing(job: qctl.Job) -> None: ...


def slots(harness: Harness) -> Iterator[Row]:
    *rates, floor, bullmq = harness.rates_with_bullmq(
        30_000, 32, "functions", "coroutines", "floor"
    )
    for kind, rate, target in zip(("functions", "coroutines"), rates, (3, 2.4), strict=True):
        figures = f"qctl {rate:,.0f}/s, BullMQ {bullmq:,.0f}/s"
        yield at_least(f"Worker, 32 slots, {kind}", figures, rate / bullmq, target, "BullMQ")
    yield Row("The floor, by 32", f"{floor:,.0f}/s", f"{floor / bullmq:.2f}x BullMQ")


def singly(harness: Harness) -> Iterator[Row]:
    names = {"floor": "The floor, singly"}
    if not harness.is_quick:
        names |= {"coroutines": "Worker, 1 slot, a coroutine", "calls": "Claim and ack singly"}
    function, *rates, bullmq = harness.rates_with_bullmq(6000, 1, "functions", *names)
    figures = f"qctl {function:,.0f}/s, BullMQ {bullmq:,.0f}/s"
    yield at_least("Worker, 1 slot, a function", figures, function / bullmq, 1.4, "BullMQ")
    for work, rate in zip(names.values(), rates, strict=True):
        yield Row(work, f"{rate:,.0f}/s", f"{rate / bullmq:.2f}x BullMQ")


def _worker_rate(harness: Harness, task: str) -> float:
    harness.fill(30_000)
    return 30_000 / harness.library(task, 32)


def asyncio_peers(harness: Harness) -> Iterator[Row]:
    def peer_rate(name: str) -> float:
        harness.empty()
        script = HERE / "asyncio_peers.py"
        return 5000 / float(
            run(sys.executable, script, harness.server.url, name, harness.lines(5000), 32)
        )

    names = "SAQ", "streaq", "taskiq"
    qctl_rate, *peers = medians(
        3,
        partial(_worker_rate, harness, "coroutines"),
        *(partial(peer_rate, name.lower()) for name in names),
    )
    for name, rate in zip(names, peers, strict=True):
        figures = f"qctl {qctl_rate:,.0f}/s, {name} {rate:,.0f}/s"
        yield at_least("Worker, 32 slots, coroutines", figures, qctl_rate / rate, 8, name)


def threaded_peers(harness: Harness) -> Iterator[Row]:
    """Each side is one process with 32 threads."""

    def sidekiq() -> float:
        count, script, url = 20_000, HERE / "sidekiq_peer.rb", harness.server.url
        harness.empty()
        run("env", f"REDIS_URL={url}", "ruby", script, harness.lines(count))
        with running(["sidekiq", "--require", script, "--concurrency", 32], REDIS_URL=url):
            return steady_rate(count, partial(harness.redis.llen, "queue:default"))

    def dramatiq() -> float:
        count, url = 5000, harness.server.url
        harness.empty()
        run("env", f"BROKER={url}", sys.executable, HERE / "dramatiq_peer.py", harness.lines(count))
        command = [BIN / "dramatiq", "dramatiq_peer", "--processes", 1, "--threads", 32]
        with running(command, BROKER=url):
            return steady_rate(count, partial(harness.redis.hlen, "dramatiq:default.msgs"))

    qctl_rate, *peers = medians(
        harness.rounds(5), partial(_worker_rate, harness, "functions"), sidekiq, dramatiq
    )
    for name, rate in zip(("Sidekiq", "Dramatiq"), peers, strict=True):
        figures = f"qctl {qctl_rate:,.0f}/s, {name} {rate:,.0f}/s"
        yield at_least("Worker, 32 slots, functions", figures, qctl_rate / rate, 1, name)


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
