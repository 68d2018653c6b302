"""What a batch of a million messages costs, against the same messages without a batch."""

import statistics
from collections.abc import Iterator

from bench.harness import Harness, Row, at_most, run, timed

MILLION, PAIRS = 1_000_000, 5


def batch(harness: Harness) -> Iterator[Row]:
    def measure(*flags: str) -> tuple[float, float, float]:
        """Return the seconds of the publish, the seconds of a worker, and the bytes a message."""
        command = [*harness.publish(MILLION), *flags]
        harness.empty()
        empty = harness.redis.info("memory")["used_memory"]
        publish_seconds = timed(lambda: run(*command))
        size = (harness.redis.info("memory")["used_memory"] - empty) / MILLION
        work_seconds = harness.library("functions", 32)
        assert harness.client.queue("report").inspect().pending == bool(flags)
        return publish_seconds, work_seconds, size

    pairs = [(measure(), measure("--batch", "may", "--then", "report")) for _ in range(PAIRS)]
    plain, batched = (
        [statistics.median(each) for each in zip(*side, strict=True)]
        for side in zip(*pairs, strict=True)
    )
    for n, work in enumerate(("Publish a batch of 1,000,000", "Run that batch, 32 slots")):
        figures = f"{batched[n]:.1f} s, and {plain[n]:.1f} s without a batch"
        yield at_most(work, figures, batched[n] / plain[n], 1.1, "the time")
    extra = batched[2] - plain[2]
    figures = f"{batched[2]:.0f} B, and {plain[2]:.0f} B without a batch"
    yield Row("Memory a message", figures, f"{extra:.0f} B more", "<= 30 B", extra <= 30)
