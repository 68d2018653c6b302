"""Checks that each command's cost grows about linearly with the size of the queue.

Each command runs on a queue, and on a queue ten times as large. The cost is the CPU time of qctl
and Redis together.
"""

import resource
import subprocess
from collections.abc import Iterator

from bench.foreign import add_stuck_jobs
from bench.harness import Harness, Row, at_most, run
from tests.support import commands
from tests.support.rig import RARELY, envelope
from tests.support.systems import RQ, Site

SMALL, MAX_RATIO = 100_000, 15
FIRST_SECOND = 1_700_000_000
# `sandbox` and `completion` read no queue, and `top` reads the same as `inspect`.
EXEMPT = {"sandbox", "completion", "top"}
# The commands that do not exit with 0 here. `check` is critical, because the backlog is old and has
# no worker.
EXIT_CODES = {"check": 2, "doctor": 8, "wait": 10}

# The commands to measure, by the kind of messages that fill the queue. {last} is the last id, and
# {file} is a new file. {third} and {half} are the times by which a third and a half of the messages
# had been published.
CASES = {
    "pending": [
        "publish jobs x --id new",
        "publish jobs --lines --id-field id -f {lines}",
        "publish jobs --csv --id-field id -f {table}",
        "publish jobs --lines --id-field id -f {array}",
        "claim jobs --count {count} --lease 1h",
        "work jobs --max-jobs 100 -- true",
        "inspect jobs",
        "inspect jobs --state pending --limit 0",
        "inspect jobs --id {last}",
        "inspect --where 0=y",
        "status jobs {last}",
        "wait jobs {last} --for 0s",
        "workers",
        "check",
        "metrics",
        "doctor",
        "config jobs --max-attempts 5",
        "pause jobs",
        "resume jobs",
        "quarantine jobs --id {last}",
        "cancel jobs --id {last}",
        "edit jobs --id {last} x",
        "move jobs --to other --state all",
        "delete jobs -y",
        "delete jobs -y --backup {file}",
        "export jobs",
        "import copy -f {export}",
        "import jobs -f {export}",
        "purge jobs -y --state all --backup {file}",
        "purge jobs -y --state pending --id {last}",
        "purge jobs -y --state pending --until @{half}",
        "purge jobs -y --state pending --since @{half}",
        "purge jobs -y --state pending --since @{half} --backup {file}",
        "purge jobs -y --state pending --since @{third} --until @{half}",
        "move jobs --to other --state pending --since @{third} --until @{half}",
    ],
    "expired": [
        "inspect jobs --state claimed --limit 0",
        "inspect jobs --id {last}",
        "reclaim jobs",
        "reclaim jobs --owner bench --force",
        "reclaim jobs --owner other",
        "inspect jobs",
        "drain --all",
        "drain --all --owner bench --force",
        "drain --all --dry-run",
        *(f"{verb} jobs -" for verb in ("renew", "ack", "reject", "release")),
    ],
    "delayed": [
        "inspect jobs --state delayed --limit 0",
        "purge jobs -y --state delayed",
        "retry jobs --state delayed --all",
    ],
    "failed": [
        "inspect jobs --by-reason",
        "log",
        "retry jobs --id {last}",
        "retry jobs --all",
        "purge jobs -y --state failed --reason boom",
    ],
    "keyed": [
        "publish jobs --lines --id-field to --key-field n -f {lines}",
        "inspect jobs --state pending --limit 0",
        "inspect jobs --key k7",
        "cancel jobs --id {last}",
        "drain jobs",
        "export jobs",
        "move jobs --to other --state all",
        "purge jobs -y --state all --backup {file}",
    ],
    "batch": [
        "publish jobs --lines --id-field to --batch other -f {lines}",
        "publish jobs --lines --id-field id --replace -f {lines}",
        "wait jobs --batch may --for 0s",
        "inspect jobs --batch may --limit 0",
        "purge jobs -y --state all --batch may",
        "schedule set jobs other --every 1h",
        *(f"schedule {verb} jobs nightly" for verb in ("run", "pause", "resume", "remove")),
        "schedule list",
    ],
    "utopia": [
        "utopia reclaim jobs --older-than 0s",
        "utopia retry jobs --all",
        "utopia ack jobs {last}",
        "utopia orphans jobs",
    ],
    "rq": ["survey", "survey --stuck --limit 0", "metrics --foreign", "rescue rq rq -y"],
}


def _fill(harness: Harness, state: str, count: int) -> bytes:
    """Fill the queue with messages in this state. Return the receipts of any open claims."""
    harness.empty()
    if state == "rq":
        add_stuck_jobs(Site(harness.server.url), RQ, count)
        return b""
    if state == "batch":
        run(*harness.publish(count), "--batch", "may")
        harness.queue.schedule.set("nightly", {}, every=RARELY)
        return b""
    for first in range(0, count, 10_000):
        bodies = {
            f"m{n:07d}": envelope(f"m{n:07d}", ["x" * 200], FIRST_SECOND + n)
            for n in range(first, first + 10_000)
        }
        if state == "utopia":
            harness.redis.mset({f"qctl.jobs.jobs.{pid}": body for pid, body in bodies.items()})
            harness.redis.lpush(
                f"qctl.{'processing' if first >= count // 2 else 'failed'}.jobs", *bodies
            )
        elif state == "keyed":  # ten messages for each ordering key
            harness.queue.publish_many((id, ["x" * 200], f"k{int(id[1:]) // 10}") for id in bodies)
        else:
            harness.redis.lpush("qctl.queue.jobs", *bodies.values())
    receipts: list[str] = []
    while state not in ("pending", "keyed", "utopia") and (
        claims := harness.queue.claim(lease=0.001, count=10_000, owner="bench")
    ):
        if state == "failed":
            harness.queue.reject(*claims, reason="boom")
        elif state == "delayed":
            harness.queue.release(*claims, delay=3600)
        else:
            receipts += (claim.receipt for claim in claims)
    return "\n".join(receipts).encode()


def _cpu_seconds(harness: Harness) -> float:
    children, server = resource.getrusage(resource.RUSAGE_CHILDREN), harness.redis.info("cpu")
    return children.ru_utime + children.ru_stime + server["used_cpu_user"] + server["used_cpu_sys"]


class _PreparedQueue:
    """A server with a queue of one size. The queue is restored after a command changes it."""

    def __init__(self, harness: Harness, state: str, count: int) -> None:
        self._harness, self._receipts = harness, _fill(harness, state, count)
        files = {
            name: harness.server.folder / name for name in ("file", "export", "table", "array")
        }
        self._placeholders = {"count": count, "last": f"m{count - 1:07d}", **files}
        self._placeholders |= {
            "third": FIRST_SECOND + count // 3,
            "half": FIRST_SECOND + count // 2,
        }
        self._placeholders["lines"] = harness.lines(count)
        if state == "pending":
            files["array"].write_text(
                f"[{','.join(harness.lines(count).read_text().splitlines())}]"
            )
            rows = (f"r{n},{'x' * 200}\n" for n in range(count))
            files["table"].write_text("id,text\n" + "".join(rows))
            files["export"].write_bytes(run(*harness.qctl("export", "jobs")))
        harness.redis.save()

    def cost(self, case: str) -> float:
        harness = self._harness
        command = list(map(str, harness.qctl(*case.format(**self._placeholders).split())))
        stdin, before = self._receipts if case.endswith(" -") else b"", _cpu_seconds(harness)
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        done = subprocess.run(command, input=stdin, **streams)
        seconds = _cpu_seconds(harness) - before
        assert done.returncode == EXIT_CODES.get(case.split()[0], 0), (case, done.stderr)
        self._placeholders["file"].unlink(missing_ok=True)
        if harness.redis.info("persistence")["rdb_changes_since_last_save"]:
            harness.server.start()  # restarts from the snapshot
            harness.redis.connection_pool.disconnect()
        return seconds


def growth(harness: Harness) -> Iterator[Row]:
    cases = [case for state_cases in CASES.values() for case in state_cases]
    covered = {name for name in commands.every_command() for case in cases if case.startswith(name)}
    assert covered == commands.every_command().keys() - EXEMPT
    harnesses = Harness(harness.sandbox), Harness(harness.sandbox)
    for state, state_cases in CASES.items():
        small = _PreparedQueue(harnesses[0], state, SMALL)
        large = _PreparedQueue(harnesses[1], state, 10 * SMALL)
        for case in state_cases:
            # The machine's speed drifts, so measure the small queue before and after the large.
            before, large_seconds, after = small.cost(case), large.cost(case), small.cost(case)
            small_seconds = (before + after) / 2
            figures = f"{small_seconds:.1f} s, {large_seconds:.1f} s"
            yield at_most(
                f"1,000,000 {state}: {case}",
                figures,
                large_seconds / small_seconds,
                MAX_RATIO,
                "100,000's CPU",
            )
    for each in harnesses:
        each.server.kill()
