"""Measures the rate that several producers and workers sustain on one queue, with `appendonly yes`.

The first run finds the peak rate: the producers publish as fast as the workers keep up. The second
run publishes at a fixed share of that peak, and measures the time from each publish to the start of
its job. That time counts from when the publish was due, so a producer that falls behind adds to it.
"""

import itertools
import json
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import qctl
from bench.harness import PAYLOAD_BYTES, Harness, Row

PRODUCERS, WORKERS, SLOTS = 2, 2, 32
SHARE_OF_PEAK = 0.6
_PUBLISH_EVERY_SECONDS = 0.005  # in the second run
_PEAK_CHUNK, _PEAK_BACKLOG = 200, 5000  # in the first run
_STARTUP_SECONDS = 2


def _open_queue(url: str) -> qctl.Queue:
    return qctl.connect(url, namespace="qctl", timeout=60).queue("jobs")


def _produce(url: str, name: int, began: float, seconds: float, rate: float | None) -> int:
    """Publish at `rate`, or with None as fast as the workers keep up. Return how many."""
    queue, numbers = _open_queue(url), itertools.count()
    chunk_size = round(rate * _PUBLISH_EVERY_SECONDS) if rate else _PEAK_CHUNK
    due = began
    while due < began + seconds:
        time.sleep(max(0, due - time.time()))
        text = json.dumps({"due": due, "text": "x" * (PAYLOAD_BYTES - 39)})
        queue.publish_many((f"{name}-{next(numbers)}", text) for _ in range(chunk_size))
        while not rate and queue.inspect().pending > _PEAK_BACKLOG:
            time.sleep(0.02)
        due = due + chunk_size / rate if rate else time.time()
    return next(numbers)


def _work(url: str) -> list[tuple[float, float]]:
    """Work until a stop message comes. Return each job's start, and when its publish was due."""
    times = []

    def record(job: qctl.Job) -> None:
        if job.id.startswith("stop"):
            worker.stop()
        else:
            times.append((time.time(), job.json()["due"]))

    worker = qctl.Worker(_open_queue(url), record, concurrency=SLOTS)
    worker.run()
    return times


def _run(harness: Harness, seconds: float, rate: float | None) -> tuple[float, list[float]]:
    """Return the jobs a second, and each job's seconds from publish to start."""
    server = harness.sandbox.server("--appendonly", "yes")
    queue = _open_queue(server.url)
    queue.config(max_attempts=10)  # creates the queue
    with ProcessPoolExecutor(PRODUCERS + WORKERS, multiprocessing.get_context("fork")) as pool:
        workers = [pool.submit(_work, server.url) for _ in range(WORKERS)]
        began = time.time() + _STARTUP_SECONDS
        producers = [
            pool.submit(_produce, server.url, name, began, seconds, rate and rate / PRODUCERS)
            for name in range(PRODUCERS)
        ]
        published = sum(producer.result() for producer in producers)
        for number in itertools.count():
            if all(worker.done() for worker in workers):
                break
            if not queue.inspect().pending:
                queue.publish("stop", id=f"stop{number}")
            time.sleep(0.05)
        times = [each for worker in workers for each in worker.result()]
    server.kill()
    assert len(times) == published
    return published / (max(times)[0] - began), [started - due for started, due in times]


def capacity(harness: Harness) -> Iterator[Row]:
    peak_seconds, seconds = (5, 15) if harness.is_quick else (15, 60)
    peak, _ = _run(harness, peak_seconds, None)
    sustained, waits = _run(harness, seconds, SHARE_OF_PEAK * peak)
    percentiles = statistics.quantiles(waits, n=100)
    yield Row(
        f"Capacity: {PRODUCERS} producers, {WORKERS} workers, appendonly yes",
        f"peak {peak:,.0f}/s; sustained {sustained:,.0f}/s for {seconds} s",
        f"publish to start: median {1000 * percentiles[49]:.1f} ms, "
        f"99% within {1000 * percentiles[98]:.0f} ms",
    )
