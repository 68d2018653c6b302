"""Timeouts, cancels and crashes under `work --call`: each costs only the job at fault."""

import os
import signal

import pytest

from qctl.testing.sandbox import wait_until
from tests.support.processes import is_running, wait_for_end

FAULTS = {
    "runaway_regex()": "timeout",
    "os._exit(0)": "exit 0 without an answer",
    "os._exit(3)": "exit 3",
    "segfault()": "signal SIGSEGV: Fatal Python error: Segmentation fault",
    "os.kill(os.getpid(), 9)": "signal SIGKILL, perhaps from the out-of-memory killer",
}
IGNORE_EVERYTHING = "arrive()\nwhile True:\n    try: {}\n    except BaseException: pass"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_process_of_its_own_costs_one_attempt(solo, run_each, fault):
    worker, reasons = run_each(solo, "function", "--job-timeout", "2s", bad=fault, after="pass")
    assert list(reasons) == ["bad"] and reasons["bad"].startswith(FAULTS[fault])
    assert [event["id"] for event in worker.events("started")] == ["bad", "after"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", ["coroutine", "threads"])
def test_the_other_jobs_of_a_shared_process_spend_no_attempt(solo, run_each, kind, fault):
    """The other jobs start first, so their timeouts come before that of the job at fault."""
    if kind == "coroutine":
        wait = "await until(lambda: {})".format
    else:
        wait = "while not ({}): time.sleep(0.01)".format
    has_restarted = "open('pids').read().split()[0] != str(os.getpid())"
    other = f"arrive()\n{wait(has_restarted)}"
    bad = f"arrive()\n{wait('arrivals() >= 3')}\n{fault}"
    worker, reasons = run_each(
        solo, kind, "-c", 3, "--job-timeout", "3s", a=other, b=other, bad=bad
    )
    assert list(reasons) == ["bad"] and reasons["bad"].startswith(FAULTS[fault])
    assert {(e["id"], e["attempt"]) for e in worker.events("acked")} == {("a", 1), ("b", 1)}
    # If the job at fault is unknown, it shows only when it runs again, alone.
    is_known = kind == "coroutine" and "kill" not in fault
    released = {event["id"] for event in worker.events("released")}
    assert released == ({"a", "b"} if is_known else {"a", "b", "bad"})


@pytest.mark.parametrize("fault", ["runaway_regex()", "segfault()"])
@pytest.mark.parametrize("wait", ["await asyncio.sleep(0.01)", "pass"])
def test_a_fault_in_a_thread_is_not_blamed_on_the_async_job_that_is_running(
    solo, run_each, fault, wait
):
    other = (
        "await until(lambda: os.path.exists('thread')); arrive()\n"
        f"while open('pids').read().split()[0] == str(os.getpid()): {wait}"
    )
    bad = (
        "def in_thread():\n"
        "    open('thread', 'w')\n"
        "    while not os.path.exists('pids') or not arrivals(): time.sleep(0.01)\n"
        f"    {fault}\n"
        "await asyncio.to_thread(in_thread)"
    )
    _, reasons = run_each(solo, "coroutine", "-c", 2, "--job-timeout", "3s", other=other, bad=bad)
    assert list(reasons) == ["bad"] and reasons["bad"].startswith(FAULTS[fault])


def test_a_stopped_async_jobs_subprocess_ends_even_beside_other_jobs(solo, start, gate):
    spawn = "await asyncio.create_subprocess_exec('sh', '-c', 'echo $$ >>pids; exec sleep 600')"
    solo.queue.publish(f"await ({spawn}).wait()", id="a", key="k")
    solo.queue.publish("await until(lambda: os.path.exists('open'))", id="b")
    worker = start(solo, "coroutine", "-c", 2, "--heartbeat", "50ms")
    (pid,) = gate.wait_for(1)
    solo.queue.cancel("a")
    worker.wait_for("cancelled")
    assert not is_running(pid)
    gate.open()
    assert worker.wait_for("acked")["attempt"] == 1


def test_async_jobs_whose_process_is_killed_from_outside_run_again_one_at_a_time(solo, start, gate):
    solo.queue.config(max_attempts=1)
    solo.queue.publish_many((id, "await asyncio.to_thread(wait_at_gate)") for id in "abc")
    worker = start(solo, "coroutine", "-c", 3, "--until-empty")
    os.kill(gate.wait_for(3)[0], signal.SIGKILL)
    gate.wait_for(4)
    assert len(worker.events("released")) == 3
    gate.open()
    worker.wait()
    assert [event["id"] for event in worker.events("acked")] == ["a", "b", "c"]


def test_a_timeout_runs_finally_blocks_and_says_where_the_job_was(solo, run_each, tmp_path):
    code = "try: wait_at_gate()\nfinally: open('cleaned', 'w').write(str(job.cancelled))"
    _, reasons = run_each(solo, "function", "--job-timeout", "1s", a=code)
    assert (
        reasons["a"].startswith("timeout: The job was stopped here") and "wait_at" in reasons["a"]
    )
    assert (tmp_path / "cleaned").read_text() == "True"


def test_a_job_that_swallows_its_timeout_and_returns_is_not_acked(solo, run_each):
    code = "try: wait_at_gate()\nexcept BaseException: pass"
    _, reasons = run_each(solo, "function", "--job-timeout", "1s", a=code)
    assert reasons["a"].startswith("timeout")


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("function", IGNORE_EVERYTHING.format("time.sleep(600)")),
        ("threads", "wait_at_gate()"),
        ("coroutine", IGNORE_EVERYTHING.format("await asyncio.sleep(600)")),
        ("coroutine", "await asyncio.to_thread(wait_at_gate)"),
        (
            "coroutine",
            "await (await asyncio.create_subprocess_shell('echo $$ >pids; sleep 600')).wait()",
        ),
    ],
)
def test_a_cancel_ends_a_job_that_resists_before_it_is_settled(solo, start, gate, kind, code):
    solo.queue.publish(code, id="a")
    worker = start(solo, kind, "-c", 2, "--heartbeat", "50ms")
    (pid,) = gate.wait_for(1)
    solo.queue.cancel("a")
    worker.wait_for("cancelled")
    assert not is_running(pid)
    solo.queue.publish("pass")
    assert worker.wait_for("acked")


@pytest.mark.parametrize(
    ("kind", "stoppable", "other"),
    [
        ("threads", "arrive()\nwhile not job.cancelled: time.sleep(0.01)", "wait_at_gate()"),
        (
            "coroutine",
            "arrive(); await asyncio.sleep(600)",
            "await asyncio.to_thread(wait_at_gate)",
        ),
    ],
)
def test_a_job_that_stops_when_asked_leaves_its_process_running(
    solo, start, gate, kind, stoppable, other
):
    solo.queue.publish_many([("a", stoppable), ("b", other)])
    worker = start(solo, kind, "-c", 2, "--heartbeat", "50ms")
    gate.wait_for(2)
    solo.queue.cancel("a")
    worker.wait_for("cancelled")
    gate.open()
    assert worker.wait_for("acked")["id"] == "b"
    assert (len(gate.arrivals()), worker.events("released")) == (2, [])


def test_a_job_that_blocks_the_loop_is_named_and_loses_no_lease(solo, start, gate):
    solo.queue.publish("arrive(); runaway_regex()", id="a")
    worker = start(solo, "coroutine", "-c", 2, "--heartbeat", "50ms", "--grace", 0)
    pids = gate.wait_for(1)
    assert worker.wait_for("stalling")["id"] == "a"
    leases = solo.snapshot()["leases"]
    wait_until(lambda: solo.snapshot()["leases"] != leases, "a renewal")
    worker.signal(signal.SIGTERM)
    worker.wait()
    wait_for_end(pids)
    assert [(message.id, message.attempt) for message in solo.queue.messages("pending")] == [
        ("a", 1)
    ]


def test_a_crash_is_summarized_by_its_cause(solo, run_each):
    run_each(solo, "function", a="segfault()")
    ((pattern, _),) = solo.queue.reasons("failed")
    assert pattern == "signal SIGSEGV: ... Fatal Python error: Segmentation fault"
