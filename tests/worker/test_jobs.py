"""`qctl work` runs a command for each message."""

import os
import resource
import sys

import pytest

from qctl.testing.sandbox import wait_until
from tests.support.processes import QCTL, run


def work(rig, script, *flags, **options):
    return rig.qctl("work", "jobs", "--until-empty", *flags, "--", "sh", "-c", script, **options)


def test_a_job_gets_the_payload_and_its_output_passes_through(rig):
    big = bytes(range(256)) * 4000
    rig.queue.publish_many([("a", b"\xff\n"), ("$(id)", big)])
    result = work(rig, 'echo "$QCTL_QUEUE $QCTL_ID $QCTL_ATTEMPT"; cat; echo aside >&2')
    assert result.stdout == b"jobs a 1\n\xff\njobs $(id) 1\n" + big
    assert result.err.count("\naside\n") == 2
    assert rig.counts() == {}


def test_a_failing_job_is_retried_and_then_fails_with_its_exit_status_and_last_stderr(rig):
    rig.queue.config(max_attempts=3, backoff=(0.001, 0.01))
    rig.fill(["flaky", "bad", "hopeless", "crash"])
    script = """case $QCTL_ID in
        flaky) [ $QCTL_ATTEMPT = 2 ];;
        bad) echo malformed >&2; exit 65;;
        hopeless) seq 5000 >&2; exit 3;;
        crash) kill -KILL $$;;
    esac"""
    work(rig, script, code=9)
    failed = {message.id: (message.attempt, message.reason) for message in rig.queue.messages()}
    attempt, reason = failed.pop("hopeless")
    assert (attempt, reason[:7], reason[-9:]) == (3, "exit 3:", "4999\n5000")
    assert failed == {"bad": (1, "exit 65: malformed"), "crash": (3, "signal SIGKILL")}


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_worker_logs_one_line_for_each_event_and_never_a_payload(solo, flags):
    solo.queue.publish_many([("a", "SECRET"), ("b", "SECRET")])
    *lines, _, _ = work(solo, "[ $QCTL_ID = a ] || exit 65", *flags, code=9).err.splitlines()
    events = ["ready", "started", "acked", "started", "failed", "stopped"]
    assert all(event in line for event, line in zip(events, lines, strict=True))
    assert all(line.startswith("{") == bool(flags) and "SECRET" not in line for line in lines)


def test_the_worker_holds_no_more_claims_than_it_has_slots(rig, gate):
    rig.fill(range(10))
    worker = rig.work(gate.script, "--concurrency", 3, "--max-jobs", 7)
    gate.wait_for(3)
    assert rig.counts() == {"claimed": 3, "pending": 7}
    gate.open()
    worker.wait()
    assert rig.counts() == {"pending": 3}


def test_a_job_that_lasts_many_leases_runs_once(solo, gate):
    solo.fill("a")
    worker = solo.work(gate.script, "--lease", "1s", "--concurrency", 2, "--until-empty")
    gate.wait_for(1)

    def held_for():
        (claim,) = solo.queue.messages("claimed")
        return (claim.lease_until - claim.claimed_at).total_seconds()

    wait_until(lambda: held_for() > 4, "three leases to pass")
    gate.open()
    worker.wait()
    assert len(gate.arrivals()) == 1


def test_the_worker_reclaims_expired_claims_and_promotes_due_messages(rig):
    rig.expired("e")
    rig.fill("d", delay=0.2)
    assert sorted(work(rig, "echo $QCTL_ID$QCTL_ATTEMPT").out.split()) == ["d1", "e2"]


def test_a_job_that_ignores_stdin_and_floods_stderr_leaves_the_workers_memory_bounded(solo):
    solo.queue.config(max_attempts=1)
    solo.queue.publish("x" * 1_000_000)
    command = f"{QCTL} work jobs --until-empty --job-timeout 1s -- sh -c 'yes >&2' 2>/dev/null"
    assert run(["sh", "-c", f"exec {command}"], solo.env, code=9, measure=True).peak_mb < 80
    assert next(solo.queue.messages("failed")).reason.startswith("timeout: y\ny")


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (None, 0, "not found"),
        (b"#!/bin/sh\n", 0o644, "chmod +x"),
        (b"echo hello\n", 0o755, "no #! line"),
        (b"#!/bin/sh\r\n", 0o755, "CRLF"),
        (b"#!/usr/bin/env no-such-language\n", 0o755, "no-such-language is missing"),
    ],
)
def test_a_command_that_cannot_run_is_refused_before_any_claim(
    solo, tmp_path, content, mode, cause
):
    solo.fill("a")
    if content:
        (tmp_path / "job").write_bytes(content)
        (tmp_path / "job").chmod(mode)
    assert cause in solo.qctl("work", "jobs", "--", tmp_path / "job", code=2).err
    assert solo.queue.inspect().counters["claimed"] == 0


def test_a_heartbeat_must_be_shorter_than_the_lease(solo):
    assert "shorter" in work(solo, "true", "--lease", "5s", "--heartbeat", "5s", code=2).err


def test_a_job_that_cannot_start_is_released_and_tried_again(solo, tmp_path):
    job = tmp_path / "job"
    job.write_text("#!/bin/sh\n")
    job.chmod(0o755)
    solo.queue.config(max_attempts=3)  # creates the queue, or --max-jobs would exit at once
    worker = solo.start("--json", "work", "jobs", "--max-jobs", 1, "--", job)
    worker.wait_for("ready")
    job.rename(tmp_path / "away")
    solo.fill("a")
    assert "cannot start" in worker.wait_for("released", 2)["reason"]
    (tmp_path / "away").rename(job)
    assert worker.wait_for("acked")["attempt"] == 1
    assert len(worker.events("released")) < 10


if sys.platform == "linux":  # only Linux lets a process lower the limits of another process

    def test_a_worker_out_of_file_descriptors_releases_and_recovers(solo):
        worker = solo.work("true")
        solo.fill("a")
        worker.wait_for("acked")
        max_descriptors = len(os.listdir(f"/proc/{worker.pid}/fd")) + 1
        limits = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (max_descriptors, limits[1]))
        solo.fill("b")
        assert "Too many open files" in worker.wait_for("released")["reason"]
        resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, limits)
        assert worker.wait_for("acked", 2)["attempt"] == 1


@pytest.mark.parametrize("paused", [False, True])
def test_an_idle_worker_runs_few_scripts_and_wakes_for_a_message(own, paused):
    if paused:
        own.fill("p")
        own.queue.pause()
    worker = own.work("true", "--concurrency", 20)
    worker.wait_for("ready")

    def script_runs():
        return own.redis.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]

    wait_until(lambda: script_runs() > 2, "the worker to poll")
    before, began = script_runs(), own.now()
    wait_until(lambda: own.now() > began + 1000, "a second to pass")
    assert script_runs() - before <= 12 * (own.now() - began) / 1000
    own.queue.resume()
    own.fill("a")
    worker.wait_for("acked", 2 if paused else 1)
    assert bool(worker.events("paused")) == paused


@pytest.mark.parametrize(
    "words", ["jobs echo -n other", "jobs echo --json x", "-- env true", "jobs"]
)
def test_work_is_refused_unless_a_double_dash_separates_the_queue_from_the_command(solo, words):
    assert "then --, then" in solo.qctl("work", "--until-empty", *words.split(), code=2).err
