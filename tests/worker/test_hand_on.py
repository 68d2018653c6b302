"""A job hands messages on to another queue, with --then or with `Job.then`."""

import signal
import threading

import pytest

from qctl import InvalidInput, Worker
from qctl.format.checks import MAX_PAYLOAD_BYTES
from qctl.testing import run_jobs
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.rig import Rig


def test_stdout_goes_to_the_next_queue_unchanged(rig):
    outputs = {
        "json": b'{"n": 1.10}\n',
        "text": b"[INFO] a\n",
        "lines": b"{}\n{}\n",
        "bytes": b"\xff\0",
    }
    rig.queue.publish_many([*outputs.items(), ("empty", b""), ("blank", b" \n")], raw=True)
    rig.queue.publish("kept", id="tracked", track=True)
    target = rig.far_sibling()
    worker = rig.work("cat", "--then", target.name, "--max-jobs", 7)
    worker.wait()
    arrived = {claim.id: claim.payload for claim in target.consume()}
    assert (arrived, worker.out) == (outputs | {"tracked": b"kept"}, "")
    assert [event.get("handed_on") for event in worker.events("acked")] == [1] * 4 + [None, None, 1]
    assert (rig.queue.wait("tracked").result, rig.counts()) == (b"kept", {})


def test_output_over_the_limit_fails_the_job_and_a_failure_hands_nothing_on(solo):
    solo.queue.config(max_attempts=1)
    solo.fill([MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES + 1, 5])
    script = 'head -c "$QCTL_ID" /dev/zero | tr "\\0" x; [ "$QCTL_ID" != 5 ]'
    solo.work(script, "--then", "next", "--until-empty").wait(9)
    assert [len(claim.payload) for claim in solo.sibling("next").consume()] == [MAX_PAYLOAD_BYTES]
    assert [message.reason for message in solo.queue.messages("failed")] == [
        "cannot hand on: the payload is larger than 16 MiB",
        "exit 1",
    ]


def test_a_job_with_endless_output_fails_without_a_retry(solo):
    solo.fill("a")
    worker = solo.work("yes", "--then", "nxet", "--until-empty")
    worker.wait(9)
    assert "larger than 16 MiB" in worker.events("failed")[0]["reason"]
    assert (worker.events("absent")[0]["queue"], solo.counts()) == ("nxet", {"failed": 1})


@pytest.mark.parametrize(
    "arguments",
    [
        ("next", "{oops"),
        ("next", 7),
        ("jobs", "x"),
        ("jobs", "x", "a"),
        (None, "x"),
        ("n", "x", ""),
    ],
)
def test_an_invalid_hand_on_fails_a_handlers_job_without_a_retry(solo, arguments):
    def handler(job):
        job.then("first", "x")
        job.then(*arguments[:2], id=[*arguments, None][2])

    solo.fill("a")
    assert [end["event"] for end in run_jobs(solo.queue, handler)] == ["failed"]
    assert solo.client.queues() == ["jobs"]


def test_run_jobs_hands_on_and_does_not_wait_for_a_rate(solo):
    solo.queue.config(rate="1/d")
    solo.fill("abc")
    run_jobs(solo.queue, lambda job: job.then("next", "") or job.id, then="next")
    assert solo.sibling("next").ids() == [*"abc"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_can_hand_on_several_messages_which_are_sent_only_on_its_ack(rig, is_async):
    def split(job):
        job.then("parts", {"try": job.attempt})
        job.then("parts", "second", key=None)
        job.then("other", "third", id="own", key="own")
        if job.attempt == 1:
            raise OSError

    async def split_async(job):
        split(job)

    rig.queue.publish("x", id="a", key="k")
    events = run_jobs(rig.queue, split_async if is_async else split)
    assert [(event["event"], event["key"]) for event in events] == [
        ("retrying", "k"),
        ("acked", "k"),
    ]
    claims = rig.sibling("parts").consume() + rig.sibling("other").consume()
    assert [(claim.id, claim.key, claim.payload) for claim in claims] == [
        ("a", "k", b'{"try":2}'),
        ("a#2", None, b"second"),
        ("own", "own", b"third"),
    ]


def test_a_job_can_hand_on_to_its_own_queue_under_new_ids(rig):
    def count_down(job):
        if left := int(job.id):
            job.then("jobs", "x", id=str(left - 1))

    rig.fill("3")
    assert [end["id"] for end in run_jobs(rig.queue, count_down)] == [*"3210"]


def test_what_a_handler_returns_is_handed_on_if_it_is_a_payload(solo):
    values = {"dict": {"a": 1}, "none": None, "number": 7}
    solo.fill(values)
    Worker(solo.queue, lambda job: values[job.id], then="next", until_empty=True).run()
    assert (solo.sibling("next").ids(), solo.ids("failed")) == (["dict"], ["number"])
    for then in ("jobs", "other", "", 7):
        with pytest.raises(InvalidInput):
            Worker(solo.queue, id, also="other", then=then)


def test_large_hand_ons_succeed_concurrently_but_more_than_1000_fail_their_job(solo):
    together = threading.Barrier(8, timeout=60)

    def handler(job):
        together.wait()
        for _ in range(1001 if job.id == "0" else 1):
            job.then("next", "x" * (1 if job.id == "0" else 1_500_000))

    solo.fill(range(8))
    Worker(solo.queue, handler, concurrency=8, until_empty=True, on_event=id).run()
    assert solo.sibling("next").counts() == {"pending": 7}
    assert "at most 1,000" in next(solo.queue.messages("failed")).reason


def test_a_worker_that_has_lost_its_claim_hands_nothing_on(rig, gate):
    rig.fill("a")
    worker = rig.work(f"echo x; {gate.script}", "--then", "next", "--max-jobs", 1)
    gate.wait_for(1)
    rig.queue.reclaim(owner=next(rig.queue.messages("claimed")).owner, force=True)
    gate.open()
    worker.wait()
    assert (len(worker.events("lost")), rig.client.queues(), rig.ids()) == (1, ["jobs"], ["a"])


def test_a_broken_next_queue_fails_a_new_worker_but_not_a_running_worker(own, gate):
    target = own.sibling("next")
    own.fill("ab")
    worker = own.work(f"echo x; {gate.script}", "--then", "next", "--until-empty")
    gate.wait_for(1)
    own.redis.set(target.keys["pending"], "a string")
    own.work("echo x", "--then", "next").wait(1)
    gate.open()
    worker.wait_for("unmoved"), worker.wait_for("acked", 2)
    assert (own.queue.inspect().moving, worker.process.poll()) == (2, None)
    own.redis.delete(target.keys["pending"])
    worker.wait()
    assert target.ids() == ["a", "b"]


@pytest.mark.parametrize("fault", ["lost reply", "kill"])
@pytest.mark.parametrize("script", ["dispatch", "outbox.receive", "outbox.remove_delivered"])
def test_a_message_is_handed_on_exactly_once_despite_a_fault_at_any_step(own, gate, script, fault):
    proxy, job = own.proxy(), f"echo $$; {gate.script}"
    own.queue.publish("x")
    worker = own.work(job, "--then", "next", "--until-empty", "-u", proxy.url)
    gate.wait_for(1)
    trap = (proxy.hold_reply if fault == "kill" else proxy.drop_reply)(script)
    gate.open()
    assert trap.caught.wait(60)
    if fault == "kill":
        worker.signal(signal.SIGKILL)
        worker = own.work(job, "--until-empty")
    worker.wait()
    wait_until(lambda: not own.queue.inspect().moving, "the delivery")
    assert (own.counts(), own.sibling("next").counts(), len(gate.arrivals())) == (
        {},
        {"pending": 1},
        1,
    )


def test_two_stages_that_fan_out_derive_a_distinct_id_for_every_message(rig):
    def stage(next_queue):
        def split(job):
            for _ in range(3):
                job.then(next_queue, "the same content")
            assert job.attempt == 2

        return split

    rig.queue.publish("x", id="atlas")
    pages, lines = rig.sibling("pages"), rig.sibling("lines")
    run_jobs(rig.queue, stage("pages"))
    run_jobs(pages.queue, stage("lines"))
    assert sorted(lines.ids()) == sorted(
        ["atlas", "atlas#2", "atlas#3", *(f"atlas#{m}#{n}" for m in (2, 3) for n in (1, 2, 3))]
    )


def test_a_command_and_an_ack_keep_an_id_that_looks_derived(solo):
    solo.queue.ack(*solo.claimed(["order#1"]), then="next", payload="x")
    solo.fill(["order#2"])
    solo.work("cat", "--then", "next", "--until-empty").wait()
    assert solo.sibling("next").ids() == ["order#1", "order#2"]


def limit_memory(rig):
    """Set maxmemory to 5 MB above current use. Return a function that measures the growth."""
    used = rig.redis.info("memory")["used_memory"]
    rig.redis.config_set("maxmemory", used + 5_000_000)
    return lambda: rig.redis.info("memory")["used_memory"] - used


@pytest.mark.parametrize("topology", ["standalone", "cluster"])
@pytest.mark.parametrize("how", ["then", "job.then"])
def test_a_worker_that_hands_on_waits_while_the_next_queues_server_is_full(
    box, running, topology, how
):
    with Rig(getattr(box, topology)()) as rig:
        target, output = rig.far_sibling(), "x" * 500_000
        rig.fill(range(100))
        growth = limit_memory(target)
        if how == "then":
            worker = running(rig.queue, lambda job: output, then=target.name, until_empty=True)
        else:
            worker = running(rig.queue, lambda job: job.then(target.name, output), until_empty=True)
        assert worker.wait_for("limited")["limit"] == "maxmemory"
        wait_until(lambda: not rig.queue.inspect().moving, "the delivery")
        assert growth() < 25_000_000 and rig.counts()["pending"] > 50
        target.redis.config_set("maxmemory", 0)
        assert (worker.ended.result().acked, target.counts()) == (100, {"pending": 100})


def test_a_worker_that_hands_nothing_on_still_drains_a_full_server(own):
    own.fill("abc")
    own.cleanup.callback(servers.fill_memory(own.redis))
    assert Worker(own.queue, id, until_empty=True).run().acked == 3
    assert Worker(own.queue, id, until_empty=True, then="next").run().ok
