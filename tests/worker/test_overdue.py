"""A handler function that is still running when it should have stopped."""

import signal
import threading

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until


def wait_seconds(rig, seconds):
    until = rig.now() + 1000 * seconds
    wait_until(lambda: rig.now() > until, "the time to pass")


@pytest.fixture
def may_end():
    event = threading.Event()
    yield event
    event.set()


def test_a_handler_that_succeeds_within_the_grace_after_its_timeout_is_acked_once(solo):
    def send(job):
        sent.append(job.attempt)
        assert not job.cancelled
        wait_until(lambda: job._cancellation, "the timeout")
        wait_seconds(solo, 3)  # longer than `KILL_AFTER_SECONDS`, which a command would get

    sent = []
    solo.fill("a")
    totals = Worker(solo.queue, send, job_timeout=0.5, lease=2, until_empty=True).run()
    assert (sent, totals.acked, solo.counts()) == ([1], 1, {})


def test_a_handler_that_returns_because_it_was_cancelled_is_retried(solo):
    solo.fill("a")

    def handle(job):
        wait_until(lambda: job.cancelled, "the timeout")

    assert Worker(solo.queue, handle, job_timeout=0.1, max_jobs=1).run().retried == 1


def test_a_handler_that_succeeds_just_after_the_shutdown_grace_is_acked(solo, running):
    solo.fill("a")
    worker = running(solo.queue, lambda job: wait_until(lambda: job._cancellation, "the stop"))
    worker.wait_for("started")
    worker.stop()
    assert (worker.ended.result().acked, solo.counts()) == (1, {})


@pytest.mark.parametrize("cause", ["timeout", "shutdown"])
def test_an_abandoned_job_with_an_ordering_key_fails_so_that_nothing_overtakes_it(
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


def test_a_handler_that_did_not_notice_an_outage_continues_after_the_outage(
    own, server, running, may_end
):
    jobs = []
    own.fill("a", key="k")
    worker = running(own.queue, lambda job: jobs.append(job) or may_end.wait(), lease=3)
    wait_until(lambda: jobs, "the job")
    server.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: jobs[0]._cancellation == "outage", "the outage to cancel the job")
    server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not jobs[0]._cancellation, "the renewal")
    wait_seconds(own, 2.6)
    may_end.set()
    worker.wait_for("acked")
    assert (len(jobs), worker.events("abandoned")) == (1, [])
