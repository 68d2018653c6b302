import random
import signal

from qctl.testing.sandbox import wait_until


def test_running_jobs_outlive_a_restart_and_one_line_tells_of_it(own, server, gate):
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


def test_a_lost_reply_to_an_ack_is_logged_and_runs_nothing_twice(rig):
    rig.fill("ab")
    proxy = rig.proxy()
    proxy.drop_reply("ack_claim")
    worker = rig.work("echo $QCTL_ID", "--url", proxy.url, "--lease", "1s", "--until-empty")
    worker.wait()
    assert worker.out.split() == ["a", "b"]
    assert "outcome unknown" in worker.wait_for("outage")["error"]


def test_killed_workers_and_restarts_under_load_lose_nothing(own, server, tmp_path):
    total, slots, log, chance = 1500, 3, tmp_path / "log", random.Random(1)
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
            victim = chance.randrange(2)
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
