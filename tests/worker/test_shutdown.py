import os
import signal

import pytest

from qctl.testing.sandbox import wait_until
from tests.support.processes import is_running


def attempts(rig):
    return [(message.id, message.attempt) for message in rig.queue.messages("pending")]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_jobs_finish_under_renewed_leases_and_no_more_are_claimed(rig, gate, number):
    rig.fill("abc")
    worker = rig.work(gate.script, "--concurrency", 2, "--heartbeat", "50ms")
    gate.wait_for(2)
    worker.signal(number)
    worker.wait_for("stopping")
    leases = rig.snapshot()["leases"]
    wait_until(lambda: rig.snapshot()["leases"] != leases, "a renewal")
    gate.open()
    worker.wait()
    assert (len(worker.events("acked")), rig.ids(None)) == (2, ["c"])


@pytest.mark.parametrize("prefix", ["", "trap '' TERM; ", "trap 'exit 0' TERM; "])
def test_after_the_grace_jobs_are_stopped_and_released_to_the_front(solo, gate, prefix):
    solo.fill("ab")
    worker = solo.work(prefix + gate.script, "--grace", "100ms")
    pids = gate.wait_for(1)
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert attempts(solo) == [("a", 1), ("b", 1)]
    wait_until(lambda: not any(map(is_running, pids)), "the job to end")


def test_a_second_signal_skips_the_wait(solo, gate):
    solo.fill("a")
    worker = solo.work(gate.script, "--grace", "1h")
    gate.wait_for(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for("stopping")
    worker.signal(signal.SIGINT)
    worker.wait()
    assert attempts(solo) == [("a", 1)]


@pytest.mark.parametrize("job_first", [False, True])
def test_a_job_that_the_same_signal_killed_is_released(solo, gate, job_first):
    solo.fill("a")
    worker = solo.work(gate.script)
    targets = [worker.pid, -os.getpgid(gate.wait_for(1)[0])]
    for target in targets[:: -1 if job_first else 1]:
        os.kill(target, signal.SIGTERM)
    worker.wait()
    assert attempts(solo) == [("a", 1)]


def test_a_job_that_gets_sigterm_alone_is_retried(solo):
    solo.fill("a")
    assert solo.work("kill $$").wait_for("retrying")["reason"] == "signal SIGTERM"


def test_a_claim_that_arrives_during_shutdown_is_released(rig):
    rig.fill("a")
    proxy = rig.proxy()
    trap = proxy.hold_reply("claim")
    worker = rig.work("true", "--url", proxy.url)
    assert trap.sprung.wait(60)
    worker.signal(signal.SIGTERM)
    worker.wait_for("stopping")
    trap.released.set()
    worker.wait()
    assert (worker.events("started"), attempts(rig)) == ([], [("a", 1)])


def test_a_result_that_redis_never_took_is_named(own, server, gate):
    own.fill("a")
    worker = own.work(gate.script, "--grace", "100ms")
    gate.wait_for(1)
    server.kill()
    gate.open()
    worker.wait_for("outage")
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert worker.wait_for("unsettled")["id"] == "a"
    server.start()
    assert own.counts() == {"claimed": 1}


def test_a_closed_pipe_ends_the_worker_and_costs_no_attempt(solo):
    solo.fill("abc")
    reading, writing = os.pipe()
    os.close(reading)
    worker = solo.work("cat", "--concurrency", 2, stdout=writing)
    os.close(writing)
    worker.wait(141)
    assert sorted(attempts(solo)) == [(id, 1) for id in "abc"]
