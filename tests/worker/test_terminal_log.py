"""The short log that `work` prints on a terminal, and the progress behind it."""

import re
import signal

from qctl import Worker
from qctl.testing.sandbox import wait_until
from tests.support.processes import records_in


def lines_of(terminal, code=0):
    """Return the lines without the time of day, and with every duration as Ns."""
    text = re.sub(r"(?m)^\d\d:\d\d:\d\d ", "", terminal.wait(code))
    return re.sub(r"\d+\.\d\ds", "Ns", text).splitlines()


def test_until_empty_shows_each_outcome_with_the_progress(rig):
    rig.queue.config(max_attempts=2, backoff=(0.001, 0.001))
    rig.fill(["a", "[red]\u202e"])
    terminal = rig.terminal("work", "jobs", "--until-empty", "--", "sh", "-c", "[ $QCTL_ID = a ]")
    assert lines_of(terminal, 9)[:6] == [
        "ready jobs (concurrency 1, lease 30s)",
        "[0/2] 2 messages to run",
        "[1/2] acked a (Ns)",
        "[1/2] retrying [red]\\u202e (Ns): exit 1",
        "[2/2] failed [red]\\u202e (attempt 2, Ns): exit 1",
        "[2/2] stopped: 1 acked, 1 retried, 1 failed, 0 quarantined",
    ]


def test_a_service_counts_a_flood_of_acks_even_after_the_flood_has_ended(solo):
    def acks_shown():
        counts = re.findall(r"acked (?:jobs \d+ \(|([\d,]+) more)", terminal.read())
        return len(counts), sum(int(count.replace(",", "") or 1) for count in counts)

    solo.fill(range(2000))
    terminal = solo.terminal(
        "work", "jobs", "--also", "b", "-c", 50, "--processes", 1, "--call", "builtins:id"
    )
    wait_until(lambda: acks_shown()[1] == 2000, "every ack to be counted")
    terminal.process.send_signal(signal.SIGTERM)
    assert acks_shown()[0] < 1000
    assert (
        lines_of(terminal)[-1]
        == "stopped: 2,000 acked, 0 retried, 0 failed, 0 quarantined, signal 15"
    )


def test_json_on_a_terminal_and_text_in_a_pipe_keep_their_format(solo):
    solo.fill("a")
    text = solo.terminal("--json", "work", "jobs", "--until-empty", "--", "true").wait()
    assert [e["event"] for e in records_in(text)] == ["ready", "started", "acked", "stopped"]
    solo.fill("b")
    log = solo.qctl("work", "jobs", "--until-empty", "--", "true").err.splitlines()
    assert re.fullmatch(r"\S+Z started queue=jobs id=b attempt=1", log[1]) and len(log) == 4


def test_the_first_progress_counts_every_queue(rig):
    rig.fill("ab")
    rig.sibling("later").fill("cde")
    calls = []
    options = {"also": "later", "in_order": True, "until_empty": True}
    Worker(rig.queue, id, on_progress=lambda *counts: calls.append(counts), **options).run()
    assert calls[0][1] == 5
