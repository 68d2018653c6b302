"""What a worker reports about itself and its jobs, and how a cancel reaches a job."""

import asyncio
import signal
import threading

import pytest

import qctl
from qctl.testing.sandbox import wait_until
from tests.support.processes import wait_for_end


def wait_for_report(rig, **expected):
    def found():
        return [
            r for r in rig.queue.workers() if all(getattr(r, k) == v for k, v in expected.items())
        ]

    wait_until(found, f"a report with {expected}")
    return found()[0]


def wait_for_progress(rig, text):
    def is_shown():
        return [message.progress for message in rig.queue.messages("claimed")] == [text]

    wait_until(is_shown, f"the progress {text!r}")


def test_a_worker_is_listed_for_each_queue_as_it_works_and_after_it_has_stopped(rig, gate):
    worker = rig.work(gate.script, "-c", 3, "--also", "other")
    idle = wait_for_report(rig, alive=True, running=0, last_finished_at=None)
    rig.qctl("check", "jobs", "--min-workers", 1)
    rig.fill("ab")
    wait_for_report(rig, running=2)
    jobs, other = rig.qctl("--json", "workers").records
    documented = (
        "queue worker owner alive version slots running started_at seen_at last_finished_at"
    )
    assert set(jobs) >= set(documented.split())
    assert (jobs["slots"], jobs["version"], other["running"]) == (3, qctl.__version__, 0)
    assert (jobs["worker"], jobs["owner"]) == (other["worker"], next(rig.queue.messages()).owner)
    assert rig.run("inspect").record["workers"] == 1
    gate.open()
    worker.wait_for("acked", 2)
    worker.signal(signal.SIGTERM)
    worker.wait()
    (last,) = rig.queue.workers()
    assert (last.alive, last.stopped, last.started_at) == (False, True, idle.started_at)
    assert last.started_at < last.last_finished_at
    assert [view.name for view in rig.client.inspect()] == ["jobs"]
    rig.qctl("check", "other", code=3)


def test_a_killed_worker_is_soon_listed_as_dead_and_stays_listed_for_an_hour(solo, running):
    worker = solo.work("true", "--lease", "600ms")
    dead = wait_for_report(solo, alive=True)
    worker.signal(signal.SIGKILL)
    wait_for_report(solo, alive=False, stopped=False)
    assert " dead " in solo.qctl("workers").out
    assert 0 < solo.redis.pttl(solo.keys["reports"]) <= 3_600_000
    solo.redis.zincrby(solo.keys["workers"], -3_600_001, dead.worker)
    running(solo.queue, print)
    assert [wait_for_report(solo, alive=True).worker] == [
        each.worker for each in solo.queue.workers()
    ]
    assert solo.redis.hlen(solo.keys["reports"]) == 1


def test_two_workers_of_one_process_are_listed_separately_and_200_dead_workers_are_kept(
    solo, running
):
    solo.redis.zadd(solo.keys["workers"], {f"dead{n}": solo.now() - n for n in range(1, 251)})
    running(solo.queue, print), running(solo.queue, print)
    wait_until(lambda: solo.queue.inspect().workers == 2, "both workers")
    assert len(solo.queue.workers()) == 202


def test_a_command_reports_progress_through_a_file_that_is_removed_afterwards(rig, gate, tmp_path):
    rig.fill("a")
    script = f'echo 1 of 3 >>"$QCTL_PROGRESS"; echo "$QCTL_PROGRESS"; {gate.script}'
    worker = rig.work(script, env={"TMPDIR": str(tmp_path)})
    wait_for_progress(rig, "1 of 3")
    with open(worker.out.strip(), "ab") as file:
        file.write(b"2 of 3\r\x1b[2J3 of 3\xff\n\n")
    wait_for_progress(rig, "\x1b[2J3 of 3\ufffd")
    record = rig.run("inspect", "--state", "claimed").record
    assert record["progress_seconds"] >= 0 and record["progress_at"] >= record["claimed_at"][:19]
    assert "\\x1b[2J3 of 3" in rig.qctl("inspect", "jobs", "--state", "claimed").out
    gate.open()
    worker.wait_for("acked")
    wait_until(lambda: not list(tmp_path.glob("qctl-progress-*/*")), "the file's removal")
    worker.signal(signal.SIGKILL)
    wait_until(lambda: not list(tmp_path.glob("qctl-progress-*")), "the folder's removal")


def test_later_reports_do_not_change_the_time_of_a_handlers_progress(solo, running):
    def handler(job):
        job.progress("é" * 1000)
        may_end.wait()

    may_end = threading.Event()
    solo.fill("a")
    running(solo.queue, handler, lease=2)
    wait_for_progress(solo, "é" * 128)
    (first,), seen = solo.queue.messages(), wait_for_report(solo).seen_at
    wait_until(lambda: wait_for_report(solo).seen_at > seen, "another report")
    assert next(solo.queue.messages()).progress_at == first.progress_at
    may_end.set()


def test_a_cancel_stops_a_command_and_all_that_it_started(rig, gate):
    rig.fill("a")
    worker = rig.work(f"trap 'exit 0' TERM; {gate.script}", "--heartbeat", "100ms")
    pids = gate.wait_for(1)
    rig.queue.cancel("a")
    wait_for_end(pids)
    assert worker.wait_for("cancelled")["id"] == "a"
    assert (rig.counts(), rig.queue.status("a").state) == ({}, "cancelled")


def in_a_thread(job):
    wait_until(lambda: job.cancelled, "the cancel")


async def as_a_task(job):
    await asyncio.Event().wait()


@pytest.mark.parametrize("handler", [in_a_thread, as_a_task])
def test_a_cancel_stops_a_handler(solo, running, handler):
    solo.fill("a")
    worker = running(solo.queue, handler, heartbeat=0.05)
    worker.wait_for("started")
    solo.queue.cancel("a")
    worker.wait_for("cancelled")
    assert (worker.events("abandoned"), solo.queue.status("a").state) == ([], "cancelled")


def test_a_worker_that_cannot_report_logs_the_error_and_keeps_working(solo):
    solo.redis.set(solo.keys["reports"], "wrong")
    worker = solo.work("true")
    assert "wrong type" in worker.wait_for("unlisted")["error"]
    solo.fill("a")
    worker.wait_for("acked")
