import signal
import subprocess
from datetime import date

import pytest

from qctl import Worker
from qctl.testing import run_jobs


def test_publish_waits_for_a_commands_stdout_which_also_passes_through(rig):
    rig.queue.config(backoff=(0, 0))
    worker = rig.work("echo noise >&2; cat; [ $QCTL_ATTEMPT = 2 ]")
    result = rig.qctl("publish", "jobs", "--raw", "--wait", "1m", stdin=b"\x00 no newline")
    assert (result.stdout, worker.out) == (b"\x00 no newline", "\x00 no newline" * 2)


def test_only_a_tracked_job_has_its_stdout_read(solo):
    solo.queue.publish("x", id="tracked", track=True)
    solo.fill("u")
    worker = solo.work("[ -p /dev/stdout ] && echo pipe || echo file", "--until-empty")
    worker.wait()
    assert worker.out.split() == ["pipe", "file"]


def test_the_end_of_a_long_stdout_is_kept_with_what_a_straggler_adds(solo):
    solo.fill("a", track=True)
    worker = solo.work("seq 300000; (sleep 0.1; echo last) &", "--until-empty")
    worker.wait()
    story = solo.queue.wait("a")
    assert worker.out == "".join(f"{n}\n" for n in range(1, 300001)) + "last\n"
    assert (story.result, story.truncated) == (worker.out.encode()[-65536:], True)


def test_a_stalled_reader_of_stdout_keeps_no_job_from_being_stopped(solo):
    solo.queue.config(max_attempts=1)
    solo.fill("a", track=True)
    worker = solo.work("yes", "--job-timeout", "300ms", stdout=subprocess.PIPE)
    assert (worker.wait_for("failed")["reason"], worker.events("abandoned")) == ("timeout", [])
    worker.signal(signal.SIGTERM)
    worker.wait()


def test_a_reader_of_stdout_that_has_gone_costs_no_attempt(solo):
    solo.fill("a", track=True)
    worker = solo.work("yes", "--grace", 0, stdout=subprocess.PIPE)
    worker.wait_for("started")
    worker.process.stdout.close()
    worker.wait(141)
    assert [(m.state, m.attempt) for m in solo.queue.messages()] == [("pending", 1)]


def test_a_result_is_whole_where_stdout_cannot_be_written(solo):
    solo.fill("a", track=True)
    with open("/dev/null", "rb") as unwritable:
        solo.work("head -c 50000 /dev/zero", stdout=unwritable).wait_for("dropped")
        assert solo.queue.wait("a").result == bytes(50000)


class Odd:
    def __repr__(self):
        return "odd"

    __str__ = None


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (None, b""),
        (b"\xff", b"\xff"),
        ("é\ud800", "é\\ud800".encode()),
        (0, b"0"),
        ({"on": date(2026, 1, 2), "é": [True]}, '{"on":"2026-01-02","é":[true]}'.encode()),
        ([Odd()], b"[odd]"),
        (float("nan"), b"nan"),
    ],
    ids=range(7),
)
def test_whatever_a_handler_returns_is_its_result(solo, value, result):
    async def coroutine(job):
        return value

    for id, handler in (("a", lambda job: value), ("b", coroutine)):
        solo.fill(id, track=True)
        assert [end["event"] for end in run_jobs(solo.queue, handler)] == ["acked"]
        assert solo.queue.wait(id).result == result


def test_many_large_results_that_end_together_each_reach_their_own_message(own):
    async def handler(job):
        return job.id.encode().rjust(65536)

    own.fill(range(300), track=True)
    own.fill("uv")
    Worker(own.queue, handler, concurrency=400, until_empty=True).run()
    assert [own.queue.wait(str(n)).result.strip() for n in range(300)] == [
        b"%d" % n for n in range(300)
    ]
