"""The released qctl and this one share a queue. `make test-released` installs it and runs these."""

import contextlib
import os
import signal
from collections import Counter

import pytest

from qctl.testing.sandbox import wait_until
from tests.support.processes import QCTL, Background, run

RELEASED = os.environ["QCTL_TEST_RELEASED"]
DIRECTIONS = pytest.mark.parametrize(
    ("one", "other"), [(RELEASED, QCTL), (QCTL, RELEASED)], ids=["from released", "to released"]
)


def work(rig, program, script, *flags):
    command = [program, "--json", "work", "jobs", *flags, "--", "sh", "-c", script]
    return rig.cleanup.enter_context(contextlib.closing(Background(command, rig.env)))


def test_both_workers_serve_one_queue_and_each_others_retries(rig):
    rig.queue.config(max_attempts=2, backoff=(0, 0))
    script = 'echo "$QCTL_ID $QCTL_ATTEMPT $(cat)"; [ $QCTL_ATTEMPT = 2 ]'
    workers = [work(rig, program, script, "-c", 3) for program in (RELEASED, QCTL)]
    for worker in workers:
        worker.wait_for("ready")
    rig.fill(range(300))
    wait_until(lambda: not rig.counts(), "an empty queue")
    runs = Counter(line for worker in workers for line in worker.out.splitlines())
    assert runs == {f'{n} {attempt} {{"n":"{n}"}}': 1 for n in range(300) for attempt in (1, 2)}
    assert all(worker.events("acked") and worker.events("retrying") for worker in workers)


@DIRECTIONS
def test_a_publish_wakes_the_others_worker(rig, one, other):
    worker = work(rig, other, "cat")
    worker.wait_for("ready")
    for status in ("enqueued", "existing"):
        assert run([one, "publish", "jobs", "x", "--id", "a"], rig.env).out == f"{status} a\n"
    worker.wait_for("acked")
    assert run([one, "inspect", "--json"], rig.env).record["queue"] == "jobs"


@DIRECTIONS
def test_what_died_with_one_worker_is_recovered_and_isolated_by_the_other(rig, one, other):
    rig.queue.config(max_attempts=2)
    rig.fill("abc")
    dying = work(rig, one, "sleep 100", "-c", 3, "--lease", "1s")
    dying.wait_for("started", 3)
    dying.signal(signal.SIGKILL)
    wait_until(lambda: rig.queue.inspect().expired == 3, "the leases to expire")
    run([one, "drain", "jobs"], rig.env)
    worker = work(rig, other, "true", "-c", 3, "--until-empty")
    worker.wait()
    jobs = [event["event"] for event in worker.events() if event.get("attempt") == 2]
    assert (jobs, rig.counts()) == (["started", "acked"] * 3, {})


@DIRECTIONS
def test_an_export_opens_in_the_other(rig, one, other):
    rig.queue.config(max_attempts=2)
    rig.failed("f")
    rig.queue.reject(*rig.claimed("r"), retry=True)
    rig.fill("ab")
    run([other, "import", "copy"], rig.env, stdin=run([one, "export", "jobs"], rig.env).stdout)
    assert rig.sibling("copy").envelopes() == rig.envelopes()


def test_the_journal_workers_cancel_edit_and_move_leave_a_queue_to_the_released_qctl(rig):
    rig.failed("f")
    rig.fill("ce")
    rig.fill("d", delay=0.001)
    rig.queue.cancel("c"), rig.queue.edit("e", "edited"), rig.queue.retry(all=True)
    rig.queue.move("there", state="all"), rig.client.queue("there").move("jobs", state="all")
    work(rig, QCTL, "exit 75", "--max-jobs", 3, "--snooze", "1ms").wait()
    (claim,) = rig.queue.claim(lease=60, wait=60)
    assert (
        run([RELEASED, "inspect", "jobs", "--state", "claimed", "--json"], rig.env).record[
            "attempt"
        ]
        == 1
    )
    run([RELEASED, "release", "jobs", claim.receipt], rig.env)
    assert [r["queue"] for r in run([RELEASED, "inspect", "--json"], rig.env).records] == [
        "jobs",
        "there",
    ]
    worker = work(rig, RELEASED, "cat; echo", "--until-empty")
    worker.wait()
    assert sorted(worker.out.split()) == ["edited", '{"n":"d"}', '{"n":"f"}']


def test_a_cancel_stops_the_job_of_a_released_worker_for_good(rig):
    rig.fill("a")
    worker = work(rig, RELEASED, "sleep 100", "--lease", "1s")
    worker.wait_for("started")
    rig.queue.cancel("a")
    worker.wait_for("lost")
    assert (rig.counts(), rig.queue.status("a").state) == ({}, "cancelled")


FIRST_USES = {
    "track": lambda receipt: ["config", "--track"],
    "key": lambda receipt: ["publish", "x", "--id", "k", "--key", "k"],
    "rate": lambda receipt: ["config", "--rate", "100/s"],
    "max-running": lambda receipt: ["config", "--max-running", 5],
    "ack --then": lambda receipt: ["ack", receipt, "--then", "other", "--payload", "x"],
    "work --then": lambda receipt: ["work", "--then", "other", "--max-jobs", 1, "--", "cat"],
}


@pytest.mark.parametrize("first_use", FIRST_USES.values(), ids=FIRST_USES)
def test_a_feature_waits_for_the_released_qctls_claims_and_then_keeps_it_out(rig, first_use):
    rig.fill("abcd")
    command = first_use(rig.queue.claim(lease=60)[0].receipt)
    claim = run([RELEASED, "claim", "jobs", "--lease", "1m", "--owner", "old-1"], rig.env).record
    assert "holds claims on it: old-1" in rig.run(*command, code=1).err
    run([RELEASED, "ack", "jobs", claim["receipt"]], rig.env)
    rig.run(*command)
    before = rig.snapshot()
    for verb, *rest in (["claim"], ["publish", "x"], ["drain"], ["work", "--", "true"]):
        assert "Upgrade qctl" in run([RELEASED, verb, "jobs", *rest], rig.env, code=1).err
    assert rig.snapshot() == before
    export = rig.run("export").stdout
    assert "Upgrade qctl" in run([RELEASED, "import", "copy"], rig.env, stdin=export, code=2).err
    run([RELEASED, "publish", "other", "x"], rig.env)
    released = [RELEASED, "work", "other", "--until-empty", "--", "true"]
    assert "acked" in run(released, rig.env).err and not rig.sibling("other").counts()
