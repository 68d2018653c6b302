"""Benchmarks of the index: the cost of commands that take ids, and of a migration."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import qctl
from bench.harness import Harness, Row, at_most, timed

MILLION = 1_000_000
BY_ID: dict[str, Callable[[qctl.Queue, str], object]] = {
    "status": lambda queue, id: queue.status(id),
    "inspect": lambda queue, id: list(queue.messages(id=id)),
    "edit": lambda queue, id: queue.edit(id, "other"),
    "publish --replace": lambda queue, id: queue.publish("new", id=id, replace=True),
    "cancel": lambda queue, id: queue.cancel(id),
    "purge": lambda queue, id: queue.purge("all", ids=[id]),
    "move": lambda queue, id: queue.move("other", ids=[id]),
    "quarantine": lambda queue, id: queue.quarantine(id=id),
}
DEPTHS = 1000, 100_000, 500_000, 999_000


def _server_cost(harness: Harness, work: Callable[[], object]) -> tuple[int, float]:
    """Return how many scripts `work` runs, and the server's milliseconds for all its commands."""
    harness.redis.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 10**6)
    harness.redis.slowlog_reset()
    work()
    harness.redis.config_set("slowlog-log-slower-than", -1)
    # SLOWLOG also lists the commands inside a script. Skip those: their client's port is 0.
    entries = [
        entry
        for entry in harness.redis.slowlog_get(-1)
        if b":0" not in entry["client_address"][-2:]
    ]
    scripts = [entry for entry in entries if entry["command"].upper().startswith(b"EVAL")]
    return len(scripts), sum(entry["duration"] for entry in entries) / 1000


def by_id(harness: Harness) -> Iterator[Row]:
    harness.fill(MILLION)
    harness.queue.config(max_attempts=1)
    harness.queue.reject(*harness.queue.claim(count=100))

    def row(name: str, costs: list[tuple[int, float]]) -> Row:
        scripts, slowest = max(count for count, _ in costs), max(ms for _, ms in costs)
        figures = ", ".join(f"{ms:.1f} ms" for _, ms in costs)
        meets_target = scripts <= 12 and slowest <= 20
        return Row(f"{name} by id", figures, f"{scripts} scripts", "<= 12, <= 20 ms", meets_target)

    for number, (name, command) in enumerate(BY_ID.items()):
        command(harness.queue, f"m{200 + number:07d}")  # loads the scripts into the server
        ids = (f"m{depth + number:07d}" for depth in DEPTHS)
        yield row(name, [_server_cost(harness, partial(command, harness.queue, id)) for id in ids])
    harness.queue.retry(ids=["m0000000"])
    yield row("retry", [_server_cost(harness, partial(harness.queue.retry, ids=["m0000050"]))])


def _longest_script(harness: Harness, work: Callable[[], object]) -> float:
    harness.redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 10**5)
    harness.redis.slowlog_reset()
    work()
    return max((entry["duration"] for entry in harness.redis.slowlog_get(-1)), default=0) / 1000


def many_ids(harness: Harness) -> Iterator[Row]:
    def quarantine(count: int) -> float:
        harness.fill(10 * count)
        return timed(lambda: harness.queue.quarantine_many(f"m{10 * n:07d}" for n in range(count)))

    small_seconds, large_seconds = (
        statistics.median(quarantine(count) for _ in range(3)) for count in (1000, 10_000)
    )
    work = "quarantine every tenth id of 100,000"
    yield at_most(
        work,
        f"{small_seconds:.2f} s, {large_seconds:.2f} s",
        large_seconds / small_seconds,
        15,
        "its time for 10,000",
    )
    harness.fill(100_000)
    moved = _longest_script(harness, partial(harness.queue.move, "other", state="all"))
    harness.fill(100_000)
    while claims := harness.queue.claim(count=1000):
        harness.queue.reject(*claims)
    retried = _longest_script(harness, partial(harness.queue.retry, all=True))
    for name, longest in (("move", moved), ("retry", retried)):
        yield Row(f"{name} 100,000 messages", "the longest script", f"{longest:.1f} ms")


def migration(harness: Harness) -> Iterator[Row]:
    harness.fill(MILLION, "released")
    times: list[float] = []
    longest = _longest_script(harness, lambda: times.append(timed(harness.queue.drain)))
    assert harness.queue.config().indexed
    yield Row("Migrate 1,000,000 pending", f"longest script {longest:.1f} ms", f"{times[0]:.1f} s")
