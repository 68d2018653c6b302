"""The rows on surveying a large database, and on rescuing the jobs of other systems."""

from collections.abc import Iterator

from bench.scale import with_script_times
from bench.setting import PAYLOAD_BYTES, Row, Setting, at_most, medians, run, timed
from tests.support import processes
from tests.support.systems import RQ, BullMQ, Celery, Site, Stream

_TEXT = "x" * PAYLOAD_BYTES
_BODIES = {
    Celery: {"body": _TEXT.encode()},
    RQ: {"data": _TEXT},
    BullMQ: {"data": _TEXT},
    Stream: {},
}


def strand(site: Site, kind: type, count: int) -> None:
    queue = kind(site, kind.system)
    for first in range(1, count, 1000):
        numbers = range(first, first + 1000)
        queue.strand(*(numbers if kind is Stream else map("j{}".format, numbers)), **_BODIES[kind])


def survey(s: Setting) -> Iterator[Row]:
    """Half of the keys are a cache's, and half are BullMQ's finished jobs."""

    def measure(count: int) -> tuple[float, float, float]:
        s.empty()
        for first in range(0, count // 2, 10_000):
            with s.redis.pipeline(transaction=False) as pipe:
                for n in range(first, first + 10_000):
                    pipe.set(f"cache:user:{n}", "x").hset(f"bull:bullmq:{n}", "timestamp", 1)
                pipe.execute()
        for kind in _BODIES:
            strand(Site(s.server.url), kind, 1000)
        command = s.qctl("survey", "--json")
        result = processes.run(command, measure=True)
        assert [record["stuck"] for record in result.records] == [1000] * 4
        bare = ["redis-cli", "-p", s.server.port, "--scan", "--count", 2000]
        own, peer = medians(
            3, lambda: timed(lambda: run(*command)), lambda: timed(lambda: run(*bare))
        )
        return own, peer, result.peak_mb

    (small, _, _), (large, bare, peak) = measure(100_000), measure(1_000_000)
    figures = f"{large:.1f} s, {peak:.0f} MB; redis-cli --scan {bare:.1f} s"
    yield at_most(
        "Survey 1,000,000 keys, whole process", figures, large / small, 12, "100,000's time"
    )


def rescue(s: Setting) -> Iterator[Row]:
    site = Site(s.server.url)

    def measure(kind: type, count: int) -> tuple[float, float, float]:
        s.empty()
        strand(site, kind, count)
        to, done = "w2" if kind is Stream else None, list[str]()
        measured = with_script_times(
            site.ports, lambda: done.extend(s.client.rescue(kind.system, kind.system, to=to).ids)
        )
        assert len(set(done)) == count
        return measured

    for kind in _BODIES:
        runs = [(measure(kind, 10_000), measure(kind, 100_000)) for _ in range(3)]
        (small, _, _), (large, _, longest) = (sorted(each)[1] for each in zip(*runs, strict=True))
        figures = f"{large:.1f} s, longest script {longest:.1f} ms"
        work = f"Rescue 100,000 jobs, {kind.system}"
        yield at_most(work, figures, large / small, 12, "10,000's time")
