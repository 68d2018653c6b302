"""Benchmarks of `survey` on a large database, and of `rescue` for each other queue system."""

from collections.abc import Iterator

from bench.harness import PAYLOAD_BYTES, Harness, Row, at_most, medians, run, timed
from bench.scale import with_script_times
from tests.support import processes
from tests.support.systems import (
    RQ,
    Asynq,
    Bull,
    BullMQ,
    Celery,
    Dramatiq,
    Laravel,
    Sidekiq,
    Site,
    Stream,
)

_TEXT = "x" * PAYLOAD_BYTES
_BODIES = {
    Celery: {"body": _TEXT.encode()},
    RQ: {"data": _TEXT},
    BullMQ: {"data": _TEXT},
    Stream: {},
    Laravel: {"padding": _TEXT},
    Bull: {"data": _TEXT},
    Dramatiq: {"padding": _TEXT},
    Asynq: {},
}


def add_stuck_jobs(site: Site, kind: type, count: int) -> None:
    queue = kind(site, kind.system)
    for first in range(1, count, 1000):
        numbers = range(first, first + 1000)
        queue.add_stuck(
            *(numbers if kind is Stream else map("j{}".format, numbers)), **_BODIES[kind]
        )


def survey(harness: Harness) -> Iterator[Row]:
    """Half of the Redis keys are cache entries, and half are finished BullMQ jobs."""

    def measure(count: int) -> tuple[float, float, float]:
        harness.empty()
        for first in range(0, count // 2, 10_000):
            with harness.redis.pipeline(transaction=False) as pipe:
                for n in range(first, first + 10_000):
                    pipe.set(f"cache:user:{n}", "x").hset(f"bull:bullmq:{n}", "timestamp", 1)
                pipe.execute()
        site = Site(harness.server.url)
        for kind in _BODIES:
            if kind is not Bull:
                add_stuck_jobs(site, kind, 1000)
        # These two have no stuck jobs: Sidekiq's would expire, and Bull's are read again after 2 s.
        for kind in (Sidekiq, Bull):
            kind(site, kind.system).add_pending(*map(str, range(1000)))
        command = harness.qctl("survey", "--json")
        result = processes.run(command, measure=True)
        assert [record["stuck"] + record["pending"] for record in result.records] == [1000] * 9
        scan = ["redis-cli", "-p", harness.server.port, "--scan", "--count", 2000]
        survey_seconds, scan_seconds = medians(
            3, lambda: timed(lambda: run(*command)), lambda: timed(lambda: run(*scan))
        )
        return survey_seconds, scan_seconds, result.peak_mb

    (small, _, _), (large, scan, peak) = measure(100_000), measure(1_000_000)
    figures = f"{large:.1f} s, {peak:.0f} MB; redis-cli --scan {scan:.1f} s"
    yield at_most(
        "Survey 1,000,000 keys, whole process", figures, large / small, 15, "100,000's time"
    )
    yield at_most("The same survey", figures, large / scan, 6, "redis-cli --scan")


def rescue(harness: Harness) -> Iterator[Row]:
    site = Site(harness.server.url)

    def measure(kind: type, count: int) -> tuple[float, float, float]:
        harness.empty()
        add_stuck_jobs(site, kind, count)
        to = "w2" if kind is Stream else None
        if to:
            harness.redis.xgroup_createconsumer(kind.system, Stream.group, to)
        rescued_ids: list[str] = []
        measured = with_script_times(
            site.ports,
            lambda: rescued_ids.extend(harness.client.rescue(kind.system, kind.system, to=to).ids),
        )
        assert len(set(rescued_ids)) == count
        return measured

    for kind in _BODIES:
        runs = [(measure(kind, 10_000), measure(kind, 100_000)) for _ in range(3)]
        (small, _, _), (large, _, longest) = (sorted(each)[1] for each in zip(*runs, strict=True))
        figures = f"{large:.1f} s, longest script {longest:.1f} ms"
        work = f"Rescue 100,000 jobs, {kind.system}"
        yield at_most(work, figures, large / small, 15, "10,000's time")
