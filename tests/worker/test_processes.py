"""A job's processes start with default signal handling, and end when the job ends."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until
from qctl.worker import sessions
from tests.support.processes import QCTL, is_running, run, wait_for_end

WRAPPERS = {
    "nothing": "{}",
    "timeout": "timeout 600 sh -c {}; true",
    "job control": """bash -c 'set -m; sh -c "$0" & wait' {}""",
}


def wrapped(wrapper, script):
    return script if wrapper == "{}" else wrapper.format(shlex.quote(script))


def test_a_failure_is_noticed_even_if_qctl_started_with_sigchld_ignored(solo):
    solo.fill("a")
    command = ["env", "--ignore-signal=CHLD", QCTL]
    run([*command, "work", "jobs", "--max-jobs", 1, "--", "false"], solo.env)
    assert solo.counts() == {"delayed": 1}
    run([*command, "sandbox", "--", "false"], code=1)


def test_an_exit_status_that_cannot_be_known_is_a_failure(solo, running):
    solo.fill("a")
    # Only the main thread can change a signal's handler, so the worker's thread cannot undo this.
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        worker = running(solo.queue, ["true"], max_jobs=1)
        worker.ended.result()
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert worker.wait_for("retrying")["reason"] == "exit status unknown"


WORKER_IN_A_THREAD = """
import sys, threading, qctl
worker = qctl.Worker(qctl.connect().queue("jobs"), sys.argv[1:], max_jobs=1)
thread = threading.Thread(target=worker.run)
thread.start()
thread.join()
"""


@pytest.mark.parametrize(
    "worker",
    [[QCTL, "work", "jobs", "--max-jobs", 1, "--"], [sys.executable, "-c", WORKER_IN_A_THREAD]],
    ids=["command", "thread"],
)
def test_a_job_starts_with_default_signals_and_an_empty_mask(solo, worker):
    solo.fill("a")
    with_altered_signals = [
        "env",
        "--ignore-signal=HUP,INT,QUIT,PIPE,USR1,TSTP,ALRM",
        "--block-signal=TERM,USR2",
    ]
    shown = run(
        [*with_altered_signals, *worker, "grep", "^Sig[BI]", "/proc/self/status"], solo.env
    ).out
    assert [int(mask, 16) & 0x7FFFFFFF for mask in shown.split()[1::2]] == [0, 0]


@pytest.mark.parametrize("prefix", ["", "trap '' TERM; "])
@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_a_timeout_ends_every_process_before_the_retry(solo, gate, wrapper, prefix):
    solo.fill("a")
    script = wrapped(wrapper, prefix + gate.script)
    worker = solo.work(script, "--job-timeout", "500ms")
    pids = gate.wait_for(1)
    assert worker.wait_for("retrying")["reason"] == "timeout"
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_a_lost_claim_ends_every_process(solo, gate, wrapper):
    solo.fill("a")
    worker = solo.work(wrapped(wrapper, gate.script), "--heartbeat", "50ms")
    pids = gate.wait_for(1)
    solo.queue.quarantine(id="a")
    assert worker.wait_for("lost")["id"] == "a"
    assert (any(map(is_running, pids)), solo.counts()) == (False, {"quarantined": 1})


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_jobs_die_with_a_killed_worker(solo, gate, wrapper):
    solo.fill("ab")
    worker = solo.work(wrapped(wrapper, gate.script), "-c", 2, start_new_session=True)
    pids = gate.wait_for(2)
    os.killpg(worker.pid, signal.SIGKILL)
    wait_for_end(pids)
    assert solo.counts() == {"claimed": 2}


DIES_WHILE_STARTING = """
import os, subprocess
from qctl.worker.orphan_killer import OrphanKiller

orphan_killer, start = OrphanKiller(), subprocess.Popen

def start_and_die(*arguments, **options):
    print(start(*arguments, **options).pid, flush=True)
    os.kill(os.getpid(), 9)

subprocess.Popen = start_and_die
orphan_killer.start(["sleep", "100"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
"""


def test_a_job_dies_with_a_worker_that_had_not_yet_learnt_its_pid():
    wait_for_end([int(run([sys.executable, "-c", DIES_WHILE_STARTING], code=-9).out)])


FORKS_AND_DIES = """
import os, subprocess, sys
from qctl.worker.orphan_killer import OrphanKiller

orphan_killer = OrphanKiller()
job = orphan_killer.start(["sleep", "100"])
if not os.fork():
    print(job.pid, flush=True)
    sys.stdin.read()
os.kill(os.getpid(), 9)
"""


def test_a_forked_child_does_not_keep_the_jobs_of_its_dead_parent_alive():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKS_AND_DIES], **pipes) as program:
        wait_for_end([int(program.stdout.readline())])


def test_a_watcher_that_was_killed_is_replaced(solo, gate):
    def watchers():
        listing = run(["ps", "-o", "pid=,args=", "--ppid", worker.pid]).out.splitlines()
        return {int(line.split()[0]) for line in listing if line.endswith("-I -S -")}

    solo.fill("a")
    worker = solo.work(gate.script)
    pids = gate.wait_for(1)
    wait_until(watchers, "the watcher")
    os.kill(first := watchers().pop(), signal.SIGKILL)
    wait_until(lambda: watchers() - {first}, "another watcher")
    worker.signal(signal.SIGKILL)
    wait_for_end(pids)


@pytest.mark.parametrize(
    "script",
    [
        "cat > >({}; cat > out)",
        "cat > in; timeout 60 sh -c '{}; mv in out' >/dev/null 2>&1 &",
    ],
)
def test_the_ack_waits_for_a_jobs_background_processes_and_the_log_names_them(
    solo, tmp_path, script
):
    solo.queue.publish("payload")
    script = script.format("until [ -e go ]; do sleep 0.02; done")
    worker = solo.start("--json", "work", "jobs", "--", "bash", "-c", script, cwd=tmp_path)
    assert re.search(
        "still running: .*(bash|sh|sleep|timeout)", worker.wait_for("waiting")["reason"]
    )
    assert solo.counts() == {"claimed": 1}
    (tmp_path / "go").touch()
    worker.wait_for("acked")
    assert ((tmp_path / "out").read_text(), worker.events("killed")) == ("payload", [])


@pytest.mark.parametrize(("code", "reason"), [(0, "timeout"), (1, "exit 1")])
def test_a_job_whose_background_process_is_killed_is_never_acked(solo, code, reason):
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    script = f"sleep 100 >/dev/null 2>&1 & echo $!; exit {code}"
    worker = solo.work(script, "--job-timeout", "1s", "--until-empty")
    worker.wait(9)
    assert (worker.wait_for("failed")["reason"], is_running(int(worker.out))) == (reason, False)
    assert worker.events("killed")[0]["reason"].endswith(": sleep")


def test_a_job_whose_daemon_has_not_read_the_payload_by_the_timeout_is_not_acked(solo):
    solo.queue.publish("x" * 1_000_000)
    script = "exec 3<&0; setsid sleep 100 <&3 >/dev/null 2>&1 & echo $!"
    worker = solo.work(script, "--job-timeout", "1s", "--max-jobs", 1)
    worker.wait()
    os.kill(int(worker.out), signal.SIGKILL)
    assert worker.wait_for("retrying")["reason"] == "timeout"


def test_a_job_is_released_if_a_shutdown_kills_its_background_process(solo):
    solo.fill("a")
    worker = solo.work("sleep 100 & echo $$", "--grace", "0s")
    wait_until(lambda: worker.out and not is_running(int(worker.out)), "the command to end")
    worker.signal(signal.SIGTERM)
    worker.wait()
    assert solo.counts() == {"pending": 1}


def test_a_job_is_released_if_the_worker_and_the_jobs_background_process_get_sigterm(solo):
    solo.fill("a")
    worker = solo.work("sleep 100 & echo $!")
    worker.wait_for("waiting")
    worker.signal(signal.SIGTERM)
    os.kill(int(worker.out), signal.SIGTERM)
    worker.wait()
    assert solo.counts() == {"pending": 1}


def test_a_daemon_that_leaves_the_session_is_left_alone(solo):
    solo.fill("a")
    worker = solo.work("setsid sleep 100 & echo $!", "--max-jobs", 1)
    worker.wait()
    daemon = int(worker.out)
    assert (is_running(daemon), solo.counts()) == (True, {})
    os.kill(daemon, signal.SIGKILL)


def test_a_job_that_reads_from_the_terminal_fails_rather_than_hangs(solo):
    solo.fill("a")
    terminal = solo.terminal("work", "jobs", "--max-jobs", 1, "--", "sh", "-c", "read x </dev/tty")
    terminal.expect("retrying")
    terminal.wait()


@pytest.mark.parametrize("method", ["recent pids", "all pids", "no last pid", "ps"])
def test_each_search_method_finds_a_sessions_live_groups_and_ignores_zombies(monkeypatch, method):
    monkeypatch.setattr(sessions, "_HAS_PROC", method != "ps")
    if method == "no last pid":
        monkeypatch.setattr(sessions, "_last_pid_file", lambda: None)
    script = "timeout 100 sleep 100 >/dev/null & echo $!"
    with subprocess.Popen(
        ["sh", "-c", script], start_new_session=True, stdout=subprocess.PIPE
    ) as leader:
        group, after = int(leader.stdout.read()), 0 if method == "all pids" else leader.pid
        wait_until(
            lambda: [*sessions.live_groups({leader.pid}, after)] == [group],
            "only the group of timeout to be left",
            20,
        )
        sessions.kill({leader.pid})
        assert sessions.live_groups({leader.pid}, after) == {}


def test_a_job_inherits_the_connection_settings_but_not_a_password_from_a_file(box, tmp_path):
    url = box.server("--requirepass", "hunter2").url
    (tmp_path / "password").write_text("hunter2\n")
    login = ("--password-file", tmp_path / "password")
    flags = ("-u", url, "-n", "shop", "--timeout", "7s", *login)
    run([QCTL, "publish", "jobs", "x", *flags])
    script = f"env; qctl publish next y {shlex.join(map(str, login))}"
    work = [QCTL, "work", "jobs", "--max-jobs", 1, *flags, "--", "sh", "-c", script]
    shown = run(work, {"QCTL_NAMESPACE": "overridden", "QCTL_TIMEOUT": "9s"}).out
    assert {f"QCTL_URL={url}", "QCTL_NAMESPACE=shop", "QCTL_TIMEOUT=7s"} <= set(shown.split())
    assert "hunter2" not in shown
    assert run([QCTL, "inspect", "next", "--json", *flags]).record["pending"] == 1


@pytest.mark.parametrize(("flags", "attempt"), [(["--snooze", "1h"], 1), ([], 2)])
def test_exit_75_snoozes_only_with_the_flag(rig, flags, attempt):
    rig.fill("a")
    rig.work("exit 75", "--max-jobs", 1, *flags).wait()
    (message,) = rig.queue.messages("delayed")
    hours = (message.due_at - rig.queue.now()).total_seconds() / 3600
    assert (message.attempt, round(hours)) == (attempt, 2 - attempt)


def test_the_worker_class_runs_a_command_as_qctl_work_does(solo, tmp_path):
    solo.queue.publish("payload")
    Worker(solo.queue, ["cp", "/dev/stdin", tmp_path / "out"], until_empty=True).run()
    assert ((tmp_path / "out").read_text(), solo.counts()) == ("payload", {})
