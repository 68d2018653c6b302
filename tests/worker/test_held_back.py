"""Workers obey a queue's rate limit, its max-running limit and its ordering keys."""

import itertools
import threading

from qctl.format.receipts import claim_time_ms
from qctl.testing.sandbox import wait_until


def test_workers_together_never_exceed_max_running_and_follow_a_change_to_it(rig, running):
    may_end = threading.Event()
    rig.queue.config(max_running=2)
    rig.fill(range(30))
    for _ in range(3):
        running(rig.queue, lambda job: may_end.wait(60), concurrency=4)
    for max_running, claimed in ((2, 2), (5, 5), ("off", 12)):
        rig.queue.config(max_running=max_running)
        wait_until(lambda n=claimed: rig.queue.inspect().claimed >= n, "the claims")
        assert rig.queue.inspect().claimed == claimed
    rig.queue.config(max_running=1)
    may_end.set()
    wait_until(lambda: not rig.counts(), "an empty queue")
    assert rig.queue.inspect().counters["claimed"] == 30


def test_workers_together_keep_the_interval_between_claims_that_the_rate_sets(rig, running):
    times = []
    rig.queue.config(rate="5/s")
    rig.fill(range(6))

    def handler(job):
        times.append(claim_time_ms(job._receipt))

    workers = [running(rig.queue, handler, concurrency=4, until_empty=True) for _ in range(3)]
    assert [worker.ended.exception(60) for worker in workers] == [None] * 3
    assert min(b - a for a, b in itertools.pairwise(sorted(times))) >= 200
    assert len(times) == rig.queue.inspect().counters["claimed"] == 6


def test_a_rate_limited_claim_costs_a_few_scripts_however_many_workers_wait(own, running):
    proxy = own.proxy()
    own.queue.config(rate="50/s")
    for _ in range(20):
        running(own.connect(proxy.url), id)
    wait_until(lambda: own.redis.info("clients")["blocked_clients"] >= 20, "the workers to wait")
    began, before = own.now(), proxy.runs("dispatch")
    own.fill(range(50))
    wait_until(lambda: not own.counts(), "an empty queue")
    # Each of the 20 workers polls once a second, and again when its rate limit timer fires.
    polling_scripts = 20 * 2 * (2 + (own.now() - began) // 1000)
    assert proxy.runs("dispatch") - before < 50 * 6 + polling_scripts


def test_publishes_do_not_wake_a_rate_limited_worker(own, running):
    proxy = own.proxy()
    own.queue.config(rate="1/h")
    own.fill("ab")
    worker = running(own.connect(proxy.url), id)
    worker.wait_for("acked")
    began, before = own.now(), proxy.runs("dispatch")
    for _ in range(500):
        own.queue.publish("x")
    assert proxy.runs("dispatch") - before <= 3 + (own.now() - began) // 1000
    assert [event["limit"] for event in worker.events("limited")] == ["rate"]
    own.queue.config(rate="off")
    worker.wait_for("acked", 502)


def test_a_rate_limited_queue_leaves_the_slots_to_other_queues(rig, running):
    other = rig.sibling("other")
    rig.queue.config(rate="1/h")
    rig.fill("abc"), other.fill("xyz")
    running(rig.queue, id, also="other", in_order=True).wait_for("acked", 4)
    assert (rig.ids(), other.ids()) == (["b", "c"], [])


def test_until_empty_leaves_blocked_keys_and_says_so(rig):
    rig.fill("abc", key="k")
    rig.fill("x")
    worker = rig.work(
        'echo "$QCTL_ID:$QCTL_KEY"; [ $QCTL_ID != b ] || exit 65',
        "--until-empty",
        env={"QCTL_KEY": "outer"},
    )
    worker.wait(9)
    assert (worker.out.split(), rig.ids()) == (["a:k", "x:", "b:k"], ["c"])
    assert worker.events("blocked")[0]["count"] == 1


def test_the_successor_of_a_cancelled_job_starts_only_after_that_job_has_stopped(rig, running):
    steps, may_stop = [], threading.Event()

    def handler(job):
        steps.append(job.id)
        if job.id == "a":
            wait_until(lambda: job.cancelled, "the cancel")
            steps.append("saw the cancel")
            may_stop.wait(60)
            steps.append("stopped")

    rig.fill("ab", key="k")
    worker = running(rig.queue, handler, concurrency=2, heartbeat=0.02, until_empty=True)
    wait_until(lambda: steps, "the job")
    rig.queue.cancel("a")
    wait_until(lambda: "saw the cancel" in steps, "the heartbeat")
    may_stop.set()
    assert (worker.ended.exception(60), steps) == (None, ["a", "saw the cancel", "stopped", "b"])
