"""Benchmarks of recovery, and of how time and memory grow with the size of a queue."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import qctl
from bench.harness import Harness, Row, at_least, at_most, medians, run, timed
from qctl.connection import blocking
from tests.support import processes, servers
from tests.support.rig import envelope


def with_script_times(ports: list[int], work: Callable[[], object]) -> tuple[float, float, float]:
    """Run `work`. Return its seconds, the share of scripts over 5 ms, and the longest one's ms."""
    nodes = [servers.client(port) for port in ports]
    for node in nodes:
        node.config_set("slowlog-log-slower-than", 500)
        node.config_set("slowlog-max-len", 100_000)
        node.slowlog_reset()
        node.config_resetstat()
    seconds = timed(work)
    stats = [node.info("commandstats").get("cmdstat_evalsha", {"calls": 0}) for node in nodes]
    entries = [entry for node in nodes for entry in node.slowlog_get(100_000)]
    times = [entry["duration"] / 1000 for entry in entries if entry["command"].startswith(b"EVAL")]
    slow = sum(milliseconds > 5 for milliseconds in times)
    return seconds, slow / sum(each["calls"] for each in stats), max(times, default=0.5)


def recover(harness: Harness) -> Iterator[Row]:
    def measure_qctl(count: int) -> tuple[float, float, float]:
        harness.fill(count)
        while harness.queue.claim(lease=0.001, count=10_000):
            pass
        seconds: list[float] = []
        _, *scripts = with_script_times(
            [harness.server.port], lambda: seconds.append(harness.library("qctl", "drain", count))
        )
        return seconds[0], *scripts

    small, large = [], []
    for _ in range(3):
        for _ in range(3):  # short runs vary more, so take more samples of them
            small.append(measure_qctl(100_000))
        large.append(measure_qctl(1_000_000))
    (qctl_seconds, slow, longest), large_seconds = sorted(small)[4], sorted(large)[1][0]
    harness.fill(100_000, "rq", 3)
    rq = float(run(*harness.rq("recover")))
    harness.fill(100_000, "bullmq")
    bullmq = float(run(*harness.bullmq("recover", 100_000)))
    work = "Recover 100,000 expired claims"
    figures = f"qctl {qctl_seconds:.2f} s, RQ {rq:.1f} s, BullMQ {bullmq:.1f} s"
    yield at_least(work, figures, rq / qctl_seconds, 35, "RQ")
    figures, share = f"longest {longest:.1f} ms", f"{1 - slow:.1%}"
    yield Row("Its scripts within 5 ms", figures, share, ">= 99%", slow <= 0.01)
    yield at_most(
        "Recover 1,000,000",
        f"{large_seconds:.2f} s",
        large_seconds / qctl_seconds,
        11,
        "100,000's time",
    )


def utopia(harness: Harness) -> Iterator[Row]:
    def rescue(url: str, count: int) -> tuple[float, float, float]:
        for port in servers.ports_of(url):
            servers.client(port).flushall()
        queue = qctl.connect(url, namespace="utopia-queue").queue("jobs")
        transport = queue._source._store.transport
        blocking.run(transport.detect_cluster())
        for first in range(0, count, 1000):
            pids = [f"6b2dcd35189208.{n:08d}" for n in range(first, first + 1000)]
            bodies = [
                ("SET", f"utopia-queue.jobs.jobs.{pid}".encode(), envelope(pid, ["x" * 200]))
                for pid in pids
            ]
            listing = ("LPUSH", b"utopia-queue.processing.jobs", *pids)
            blocking.run(transport.run_pipelined([*bodies, listing], True))
        measured = with_script_times(servers.ports_of(url), partial(queue.utopia.reclaim, 0))
        assert queue.inspect().pending == count
        return measured

    for name, url in (
        ("one slot", harness.server.url),
        ("several slots", harness.sandbox.cluster()),
    ):
        runs = [(rescue(url, 10_000), rescue(url, 100_000)) for _ in range(3)]
        (small, _, _), (large, _, longest) = (sorted(each)[1] for each in zip(*runs, strict=True))
        work = f"Rescue 100,000 Utopia entries, {name}"
        figures = f"{large:.1f} s, longest script {longest:.1f} ms"
        yield at_most(work, figures, large / small, 12, "10,000's time")


def client_memory(harness: Harness) -> Iterator[Row]:
    harness.empty()
    peak = processes.run(harness.publish(2_000_000), measure=True).peak_mb
    assert harness.queue.inspect().pending == 2_000_000
    yield Row(
        "Publish 2,000,000 lines", "the client's peak", f"{peak:.0f} MB", "< 100 MB", peak < 100
    )
    harness.fill(1_000_000)
    command = harness.qctl("inspect", "jobs", "--state", "pending", "--limit", 0, "--json")
    began, listed = time.perf_counter(), processes.run(command, measure=True)
    assert listed.stdout.count(b"\n") == 1_000_000
    figures, peak = f"{time.perf_counter() - began:.0f} s; the client's peak", listed.peak_mb
    yield Row("List 1,000,000 messages", figures, f"{peak:.0f} MB", "< 100 MB", peak < 100)


def depth(harness: Harness) -> Iterator[Row]:
    harness.fill(1_000_000)
    run(*harness.qctl("publish", "small", "--lines", "--id-field", "id", "-f", harness.lines(1000)))
    queues = harness.queue, harness.client.queue("small")

    def inspect(queue: qctl.Queue) -> float:
        return timed(queue.inspect)

    def claim(queue: qctl.Queue) -> float:
        claims: list[qctl.Claim] = []
        seconds = timed(lambda: claims.extend(queue.claim(lease=30)))
        queue.release(*claims)
        return seconds

    for cost in (inspect, claim):
        large, small = medians(2001, *(partial(cost, queue) for queue in queues))
        work, figures = f"{cost.__name__} on 1,000,000 messages", f"{large * 1e6:.0f} µs"
        yield at_most(work, figures, large / small, 1.2, "its time on 1,000")
