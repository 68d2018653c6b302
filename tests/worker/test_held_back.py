"""Workers under limits and keys."""

import itertools
import threading

from qctl.format.receipts import claim_time_ms
from qctl.testing.sandbox import wait_until


def test_a_fleet_never_runs_more_than_the_limit_and_follows_a_change(rig, running):
    go_on = threading.Event()
    rig.queue.config(max_running=2)
    rig.fill(range(30))
    for _ in range(3):
        running(rig.queue, lambda job: go_on.wait(60), concurrency=4)
    for most, claimed in ((2, 2), (5, 5), ("off", 12)):
        rig.queue.config(max_running=most)
        wait_until(lambda n=claimed: rig.queue.inspect().claimed >= n, "the claims")
        assert rig.queue.inspect().claimed == claimed
    rig.queue.config(max_running=1)
    go_on.set()
    wait_until(lambda: not rig.counts(), "an empty queue")
    assert rig.queue.inspect().counters["claimed"] == 30


def test_a_fleet_keeps_the_gap_of_its_rate(rig, running):
    times = []
    rig.queue.config(rate="5/s")
    rig.fill(range(6))

    def handler(job):
        times.append(claim_time_ms(job._receipt))

    fleet = [running(rig.queue, handler, concurrency=4, until_empty=True) for _ in range(3)]
    assert [worker.ended.exception(60) for worker in fleet] == [None] * 3
    assert min(b - a for a, b in itertools.pairwise(sorted(times))) >= 200
    assert len(times) == rig.queue.inspect().counters["claimed"] == 6


def test_a_turn_costs_a_few_scripts_however_many_wait(own, running):
    proxy = own.proxy()
    own.queue.config(rate="50/s")
    for _ in range(20):
        running(own.connect(proxy.url), id)
    wait_until(lambda: own.redis.info("clients")["blocked_clients"] >= 20, "them to wait")
    began, before = own.now(), proxy.runs("dispatch")
    own.fill(range(50))
    wait_until(lambda: not own.counts(), "an empty queue")
    looks = 20 * 2 * (2 + (own.now() - began) // 1000)  # each looks once a second, and then times
    assert proxy.runs("dispatch") - before < 50 * 6 + looks


def test_publishes_do_not_wake_a_worker_that_has_to_wait(own, running):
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


def test_a_limited_queue_leaves_the_slots_to_the_others(rig, running):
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


def test_the_next_of_a_key_starts_only_once_a_cancelled_job_has_stopped(rig, running):
    steps, may_stop = [], threading.Event()

    def handler(job):
        steps.append(job.id)
        if job.id == "a":
            wait_until(lambda: job.cancelled, "the cancel")
            steps.append("told")
            may_stop.wait(60)
            steps.append("stopped")

    rig.fill("ab", key="k")
    worker = running(rig.queue, handler, concurrency=2, heartbeat=0.02, until_empty=True)
    wait_until(lambda: steps, "the job")
    rig.queue.cancel("a")
    wait_until(lambda: "told" in steps, "the heartbeat")
    may_stop.set()
    assert (worker.ended.exception(60), steps) == (None, ["a", "told", "stopped", "b"])
