"""A run under --until-empty or --max-jobs exits 0 only if it has worked."""

import signal

import pytest

from qctl import NotFound, Totals, Unavailable, Worker
from qctl.testing import run_jobs

FINITE = pytest.mark.parametrize("flags", [["--until-empty"], ["--max-jobs", 4]], ids=str)


def totals_of(worker):
    (event,) = worker.events("stopped")
    return {name: n for name, n in event.items() if n and name not in ("time", "event", "queue")}


@FINITE
def test_a_failed_message_exits_9_and_the_totals_say_what_happened(rig, flags):
    rig.queue.config(backoff=(0, 0))
    rig.fill(["fine", "flaky", "bad"])
    script = "case $QCTL_ID$QCTL_ATTEMPT in flaky1) exit 1;; bad1) exit 65;; esac"
    worker = rig.work(script, *flags)
    worker.wait(9)
    assert totals_of(worker) == {"acked": 2, "retried": 1, "failed": 1}
    assert "qctl: 1 message has failed" in worker.err
    rig.work("true", "--until-empty").wait()  # that failure was in another run


def test_run_returns_the_totals(solo):
    solo.queue.config(max_attempts=1)
    solo.fill("ab")
    totals = Worker(solo.queue, lambda job: 1 / (job.id == "a"), until_empty=True).run()
    assert (totals, totals.ok) == (Totals(acked=1, failed=1, remaining=0), False)
    solo.fill("cd")
    totals = Worker(solo.queue, id, max_jobs=1).run()
    assert (totals, totals.ok) == (Totals(acked=1, remaining=1), True)


@FINITE
def test_a_quarantine_exits_9(solo, flags):
    solo.push(b"junk")
    solo.fill("abcd")
    worker = solo.work("true", *flags)
    worker.wait(9)
    assert totals_of(worker) == {"acked": 4, "quarantined": 1}


@FINITE
def test_a_key_that_stays_blocked_exits_9(solo, flags):
    solo.fill("xy", key="k")
    solo.queue.reject(*solo.queue.claim(lease=60))
    solo.fill("abcd")
    worker = solo.work("true", *flags)
    worker.wait(9)
    assert totals_of(worker) == {"acked": 4, "remaining": 1, "blocked_keys": 1}


def test_a_message_that_another_consumer_fails_meanwhile_exits_9(solo):
    (claim,) = solo.claimed("a")
    solo.fill("b")
    worker = solo.work("true", "--until-empty")
    worker.wait_for("acked")
    solo.queue.reject(claim)
    worker.wait(9)


def test_a_last_attempt_whose_reply_is_lost_exits_9(solo, gate):
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    proxy = solo.proxy()
    worker = solo.work(f"{gate.script}; false", "--max-jobs", 1, "-u", proxy.url)
    gate.wait_for(1)
    proxy.drop_reply("dispatch")
    gate.open()
    worker.wait(9)


def test_a_hand_on_that_is_quarantined_as_a_conflict_exits_9(rig):
    rig.sibling("next").queue.publish("other content", id="a")
    rig.sibling("next").consume()
    rig.fill("a")
    worker = rig.work("cat", "--then", "next", "--until-empty")
    worker.wait(9)
    assert totals_of(worker) == {"acked": 1, "quarantined": 1}
    assert worker.events("quarantined")[0]["queue"] == "next"


def test_a_claim_without_a_lease_leaves_the_queue_unfinished(solo):
    solo.claimed("a", lease=None)
    worker = solo.work("true", "--until-empty")
    worker.wait(8)
    assert "1 claim without a lease is open" in worker.err


@FINITE
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_with_work_left_is_in_the_exit_code(solo, gate, flags, number):
    solo.fill("ab")
    worker = solo.work(gate.script, *flags)
    gate.wait_for(1)
    worker.signal(number)
    worker.wait_for("stopping")
    gate.open()
    worker.wait(128 + number)
    assert "qctl: stopped with 1 message left" in worker.err


@pytest.mark.parametrize(
    ("flags", "ids"), [(["--until-empty"], "a"), (["--max-jobs", 1], "ab"), ([], "ab")], ids=str
)
def test_a_signal_exits_0_with_no_work_left_and_in_a_service(solo, gate, flags, ids):
    solo.fill(ids)
    worker = solo.work(gate.script, *flags)
    gate.wait_for(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for("stopping")
    gate.open()
    worker.wait()


def test_a_service_exits_0_after_a_failure(solo):
    solo.fill("a")
    worker = solo.work("exit 65")
    worker.wait_for("failed")
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert totals_of(worker)["failed"] == 1


def test_a_signal_in_an_outage_may_leave_work(own, server):
    server.kill()
    worker = own.work("true", "--until-empty")
    worker.wait_for("outage")
    worker.signal(signal.SIGTERM)
    worker.wait(143)
    server.start()


def test_a_queue_that_cannot_be_read_at_the_end_is_no_success(own, server):
    own.fill("a")
    worker = Worker(own.connect(timeout=1), id, max_jobs=1)
    end = worker._supervisor._end
    worker._supervisor._end = lambda: (end(), server.kill())
    with pytest.raises(Unavailable, match="cannot tell what is left") as raised:
        worker.run()
    assert raised.value.partial.acked == 1
    server.start()


@FINITE
def test_a_queue_that_does_not_exist_exits_3_and_nothing_is_written(rig, flags):
    rig.sibling("job").fill("a")
    worker = rig.work("true", *flags)
    worker.wait(3)
    assert "Did you mean job?" in worker.err
    assert not any(rig.snapshot().values())


def test_a_queue_of_also_has_to_exist_by_the_end(solo):
    solo.fill("a")
    with pytest.raises(NotFound, match="mial") as raised:
        Worker(solo.queue, id, also="mial", until_empty=True).run()
    assert raised.value.partial.acked == 1
    solo.fill("c")
    with pytest.raises(NotFound, match="mial"):
        Worker(solo.queue, id, also="mial", in_order=True, max_jobs=1).run()
    solo.fill("b")
    later = solo.client.queue("later")

    def handle(job):
        job.queue == "later" or later.publish("x")

    assert Worker(solo.queue, handle, also="later", until_empty=True).run().acked == 2


def test_an_empty_queue_of_php_workers_exists(solo):
    solo.redis.set(f"{solo.namespace}.stats.jobs.total", 1)
    solo.work("true", "--until-empty").wait()
    solo.run("drain")


def test_run_jobs_finds_no_job_in_a_queue_that_nothing_was_published_to(solo):
    assert run_jobs(solo.queue, id) == []
