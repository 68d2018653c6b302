"""Tests `survey` and `rescue` against the real workers of each other queue system."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import qctl
from qctl.testing.sandbox import wait_until
from tests.peers.peer import DEFAULT_PREFIXES, start_worker_to_kill
from tests.support import processes
from tests.support.systems.base import IMPATIENT_QCTL

PREFIXED = ["celery", "rq", "bullmq", "sidekiq", "laravel", "bull", "dramatiq"]


@pytest.mark.parametrize(
    ("name", "prefix"),
    [(name, "") for name in DEFAULT_PREFIXES] + [(name, "shop:eu") for name in PREFIXED],
)
def test_rescue_requeues_a_killed_workers_jobs_once_and_leaves_a_live_workers_job(
    make_peer, name, prefix
):
    peer = make_peer(name, prefix)
    system = peer.system
    lost = ["a", "b", "urgent"] if system == "celery" else ["a"]  # only Celery prefetches
    peer.set_flag("hold", "a", "live")
    peer.run_task("publish", "live")
    peer.start("work")
    peer.wait_for("start", "live")
    peer.run_task("publish", "later", *lost)
    prefetch = ["8"] if system == "celery" else []
    kill = start_worker_to_kill(peer, "a", *prefetch)
    running = [0, len(lost) + 1, 0, 1]
    wait_until(
        lambda: peer.counts("pending", "held", "stuck", "delayed") == running, "the jobs to show"
    )
    peer.backdate(*lost, "later", pid=kill())

    found = peer.qctl("survey", "mail").record
    assert (found["system"], found["queue"], found["stuck"]) == (system, "mail", len(lost))
    listed = peer.qctl("survey", "--stuck", "--payloads").records
    assert [job["id"] for job in listed] == lost
    assert all(
        "step" in job["task"].lower() and job["id"] in json.dumps(job["payload"]) for job in listed
    )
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
    before, after = (peer.folder / "arguments-a").read_text().splitlines()
    assert before == after and "9007199254740993" in after
    peer.qctl("check", "--foreign", "--max-expired", 0, "--max-age", "1s")


@pytest.mark.parametrize("name", DEFAULT_PREFIXES)
def test_a_busy_queue_is_ok_in_50_looks_and_a_backlog_without_a_worker_is_not(make_peer, name):
    peer = make_peer(name)
    peer.run_task("publish", "later", "first")
    with qctl.connect(peer.url) as client:
        unserved = client.check(foreign=True, max_age=0.001)
        assert (unserved.status != "ok", unserved.findings[0].topic) == (True, "unserved")
        peer.start("work")
        peer.start("work")
        peer.start("stream")
        wait_until(lambda: len(peer.history("done")) > 5, "the workers to be busy")
        for _ in range(50):
            done = len(peer.history("done"))
            assert client.check(foreign=True).problems == ()
            wait_until(lambda: len(peer.history("done")) > done, "a further job")  # noqa: B023


@pytest.mark.parametrize(
    "name", ["celery", "rq", "bullmq", "sidekiq", "laravel", "bull", "dramatiq"]
)
def test_a_job_that_was_imported_from_a_backup_runs(make_peer, name, tmp_path):
    peer = make_peer(name)
    peer.set_flag("hold", "a")
    peer.run_task("publish", "a")
    kill = start_worker_to_kill(peer, "a")
    wait_until(lambda: peer.counts("held") == [1], "the job to show")
    peer.backdate("a", pid=kill())
    processes.run(
        [
            *IMPATIENT_QCTL,
            "-u",
            peer.url,
            "rescue",
            name,
            "mail",
            "-y",
            "--backup",
            tmp_path / "saved",
        ]
    )
    peer.redis.flushall()
    assert peer.qctl("import", "mail", "-f", tmp_path / "saved").record["imported"] == 1
    peer.clear_flag("hold", "a")
    peer.start("work")
    peer.wait_for("done", "a")
    before, after = (peer.folder / "arguments-a").read_text().splitlines()
    assert before == after


@pytest.mark.parametrize("system", ["celery", "rq", "bullmq"])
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


@pytest.mark.parametrize("system", ["rq", "bullmq", "sidekiq", "bull", "dramatiq"])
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


def test_without_a_rescue_laravel_fails_a_killed_job_and_does_not_run_it(make_peer):
    peer = make_peer("laravel")
    peer.set_flag("hold", "a")
    peer.run_task("publish", "a", "later")
    peer.backdate("a", pid=start_worker_to_kill(peer, "a")())
    peer.clear_flag("hold", "a")
    peer.start("work")
    wait_until(lambda: peer.counts("pending", "held") == [0, 0], "the job to be failed")
    assert (peer.count_events("start"), peer.history("done")) == ({"a": 1}, [])


def test_a_watcher_brings_back_the_job_of_a_killed_sidekiq_and_no_job_of_a_live_one(make_peer):
    """Nothing is backdated. Redis is frozen for so long that both processes look dead."""
    peer = make_peer("sidekiq")
    command = [processes.QCTL, "-u", peer.url, "rescue", "sidekiq", "mail", "-y", "--every", "1s"]
    peer.set_flag("hold", "a", "live")
    peer.run_task("publish", "live")
    peer.start("work")
    peer.wait_for("start", "live")
    peer.run_task("publish", "a")
    kill = start_worker_to_kill(peer, "a")
    wait_until(lambda: peer.counts("held") == [2], "both heartbeats")
    watchers = [peer.start_command(command) for _ in range(2)]
    wait_until(lambda: all("heartbeat" in each.err for each in watchers), "the watchers")
    kill()
    peer.clear_flag("hold", "a")
    peer.redis.client_pause(32_000)
    wait_until(lambda: any(each.out for each in watchers), "the rescue", seconds=120)
    peer.start("work")
    peer.wait_for("done", "a")
    peer.clear_flag("hold", "live")
    peer.wait_for("done", "live")
    assert peer.count_events("start") == {"live": 1, "a": 2}
    assert "".join(each.out for each in watchers).splitlines() == [
        "sidekiq mail: 1 requeued, 0 remaining; ids: a"
    ]


def test_rq_jobs_that_no_worker_will_run_are_found(make_peer):
    peer = make_peer("rq")
    peer.run_task("strand")
    listed = peer.qctl("survey", "--stuck").records
    assert [(job["id"], job["state"]) for job in listed] == [
        ("popped", "stuck"),
        ("orphan", "blocked"),
    ]
    peer.qctl("rescue", "rq", "mail", "--yes", "--id", "popped", "orphan")
    peer.start("work")
    peer.wait_for("done", "popped", "orphan")


def test_the_backlogs_of_arq_and_huey_are_named(make_peer):
    peer = make_peer("rq-1.15")  # whose environment has arq and Huey too
    processes.run([peer.program[0], Path(__file__).with_name("unjudged_peer.py")], peer.env)
    rows = [(row["system"], row["queue"], row["pending"]) for row in peer.qctl("survey").records]
    assert rows == [("arq", "arq:queue", 1), ("huey", "shop", 1)]
    peer.qctl("check", "--foreign", code=3)
