"""Benchmarks of recovery, and of how time and memory grow with the size of a queue."""

import statistics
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


def _recover(harness: Harness, count: int) -> tuple[float, float, float]:
    """Drain `count` expired claims. Return what `with_script_times` returns."""
    harness.fill(count)
    while harness.queue.claim(lease=0.001, count=10_000):
        pass
    seconds: list[float] = []
    _, *scripts = with_script_times(
        [harness.server.port], lambda: seconds.append(harness.library("drain", count))
    )
    return seconds[0], *scripts


def recover(harness: Harness) -> Iterator[Row]:
    """RQ's run is long, so qctl runs before it and after it."""
    runs = [_recover(harness, 100_000) for _ in range(2)]
    harness.fill(100_000, "rq", 3)
    rq = float(run(*harness.rq("recover")))
    runs += [_recover(harness, 100_000) for _ in range(harness.rounds(7) - 2)]
    qctl_seconds, slow, longest = statistics.median_low(runs)
    work = "Recover 100,000 expired claims"
    yield at_least(work, f"qctl {qctl_seconds:.2f} s, RQ {rq:.1f} s", rq / qctl_seconds, 30, "RQ")
    figures, share = f"longest {longest:.1f} ms", f"{1 - slow:.1%}"
    yield Row("Its scripts within 5 ms", figures, share, ">= 99%", slow <= 0.01)
    if not harness.is_quick:
        harness.fill(100_000, "bullmq")
        bullmq = float(run(*harness.bullmq("recover", 100_000)))
        yield Row(work, f"BullMQ {bullmq:.1f} s", f"{bullmq / qctl_seconds:.2f}x BullMQ")


def recover_a_million(harness: Harness) -> Iterator[Row]:
    large, small = medians(
        3, lambda: _recover(harness, 1_000_000)[0], lambda: _recover(harness, 100_000)[0]
    )
    yield at_most("Recover 1,000,000", f"{large:.1f} s", large / small, 15, "100,000's time")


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
        yield at_most(work, figures, large / small, 15, "10,000's time")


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
