"""A function that is still running when it should have stopped."""

import signal
import threading

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until


def pass_time(rig, seconds):
    until = rig.now() + 1000 * seconds
    wait_until(lambda: rig.now() > until, "the time to pass")


@pytest.fixture
def may_end():
    event = threading.Event()
    yield event
    event.set()


def test_one_that_ends_well_within_the_grace_is_acked_and_runs_once(solo):
    def send(job):
        sent.append(job.attempt)
        assert not job.cancelled
        wait_until(lambda: job._cancellation, "the timeout")
        pass_time(solo, 3)  # longer than a killed command gets

    sent = []
    solo.fill("a")
    totals = Worker(solo.queue, send, job_timeout=0.5, lease=2, until_empty=True).run()
    assert (sent, totals.acked, solo.counts()) == ([1], 1, {})


def test_one_that_returns_because_it_was_cancelled_is_retried(solo):
    solo.fill("a")

    def handle(job):
        wait_until(lambda: job.cancelled, "the timeout")

    assert Worker(solo.queue, handle, job_timeout=0.1, max_jobs=1).run().retried == 1


def test_one_that_ends_well_just_after_a_shutdowns_grace_is_acked(solo, running):
    solo.fill("a")
    worker = running(solo.queue, lambda job: wait_until(lambda: job._cancellation, "the stop"))
    worker.wait_for("started")
    worker.stop()
    assert (worker.ended.result().acked, solo.counts()) == (1, {})


@pytest.mark.parametrize("cause", ["timeout", "shutdown"])
def test_an_abandoned_job_with_a_key_fails_so_that_nothing_overtakes_it(
    solo, running, may_end, cause
):
    solo.fill("ab", key="k")
    timeout = 0.1 if cause == "timeout" else None
    worker = running(solo.queue, lambda job: may_end.wait(), concurrency=2, job_timeout=timeout)
    worker.wait_for("started")
    if cause == "shutdown":
        worker.stop()
    assert worker.wait_for("failed")["reason"] == cause
    assert (solo.ids("failed"), solo.queue.inspect().blocked_keys) == (["a"], 1)
    assert len(worker.events("started")) == 1


def test_one_that_has_not_noticed_an_outage_goes_on_after_it(own, server, running, may_end):
    jobs = []
    own.fill("a", key="k")
    worker = running(own.queue, lambda job: jobs.append(job) or may_end.wait(), lease=3)
    wait_until(lambda: jobs, "the job")
    server.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: jobs[0]._cancellation == "outage", "the lease to be in doubt")
    server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not jobs[0]._cancellation, "the renewal")
    pass_time(own, 2.6)
    may_end.set()
    worker.wait_for("acked")
    assert (len(jobs), worker.events("abandoned")) == (1, [])
