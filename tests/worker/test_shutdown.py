import contextlib
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until
from tests.support.processes import QCTL, Background, state_of, wait_for_end

# A child for --persistent that acks one message whose id is a number.
ANSWER = r"""sed -E 's/.*("id":"[0-9]+").*/{\1,"status":"ok"}/; q' >&3"""


def attempts(rig):
    return [(message.id, message.attempt) for message in rig.queue.messages("pending")]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT]
)
def test_a_stop_signal_lets_jobs_finish_under_renewed_leases_and_claims_no_more(
    rig, gate, signal_number
):
    rig.fill("abc")
    worker = rig.work(gate.script, "--concurrency", 2, "--heartbeat", "50ms")
    gate.wait_for(2)
    worker.signal(signal_number)
    worker.wait_for("stopping")
    leases = rig.snapshot()["leases"]
    wait_until(lambda: rig.snapshot()["leases"] != leases, "a renewal")
    gate.open()
    worker.wait()
    assert (len(worker.events("acked")), rig.ids(None)) == (2, ["c"])


@pytest.mark.parametrize("prefix", ["", "trap '' TERM; ", "trap 'exit 0' TERM; "])
def test_after_the_grace_jobs_are_stopped_and_released_to_the_front(solo, gate, prefix):
    solo.fill("ab")
    worker = solo.work(prefix + gate.script, "--grace", "100ms")
    pids = gate.wait_for(1)
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert attempts(solo) == [("a", 1), ("b", 1)]
    wait_for_end(pids)


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_skips_the_grace(solo, gate, second):
    solo.fill("a")
    worker = solo.work(gate.script, "--grace", "1h")
    gate.wait_for(1)
    worker.signal(signal.SIGTERM)
    worker.wait_for("stopping")
    worker.signal(second)
    worker.wait()
    assert attempts(solo) == [("a", 1)]


def wait_then_expect_ack(rig, worker, gate):
    """Give the worker time to stop the job by mistake. Then let the job end, and return its ack."""
    began = rig.now()
    wait_until(lambda: rig.now() > began + 300, "300 ms to pass")
    gate.open()
    return worker.wait_for("acked")


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_signals_that_come_together_count_as_one(solo, gate, second):
    def is_pending(number):
        status = Path(f"/proc/{worker.pid}/status").read_text()
        return int(re.search(r"ShdPnd:\s*(\w+)", status)[1], 16) >> (number - 1) & 1

    solo.fill("a")
    worker = solo.work(gate.script)
    gate.wait_for(1)
    worker.signal(signal.SIGTERM)
    wait_until(lambda: not is_pending(signal.SIGTERM), "the first signal to be delivered")
    solo.queue.inspect()
    worker.signal(second)
    worker.wait_for("stopping")
    assert wait_then_expect_ack(solo, worker, gate)
    worker.wait()


def test_a_second_sighup_does_not_skip_the_grace(solo, gate):
    solo.fill("a")
    worker = solo.work(gate.script)
    gate.wait_for(1)
    worker.signal(signal.SIGHUP)
    worker.wait_for("stopping")
    worker.signal(signal.SIGHUP)
    assert wait_then_expect_ack(solo, worker, gate)


def test_ignored_signals_sigusr1_and_sigusr2_do_not_stop_the_worker(solo, gate):
    solo.fill("ab")
    command = ["env", "--ignore-signal=HUP,QUIT", QCTL, "--json", "work", "jobs", "--"]
    with contextlib.closing(Background([*command, "sh", "-c", gate.script], solo.env)) as worker:
        gate.wait_for(1)
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
            worker.signal(number)
        assert wait_then_expect_ack(solo, worker, gate)
        worker.wait_for("acked", 2)
        assert worker.events("stopping") == []


def test_a_worker_restores_signal_handlers_and_keeps_the_programs_sighup_handler(solo):
    def handlers():
        return {number: signal.getsignal(number) for number in signal.valid_signals()}

    solo.fill("a")
    solo.cleanup.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, print))
    before, during = handlers(), {}
    Worker(solo.queue, lambda job: during.update(handlers()), max_jobs=1).run()
    assert (handlers(), during[signal.SIGHUP]) == (before, print)
    assert during[signal.SIGTERM] != before[signal.SIGTERM]


@pytest.mark.parametrize("is_claim_lost", [False, True])
def test_ctrl_z_suspends_the_jobs_too(solo, gate, is_claim_lost):
    solo.fill("a")
    worker = solo.work(f"timeout 600 sh -c {shlex.quote(gate.script)}; true", process_group=0)
    pids = gate.wait_for(1)
    worker.signal(signal.SIGTSTP)
    # "T" is stopped. A shell that is in a vfork shows "D", because it waits for its stopped child.
    wait_until(lambda: {*map(state_of, [worker.pid, *pids])} <= {"T", "D"}, "all to stop", 20)
    wait_until(lambda: state_of(worker.pid) == "T", "the worker to stop")
    if is_claim_lost:
        solo.queue.quarantine(id="a")
    gate.open()
    worker.signal(signal.SIGCONT)
    worker.wait_for("lost" if is_claim_lost else "acked")
    assert len(worker.events("suspended")) == len(gate.arrivals()) == 1


@pytest.mark.parametrize(
    "flags", [["--", "true"], ["--persistent", "--recycle-after", 1, "--", "sh", "-c", ANSWER]]
)
def test_ctrl_z_during_the_start_of_a_process_suspends_the_worker(solo, flags):
    """A terminal signals the whole process group, which has each new process for a moment."""
    solo.fill(range(20_000))
    worker = solo.start("--json", "work", "jobs", "-c", 4, *flags, process_group=0)
    for count in range(1, 21):
        worker.wait_for("acked", len(worker.events("acked")) + 1)
        os.killpg(worker.pid, signal.SIGTSTP)
        wait_until(lambda: state_of(worker.pid) == "T", "the worker to stop", 20)
        os.killpg(worker.pid, signal.SIGCONT)
        assert worker.wait_for("suspended", count)


@pytest.mark.parametrize("job_first", [False, True])
def test_a_job_that_gets_sigterm_together_with_its_worker_is_released(solo, gate, job_first):
    solo.fill("a")
    worker = solo.work(gate.script)
    targets = [worker.pid, -os.getpgid(gate.wait_for(1)[0])]
    for target in targets[:: -1 if job_first else 1]:
        os.kill(target, signal.SIGTERM)
    worker.wait()
    assert attempts(solo) == [("a", 1)]


def test_a_job_that_gets_sigterm_alone_is_retried(solo):
    solo.fill("a")
    assert solo.work("kill $$").wait_for("retrying")["reason"] == "signal SIGTERM"


def test_a_claim_that_arrives_during_shutdown_is_released(rig):
    rig.fill("a")
    proxy = rig.proxy()
    trap = proxy.hold_reply("dispatch")
    worker = rig.work("true", "--url", proxy.url)
    assert trap.caught.wait(60)
    worker.signal(signal.SIGTERM)
    worker.wait_for("stopping")
    trap.released.set()
    worker.wait()
    assert (worker.events("started"), attempts(rig)) == ([], [("a", 1)])


def test_a_job_that_could_not_be_acked_before_the_exit_is_logged_as_unsettled(own, server, gate):
    own.fill("a")
    worker = own.work(gate.script, "--grace", "100ms")
    gate.wait_for(1)
    server.kill()
    gate.open()
    worker.wait_for("outage")
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert worker.wait_for("unsettled")["id"] == "a"
    server.start()
    assert own.counts() == {"claimed": 1}


def test_a_closed_pipe_ends_the_worker_and_costs_no_attempt(solo):
    solo.fill("abc")
    read_end, write_end = os.pipe()
    os.close(read_end)
    worker = solo.work("cat", "--concurrency", 2, stdout=write_end)
    os.close(write_end)
    worker.wait(141)
    assert sorted(attempts(solo)) == [(id, 1) for id in "abc"]


def test_a_long_suspension_does_not_get_a_jobs_background_process_killed(solo, gate):
    solo.fill("a")
    worker = solo.work(gate.script.removesuffix("wait"), process_group=0)
    command, _ = gate.wait_for(1)
    wait_until(lambda: not state_of(command), "the command to be reaped")
    worker.signal(signal.SIGTSTP)
    began = solo.now()
    wait_until(lambda: solo.now() > began + 5200, "a suspension of over 5 seconds")
    worker.signal(signal.SIGCONT)
    worker.wait_for("suspended")
    assert wait_then_expect_ack(solo, worker, gate) and worker.events("killed") == []
