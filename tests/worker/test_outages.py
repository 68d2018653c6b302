import asyncio
import random
import signal
import time

import pytest

from qctl import Worker
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.processes import is_running, wait_for_end
from tests.support.rig import Rig, envelope


def test_running_jobs_survive_a_redis_restart_and_the_outage_is_logged_once(own, server, gate):
    own.fill("ab")
    worker = own.work(gate.script, "--concurrency", 4, "--lease", "1s", "--heartbeat", "50ms")
    gate.wait_for(2)
    server.kill()
    worker.wait_for("outage")
    gate.open()
    server.start()
    worker.wait_for("acked", 2)
    worker.wait_for("recovered")
    own.fill("c")
    worker.wait_for("acked", 3)
    assert (len(worker.events("outage")), len(gate.arrivals())) == (1, 3)


def test_a_worker_waits_for_a_server_that_is_not_up_yet(own, server):
    own.fill("a")
    server.kill()
    worker = own.work("true", "--until-empty")
    worker.wait_for("outage")
    server.start()
    worker.wait()
    assert own.counts() == {}


def test_a_lost_reply_to_an_ack_is_logged_and_runs_nothing_twice(rig, gate):
    rig.fill("ab")
    proxy = rig.proxy()
    script = f"echo $QCTL_ID; {gate.script}"
    worker = rig.work(script, "--url", proxy.url, "--lease", "1s", "--until-empty")
    gate.wait_for(1)
    proxy.drop_reply("dispatch")
    gate.open()
    worker.wait()
    assert worker.out.split() == [event["id"] for event in worker.events("acked")] == ["a", "b"]
    assert "outcome unknown" in worker.wait_for("outage")["error"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_on_outage_stop_ends_a_job_and_uses_no_attempt(own, server, gate, fault):
    own.fill("a")
    # A released job does not count towards --max-jobs.
    flags = "--lease", "2s", "--on-outage", "stop", "--max-jobs", 1
    worker = own.work(f"trap '' TERM; {gate.script}", *flags)
    pids = gate.wait_for(1)
    server.process.send_signal(fault)
    wait_for_end(pids)
    if fault == signal.SIGKILL:
        server.start()
    else:
        server.process.send_signal(signal.SIGCONT)
    assert worker.wait_for("released")["reason"] == "outage"
    assert worker.wait_for("started", 2)["attempt"] == 1


@pytest.mark.parametrize(("flags", "stopped"), [([], ["keyed"]), (["--on-outage", "continue"], [])])
def test_by_default_only_a_job_with_an_ordering_key_stops_in_an_outage(
    own, server, gate, flags, stopped
):
    own.fill(["keyed"], key="k")
    own.fill(["plain"])
    worker = own.work(gate.script, "--lease", "2s", "--concurrency", 2, *flags)
    gate.wait_for(2)
    server.kill()
    lease_ends = time.monotonic() + 2
    wait_until(lambda: time.monotonic() > lease_ends, "the leases to end")
    assert [is_running(pid) for pid, _ in gate.arrivals()].count(False) == len(stopped)
    gate.open()
    server.start()
    worker.wait_for("acked", 2)
    assert [event["id"] for event in worker.events("released")] == stopped


def test_on_outage_stop_starts_no_job_whose_claim_came_too_late(solo):
    solo.fill("a")
    proxy = solo.proxy()
    trap = proxy.hold_reply("dispatch")
    worker = solo.work("true", "--url", proxy.url, "--lease", "3s", "--on-outage", "stop")
    assert trap.caught.wait(60)
    began = solo.now()
    wait_until(lambda: solo.now() > began + 1100, "too much of the lease to pass")
    trap.released.set()
    worker.wait_for("acked")
    events = [event["event"] for event in worker.events() if "id" in event]
    assert events == ["released", "started", "acked"]


def test_on_outage_stop_does_not_stop_a_job_while_its_lease_is_renewed(solo, gate):
    solo.fill("a")
    worker = solo.work(gate.script, "--lease", "2s", "--on-outage", "stop")
    gate.wait_for(1)
    began = solo.now()
    wait_until(lambda: solo.now() > began + 2500, "a lease to pass")
    gate.open()
    worker.wait_for("acked")
    assert len(gate.arrivals()) == 1


def test_settlements_past_the_byte_bound_follow_in_the_next_script(solo):
    solo.queue.config(max_attempts=1)
    solo.queue.publish_many((str(n), "x" * 1_500_000) for n in range(8))
    together = asyncio.Barrier(8)

    async def handle(job):
        await together.wait()
        assert int(job.id) % 4 == 0

    Worker(solo.queue, handle, concurrency=8, until_empty=True).run()
    assert sorted(solo.ids(None)) == sorted(solo.ids("failed")) == list("123567")


def test_a_settlement_waits_for_the_replica_and_a_claim_does_not(box, running):
    primary, replica = servers.replicated(box)
    with Rig(primary.url) as rig:
        rig.fill("ab")
        replica.process.send_signal(signal.SIGSTOP)
        worker = running(rig.connect(replicas=1, timeout=0.3), id)
        assert "0 of 1 replicas" in worker.wait_for("outage")["error"]
        assert (worker.events("acked"), rig.ids()) == ([], ["b"])
        replica.process.send_signal(signal.SIGCONT)
        assert worker.wait_for("acked", 2)["attempt"] == 1


def test_unreadable_entries_are_quarantined_but_an_igbinary_entry_makes_the_worker_wait(
    rig, running
):
    rig.push(b"junk", b'{"pid":"n","payload":[NaN]}', envelope("a"), b"\0\0\0\2", envelope("b"))
    worker = running(rig.queue, id, concurrency=4)
    assert "igbinary" in worker.wait_for("outage")["error"]
    rig.redis.rpop(rig.keys["pending"])
    rig.external_pushes -= 1
    worker.wait_for("acked", 2)
    assert (rig.counts(), len(worker.events("outage"))) == ({"quarantined": 2}, 1)


@pytest.mark.long
def test_killed_workers_and_restarts_under_load_lose_nothing(own, server, tmp_path):
    total, slots, log, rng = 1500, 3, tmp_path / "log", random.Random(1)
    own.fill(range(total))
    log.touch()

    def start():
        flags = ("--concurrency", slots, "--lease", "3s", "--until-empty")
        return own.work(f"echo $QCTL_ID >>{log}", *flags)

    def runs():
        return log.read_text().split()

    workers, kills = [start(), start()], 0
    for step in range(1, 9):
        wait_until(lambda step=step: len(runs()) > step * total // 10, "progress")
        if step % 3:
            victim = rng.randrange(2)
            workers[victim].signal(signal.SIGKILL)
            workers[victim], kills = start(), kills + 1
        else:
            server.kill()
            server.start()
    for worker in workers:
        worker.wait()
    assert set(runs()) == set(map(str, range(total)))
    assert len(runs()) - total <= kills * slots
    assert own.counts() == {}
