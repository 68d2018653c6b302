"""A slow reader of the log loses nothing, and a stalled reader does not stop the worker."""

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

FLOOD_STDERR = "head -c 6000000 /dev/zero >&2"


def test_a_stderr_that_nobody_reads_stops_neither_jobs_nor_renewals_nor_the_exit(solo, gate):
    solo.fill(["noisy", "held"])
    script = f"{FLOOD_STDERR}; [ $QCTL_ID = noisy ] || {{ {gate.script}; }}"
    flags = ("--heartbeat", "50ms", "--grace", "100ms")
    worker = solo.work(script, *flags, stderr=subprocess.PIPE)
    gate.wait_for(1)
    leases = solo.snapshot()["leases"]
    wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
    worker.signal(signal.SIGTERM)
    assert (worker.process.wait(30), solo.ids(None), solo.ids()) == (0, ["held"], ["held"])


def test_a_worker_that_fails_exits_even_if_nobody_reads_its_error(own):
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


def test_dropped_output_is_counted_in_an_event_once_the_reader_resumes(solo):
    solo.fill("a")
    worker = solo.work(f"{FLOOD_STDERR}", stderr=subprocess.PIPE)
    wait_until(lambda: not solo.counts(), "the job to end", 30)
    worker.signal(signal.SIGTERM)
    stderr = worker.process.stderr.read().decode().replace("\0", "")
    events = {event["event"]: event for event in records_in(stderr)}
    assert events["dropped"]["count"] > 0 and "acked" in events


def read_slowly(worker, seconds):
    """Yield 4 KiB of the worker's stderr every `seconds`, until the stream ends."""
    while data := os.read(worker.process.stderr.fileno(), 4096):
        yield data
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(seconds)


def test_a_slow_reader_gets_everything(solo):
    solo.fill("a")
    worker = solo.work("head -c 90000 /dev/zero >&2", "--max-jobs", 1, stderr=subprocess.PIPE)
    stderr = b"".join(read_slowly(worker, 0.7))
    assert (stderr.count(0), b'"acked"' in stderr) == (90000, True)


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


def test_a_slow_on_event_callback_gets_every_event_in_order(solo, monkeypatch):
    monkeypatch.setattr(log, "_MAX_EVENTS", 40)
    solo.fill(range(150))
    received, claims_ahead_of_log = [], []

    async def handle(job):
        pass

    def on_event(event):
        received.append((event["event"], event.get("id")))
        claims_ahead_of_log.append(solo.queue.inspect().counters["claimed"] - len(received) // 2)

    Worker(solo.queue, handle, until_empty=True, on_event=on_event).run()
    assert received[1:-1] == [(name, str(n)) for n in range(150) for name in ("started", "acked")]
    assert max(claims_ahead_of_log) < 30


def test_a_blocked_on_event_callback_does_not_stop_the_worker(solo):
    solo.fill(range(50))
    never = threading.Event()
    solo.cleanup.callback(never.set)
    Worker(solo.queue, id, until_empty=True, on_event=lambda event: never.wait()).run()
    assert solo.counts() == {}


@pytest.mark.parametrize("until_empty", [False, True])
def test_a_queue_that_does_not_exist_is_logged_as_absent_once(rig, until_empty):
    rig.sibling("job").fill("a")
    flags = ["--until-empty"] if until_empty else []
    worker = rig.work("true", *flags)
    assert "Did you mean job?" in worker.wait_for("absent")["reason"]
    if not until_empty:
        rig.fill("a")
        worker.wait_for("acked")
    assert len(worker.events("absent")) == 1


def test_an_empty_queue_that_exists_is_not_logged_as_absent(solo):
    solo.queue.ack(*solo.claimed("a"))
    solo.redis.set(f"{solo.namespace}.stats.php.total", 5)
    worker = solo.work("true", "--also", "php", "--until-empty")
    worker.wait()
    assert worker.events("absent") == []
