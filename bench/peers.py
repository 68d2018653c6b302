"""The rows that compare qctl with RQ, BullMQ and xargs."""

from collections.abc import Iterator
from functools import partial

import qctl
from bench.setting import BIN, Row, Setting, at_least, at_most, medians, run, timed


def one_publish(s: Setting) -> Iterator[Row]:
    payload = s.lines(1).read_text()
    own = s.qctl("publish", "jobs", payload)
    peer = [BIN / "rq", "enqueue", "--url", s.server.url, "builtins.len", payload]
    mine, rq = medians(31, lambda: timed(lambda: run(*own)), lambda: timed(lambda: run(*peer)))
    figures = f"qctl {mine * 1000:.0f} ms, RQ {rq * 1000:.0f} ms"
    yield at_most("One publish, whole process", figures, mine / rq, 0.65, "RQ's time")


def lines(s: Setting) -> Iterator[Row]:
    sides = (partial(s.fill, 200_000, side) for side in ("qctl", "bullmq", "rq"))
    mine, bullmq, rq = medians(3, *sides)
    work = "200,000 lines with ids, whole process"
    yield at_least(work, f"qctl {mine:.2f} s, BullMQ {bullmq:.1f} s", bullmq / mine, 3, "BullMQ")
    yield at_least(work, f"qctl {mine:.2f} s, RQ {rq:.1f} s", rq / mine, 8, "RQ")


def _beside_bullmq(s: Setting, count: int, concurrency: int, *consumers: partial) -> list[float]:
    """Messages a second, BullMQ's last."""

    def own(consume: partial) -> float:
        s.fill(count)
        seconds = timed(consume)
        assert s.queue.inspect().counters["acked"] == count
        return count / seconds

    def peer() -> float:
        s.fill(count, "bullmq")
        return count / float(run(*s.bullmq("consume", count, concurrency)))

    return medians(7, *(partial(own, consume) for consume in consumers), peer)


def _claim_and_ack(queue: qctl.Queue, count: int) -> None:
    while claims := queue.claim(lease=30, count=count):
        queue.ack(*claims)


def _work(queue: qctl.Queue) -> None:
    qctl.Worker(queue, lambda job: None, until_empty=True).run()


def by_hundreds(s: Setting) -> Iterator[Row]:
    mine, bullmq = _beside_bullmq(s, 100_000, 100, partial(_claim_and_ack, s.queue, 100))
    figures = f"qctl {mine:,.0f}/s, BullMQ {bullmq:,.0f}/s"
    yield at_least("Claim and ack by 100, library", figures, mine / bullmq, 3, "BullMQ")


def singly(s: Setting) -> Iterator[Row]:
    consumers = partial(_work, s.queue), partial(_claim_and_ack, s.queue, 1)
    worker, calls, bullmq = _beside_bullmq(s, 20_000, 1, *consumers)
    figures = f"qctl {worker:,.0f}/s, BullMQ {bullmq:,.0f}/s"
    yield at_least("Claim and ack singly, Worker", figures, worker / bullmq, 1.3, "BullMQ")
    yield Row(
        "Claim and ack singly, two calls", f"qctl {calls:,.0f}/s", f"{calls / bullmq:.2f}x BullMQ"
    )


def work(s: Setting) -> Iterator[Row]:
    count = 5000

    def own() -> float:
        s.fill(count)
        command = s.qctl("work", "jobs", "--concurrency", 2, "--until-empty", "--", "true")
        seconds = timed(lambda: run(*command))
        assert s.queue.inspect().counters["acked"] == count
        return count / seconds

    def xargs() -> float:
        return count / timed(lambda: run("xargs", "-n1", "-P2", "true", stdin=b"x\n" * count))

    mine, floor = medians(9, own, xargs)
    s.fill(300, "rq")
    rq = 300 / float(run(*s.rq("work")))
    figures = f"qctl {mine:,.0f}/s, xargs {floor:,.0f}/s, one RQ worker {rq:,.0f}/s"
    yield at_least("work --concurrency 2 -- true", figures, mine / floor, 0.7, "xargs -P2")


def memory(s: Setting) -> Iterator[Row]:
    def bytes_each(side: str) -> float:
        s.fill(100_000, side)
        full = s.redis.info("memory")["used_memory"]
        s.empty()
        return (full - s.redis.info("memory")["used_memory"]) / 100_000

    mine, bullmq, rq = map(bytes_each, ("qctl", "bullmq", "rq"))
    figures = f"qctl {mine:.0f} B, BullMQ {bullmq:.0f} B, RQ {rq:,.0f} B"
    yield at_most(
        "Redis memory a pending message, with its id", figures, mine / bullmq, 0.5, "BullMQ"
    )
