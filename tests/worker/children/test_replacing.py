"""Children that cannot start, die while idle, or are replaced between jobs."""

import os
import signal
import sys

import pytest

from qctl import Wedged, Worker
from qctl.input import sizes
from qctl.testing.sandbox import wait_until
from qctl.worker.children import pool
from qctl.worker.children.process import ChildProcess
from tests.support.processes import wait_for_end

ANSWER = """read line || exit; echo '{"id":"a","status":"ok"}' >&3"""
REPORT_PID = {"persistent": "answer('ok', result=os.getpid())", "function": "result = os.getpid()"}
REPORT_PID["coroutine"] = REPORT_PID["threads"] = REPORT_PID["function"]


def pid_of_next_job(rig, kind):
    return int(
        rig.queue.wait(rig.queue.publish(REPORT_PID[kind], track=True).id, timeout=60).result
    )


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_child_that_cannot_start_spends_no_attempt_and_backs_off(
    rig, running, tmp_path, exit_code
):
    rig.queue.config(max_attempts=1)
    rig.fill("a")
    script = f"[ -e {tmp_path}/mended ] || {{ sleep 0.1; exit {exit_code}; }}; {ANSWER}"
    worker = running(rig.queue, ["sh", "-c", script], persistent=True, max_jobs=1)
    assert worker.wait_for("released")["reason"] == f"the child cannot start: exit {exit_code}"
    assert worker.wait_for("unstarted", 3)["delay"] > worker.wait_for("unstarted", 1)["delay"]
    (tmp_path / "mended").touch()
    assert worker.ended.result().acked == 1


def test_a_command_that_has_been_removed_is_tried_again(solo, tmp_path):
    child = tmp_path / "child"
    child.write_text(f"#!/bin/sh\n{ANSWER}")
    child.chmod(0o755)
    solo.fill("a")
    causes = []

    def restore_after_a_failed_start(event):
        if event["event"] == "unstarted" and not causes:
            causes.append(event["reason"])
            (tmp_path / "away").rename(child)

    on_event = restore_after_a_failed_start
    worker = Worker(solo.queue, [child], persistent=True, max_jobs=1, on_event=on_event)
    child.rename(tmp_path / "away")
    assert (worker.run().acked, causes) == (
        1,
        ["the child cannot start: No such file or directory"],
    )


def test_a_finite_run_gives_up_on_children_that_never_start(solo, monkeypatch):
    monkeypatch.setattr(pool, "MAX_FAILED_STARTS", 3)
    solo.fill("ab")
    worker = Worker(solo.queue, ["false"], persistent=True, concurrency=2, until_empty=True)
    with pytest.raises(Wedged, match="failed to start 3 times in a row: exit 1"):
        worker.run()
    assert [message.attempt for message in solo.queue.messages("pending")] == [1, 1]


def test_a_slow_start_does_not_count_toward_the_timeout(solo):
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    command = ["sh", "-c", f"sleep 2; {ANSWER}"]
    assert Worker(solo.queue, command, persistent=True, job_timeout=1, until_empty=True).run().acked


def test_a_child_that_never_reads_is_replaced_and_the_next_gets_longer(solo, running, monkeypatch):
    monkeypatch.setattr(pool, "START_SECONDS", 0.2)
    solo.fill("a")
    worker = running(solo.queue, ["sleep", "600"], persistent=True, job_timeout=0.1)
    first, second = (worker.wait_for("released", count) for count in (1, 2))
    assert first["reason"].endswith("did not read its message within 0.2s")
    assert second["reason"].endswith("within 0.4s") and second["attempt"] == 1


def test_a_child_that_exits_after_each_answer_costs_no_attempt(solo):
    solo.queue.config(max_attempts=1)
    solo.fill(range(10))
    script = """read -r line; printf '%s\\n' "$line" | jq -c '{id, status: "ok"}' >&3; sleep 0.05"""
    totals = Worker(solo.queue, ["sh", "-c", script], persistent=True, until_empty=True).run()
    assert (totals.acked, totals.released, totals.ok) == (10, 0, True)


@pytest.mark.parametrize("kind", REPORT_PID)
def test_a_child_that_dies_while_idle_is_replaced_and_no_message_pays(solo, start, kind):
    solo.queue.config(max_attempts=1)
    worker = start(solo, kind)
    pid = pid_of_next_job(solo, kind)
    os.kill(pid, signal.SIGKILL)
    wait_for_end([pid])
    assert pid_of_next_job(solo, kind) != pid
    assert [(event["pid"], event["reason"][:14]) for event in worker.events("exited")] == [
        (pid, "signal SIGKILL")
    ]


@pytest.mark.parametrize("kind", REPORT_PID)
def test_recycling_gives_no_child_more_jobs_than_the_limit(solo, run_each, kind):
    ids = [f"m{n}" for n in range(10)]
    flags = "-c", 1 if kind in ("persistent", "function") else 4, "--recycle-after", 3
    worker, reasons = run_each(solo, kind, *flags, **dict.fromkeys(ids, REPORT_PID[kind]))
    pids = [solo.queue.wait(id).result for id in ids]
    assert (reasons, sorted(map(pids.count, set(pids)))) == ({}, [1, 3, 3, 3])
    assert [event["reason"] for event in worker.events("recycled")] == ["it has had 3 jobs"] * 3


def test_an_answer_just_before_the_exit_counts(solo, monkeypatch):
    def wait_for_the_exit_first(process):
        if process.bytes_sent:
            wait_until(process.has_exited, "the child to exit")
        return has_ended(process)

    has_ended = ChildProcess.has_ended
    monkeypatch.setattr(ChildProcess, "has_ended", wait_for_the_exit_first)
    solo.queue.config(max_attempts=1)
    solo.fill("a")
    command = ["sh", "-c", f"sleep 0.5; {ANSWER}; exit 1"]
    assert Worker(solo.queue, command, persistent=True, max_jobs=1).run().acked == 1


def test_one_long_job_does_not_keep_a_recycled_childs_other_slots_idle(solo, start, gate):
    solo.queue.publish("await asyncio.to_thread(wait_at_gate)", id="long")
    worker = start(solo, "coroutine", "-c", 2, "--recycle-after", 2)
    (old,) = gate.wait_for(1)
    assert pid_of_next_job(solo, "coroutine") == old != pid_of_next_job(solo, "coroutine")
    gate.open()
    assert worker.wait_for("acked", 3)["id"] == "long"
    wait_for_end([old])


@pytest.mark.parametrize("kind", ["persistent", "function"])
def test_a_child_over_the_memory_limit_is_replaced_after_its_job(solo, run_each, kind):
    pid = REPORT_PID[kind]
    leak = f"os.leak = b'x' * 200 * 2**20; {pid}"
    worker, reasons = run_each(solo, kind, "--max-memory", "150M", a=pid, b=leak, c=pid, d=pid)
    a, b, c, d = (solo.queue.wait(id).result for id in "abcd")
    assert (reasons, a == b != c == d) == ({}, True)
    assert [event["reason"][:9] for event in worker.events("recycled")] == ["it uses 2"]


def test_the_memory_of_a_program_behind_a_wrapper_counts(solo, running):
    solo.fill("a")
    program = """import os; x = b'x' * 200 * 2**20; input(); os.write(3, b'%s\\n'); input()"""
    program %= '{"id":"a","status":"ok"}'
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", program]
    assert running(solo.queue, command, persistent=True, max_memory="150M").wait_for("recycled")


@pytest.mark.parametrize(
    ("text", "count"),
    [("512M", 2**29), ("512mb", 2**29), (" 1.5 GiB", 3 * 2**29), ("2048k", 2**21), ("99B", 99)],
)
def test_a_size_is_read_as_people_write_it(text, count):
    assert sizes.parse(text) == count


def test_a_recycled_child_can_finish_its_exit_handlers_and_is_killed_if_it_stays(solo, run_each):
    worker, reasons = run_each(
        solo,
        "function",
        *("--recycle-after", 1),
        tidy="import atexit; atexit.register(print, 'flushed')",
        stays="import atexit; signal.signal(15, signal.SIG_IGN); atexit.register(time.sleep, 600)",
        last="pass",
    )
    assert (reasons, worker.out, len(worker.events("acked"))) == ({}, "flushed\n", 3)


def test_reload_picks_up_an_edit_between_jobs_and_survives_a_broken_edit(solo, gate, tmp_path):
    def save(version):
        (tmp_path / "app.tmp").write_text(
            f"import os, time\ndef run(job):\n  print(os.getpid(), file=open('pids', 'a'))\n"
            f"  while not os.path.exists('open'): time.sleep(0.01)\n  return {version}"
        )
        (tmp_path / "app.tmp").rename(tmp_path / "app.py")

    save(1)
    solo.queue.config(max_attempts=1, track=True)
    solo.fill("ab")
    worker = solo.start("--json", "work", "jobs", "--reload", "--call", "app:run", cwd=tmp_path)
    gate.wait_for(1)
    save("(")
    assert worker.wait_for("recycled")["reason"] == "app.py has changed"
    gate.open()
    assert "SyntaxError" in worker.wait_for("unstarted")["reason"]
    save(2)
    assert [solo.queue.wait(id, timeout=60).result for id in "ab"] == [b"1", b"2"]


def test_reload_watches_a_persistent_script_but_not_output_or_packages(solo, tmp_path):
    for folder in ("code", "cwd/node_modules"):
        (tmp_path / folder).mkdir(parents=True)
    script = tmp_path / "code" / "child.sh"
    script.write_text("read line")
    flags = "--reload", "--persistent", "--", "sh", script
    worker = solo.start("--json", "work", "jobs", *flags, cwd=tmp_path / "cwd")
    worker.wait_for("ready")
    for name in ("a.log", "node_modules/a.js"):
        (tmp_path / "cwd" / name).write_text("x")
    script.write_text(ANSWER)
    assert worker.wait_for("recycled")["reason"] == "../code/child.sh has changed"
    solo.fill("a")
    assert worker.wait_for("acked")
