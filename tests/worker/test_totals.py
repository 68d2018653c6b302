"""The totals and the exit code of a worker, above all under --until-empty or --max-jobs."""

import signal

import pytest

from qctl import NotFound, Totals, Unavailable, Worker
from qctl.testing import run_jobs

EACH_FINITE_RUN = pytest.mark.parametrize("flags", [["--until-empty"], ["--max-jobs", 4]], ids=str)


def totals_of(worker):
    (event,) = worker.events("stopped")
    return {name: n for name, n in event.items() if n and name not in ("time", "event", "queue")}


@EACH_FINITE_RUN
def test_a_failed_message_exits_9_and_the_totals_say_what_happened(rig, flags):
    rig.queue.config(backoff=(0, 0))
    rig.fill(["fine", "flaky", "bad"])
    script = "case $QCTL_ID$QCTL_ATTEMPT in flaky1) exit 1;; bad1) exit 65;; esac"
    worker = rig.work(script, *flags)
    worker.wait(9)
    assert totals_of(worker) == {"acked": 2, "retried": 1, "failed": 1}
    assert "qctl: 1 message has failed" in worker.err
    rig.work("true", "--until-empty").wait()  # exits 0: an earlier run's failure does not count


def test_run_returns_the_totals(solo):
    solo.queue.config(max_attempts=1)
    solo.fill("ab")

    def handle(job):
        if job.id != "a":
            raise ZeroDivisionError

    totals = Worker(solo.queue, handle, until_empty=True).run()
    assert (totals, totals.ok) == (Totals(acked=1, failed=1, remaining=0), False)
    solo.fill("cd")
    totals = Worker(solo.queue, id, max_jobs=1).run()
    assert (totals, totals.ok) == (Totals(acked=1, remaining=1), True)


@EACH_FINITE_RUN
def test_a_quarantine_exits_9(solo, flags):
    solo.push(b"junk")
    solo.fill("abcd")
    worker = solo.work("true", *flags)
    worker.wait(9)
    assert totals_of(worker) == {"acked": 4, "quarantined": 1}


@EACH_FINITE_RUN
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


def test_an_open_claim_without_a_lease_exits_8(solo):
    solo.claimed("a", lease=None)
    worker = solo.work("true", "--until-empty")
    worker.wait(8)
    assert "1 claim without a lease is open" in worker.err


@EACH_FINITE_RUN
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_with_work_left_exits_128_plus_the_signal_number(solo, gate, flags, number):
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
def test_a_signal_exits_0_if_no_work_is_left_or_the_worker_is_a_service(solo, gate, flags, ids):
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


def test_a_signal_in_an_outage_exits_143_because_work_may_be_left(own, server):
    server.kill()
    worker = own.work("true", "--until-empty")
    worker.wait_for("outage")
    worker.signal(signal.SIGTERM)
    worker.wait(143)
    server.start()


def test_run_raises_if_the_queue_cannot_be_read_at_the_end(own, server):
    own.fill("a")
    worker = Worker(own.connect(timeout=1), id, max_jobs=1)
    end = worker._supervisor._end
    worker._supervisor._end = lambda: (end(), server.kill())
    with pytest.raises(Unavailable, match="cannot tell what is left") as raised:
        worker.run()
    assert raised.value.partial.acked == 1
    server.start()


@EACH_FINITE_RUN
def test_a_queue_that_does_not_exist_exits_3_and_nothing_is_written(rig, flags):
    rig.sibling("job").fill("a")
    worker = rig.work("true", *flags)
    worker.wait(3)
    assert "Did you mean job?" in worker.err
    assert not any(rig.snapshot().values())


def test_a_queue_named_in_also_has_to_exist_by_the_end_of_the_run(solo):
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
        if job.queue != "later":
            later.publish("x")

    assert Worker(solo.queue, handle, also="later", until_empty=True).run().acked == 2


def test_an_empty_queue_of_php_workers_counts_as_existing(solo):
    solo.redis.set(f"{solo.namespace}.stats.jobs.total", 1)
    solo.work("true", "--until-empty").wait()
    solo.run("drain")


def test_run_jobs_finds_no_job_in_a_queue_that_nothing_was_published_to(solo):
    assert run_jobs(solo.queue, id) == []
