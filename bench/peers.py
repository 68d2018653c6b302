"""The rows that compare qctl with RQ, BullMQ and xargs."""

from collections.abc import Iterator
from functools import partial

from bench.setting import BIN, HERE, Row, Setting, at_least, at_most, medians, run, timed


def one_publish(s: Setting) -> Iterator[Row]:
    payload, work = s.lines(1).read_text(), "One publish, whole process"
    own = s.qctl("publish", "jobs", payload)
    peer = [BIN / "rq", "enqueue", "--url", s.server.url, "builtins.len", payload]
    newest = [HERE.parent / ".scratch" / "highest" / "bin" / "qctl", *own[1:]]
    floor = [BIN / "python", "-c", "import gc, os; gc.disable(); import redis, typer; os._exit(0)"]
    sides = (partial(timed, partial(run, *each)) for each in (own, newest, floor, peer))
    mine, slower, imports, rq = (1000 * seconds for seconds in medians(41, *sides))
    yield at_most(work, f"qctl {mine:.0f} ms, RQ {rq:.0f} ms", mine / rq, 0.6, "RQ's time")
    for work, time in (("The same on Typer 0.29", slower), ("Importing its libraries", imports)):
        yield Row(work, f"{time:.0f} ms", f"{time / rq:.2f}x RQ's time")


def lines(s: Setting) -> Iterator[Row]:
    sides = (partial(s.fill, 200_000, side) for side in ("qctl", "bullmq"))
    (mine, bullmq), rq = medians(5, *sides), s.fill(200_000, "rq")
    work = "200,000 lines with ids, whole process"
    figures = f"qctl {mine:.2f} s, BullMQ {bullmq:.1f} s, RQ {rq:.1f} s"
    yield at_least(work, figures, bullmq / mine, 4, "BullMQ")


def by_hundreds(s: Setting) -> Iterator[Row]:
    mine, bullmq = s.beside_bullmq(50_000, 100, "calls")
    work = "Claim and ack by 100, library"
    yield at_least(work, f"qctl {mine:,.0f}/s, BullMQ {bullmq:,.0f}/s", mine / bullmq, 3, "BullMQ")


def memory(s: Setting) -> Iterator[Row]:
    def bytes_each(side: str) -> float:
        s.fill(100_000, side)
        full = s.redis.info("memory")["used_memory"]
        s.empty()
        return round((full - s.redis.info("memory")["used_memory"]) / 100_000)

    mine, released, bullmq, rq = map(bytes_each, ("qctl", "released", "bullmq", "rq"))
    figures = f"qctl {mine} B, format 2 {released} B, BullMQ {bullmq} B, RQ {rq:,} B"
    work = "Redis memory a pending message, with its id"
    yield Row(work, figures, f"{mine} B", "<= 400 B", mine <= 400)
