"""Every command on a queue and on one ten times as large, by the CPU of qctl and Redis together."""

import resource
import subprocess
from collections.abc import Iterator

from bench.foreign import strand
from bench.setting import Row, Setting, at_most, run
from tests.support import commands
from tests.support.rig import envelope
from tests.support.systems import RQ, Site

SMALL, MOST = 100_000, 15
FIRST_SECOND = 1_700_000_000
EXEMPT = {"sandbox", "completion", "top"}  # two read no queue, and top reads what inspect does
EXIT_CODES = {"doctor": 8, "wait": 10}

# By the state that all messages are in. {last} is the last id, {third} the time at which a third
# were published, {half} that at which half were, and {file} a new file.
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
    "utopia": [
        "utopia reclaim jobs --older-than 0s",
        "utopia retry jobs --all",
        "utopia ack jobs {last}",
        "utopia orphans jobs",
    ],
    "rq": ["survey", "survey --stuck --limit 0", "metrics --foreign", "rescue rq rq -y"],
}


def _fill(s: Setting, state: str, count: int) -> bytes:
    """Returns the receipts, if it leaves claims."""
    s.empty()
    if state == "rq":
        strand(Site(s.server.url), RQ, count)
        return b""
    for first in range(0, count, 10_000):
        bodies = {
            f"m{n:07d}": envelope(f"m{n:07d}", ["x" * 200], FIRST_SECOND + n)
            for n in range(first, first + 10_000)
        }
        if state == "utopia":
            s.redis.mset({f"qctl.jobs.jobs.{pid}": body for pid, body in bodies.items()})
            s.redis.lpush(f"qctl.{'processing' if first >= count // 2 else 'failed'}.jobs", *bodies)
        elif state == "keyed":  # ten messages a key
            s.queue.publish_many((id, ["x" * 200], f"k{int(id[1:]) // 10}") for id in bodies)
        else:
            s.redis.lpush("qctl.queue.jobs", *bodies.values())
    receipts: list[str] = []
    while state not in ("pending", "keyed", "utopia") and (
        claims := s.queue.claim(lease=0.001, count=10_000, owner="bench")
    ):
        if state == "failed":
            s.queue.reject(*claims, reason="boom")
        elif state == "delayed":
            s.queue.release(*claims, delay=3600)
        else:
            receipts += (claim.receipt for claim in claims)
    return "\n".join(receipts).encode()


def _cpu(s: Setting) -> float:
    own, server = resource.getrusage(resource.RUSAGE_CHILDREN), s.redis.info("cpu")
    return own.ru_utime + own.ru_stime + server["used_cpu_user"] + server["used_cpu_sys"]


class _Side:
    """A server with a queue of one size, which is the same before each command."""

    def __init__(self, s: Setting, state: str, count: int) -> None:
        self._s, self._receipts = s, _fill(s, state, count)
        files = {name: s.server.folder / name for name in ("file", "export", "table", "array")}
        self._words = {"count": count, "last": f"m{count - 1:07d}", **files}
        self._words |= {"third": FIRST_SECOND + count // 3, "half": FIRST_SECOND + count // 2}
        self._words["lines"] = s.lines(count)
        if state == "pending":
            files["array"].write_text(f"[{','.join(s.lines(count).read_text().splitlines())}]")
            rows = (f"r{n},{'x' * 200}\n" for n in range(count))
            files["table"].write_text("id,text\n" + "".join(rows))
            files["export"].write_bytes(run(*s.qctl("export", "jobs")))
        s.redis.save()

    def cost(self, case: str) -> float:
        s = self._s
        command = list(map(str, s.qctl(*case.format(**self._words).split())))
        stdin, before = self._receipts if case.endswith(" -") else b"", _cpu(s)
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        done = subprocess.run(command, input=stdin, **streams)
        seconds = _cpu(s) - before
        assert done.returncode == EXIT_CODES.get(case.split()[0], 0), (case, done.stderr)
        self._words["file"].unlink(missing_ok=True)
        if s.redis.info("persistence")["rdb_changes_since_last_save"]:
            s.server.start()  # from the snapshot
            s.redis.connection_pool.disconnect()
        return seconds


def growth(s: Setting) -> Iterator[Row]:
    cases = [case for some in CASES.values() for case in some]
    covered = {name for name in commands.every_command() for c in cases if c.startswith(name)}
    assert covered == commands.every_command().keys() - EXEMPT
    settings = Setting(s.box), Setting(s.box)
    for state, some in CASES.items():
        small, large = _Side(settings[0], state, SMALL), _Side(settings[1], state, 10 * SMALL)
        for case in some:  # the small one before and after, since the machine's speed drifts
            before, more, after = small.cost(case), large.cost(case), small.cost(case)
            less = (before + after) / 2
            figures = f"{less:.1f} s, {more:.1f} s"
            yield at_most(f"1,000,000 {state}: {case}", figures, more / less, MOST, "100,000's CPU")
    for each in settings:
        each.server.kill()
