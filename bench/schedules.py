"""What schedules cost an idle worker, and how soon that worker starts a tick."""

import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import psutil

from bench.harness import Harness, Row, timed
from tests.support import processes

COUNT, IDLE_SECONDS, TICKS = 10_000, 30, 60


def schedules(harness: Harness) -> Iterator[Row]:
    command = harness.qctl("--json", "work", "jobs", "--concurrency", 8, "--", "true")

    def idle_share() -> float:
        """Return the share of a core that an idle worker and Redis use together."""

        def cpu_seconds() -> float:
            server = harness.redis.info("cpu")
            own = psutil.Process(worker.pid).cpu_times()
            return own.user + own.system + server["used_cpu_user"] + server["used_cpu_sys"]

        with contextlib.closing(processes.Background(command, may_be_warm=False)) as worker:
            worker.wait_for("ready")
            time.sleep(2)
            before = cpu_seconds()
            time.sleep(IDLE_SECONDS)
            return (cpu_seconds() - before) / IDLE_SECONDS

    harness.empty()
    harness.queue.config(max_attempts=10)  # creates the queue
    without = idle_share()
    far_hour = (datetime.now(UTC).hour + 12) % 24
    for n in range(COUNT):
        harness.queue.schedule.set(f"s{n}", cron=f"{n % 60} {far_hour} * * *", tz="UTC")
    share = idle_share()
    yield Row(
        "An idle worker and Redis, with 10,000 schedules",
        f"{share:.2%} of a core, and {without:.2%} without schedules",
        f"{share - without:.2%} more",
        "< 1%",
        share - without < 0.01,
    )

    with contextlib.closing(processes.Background(command)) as worker:
        worker.wait_for("ready")
        time.sleep(1)
        harness.queue.schedule.set("each-second", every=1)
        delays = []
        for count in range(1, TICKS + 1):
            started = worker.wait_for("started", count)
            tick = datetime.fromisoformat(started["id"].partition("@")[2])
            delays.append(1000 * (datetime.fromisoformat(started["time"]) - tick).total_seconds())
    yield Row(
        "From a tick to the job's start",
        f"an idle worker: median {sorted(delays)[TICKS // 2]:.0f} ms",
        f"at most {max(delays):.0f} ms",
        "< 250 ms",
        max(delays) < 250,
    )

    harness.empty()
    for n in range(COUNT):
        harness.queue.schedule.set(f"s{n}", every=1, missed="skip")
    time.sleep(1)
    seconds = timed(harness.queue.drain)
    assert harness.queue.inspect().pending == COUNT
    yield Row("Fire 10,000 schedules that are all due", "one drain", f"{seconds:.1f} s")
