"""The rows that compare qctl with RQ, BullMQ and xargs."""

from collections.abc import Iterator
from functools import partial

import qctl
from bench.setting import BIN, HERE, Row, Setting, at_least, at_most, medians, run, timed


def one_publish(s: Setting) -> Iterator[Row]:
    payload = s.lines(1).read_text()
    own = s.qctl("publish", "jobs", payload)
    peer = [BIN / "rq", "enqueue", "--url", s.server.url, "builtins.len", payload]
    newest = [HERE.parent / ".scratch" / "highest" / "bin" / "qctl", *own[1:]]
    sides = (partial(timed, partial(run, *command)) for command in (own, newest, peer))
    mine, slower, rq = medians(31, *sides)
    figures = f"qctl {mine * 1000:.0f} ms, RQ {rq * 1000:.0f} ms"
    yield at_most("One publish, whole process", figures, mine / rq, 0.65, "RQ's time")
    yield Row(
        "The same on Typer 0.29", f"qctl {slower * 1000:.0f} ms", f"{slower / rq:.2f}x RQ's time"
    )


def lines(s: Setting) -> Iterator[Row]:
    sides = (partial(s.fill, 200_000, side) for side in ("qctl", "bullmq", "rq"))
    mine, bullmq, rq = medians(3, *sides)
    work = "200,000 lines with ids, whole process"
    yield at_least(work, f"qctl {mine:.2f} s, BullMQ {bullmq:.1f} s", bullmq / mine, 3, "BullMQ")
    yield at_least(work, f"qctl {mine:.2f} s, RQ {rq:.1f} s", rq / mine, 8, "RQ")


def claim_and_ack(queue: qctl.Queue, count: int) -> None:
    while claims := queue.claim(lease=30, count=count):
        queue.ack(*claims)


def by_hundreds(s: Setting) -> Iterator[Row]:
    mine, bullmq = s.beside_bullmq(100_000, 100, partial(claim_and_ack, s.queue, 100))
    figures = f"qctl {mine:,.0f}/s, BullMQ {bullmq:,.0f}/s"
    yield at_least("Claim and ack by 100, library", figures, mine / bullmq, 3, "BullMQ")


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
