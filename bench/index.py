"""What the index by id costs on the usual paths, and what a command by id costs with it."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import qctl
from bench.setting import Row, Setting, at_most, timed

MILLION, PAIRS = 1_000_000, 11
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


def index_cost(s: Setting) -> Iterator[Row]:
    def consume(task: str, number: int, side: str) -> float:
        s.fill(30_000, side)
        return s.library(side, task, number)

    works: dict[str, Callable[[str], float]] = {
        "200,000 lines with ids, whole process": partial(s.fill, 200_000),
        "Claim and ack by 100, library": partial(consume, "calls", 100),
        "Worker, 32 slots, functions": partial(consume, "functions", 32),
    }
    for work, seconds in works.items():
        ratios = []
        for number in range(PAIRS):
            sides = ("qctl", "released") if number % 2 else ("released", "qctl")
            times = {side: seconds(side) for side in sides}
            ratios.append(times["qctl"] / times["released"])
        low, median, high = statistics.quantiles(ratios)
        yield at_most(work, f"quartiles {low:.2f}x to {high:.2f}x", median, 1.15, "format 2's time")


def _server_cost(s: Setting, work: Callable[[], object]) -> tuple[int, float]:
    """The scripts that it runs, and the ms of those and of its plain commands, by SLOWLOG."""
    s.redis.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 10**6)
    s.redis.slowlog_reset()
    work()
    s.redis.config_set("slowlog-log-slower-than", -1)
    # A command inside a script is logged too, with no client's address.
    entries = [e for e in s.redis.slowlog_get(-1) if b":0" not in e["client_address"][-2:]]
    scripts = [e for e in entries if e["command"].upper().startswith(b"EVAL")]
    return len(scripts), sum(entry["duration"] for entry in entries) / 1000


def by_id(s: Setting) -> Iterator[Row]:
    s.fill(MILLION)
    s.queue.config(max_attempts=1)
    s.queue.reject(*s.queue.claim(count=100))

    def row(name: str, costs: list[tuple[int, float]]) -> Row:
        scripts, slowest = max(count for count, _ in costs), max(ms for _, ms in costs)
        figures = ", ".join(f"{ms:.1f} ms" for _, ms in costs)
        holds = scripts <= 12 and slowest <= 20
        return Row(f"{name} by id", figures, f"{scripts} scripts", "<= 12, <= 20 ms", holds)

    for number, (name, command) in enumerate(BY_ID.items()):
        command(s.queue, f"m{200 + number:07d}")  # so that the server has the scripts
        ids = (f"m{depth + number:07d}" for depth in DEPTHS)
        yield row(name, [_server_cost(s, partial(command, s.queue, id)) for id in ids])
    s.queue.retry(ids=["m0000000"])
    yield row("retry", [_server_cost(s, partial(s.queue.retry, ids=["m0000050"]))])


def _longest_script(s: Setting, work: Callable[[], object]) -> float:
    s.redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 10**5)
    s.redis.slowlog_reset()
    work()
    return max((entry["duration"] for entry in s.redis.slowlog_get(-1)), default=0) / 1000


def many_ids(s: Setting) -> Iterator[Row]:
    def quarantine(count: int) -> float:
        s.fill(10 * count)
        return timed(lambda: s.queue.quarantine_many(f"m{10 * n:07d}" for n in range(count)))

    few, many = (statistics.median(quarantine(count) for _ in range(3)) for count in (1000, 10_000))
    work = "quarantine every tenth id of 100,000"
    yield at_most(work, f"{few:.2f} s, {many:.2f} s", many / few, 15, "its time for 10,000")
    s.fill(100_000)
    moved = _longest_script(s, partial(s.queue.move, "other", state="all"))
    s.fill(100_000)
    while claims := s.queue.claim(count=1000):
        s.queue.reject(*claims)
    retried = _longest_script(s, partial(s.queue.retry, all=True))
    for name, longest in (("move", moved), ("retry", retried)):
        yield Row(f"{name} 100,000 messages", "the longest script", f"{longest:.1f} ms")


def migration(s: Setting) -> Iterator[Row]:
    s.fill(MILLION, "released")
    times: list[float] = []
    longest = _longest_script(s, lambda: times.append(timed(s.queue.drain)))
    assert s.queue.config().indexed
    yield Row("Migrate 1,000,000 pending", f"longest script {longest:.1f} ms", f"{times[0]:.1f} s")
