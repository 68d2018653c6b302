"""A log that is slow loses nothing, and one that has stalled stops nothing."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until
from qctl.worker import log
from tests.support.processes import Background, records_in

FLOOD = "head -c 6000000 /dev/zero >&2"


def test_a_stderr_that_nobody_reads_stops_neither_jobs_nor_renewals_nor_the_exit(solo, gate):
    solo.fill(["noisy", "held"])
    script = f"{FLOOD}; [ $QCTL_ID = noisy ] || {{ {gate.script}; }}"
    flags = ("--heartbeat", "50ms", "--grace", "100ms")
    worker = solo.work(script, *flags, stderr=subprocess.PIPE)
    gate.wait_for(1)
    leases = solo.snapshot()["leases"]
    wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
    worker.signal(signal.SIGTERM)
    assert (worker.process.wait(30), solo.ids(None), solo.ids()) == (0, ["held"], ["held"])


def test_a_worker_that_fails_exits_though_nobody_reads_why(own):
    own.fill("a")
    own.redis.set(own.sibling("wrong").keys["pending"], "a string")
    own.cleanup.callback(own.redis.delete, f"{own.namespace}.queue.wrong")
    command = "head -c 65536 /dev/zero >&2; exec qctl work jobs --also wrong -- true"
    with subprocess.Popen(
        ["sh", "-c", command], env=os.environ | own.env, stderr=subprocess.PIPE
    ) as worker:
        try:
            assert worker.wait(30) == 1
        finally:
            worker.kill()


def test_what_was_dropped_is_counted_once_the_reader_is_back(solo):
    solo.fill("a")
    worker = solo.work(f"{FLOOD}", stderr=subprocess.PIPE)
    wait_until(lambda: not solo.counts(), "the job to end", 30)
    worker.signal(signal.SIGTERM)
    said = worker.process.stderr.read().decode().replace("\0", "")
    events = {event["event"]: event for event in records_in(said)}
    assert events["dropped"]["count"] > 0 and "acked" in events


def read_slowly(worker, seconds):
    """Takes 4 KiB of its stderr each `seconds`, to the end."""
    while data := os.read(worker.process.stderr.fileno(), 4096):
        yield data
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(seconds)


def test_a_slow_reader_gets_everything(solo):
    solo.fill("a")
    worker = solo.work("head -c 90000 /dev/zero >&2", "--max-jobs", 1, stderr=subprocess.PIPE)
    said = b"".join(read_slowly(worker, 0.7))
    assert (said.count(0), b'"acked"' in said) == (90000, True)


def test_a_job_that_is_stopped_does_not_wait_for_a_slow_reader(solo):
    solo.queue.config(max_attempts=1)
    solo.fill(range(4))
    worker = solo.work("exec yes >&2", "-c", 4, "--job-timeout", "500ms", stderr=subprocess.PIPE)
    next(data for data in read_slowly(worker, 0.5) if solo.counts() == {"failed": 4})
    assert {message.reason[:10] for message in solo.queue.messages()} == {"timeout: y"}


def test_a_program_exits_though_nobody_reads_its_handlers_tracebacks(solo):
    solo.queue.config(max_attempts=1)
    solo.fill(range(300))
    source = "from qctl import *; Worker(connect().queue('jobs'), int, until_empty=True).run()"
    program = Background([sys.executable, "-c", source], solo.env, stderr=subprocess.PIPE)
    with contextlib.closing(program):
        assert program.process.wait(30) == 0
        assert b"TypeError" in program.process.stderr.read()


def test_a_slow_listener_hears_every_event_in_order(solo, monkeypatch):
    monkeypatch.setattr(log, "_MOST_EVENTS", 40)
    solo.fill(range(150))
    heard, ahead = [], []

    async def handle(job):
        pass

    def listen(event):
        heard.append((event["event"], event.get("id")))
        ahead.append(solo.queue.inspect().counters["claimed"] - len(heard) // 2)

    Worker(solo.queue, handle, until_empty=True, on_event=listen).run()
    assert heard[1:-1] == [(name, str(n)) for n in range(150) for name in ("started", "acked")]
    assert max(ahead) < 30


def test_a_listener_that_blocks_stops_nothing(solo):
    solo.fill(range(50))
    never = threading.Event()
    solo.cleanup.callback(never.set)
    Worker(solo.queue, id, until_empty=True, on_event=lambda event: never.wait()).run()
    assert solo.counts() == {}


@pytest.mark.parametrize("until_empty", [False, True])
def test_a_queue_that_does_not_exist_is_pointed_out_once(rig, until_empty):
    rig.sibling("job").fill("a")
    worker = rig.work("true", *["--until-empty"] * until_empty)
    assert "Did you mean job?" in worker.wait_for("absent")["reason"]
    if not until_empty:
        rig.fill("a")
        worker.wait_for("acked")
    assert len(worker.events("absent")) == 1


def test_an_empty_queue_that_exists_is_not(solo):
    solo.queue.ack(*solo.claimed("a"))
    solo.redis.set(f"{solo.namespace}.stats.php.total", 5)
    worker = solo.work("true", "--also", "php", "--until-empty")
    worker.wait()
    assert worker.events("absent") == []
