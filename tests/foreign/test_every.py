"""`qctl rescue --every`, and the wait that keeps a rescue from trusting an outage."""

import contextlib
import signal
import time

import pytest

import qctl
from qctl.connection.transport import Transport
from qctl.foreign import uptime
from qctl.foreign.sidekiq.system import SidekiqQueue
from qctl.testing.sandbox import wait_until
from tests.support import processes
from tests.support.proxy import Proxy
from tests.support.systems import BullMQ, Dramatiq, Laravel, Sidekiq
from tests.support.systems.base import IMPATIENT_QCTL


def rounds(queue, **options):
    return queue.site.client.rescue_every(queue.system, queue.name, 0.02, **options)


def watch(queue, *flags):
    command = [*IMPATIENT_QCTL, "-u", queue.site.url, "rescue", queue.system, queue.name, "-y"]
    return contextlib.closing(processes.Background([*command, "--every", "50ms", *flags]))


def test_each_round_yields_only_what_it_did(site, queue_class):
    queue = queue_class(site)
    queue.hold("busy")
    results = rounds(queue)
    for id in "ab":
        queue.add_stuck(id)
        assert next(results).ids == [id]
    assert sorted(queue.queued()) == ["a", "b"]


def test_two_watchers_rescue_each_job_once_and_print_nothing_else(solo_site):
    queue, ids = Sidekiq(solo_site), [f"j{n}" for n in range(12)]
    with watch(queue, "--json") as first, watch(queue, "--json") as second:
        for watcher in (first, second):
            wait_until(lambda: "heartbeat" in watcher.err, "the risk")  # noqa: B023
        for id in ids:
            queue.add_stuck(id)
            wait_until(lambda: id in queue.queued(), "the rescue")  # noqa: B023
        wait_until(lambda: (first.out + second.out).count("\n") >= len(ids), "the output")
        for watcher in (first, second):
            watcher.signal(signal.SIGTERM)
            watcher.wait(0)
        records = processes.records_in(first.out + second.out)
    assert (
        sorted(id for record in records for id in record["ids"])
        == sorted(queue.queued())
        == sorted(ids)
    )
    assert len(records) == len(ids)


def test_a_watcher_waits_for_its_queue_and_outlives_an_outage(solo_site):
    queue = Laravel(solo_site)
    solo_site.on_each("FLUSHALL")
    with watch(queue) as watcher:
        wait_until(lambda: "no queue named mail" in watcher.err, "the note")
        queue.add_stuck("a")
        wait_until(lambda: "1 requeued" in watcher.out, "the first rescue")
        solo_site.on_each("CLIENT", "KILL", "TYPE", "normal")
        Laravel(solo_site).add_stuck("b")
        wait_until(lambda: "ids: b" in watcher.out, "the second rescue")
        assert watcher.err.count("no queue named mail") == 1


def test_a_job_that_keeps_losing_its_worker_is_left_in_place(solo_site):
    queue = Sidekiq(solo_site)
    results = rounds(queue)
    for requeued in (1, 1, 1, 0):
        queue.add_stuck("poison")
        result = next(results)
        assert result.requeued == requeued
    assert "3 times" in next(iter(result.obstacles))
    queue.add_stuck("other")
    assert (next(results).ids, queue.rescue().ids) == (["other"], ["poison"])


@pytest.fixture
def on_sleep(monkeypatch):
    """A list of functions. Each time qctl sleeps, it calls and removes the first function."""
    actions, sleep = [], Transport.sleep

    async def act_and_sleep(transport, seconds):
        if actions:
            actions.pop(0)()
        await sleep(transport, seconds)

    monkeypatch.setattr(Transport, "sleep", act_and_sleep)
    return actions


@pytest.mark.parametrize("watching", [False, True], ids=["once", "every"])
def test_a_worker_that_comes_back_after_an_outage_keeps_its_job(
    solo_site, on_sleep, monkeypatch, watching
):
    monkeypatch.setattr(SidekiqQueue, "reconnect_seconds", 1)
    queue = Sidekiq(solo_site)
    queue.add_stuck("alive", "dead")
    on_sleep.append(lambda: queue.revive("alive"))
    result = next(rounds(queue)) if watching else queue.rescue()
    assert (result.live, queue.queued()) == (1, ["dead"])


def test_a_pause_of_the_watcher_restarts_the_wait(solo_site, on_sleep, monkeypatch):
    monkeypatch.setattr(uptime, "_MAX_GAP_MS", 1200)
    queue = Sidekiq(solo_site)
    results = rounds(queue, on_problem=lambda error: None)
    queue.add_stuck("first")
    next(results)  # from here on, the watcher would move a job without waiting

    def pause_while_workers_fall_silent():
        time.sleep(1.3)
        queue.add_stuck("alive", "dead")

    on_sleep += [pause_while_workers_fall_silent, lambda: queue.revive("alive")]
    assert next(results).ids == ["dead"]


def test_a_pause_during_the_wait_moves_nothing(solo_site, on_sleep, monkeypatch):
    monkeypatch.setattr(uptime, "_MAX_GAP_MS", 300)
    queue = Sidekiq(solo_site)
    queue.add_stuck("a")
    on_sleep.append(lambda: solo_site.on_each("CLIENT", "PAUSE", 500, "WRITE"))
    with pytest.raises(qctl.Unavailable, match="paused"):
        queue.rescue()
    assert queue.queued() == []


def test_a_lost_reply_is_reported_and_the_rounds_go_on(solo_site):
    queue, problems = BullMQ(solo_site), []
    queue.add_stuck("a", "b")
    with Proxy(solo_site.ports[0]) as proxy, qctl.connect(proxy.url) as client:
        proxy.drop_reply("foreign.bullmq")
        results = client.rescue_every("bullmq", "mail", 0.02, limit=1, on_problem=problems.append)
        assert next(results).ids == ["b"]
    assert "may have been moved: a" in problems[0].hint
    assert ([type(each) for each in problems], queue.queued()) == (
        [qctl.OutcomeUnknown],
        ["b", "a"],
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--every", "0s"], "longer than 0"),
        (["--every", "1m"], "at most 15s"),
        (["--every", "1s", "--failed"], "cannot be combined"),
        (["--every", "1s", "--id", "a"], "cannot be combined"),
        (["--every", "1s", "--backup", "saved"], "cannot be combined"),
        (["--every", "1s", "--dry-run"], "cannot be combined"),
    ],
)
def test_flags_that_would_defeat_a_watcher_are_refused(solo_site, flags, message):
    assert message in solo_site.qctl("rescue", "sidekiq", "mail", "-y", *flags, code=2).err


def test_a_watcher_that_could_never_write_stops_at_once(private_site):
    Sidekiq(private_site)
    private_site.on_each("ACL", "SETUSER", "reader", "on", "nopass", "~*", "+@read", "+time")
    url = private_site.url.replace("//", "//reader:x@")
    result = processes.qctl("-u", url, "rescue", "sidekiq", "mail", "-y", "--every", "1s", code=1)
    assert "denied" in result.err


def test_a_watcher_that_starts_on_a_full_server_waits_for_room(private_site):
    queue = Sidekiq(private_site)
    queue.add_stuck("a")
    private_site.on_each("CONFIG", "SET", "maxmemory", 1)
    results = rounds(
        queue, on_problem=lambda _: private_site.on_each("CONFIG", "SET", "maxmemory", 0)
    )
    assert next(results).ids == ["a"]


def test_a_queue_that_has_drained_is_no_problem(solo_site, on_sleep):
    queue = Dramatiq(solo_site)
    queue.add_stuck("a")
    results = rounds(queue)
    next(results)
    solo_site.ask("DEL", "dramatiq:mail", "dramatiq:mail.msgs")
    on_sleep += [list] * 20 + [lambda: queue.add_stuck("b")]
    assert next(results).ids == ["b"]
