"""`qctl.testing`: the pytest fixture and `run_jobs`, which users call from their own tests."""

import asyncio
import os
import signal
import sys

import pytest

import qctl
from qctl.testing import run_jobs, run_jobs_async
from qctl.testing.sandbox import wait_until
from tests.support.processes import run

USERS_TESTS = """
import pytest
import qctl

@pytest.mark.parametrize("again", range(2))
def test_it(qctl_client, again):
    assert qctl_client.queues() == []
    qctl.connect().queue("mail").publish("x", id="a")
    assert qctl_client.queue("mail").inspect().pending == 1
"""


def test_pytest_finds_the_fixture_and_each_test_gets_an_empty_private_server(tmp_path):
    (tmp_path / "test_app.py").write_text(USERS_TESTS)
    outer_env = {"QCTL_PASSWORD": "secret", "QCTL_REPLICAS": "1"}
    assert "2 passed" in run([sys.executable, "-m", "pytest"], outer_env, cwd=tmp_path).out


def test_jobs_run_to_the_end_through_delays_backoffs_and_snoozes(rig):
    rig.queue.config(max_attempts=2, backoff=(3600, 3600))
    rig.fill(["late"], delay=7 * 86400)
    rig.fill(["broken", "sleepy"])
    snoozes = [qctl.Snooze(86400)]

    def handle(job):
        if job.id == "broken":
            raise OSError
        if job.id == "sleepy" and snoozes:
            raise snoozes.pop()

    assert [(end["id"], end["event"]) for end in run_jobs(rig.queue, handle)] == [
        ("broken", "retrying"),
        ("sleepy", "snoozed"),
        ("broken", "failed"),
        ("sleepy", "acked"),
        ("late", "acked"),
    ]


def test_async_jobs_run_in_the_tests_own_loop(solo):
    solo.fill("a", delay=3600)

    async def main():
        seen = asyncio.Queue()
        async with qctl.aio.connect(solo.url, namespace=solo.namespace) as client:
            await run_jobs_async(client.queue("jobs"), seen.put)
        return seen.get_nowait().id

    assert asyncio.run(main()) == "a"


def test_a_queue_that_never_empties_is_an_error(solo):
    def snooze(job):
        raise qctl.Snooze(60)

    solo.fill("a")
    with pytest.raises(qctl.QctlError, match="1 to run: 20 jobs have run") as caught:
        run_jobs(solo.queue, snooze, max_jobs=20)
    assert len(caught.value.partial) == 20
    solo.queue.pause()
    with pytest.raises(qctl.QctlError, match="paused"):
        run_jobs(solo.queue, snooze)


def test_an_open_claim_makes_run_jobs_raise_instead_of_wait(solo):
    solo.claimed("a", lease=600)
    with pytest.raises(qctl.QctlError, match="1 under a lease"):
        run_jobs(solo.queue, print)


def test_ctrl_c_during_run_jobs_raises_keyboard_interrupt(solo):
    def handle(job):
        os.kill(os.getpid(), signal.SIGINT)
        wait_until(lambda: job.cancelled, "the worker to stop")

    solo.fill("ab")
    with pytest.raises(KeyboardInterrupt):
        run_jobs(solo.queue, handle)
