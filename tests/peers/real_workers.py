"""Kills the real workers of Celery, RQ and BullMQ. `make test-peers` installs and runs them."""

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
USUAL = {"celery": "", "rq": "rq", "bullmq": "bull"}


class Peer:
    """One system's queue `mail`, on a server of its own."""

    def __init__(self, system, prefix, box, folder, cleanup):
        self.system, self.prefix, self.folder, self.cleanup = system, prefix, folder, cleanup
        server = box.server()
        self.url, self.redis = server.url, cleanup.enter_context(server.client())
        self.env = {"PEER_URL": self.url, "PEER_PREFIX": prefix, "PEER_FOLDER": str(folder)}
        self.program = [os.environ["QCTL_TEST_PEERS"], HERE / f"{system}_peer.py"]
        if system == "bullmq":
            self.program = ["node", HERE / "bullmq_peer.cjs"]
        (folder / "history").touch()
        cleanup.callback(lambda: [gate.unlink() for gate in folder.glob("hold-*")])

    def do(self, *task):
        processes.run([*self.program, *task], self.env)

    def start(self, *task, **options):
        process = processes.Background([*self.program, *task], self.env, **options)
        return self.cleanup.enter_context(contextlib.closing(process))

    def gate(self, kind, *names):
        for name in names:
            (self.folder / f"{kind}-{name}").touch()

    def open(self, kind, *names):
        for name in names:
            (self.folder / f"{kind}-{name}").unlink()

    def history(self, event):
        """Names, each with the pid that ran it."""
        lines = map(str.split, (self.folder / "history").read_text().splitlines())
        return [(name, int(pid)) for each, name, pid in lines if each == event]

    def runs(self, event):
        return Counter(name for name, _ in self.history(event))

    def wait_for(self, event, *names):
        wait_until(lambda: self.runs(event).keys() >= set(names), f"the {event} of {names}")

    def qctl(self, *arguments, **options):
        return processes.qctl("-u", self.url, "--json", *arguments, **options)

    def counts(self, *names):
        record = self.qctl("survey").record
        return [record[name] for name in names]

    def backdate(self, *ids):
        """What the passing of two hours does to these jobs, or to all, with their worker dead."""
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
            return [json.loads(m)["headers"]["id"] for m in self.redis.lrange("mail", 0, -1)]
        return self.redis.lrange(
            "rq:queue:mail" if self.system == "rq" else "bull:mail:wait", 0, -1
        )


@pytest.fixture
def peer_of(box, tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield lambda system, prefix="": Peer(
            system, prefix or USUAL[system], box, tmp_path, cleanup
        )


def kill_in_mid_job(peer, name, *options):
    worker = peer.start("work", *options)
    peer.wait_for("start", name)
    return lambda: [
        os.kill(pid, signal.SIGKILL) for pid in {worker.pid, dict(peer.history("start"))[name]}
    ]


@pytest.mark.parametrize("prefix", ["", "shop:eu"], ids=["usual", "prefixed"])
@pytest.mark.parametrize("system", USUAL)
def test_a_killed_workers_jobs_run_once_and_a_live_ones_is_left(peer_of, system, prefix):
    peer = peer_of(system, prefix)
    lost = ["a", "b", "urgent"] if system == "celery" else ["a"]  # only Celery prefetches
    peer.gate("hold", "a", "live")
    peer.do("publish", "live")
    peer.start("work")
    peer.wait_for("start", "live")
    peer.do("publish", "later", *lost)
    kill = kill_in_mid_job(peer, "a", *["8"] * (system == "celery"))
    wait_until(lambda: peer.counts("pending") == [0], "the worker to take them")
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

    peer.open("hold", "a")
    peer.start("work")
    peer.wait_for("done", *lost)
    peer.open("hold", "live")
    peer.wait_for("done", "live")
    wait_until(lambda: peer.counts("pending", "held", "delayed") == [0, 0, 1], "the last ack")
    assert peer.runs("done") == dict.fromkeys([*lost, "live"], 1)
    assert peer.runs("start") == dict.fromkeys([*lost, "live"], 1) | {"a": 2}
    peer.qctl("check", "--foreign", "--max-expired", 0, "--max-age", "1s")


@pytest.mark.parametrize("system", USUAL)
def test_two_rescues_beside_its_own_recovery_requeue_each_once(peer_of, system):
    peer = peer_of(system)
    peer.do("abandon", 1500)
    peer.backdate()
    own = peer.start("recover", stdin=subprocess.PIPE)
    wait_until(lambda: "ready" in own.out, "its own recovery to be ready")

    def release_its_own(plan):
        own.process.stdin.write(b"go\n")
        own.process.stdin.flush()
        return True

    with qctl.connect(peer.url, timeout=60) as client, ThreadPoolExecutor(2) as pool:
        first = pool.submit(client.rescue, system, "mail", confirm=release_its_own, limit=1400)
        wait_until(peer.pending, "the first to be back")
        second = pool.submit(client.rescue, system, "mail", limit=1400)
        mine = first.result().ids + second.result().ids
    wait_until(lambda: peer.counts("held") == [0], "all to be back")
    assert len(set(mine)) == len(mine)
    assert len(set(peer.pending())) == len(peer.pending()) == 1500


@pytest.mark.parametrize("system", ["rq", "bullmq"])
def test_failed_jobs_run_again(peer_of, system):
    peer = peer_of(system)
    peer.gate("fail", "a", "urgent", "stays")
    peer.do("publish", "a", "urgent", "stays")
    peer.start("work")
    wait_until(lambda: peer.counts("failed") == [3], "them to fail")
    listed = peer.qctl("survey", "--failed").records
    assert {job["id"] for job in listed if "told to fail" in job["reason"]} == {
        "a",
        "urgent",
        "stays",
    }
    peer.open("fail", "a", "urgent")
    peer.qctl("rescue", system, "mail", "--failed", "--yes", "--id", "a", "urgent")
    wait_until(lambda: peer.counts("pending", "held", "failed") == [0, 0, 1], "them to be done")
    assert peer.runs("done") == {"a": 1, "urgent": 1}


def test_a_parent_waits_again_for_its_child_that_is_retried(peer_of):
    peer = peer_of("bullmq")
    peer.gate("fail", "ignored", "awaited")
    peer.do("flow", "parent", "ignored", "awaited")
    peer.start("work")
    wait_until(lambda: peer.counts("failed", "delayed") == [2, 1], "both children to fail")
    peer.open("fail", "ignored", "awaited")
    peer.gate("hold", "ignored")
    peer.qctl("rescue", "bullmq", "mail", "--failed", "--yes", "--id", "ignored")
    peer.wait_for("start", "ignored")
    assert peer.redis.scard("bull:mail:parent:dependencies") == 2
    peer.qctl("rescue", "bullmq", "mail", "--failed", "--yes")
    peer.open("hold", "ignored")
    peer.wait_for("done", "parent")
    assert [name for name, _ in peer.history("done")] == ["ignored", "awaited", "parent"]


BULLMQ = {5: "bullmq-5", 6: "bullmq"}  # as bench/package.json names them


@pytest.mark.parametrize("backlog", [[], ["waiting"]], ids=["empty", "backlog"])
@pytest.mark.parametrize("resumer", ["application", "dashboard"])
@pytest.mark.parametrize(("application", "dashboard"), [(5, 5), (5, 6), (6, 5), (6, 6)])
def test_a_paused_queue_keeps_what_is_rescued_whichever_version_resumes_it(
    peer_of, application, dashboard, resumer, backlog
):
    def use(version):
        peer.env["PEER_BULLMQ"] = BULLMQ[version]

    peer = peer_of("bullmq")
    use(application)
    peer.do("abandon", 2)
    peer.do("publish", *backlog)
    peer.do("queue", "pause")
    peer.backdate()
    use(dashboard)
    peer.do("queue", "getJobCounts")
    assert peer.redis.hget("bull:mail:meta", "version").startswith(b"bullmq:%d." % dashboard)
    assert peer.qctl("rescue", "bullmq", "mail", "--yes").record["requeued"] == 2
    use(application)
    peer.do("publish", "added")
    use(application if resumer == "application" else dashboard)
    peer.do("queue", "resume")
    use(application)
    peer.start("work")
    peer.wait_for("done", "0", "1", "added", *backlog)
    done = [name for name, _ in peer.history("done")]
    assert len(done) == 3 + len(backlog) and done.index("0") < done.index("1")
