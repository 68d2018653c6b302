"""Benchmarks of ordering keys, queue limits and handing on."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import qctl
from bench.harness import PAYLOAD_BYTES, Harness, Row, at_least, at_most, medians, timed
from tests.support import processes

_TEXT = json.dumps({"text": "x" * (PAYLOAD_BYTES - 12)})


def _fill(queue: qctl.Queue, count: int, keys: int) -> None:
    """Publish `count` messages over `keys` ordering keys. With 0, they have no ordering key."""
    queue.publish_many((f"m{n:07d}", _TEXT, f"k{n % keys}" if keys else None) for n in range(count))


def _worker_rate(harness: Harness, keys: int, then: str | None = None) -> float:
    count, output = 30_000, _TEXT if then else None
    harness.empty()
    _fill(harness.queue, count, keys)
    harness.client.queue("next").config(max_attempts=10)  # creates it, so the worker does not warn
    worker = qctl.Worker(
        harness.queue, lambda job: output, concurrency=32, until_empty=True, then=then
    )
    seconds = timed(worker.run)
    assert harness.queue.inspect().counters["acked"] == count
    assert not then or harness.client.queue(then).inspect().pending == count
    return count / seconds


def keys_and_hand_on(harness: Harness) -> Iterator[Row]:
    rate = partial(_worker_rate, harness)
    plain, with_keys, handing_on = medians(
        harness.rounds(11), partial(rate, 0), partial(rate, 1000), partial(rate, 0, "next")
    )
    for work, measured, target in (
        ("1,000 ordering keys", with_keys, 0.75),
        ("handing on", handing_on, 0.5),
    ):
        figures = f"{measured:,.0f}/s, without {plain:,.0f}/s"
        yield at_least(f"Worker, 32 slots, {work}", figures, measured / plain, target, "its rate")


def key_depth(harness: Harness) -> Iterator[Row]:
    """Each acked message is published again, outside the timing, so the queue keeps its size."""

    def claim_and_ack(queue: qctl.Queue) -> float:
        claims: list[qctl.Claim] = []
        seconds = timed(lambda: (claims.extend(queue.claim(lease=30)), queue.ack(*claims)))
        queue.publish(_TEXT, key=claims[0].key)
        return seconds

    for work, is_spread in (("1,000,000 keys", True), ("1,000,000 behind one key", False)):
        harness.empty()
        queues = {count: harness.client.queue(str(count)) for count in (1_000_000, 1000)}
        for count, queue in queues.items():
            if is_spread:  # two messages for each key, so that every ack starts a successor
                _fill(queue, 2 * count, keys=count)
            else:
                _fill(queue, count + 1, keys=1)
        large, small = medians(4001, *(partial(claim_and_ack, each) for each in queues.values()))
        work, figures = f"A keyed claim and ack, {work}", f"{large * 1e6:.0f} µs"
        yield at_most(work, figures, large / small, 1.2, "its time with 1,000")


def _run_workers(harness: Harness, size: int, seconds: float) -> tuple[float, float]:
    """Run `size` workers. Return the claims a second, and the busiest worker's share of a core."""

    def sample() -> tuple[float, int, list[int]]:
        stats = (Path(f"/proc/{worker.pid}/stat").read_text().split() for worker in workers)
        ticks = [int(stat[13]) + int(stat[14]) for stat in stats]  # user + system
        return time.perf_counter(), harness.queue.inspect().counters["claimed"] or 0, ticks

    command = harness.qctl("--json", "work", "jobs", "--concurrency", 4, "--", "true")
    with contextlib.ExitStack() as stack:
        workers = [processes.Background(command) for _ in range(size)]
        for worker in workers:
            stack.callback(worker.close)
            worker.wait_for("ready")
        time.sleep(1)
        first = sample()
        time.sleep(seconds)
        last = sample()
    took, busiest = last[0] - first[0], max(b - a for a, b in zip(first[2], last[2], strict=True))
    return (last[1] - first[1]) / took, busiest / os.sysconf("SC_CLK_TCK") / took


def limits(harness: Harness) -> Iterator[Row]:
    for rate, size in ((5, 1), (5, 8), (50, 8), (500, 8)):
        harness.empty()
        _fill(harness.queue, 50 * rate, 0)
        harness.queue.config(rate=f"{rate}/s")
        measured_rate, share = _run_workers(harness, size, 30)
        figures = f"{measured_rate:,.1f}/s; the busiest takes {share:.1%} of a core"
        yield at_least(
            f"A fleet of {size} under {rate}/s", figures, measured_rate / rate, 0.95, "the rate"
        )
    for name, limit in (("1/h", {"rate": "1/h"}), ("max-running 1", {"max_running": 1})):
        harness.empty()
        _fill(harness.queue, 100, 0)
        harness.queue.config(**limit)
        harness.queue.claim(lease=3600)
        _, share = _run_workers(harness, 1, 30)
        work = f"A worker that is held back by {name}"
        yield Row(work, "over 30 s", f"{share:.1%} of a core", "< 1%", share < 0.01)
