"""What `work` promises also holds with children: signals, outages, keys, limits and progress."""

import os
import signal
import subprocess

import pytest

from qctl.testing.sandbox import wait_until
from tests.support.processes import is_running, state_of, wait_for_end

pytestmark = pytest.mark.parametrize("kind", ["persistent", "function", "threads", "coroutine"])


def at_gate(kind):
    return "await asyncio.to_thread(wait_at_gate)" if kind == "coroutine" else "wait_at_gate()"


def pending(rig):
    return [(message.id, message.attempt) for message in rig.queue.messages("pending")]


def test_a_stop_signal_lets_the_jobs_finish_and_ends_the_children(rig, start, gate, kind):
    rig.queue.publish_many((id, at_gate(kind)) for id in "abc")
    worker = start(rig, kind, "-c", 2)
    pids = gate.wait_for(2)
    worker.signal(signal.SIGTERM)
    worker.wait_for("stopping")
    gate.open()
    worker.wait()
    assert (len(worker.events("acked")), pending(rig)) == (2, [("c", 1)])
    assert not any(map(is_running, pids))


def test_after_the_grace_the_jobs_are_released(solo, start, gate, kind):
    solo.queue.publish_many((id, at_gate(kind)) for id in "ab")
    worker = start(solo, kind, "-c", 2, "--grace", "100ms")
    pids = gate.wait_for(2)
    worker.signal(signal.SIGINT)
    worker.wait()
    assert sorted(pending(solo)) == [("a", 1), ("b", 1)] and not any(map(is_running, pids))


def test_a_signal_to_the_worker_and_its_children_spends_no_attempt(solo, start, gate, kind):
    solo.queue.publish_many((id, at_gate(kind)) for id in "ab")
    worker = start(solo, kind, "-c", 2)
    for pid in [*set(gate.wait_for(2)), worker.pid]:
        os.kill(pid, signal.SIGTERM)
    worker.wait()
    assert sorted(pending(solo)) == [("a", 1), ("b", 1)]


def test_no_process_is_left_after_the_worker_gets_sigkill(solo, start, gate, kind):
    solo.queue.publish(f"os.system('timeout 600 sleep 600 & echo $! >>pids')\n{at_gate(kind)}")
    worker = start(solo, kind, "-c", 2)
    pids = gate.wait_for(2)
    worker.signal(signal.SIGKILL)
    wait_for_end(pids)
    assert solo.counts() == {"claimed": 1}


def test_ctrl_z_suspends_the_children_too(solo, start, gate, kind):
    solo.queue.publish(at_gate(kind))
    worker = start(solo, kind, "-c", 2, process_group=0)
    (pid,) = gate.wait_for(1)
    worker.signal(signal.SIGTSTP)
    wait_until(lambda: state_of(worker.pid) == state_of(pid) == "T", "both to stop")
    gate.open()
    worker.signal(signal.SIGCONT)
    assert worker.wait_for("acked")["attempt"] == 1


def test_an_outage_stops_a_job_with_an_ordering_key(own, server, start, gate, kind):
    own.queue.publish(at_gate(kind), id="a", key="k")
    worker = start(own, kind, "-c", 2, "--lease", "3s")
    pids = gate.wait_for(1)
    server.kill()
    wait_for_end(pids)
    server.start()
    gate.open()
    assert worker.wait_for("acked")["id"] == "a" and len(gate.arrivals()) == 2


def test_ordering_keys_limits_and_other_queues_apply(rig, start, kind):
    other = rig.sibling("other")
    rig.queue.config(max_running=2)
    for number in range(12):
        key = "xyz"[number % 3]
        rig.queue.publish(f"os.write(1, b'{key}{number} ')", key=key)
    other.queue.publish("os.write(1, b'other ')")
    worker = start(rig, kind, "-c", 4, "--until-empty", "--also", "other")
    worker.wait()
    words = worker.out.split()
    for first, key in enumerate("xyz"):
        assert [w for w in words if w[0] == key] == [f"{key}{n}" for n in range(first, 12, 3)]
    running = peak = 0
    for event in (event for event in worker.events() if event["queue"] == "jobs"):
        running += {"started": 1, "acked": -1}.get(event["event"], 0)
        peak = max(peak, running)
    assert "other" in words and peak <= 2


def test_progress_reaches_inspect(solo, start, gate, kind):
    report = "job.progress('3 of 9')"
    if kind == "persistent":
        report = """answers.write(b'{"progress": "3 of 9"}\\n')"""
    solo.queue.publish(f"{report}\n{at_gate(kind)}")
    worker = start(solo, kind, "-c", 2, "--until-empty")
    wait_until(lambda: [m.progress for m in solo.queue.messages()] == ["3 of 9"], "the progress")
    gate.open()
    worker.wait()


def test_a_child_has_the_connection_settings_but_no_variable_of_an_outer_job(solo, start, kind):
    solo.queue.publish("print(os.environ['QCTL_NAMESPACE'], os.environ.get('QCTL_ID'), flush=True)")
    worker = start(solo, kind, "--until-empty", env={"QCTL_ID": "outer"})
    worker.wait()
    assert worker.out == f"{solo.namespace} None\n"


def test_a_closed_stdout_spends_no_attempt(solo, start, gate, kind):
    solo.queue.publish(f"{at_gate(kind)}\nprint('x', flush=True)", id="a")
    worker = start(solo, kind, "-c", 2, stdout=subprocess.PIPE)
    worker.process.stdout.close()
    gate.open()
    worker.wait(141)
    assert pending(solo) == [("a", 1)]


def test_a_stalled_reader_of_stderr_does_not_stop_the_jobs(solo, start, kind):
    solo.queue.publish_many([(None, "os.write(2, b'x' * 2**20)")] * 20)
    start(solo, kind, "-c", 2, "--until-empty", stderr=subprocess.PIPE).wait()
    assert solo.queue.inspect().counters["acked"] == 20
