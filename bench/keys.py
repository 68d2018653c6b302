"""The rows on ordering keys, limits and handing on."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import qctl
from bench.setting import PAYLOAD_BYTES, Row, Setting, at_least, at_most, medians, timed
from tests.support import processes

_TEXT = json.dumps({"text": "x" * (PAYLOAD_BYTES - 12)})


def _fill(queue: qctl.Queue, count: int, keys: int) -> None:
    """With 0 keys, the messages have none."""
    queue.publish_many((f"m{n:07d}", _TEXT, f"k{n % keys}" if keys else None) for n in range(count))


def _rate(s: Setting, keys: int, then: str | None = None) -> float:
    count, output = 50_000, _TEXT if then else None
    s.empty()
    _fill(s.queue, count, keys)
    s.client.queue("next").resume()  # so that no worker warns of its absence
    worker = qctl.Worker(s.queue, lambda job: output, concurrency=32, until_empty=True, then=then)
    seconds = timed(worker.run)
    assert s.queue.inspect().counters["acked"] == count
    assert not then or s.client.queue(then).inspect().pending == count
    return count / seconds


def keyed(s: Setting) -> Iterator[Row]:
    with_keys, plain = medians(15, partial(_rate, s, 1000), partial(_rate, s, 0))
    figures = f"{with_keys:,.0f}/s, without keys {plain:,.0f}/s"
    work = "Worker, 32 slots, 1,000 ordering keys"
    yield at_least(work, figures, with_keys / plain, 0.7, "its rate without")


def key_depth(s: Setting) -> Iterator[Row]:
    """Each message that is done is published again, untimed, so that the sizes stay."""

    def claim_and_ack(queue: qctl.Queue) -> float:
        claims: list[qctl.Claim] = []
        seconds = timed(lambda: (claims.extend(queue.claim(lease=30)), queue.ack(*claims)))
        queue.publish(_TEXT, key=claims[0].key)
        return seconds

    for work, is_spread in (("1,000,000 keys", True), ("1,000,000 behind one key", False)):
        s.empty()
        queues = {count: s.client.queue(str(count)) for count in (1_000_000, 1000)}
        for count, queue in queues.items():  # two of each key, so that every ack starts a follower
            _fill(queue, *((2 * count, count) if is_spread else (count + 1, 1)))
        large, small = medians(4001, *(partial(claim_and_ack, each) for each in queues.values()))
        work, figures = f"A keyed claim and ack, {work}", f"{large * 1e6:.0f} µs"
        yield at_most(work, figures, large / small, 1.2, "its time with 1,000")


def hand_on(s: Setting) -> Iterator[Row]:
    handing, plain = medians(3, partial(_rate, s, 0, "next"), partial(_rate, s, 0))
    yield Row(
        "Worker, 32 slots, handing on",
        f"{handing:,.0f}/s",
        f"{handing / plain:.2f}x its rate without",
    )


def _fleet(s: Setting, size: int, seconds: float) -> tuple[float, float]:
    """The claims a second, and the share of a core that the busiest worker takes."""

    def look() -> tuple[float, int, list[int]]:
        stats = (Path(f"/proc/{worker.pid}/stat").read_text().split() for worker in workers)
        ticks = [int(stat[13]) + int(stat[14]) for stat in stats]
        return time.perf_counter(), s.queue.inspect().counters["claimed"] or 0, ticks

    command = s.qctl("--json", "work", "jobs", "--concurrency", 4, "--", "true")
    with contextlib.ExitStack() as stack:
        workers = [processes.Background(command) for _ in range(size)]
        for worker in workers:
            stack.callback(worker.close)
            worker.wait_for("ready")
        time.sleep(1)
        first = look()
        time.sleep(seconds)
        last = look()
    took, busiest = last[0] - first[0], max(b - a for a, b in zip(first[2], last[2], strict=True))
    return (last[1] - first[1]) / took, busiest / os.sysconf("SC_CLK_TCK") / took


def limits(s: Setting) -> Iterator[Row]:
    for rate, size in ((5, 1), (5, 8), (50, 8), (500, 8)):
        s.empty()
        _fill(s.queue, 50 * rate, 0)
        s.queue.config(rate=f"{rate}/s")
        reached, share = _fleet(s, size, 30)
        figures = f"{reached:,.1f}/s; the busiest takes {share:.1%} of a core"
        yield at_least(
            f"A fleet of {size} under {rate}/s", figures, reached / rate, 0.95, "the rate"
        )
    for name, limit in (("1/h", {"rate": "1/h"}), ("max-running 1", {"max_running": 1})):
        s.empty()
        _fill(s.queue, 100, 0)
        s.queue.config(**limit)
        s.queue.claim(lease=3600)
        _, share = _fleet(s, 1, 30)
        work = f"A worker that is held back by {name}"
        yield Row(work, "over 30 s", f"{share:.1%} of a core", "< 1%", share < 0.01)
