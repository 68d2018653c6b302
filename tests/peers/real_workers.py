"""Tests `survey` and `rescue` against the real workers of Celery, RQ and BullMQ.

`make test-peers` installs those systems and runs these tests.
"""

import contextlib
import json
import os
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import qctl
from qctl.testing.sandbox import wait_until
from tests.support import processes

HERE = Path(__file__).parent
DEFAULT_PREFIXES = {"celery": "", "rq": "rq", "bullmq": "bull"}


class Peer:
    """Another queue system, with one queue named `mail`, on its own Redis server."""

    def __init__(self, system, prefix, box, folder, cleanup):
        self.system, self.prefix, self.folder, self.cleanup = system, prefix, folder, cleanup
        server = box.server()
        self.url, self.redis = server.url, cleanup.enter_context(server.client())
        self.env = {"PEER_URL": self.url, "PEER_PREFIX": prefix, "PEER_FOLDER": str(folder)}
        self.program = [os.environ["QCTL_TEST_PEERS"], HERE / f"{system}_peer.py"]
        if system == "bullmq":
            self.program = ["node", HERE / "bullmq_peer.cjs"]
        (folder / "history").touch()
        cleanup.callback(lambda: [flag.unlink() for flag in folder.glob("hold-*")])

    def run_task(self, *task):
        processes.run([*self.program, *task], self.env)

    def start(self, *task, **options):
        process = processes.Background([*self.program, *task], self.env, **options)
        return self.cleanup.enter_context(contextlib.closing(process))

    def set_flag(self, kind, *names):
        """Make the named jobs wait (kind "hold") or raise (kind "fail"). See steps.py."""
        for name in names:
            (self.folder / f"{kind}-{name}").touch()

    def clear_flag(self, kind, *names):
        for name in names:
            (self.folder / f"{kind}-{name}").unlink()

    def history(self, event):
        """Return (job name, pid) for each recorded event of this kind: "start" or "done"."""
        lines = map(str.split, (self.folder / "history").read_text().splitlines())
        return [(name, int(pid)) for each, name, pid in lines if each == event]

    def count_events(self, event):
        return Counter(name for name, _ in self.history(event))

    def wait_for(self, event, *names):
        wait_until(lambda: self.count_events(event).keys() >= set(names), f"the {event} of {names}")

    def qctl(self, *arguments, **options):
        return processes.qctl("-u", self.url, "--json", *arguments, **options)

    def counts(self, *names):
        record = self.qctl("survey").record
        return [record[name] for name in names]

    def backdate(self, *ids):
        """Make these jobs, or all taken jobs, look as if their worker died two hours ago."""
        if self.system == "celery":
            for tag, entry in self.redis.hgetall(f"{self.prefix}unacked").items():
                if not ids or json.loads(entry)[0]["headers"]["id"] in ids:
                    self.redis.zincrby(f"{self.prefix}unacked_index", -7200, tag)
        elif self.system == "rq":
            for member in self.redis.zrange(f"{self.prefix}:wip:mail", 0, -1):
                if not ids or member.decode().partition(":")[0] in ids:
                    self.redis.zincrby(f"{self.prefix}:wip:mail", -7200, member)
        else:
            for id in ids or map(
                bytes.decode, self.redis.lrange(f"{self.prefix}:mail:active", 0, -1)
            ):
                self.redis.pexpire(f"{self.prefix}:mail:{id}:lock", 0)

    def pending(self):
        if self.system == "celery":
            return [
                json.loads(message)["headers"]["id"] for message in self.redis.lrange("mail", 0, -1)
            ]
        return self.redis.lrange(
            "rq:queue:mail" if self.system == "rq" else "bull:mail:wait", 0, -1
        )


@pytest.fixture
def make_peer(box, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda system, prefix="": Peer(
            system, prefix or DEFAULT_PREFIXES[system], box, tmp_path, cleanup
        )


def start_worker_to_kill(peer, name, *options):
    """Start a worker, wait until it runs the named job, and return a function that kills it."""
    worker = peer.start("work", *options)
    peer.wait_for("start", name)

    def kill():
        job_pid = dict(peer.history("start"))[name]  # RQ runs each job in a child process
        for pid in {worker.pid, job_pid}:
            os.kill(pid, signal.SIGKILL)

    return kill


@pytest.mark.parametrize("prefix", ["", "shop:eu"], ids=["default", "prefixed"])
@pytest.mark.parametrize("system", DEFAULT_PREFIXES)
def test_rescue_requeues_a_killed_workers_jobs_once_and_leaves_a_live_workers_job(
    make_peer, system, prefix
):
    peer = make_peer(system, prefix)
    lost = ["a", "b", "urgent"] if system == "celery" else ["a"]  # only Celery prefetches
    peer.set_flag("hold", "a", "live")
    peer.run_task("publish", "live")
    peer.start("work")
    peer.wait_for("start", "live")
    peer.run_task("publish", "later", *lost)
    prefetch = ["8"] if system == "celery" else []
    kill = start_worker_to_kill(peer, "a", *prefetch)
    wait_until(lambda: peer.counts("pending") == [0], "the worker to take the jobs")
    assert peer.counts("held", "stuck", "delayed") == [len(lost) + 1, 0, 1]
    kill()
    peer.backdate(*lost, "later")

    found = peer.qctl("survey").record
    assert (found["system"], found["queue"], found["stuck"]) == (system, "mail", len(lost))
    listed = peer.qctl("survey", "--stuck", "--payloads").records
    assert [(job["id"], job["task"]) for job in listed] == [(id, "steps.step") for id in lost]
    assert all(job["id"] in json.dumps(job["payload"]) for job in listed)
    assert all(bool(job["holder"]) == (system != "celery") for job in listed)
    peer.qctl("check", "--foreign", code=2)
    (fix,) = (each["fix"] for each in found["findings"] if each["topic"] == "stuck")
    rescued = processes.run(["sh", "-c", f"{fix} --yes --json"]).record
    assert (rescued["ids"], rescued["live"] + rescued["too_young"]) == (lost, 1)
    assert peer.qctl("rescue", system, "mail", "--yes").record["requeued"] == 0

    peer.clear_flag("hold", "a")
    peer.start("work")
    peer.wait_for("done", *lost)
    peer.clear_flag("hold", "live")
    peer.wait_for("done", "live")
    wait_until(lambda: peer.counts("pending", "held", "delayed") == [0, 0, 1], "the last ack")
    assert peer.count_events("done") == dict.fromkeys([*lost, "live"], 1)
    assert peer.count_events("start") == dict.fromkeys([*lost, "live"], 1) | {"a": 2}
    peer.qctl("check", "--foreign", "--max-expired", 0, "--max-age", "1s")


@pytest.mark.parametrize("system", DEFAULT_PREFIXES)
def test_two_rescues_and_the_systems_own_recovery_together_requeue_each_job_once(make_peer, system):
    peer = make_peer(system)
    peer.run_task("abandon", 1500)
    peer.backdate()
    native_recovery = peer.start("recover", stdin=subprocess.PIPE)
    wait_until(lambda: "ready" in native_recovery.out, "the system's own recovery to be ready")

    def start_native_recovery(plan):
        native_recovery.process.stdin.write(b"go\n")
        native_recovery.process.stdin.flush()
        return True

    with qctl.connect(peer.url, timeout=60) as client, ThreadPoolExecutor(2) as pool:
        first = pool.submit(
            client.rescue, system, "mail", confirm=start_native_recovery, limit=1400
        )
        wait_until(peer.pending, "the first job to be requeued")
        second = pool.submit(client.rescue, system, "mail", limit=1400)
        rescued_ids = first.result().ids + second.result().ids
    wait_until(lambda: peer.counts("held") == [0], "all jobs to be requeued")
    assert len(set(rescued_ids)) == len(rescued_ids)
    assert len(set(peer.pending())) == len(peer.pending()) == 1500


@pytest.mark.parametrize("system", ["rq", "bullmq"])
def test_failed_jobs_run_again(make_peer, system):
    peer = make_peer(system)
    peer.set_flag("fail", "a", "urgent", "stays")
    peer.run_task("publish", "a", "urgent", "stays")
    peer.start("work")
    wait_until(lambda: peer.counts("failed") == [3], "the jobs to fail")
    listed = peer.qctl("survey", "--failed").records
    assert {job["id"] for job in listed if "told to fail" in job["reason"]} == {
        "a",
        "urgent",
        "stays",
    }
    peer.clear_flag("fail", "a", "urgent")
    peer.qctl("rescue", system, "mail", "--failed", "--yes", "--id", "a", "urgent")
    wait_until(lambda: peer.counts("pending", "held", "failed") == [0, 0, 1], "the jobs to be done")
    assert peer.count_events("done") == {"a": 1, "urgent": 1}


def test_a_parent_job_waits_again_for_a_retried_child(make_peer):
    peer = make_peer("bullmq")
    peer.set_flag("fail", "ignored", "awaited")
    peer.run_task("flow", "parent", "ignored", "awaited")
    peer.start("work")
    wait_until(lambda: peer.counts("failed", "delayed") == [2, 1], "both children to fail")
    peer.clear_flag("fail", "ignored", "awaited")
    peer.set_flag("hold", "ignored")
    peer.qctl("rescue", "bullmq", "mail", "--failed", "--yes", "--id", "ignored")
    peer.wait_for("start", "ignored")
    assert peer.redis.scard("bull:mail:parent:dependencies") == 2
    peer.qctl("rescue", "bullmq", "mail", "--failed", "--yes")
    peer.clear_flag("hold", "ignored")
    peer.wait_for("done", "parent")
    assert [name for name, _ in peer.history("done")] == ["ignored", "awaited", "parent"]


BULLMQ = {5: "bullmq-5", 6: "bullmq"}  # as bench/package.json names them


@pytest.mark.parametrize("backlog", [[], ["waiting"]], ids=["empty", "backlog"])
@pytest.mark.parametrize("resumer", ["application", "dashboard"])
@pytest.mark.parametrize(("application", "dashboard"), [(5, 5), (5, 6), (6, 5), (6, 6)])
def test_jobs_rescued_into_a_paused_queue_run_whichever_bullmq_version_resumes_it(
    make_peer, application, dashboard, resumer, backlog
):
    def use(version):
        peer.env["PEER_BULLMQ"] = BULLMQ[version]

    peer = make_peer("bullmq")
    use(application)
    peer.run_task("abandon", 2)
    peer.run_task("publish", *backlog)
    peer.run_task("queue", "pause")
    peer.backdate()
    use(dashboard)
    peer.run_task("queue", "getJobCounts")
    assert peer.redis.hget("bull:mail:meta", "version").startswith(b"bullmq:%d." % dashboard)
    assert peer.qctl("rescue", "bullmq", "mail", "--yes").record["requeued"] == 2
    use(application)
    peer.run_task("publish", "added")
    use(application if resumer == "application" else dashboard)
    peer.run_task("queue", "resume")
    use(application)
    peer.start("work")
    peer.wait_for("done", "0", "1", "added", *backlog)
    done = [name for name, _ in peer.history("done")]
    assert len(done) == 3 + len(backlog) and done.index("0") < done.index("1")
