"""Several queues in one worker."""

import signal

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until
from tests.support.rig import Rig, envelope


def on_another_shard(rig):
    return next(
        other
        for other in map(rig.sibling, (f"other{n}" for n in range(100)))
        if other.port != rig.port or "cluster" not in rig.url
    )


@pytest.mark.parametrize(("flags", "order"), [([], "axbycd"), (["--in-order"], "abcdxy")])
def test_queues_take_turns_or_go_in_order(rig, flags, order):
    other = on_another_shard(rig)
    rig.fill("abcd")
    other.fill("xy")
    worker = rig.work("echo $QCTL_ID $QCTL_QUEUE", "--also", other.name, "--until-empty", *flags)
    worker.wait()
    assert "".join(worker.out.split()[::2]) == order
    assert worker.out.split().count(other.name) == 2


@pytest.mark.parametrize("in_order", [False, True])
def test_a_message_that_a_job_publishes_to_an_empty_queue_gets_the_next_turn(rig, in_order):
    other, seen = on_another_shard(rig), []
    other.fill("xy")

    def handle(job):
        seen.append(job.id)
        if job.queue == other.name:
            rig.fill([job.id.upper()])

    Worker(rig.queue, handle, also=[other.queue], in_order=in_order, until_empty=True).run()
    assert seen == list("xXyY")


def test_concurrency_and_max_jobs_apply_to_all_queues_together(rig, gate):
    rigs = [rig, rig.sibling("b"), rig.sibling("c")]
    for each in rigs:
        each.fill(range(5))
    also = ("--also", "b", "--also", "c", "--also", "b")
    worker = rig.work(gate.script, *also, "-c", 3, "--max-jobs", 8)
    gate.wait_for(3)
    assert [each.counts()["claimed"] for each in rigs] == [1, 1, 1]
    gate.open()
    worker.wait()
    assert sum(each.counts().get("pending", 0) for each in rigs) == 7


def test_a_busy_queue_does_not_starve_a_queue_that_was_empty(solo, running):
    quiet = solo.sibling("quiet")

    def handle(job):
        if job.queue == "jobs":
            solo.queue.publish("again")

    solo.fill("abc")
    worker = running(solo.queue, handle, also="quiet")
    worker.wait_for("acked", 10)
    quiet.push('{"pid":"from-php","payload":{}}')
    wait_until(lambda: not quiet.counts(), "the quiet queue's message")


def test_a_paused_queue_does_not_hold_up_another_queue(solo, running):
    later = solo.sibling("later")
    solo.fill("a")
    solo.queue.pause()
    later.fill("x")
    worker = running(solo.queue, id, also=["later"], in_order=True)
    assert worker.wait_for("acked")["id"] == "x"
    solo.queue.resume()
    assert worker.wait_for("acked", 2)["id"] == "a"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_queues_on_other_shards_keep_their_leases_and_slots_when_a_shard_dies(box, gate, fault):
    with Rig(box.cluster("--cluster-require-full-coverage", "no")) as rig:
        dying = on_another_shard(rig)
        dying.is_broken = True
        rig.fill(["long"])
        dying.fill(["doomed"])
        script = f"case $QCTL_ID in long) sleep 100;; doomed) {gate.script};; esac"
        flags = ("--also", dying.name, "-c", 2, "--lease", "2s", "--timeout", "1m")
        worker = rig.work(script, *flags)
        gate.wait_for(1)
        next(node for node in box.servers if node.port == dying.port).process.send_signal(fault)
        gate.open()
        rig.push(envelope("suspect", attempts=9))
        rig.fill(range(20))
        worker.wait_for("acked", 21)
        assert worker.wait_for("outage")["queue"] == dying.name

        def held_for():
            (claim,) = rig.queue.messages("claimed")
            return (claim.lease_until - claim.claimed_at).total_seconds()

        wait_until(lambda: held_for() > 4, "a lease to pass")
        assert {event["queue"] for event in worker.events("outage")} == {dying.name}
