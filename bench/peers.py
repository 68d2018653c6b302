"""Benchmarks that compare qctl with RQ and BullMQ: publishing, claiming in batches, and memory."""

from collections.abc import Iterator
from functools import partial

from bench.harness import BIN, HERE, Harness, Row, at_least, at_most, medians, run, timed


def one_publish(harness: Harness) -> Iterator[Row]:
    payload, work = harness.lines(1).read_text(), "One publish, whole process"
    qctl_command = harness.qctl("publish", "jobs", payload)
    rq_command = [BIN / "rq", "enqueue", "--url", harness.server.url, "builtins.len", payload]
    newest_typer_command = [
        HERE.parent / ".scratch" / "highest" / "bin" / "qctl",
        *qctl_command[1:],
    ]
    imports_command = [
        BIN / "python",
        "-c",
        "import gc, os; gc.disable(); import redis, typer; os._exit(0)",
    ]
    sides = (
        partial(timed, partial(run, *each))
        for each in (qctl_command, newest_typer_command, imports_command, rq_command)
    )
    qctl_ms, newest_typer, imports, rq = (
        1000 * seconds for seconds in medians(harness.rounds(41), *sides)
    )
    yield at_most(work, f"qctl {qctl_ms:.0f} ms, RQ {rq:.0f} ms", qctl_ms / rq, 0.6, "RQ's time")
    for work, time in (
        ("The same on Typer 0.29", newest_typer),
        ("Importing its libraries", imports),
    ):
        yield Row(work, f"{time:.0f} ms", f"{time / rq:.2f}x RQ's time")


def lines(harness: Harness) -> Iterator[Row]:
    sides = (partial(harness.fill, 200_000, side) for side in ("qctl", "bullmq"))
    (qctl_seconds, bullmq), rq = medians(5, *sides), harness.fill(200_000, "rq")
    work = "200,000 lines with ids, whole process"
    figures = f"qctl {qctl_seconds:.2f} s, BullMQ {bullmq:.1f} s, RQ {rq:.1f} s"
    yield at_least(work, figures, bullmq / qctl_seconds, 4, "BullMQ")


def by_hundreds(harness: Harness) -> Iterator[Row]:
    qctl_rate, floor, bullmq = harness.rates_with_bullmq(30_000, 100, "calls", "floor")
    work = "Claim and ack by 100, library"
    yield at_least(
        work, f"qctl {qctl_rate:,.0f}/s, BullMQ {bullmq:,.0f}/s", qctl_rate / bullmq, 3, "BullMQ"
    )
    yield Row("The floor, by 100", f"{floor:,.0f}/s", f"{floor / bullmq:.2f}x BullMQ")


def memory(harness: Harness) -> Iterator[Row]:
    def bytes_each(side: str) -> float:
        harness.fill(100_000, side)
        full = harness.redis.info("memory")["used_memory"]
        harness.empty()
        return round((full - harness.redis.info("memory")["used_memory"]) / 100_000)

    qctl_bytes, bullmq, rq = map(bytes_each, ("qctl", "bullmq", "rq"))
    figures = f"qctl {qctl_bytes} B, BullMQ {bullmq} B, RQ {rq:,} B"
    work = "Redis memory for each pending message, with its id"
    yield Row(work, figures, f"{qctl_bytes} B", "<= 400 B", qctl_bytes <= 400)
