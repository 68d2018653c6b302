"""A worker stores the result of a tracked message: a command's stdout or a handler's value."""

import enum
import signal
import subprocess
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from qctl import InvalidInput, NoResult, Worker
from qctl.format.checks import MAX_RESULT_BYTES
from qctl.testing import run_jobs


def test_publish_wait_prints_a_commands_stdout_and_the_worker_prints_it_too(rig):
    rig.queue.config(backoff=(0, 0))
    worker = rig.work("echo noise >&2; cat; [ $QCTL_ATTEMPT = 2 ]")
    result = rig.qctl("publish", "jobs", "--raw", "--wait", "1m", stdin=b"\x00 no newline")
    assert (result.stdout, worker.out) == (b"\x00 no newline", "\x00 no newline" * 2)


def test_only_a_tracked_job_has_its_stdout_captured(solo):
    solo.queue.publish("x", id="tracked", track=True)
    solo.fill("u")
    worker = solo.work("[ -p /dev/stdout ] && echo pipe || echo file", "--until-empty")
    worker.wait()
    assert worker.out.split() == ["pipe", "file"]


def test_a_long_stdout_is_stored_in_full_including_output_of_a_background_process(solo):
    solo.fill("a", track=True)
    worker = solo.work("seq 300000; (sleep 0.1; echo last) &", "--until-empty")
    worker.wait()
    status = solo.queue.wait("a")
    assert worker.out == "".join(f"{n}\n" for n in range(1, 300001)) + "last\n"
    assert (status.result, status.truncated) == (worker.out.encode(), False)


def test_a_job_times_out_even_if_the_reader_of_stdout_has_stalled(solo):
    solo.queue.config(max_attempts=1)
    solo.fill("a", track=True)
    worker = solo.work("yes", "--job-timeout", "300ms", stdout=subprocess.PIPE)
    assert (worker.wait_for("failed")["reason"], worker.events("abandoned")) == ("timeout", [])
    worker.signal(signal.SIGTERM)
    worker.wait()


def test_a_closed_stdout_costs_no_attempt(solo):
    solo.fill("a", track=True)
    worker = solo.work("yes", "--grace", 0, stdout=subprocess.PIPE)
    worker.wait_for("started")
    worker.process.stdout.close()
    worker.wait(141)
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 1)]


def test_a_result_is_complete_even_if_the_workers_stdout_cannot_be_written(solo):
    solo.fill("a", track=True)
    with open("/dev/null", "rb") as unwritable:
        solo.work("head -c 50000 /dev/zero", stdout=unwritable).wait_for("dropped")
        assert solo.queue.wait("a").result == bytes(50000)


def test_a_stdout_past_the_limit_passes_through_and_fails_the_wait_but_not_the_job(solo):
    worker = solo.work(f"head -c {MAX_RESULT_BYTES + 200_000} /dev/zero")
    result = solo.qctl("publish", "jobs", "x", "--wait", "1m", code=11)
    assert (result.stdout, "up to 16 MiB" in result.err) == (b"", True)
    assert (worker.wait_for("acked")["attempt"], len(worker.out)) == (1, MAX_RESULT_BYTES + 200_000)


@pytest.mark.parametrize("flags", [[], ["--then", "next"]])
def test_a_wait_fails_for_a_job_that_began_before_its_queue_was_tracked(solo, gate, flags):
    solo.fill("a")
    worker = solo.work(f"echo answer; {gate.script}", *flags)
    gate.wait_for(1)
    solo.queue.config(track=True)
    gate.open()
    worker.wait_for("acked")
    assert "began before the message was tracked" in solo.run("wait", "a", code=11).err


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Order:
    id: UUID
    due: datetime
    price: Decimal
    counts: dict


ORDER = Order(UUID(int=1), datetime(2026, 1, 2, 3, 4, tzinfo=UTC), Decimal("1.10"), {Colour.RED: 2})
ORDER_AS_JSON = (
    b'{"id":"00000000-0000-0000-0000-000000000001","due":"2026-01-02T03:04:00+00:00",'
    b'"price":"1.10","counts":{"red":2}}'
)


def test_payloads_are_encoded_as_json_in_the_same_way_as_results(solo):
    solo.queue.publish(ORDER)
    solo.queue.publish([ORDER])
    assert [claim.payload for claim in solo.consume()] == [ORDER_AS_JSON, b"[%s]" % ORDER_AS_JSON]
    with pytest.raises(InvalidInput, match="the type set"):
        solo.queue.publish({"tags": {"a"}})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), "the type object"),
        ({"tags": {"a"}}, "the type set"),
        ({(1, 2): 3}, "the type tuple"),
        ({Colour.RED: 1, "red": 2}, "two keys"),
        (float("nan"), "not JSON compliant"),
        ("\ud800", "surrogates"),
    ],
    ids=range(6),
)
def test_a_result_that_cannot_be_encoded_fails_the_wait_but_not_the_job(solo, value, cause):
    solo.fill("a", track=True)
    assert [event["event"] for event in run_jobs(solo.queue, lambda job: value)] == ["acked"]
    with pytest.raises(NoResult, match=cause) as raised:
        solo.queue.wait("a")
    assert (raised.value.partial.state, raised.value.partial.result) == ("done", None)


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (None, b""),
        (b"\xff", b"\xff"),
        ("é", "é".encode()),
        (0, b"0"),
        ({"on": date(2026, 1, 2), "é": [True]}, '{"on":"2026-01-02","é":[true]}'.encode()),
        (ORDER, ORDER_AS_JSON),
        ((Colour.RED, time(9, 30)), b'["red","09:30:00"]'),
    ],
    ids=range(7),
)
def test_whatever_a_handler_returns_is_its_result(solo, value, result):
    async def coroutine(job):
        return value

    for id, handler in (("a", lambda job: value), ("b", coroutine)):
        solo.fill(id, track=True)
        assert [event["event"] for event in run_jobs(solo.queue, handler)] == ["acked"]
        assert solo.queue.wait(id).result == result


def test_many_large_results_that_are_acked_together_each_reach_their_own_message(own):
    async def handler(job):
        return job.id.encode().rjust(65536)

    own.fill(range(300), track=True)
    own.fill("uv")
    Worker(own.queue, handler, concurrency=400, until_empty=True).run()
    assert [own.queue.wait(str(n)).result.strip() for n in range(300)] == [
        b"%d" % n for n in range(300)
    ]


def test_a_job_whose_output_is_still_unwritten_at_its_timeout_is_not_acked(solo):
    solo.fill("a", track=True)
    worker = solo.work("head -c 120000 /dev/zero", "--job-timeout", "1s", stdout=subprocess.PIPE)
    assert worker.wait_for("retrying")["reason"] == "timeout"
