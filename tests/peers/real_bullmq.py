"""Tests what is specific to BullMQ against its real workers."""

import subprocess

import pytest

from qctl.testing.sandbox import wait_until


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


@pytest.mark.parametrize("package", ["bullmq-5.21", "bullmq-5", "bullmq"])
def test_a_parent_that_failed_with_its_child_runs_after_the_child(make_peer, package):
    peer = make_peer("bullmq")
    peer.env["PEER_BULLMQ"] = package
    peer.set_flag("fail", "child")
    peer.run_task("chain", "top", "middle", "child")
    peer.start("work")
    peer.start("work")
    wait_until(lambda: peer.counts("failed") == [3], "the flow to fail")
    peer.clear_flag("fail", "child")
    peer.set_flag("hold", "child")
    assert peer.qctl("rescue", "bullmq", "mail", "--failed", "--yes").record["requeued"] == 3
    wait_until(lambda: peer.counts("pending", "held", "delayed") == [0, 1, 2], "the child to start")
    peer.clear_flag("hold", "child")
    peer.wait_for("done", "top")
    assert [name for name, _ in peer.history("done")] == ["child", "middle", "top"]


def test_a_parent_whose_child_has_failed_is_blocked(make_peer):
    peer = make_peer("bullmq")
    peer.set_flag("fail", "awaited")
    peer.run_task("flow", "parent", "ignored", "awaited")
    peer.start("work")
    wait_until(lambda: peer.counts("failed") == [1], "the child to fail")
    assert [(job["id"], job["state"]) for job in peer.qctl("survey", "--stuck").records] == [
        ("parent", "blocked")
    ]


@pytest.mark.parametrize("package", ["bullmq-5.21", "bullmq"])
def test_bullmq_itself_reads_the_stall_of_a_rescue(make_peer, package):
    peer = make_peer("bullmq")
    peer.env["PEER_BULLMQ"] = package
    peer.run_task("abandon", 2)
    peer.backdate()
    peer.qctl("rescue", "bullmq", "mail", "--yes", "--id", "n0")
    recovery = peer.start("recover", stdin=subprocess.PIPE)
    recovery.process.stdin.write(b"go\n")
    recovery.process.stdin.flush()
    wait_until(lambda: peer.counts("held") == [0], "BullMQ's own recovery")
    rescued, recovered = (peer.redis.hgetall(f"bull:mail:{id}").keys() for id in ("n0", "n1"))
    assert rescued == recovered
