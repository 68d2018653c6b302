"""Workers fire the schedules of their queues."""

from datetime import datetime

import qctl
from qctl.testing.sandbox import wait_until
from qctl.worker import background_loops
from tests.support.rig import RARELY


def test_workers_that_are_killed_publish_each_tick_once(rig):
    rig.queue.schedule.set("n", every=1, missed="all", overlap="allow")
    rig.queue.pause()  # so that the messages stay to be counted
    workers = [rig.work("true") for _ in range(3)]
    for count, worker in enumerate(workers, 1):
        wait_until(lambda count=count: len(rig.ids()) > count, "another tick")
        worker.close()
    ticks = [datetime.fromisoformat(id.removeprefix("n@")).timestamp() for id in rig.ids()]
    assert ticks == [ticks[0] + n for n in range(len(ticks))]


def test_an_idle_worker_learns_of_a_new_schedule_without_a_sweep(solo, running, monkeypatch):
    monkeypatch.setattr(background_loops, "sweep_loop", lambda *arguments: None)
    solo.queue.config(max_attempts=1)
    ran = []
    running(solo.queue, lambda job: ran.append(job.id))
    solo.queue.schedule.set("n", every=1)
    wait_until(lambda: len(ran) >= 2, "two ticks")
    assert len(set(ran)) == len(ran)


def test_until_empty_runs_a_due_tick_before_it_ends(rig, monkeypatch):
    monkeypatch.setattr(background_loops, "sweep_loop", lambda *arguments: None)
    rig.queue.schedule.set("n", every=RARELY)
    rig.set_next_tick("n", 1_750_000_000)
    events = []
    worker = qctl.Worker(rig.queue, lambda job: None, until_empty=True, on_event=events.append)
    assert worker.run().acked == 1
    assert [event["count"] for event in events if event["event"] == "fired"] == [1]


def test_a_worker_reports_a_damaged_schedule_and_still_runs_jobs(solo):
    solo.queue.schedule.set("n", every=RARELY)
    solo.set_next_tick("n", 1_750_000_000)
    solo.redis.hdel(solo.keys["schedules"], "payload:n")
    solo.fill("a")
    events = []
    worker = qctl.Worker(solo.queue, lambda job: None, until_empty=True, on_event=events.append)
    assert worker.run().acked == 1
    errors = {event["error"] for event in events if event["event"] == "unfired"}
    assert errors == {"schedule n: its payload is lost"}
