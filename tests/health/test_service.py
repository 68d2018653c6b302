"""Whether a queue is served: what inspect and check say of workers, ages and overdue messages."""

import re
import shlex

import pytest

from qctl.connection.transport import Transport
from qctl.testing.sandbox import wait_until
from tests.health.situations import HOUR, backlog, overdue
from tests.support.rig import envelope


def topics(rig):
    return {finding.topic: finding.level for finding in rig.client.inspect(rig.name)[0].findings}


def age(rig):
    return rig.client.inspect(rig.name)[0].totals["age"]


def test_an_unserved_backlog_is_a_note_and_becomes_critical_with_age(rig):
    rig.fill("a")
    assert topics(rig) == {"unserved": "note"}
    rig.push(envelope("old"))
    assert topics(rig) == {"unserved": "critical"}
    assert "! jobs: nobody serves its backlog of 2" in rig.qctl("inspect").out
    assert rig.run("inspect").record.items() >= {("workers", 0), ("unserved", True)}
    assert "jobs: 0 workers, fewer than 1" in rig.qctl("check", "--min-workers", 1, code=2).out
    rig.queue.pause()
    assert topics(rig) == {"paused": "note"}


def test_a_claim_loop_counts_as_a_consumer_until_it_has_been_idle_for_a_while(solo):
    backlog(solo, 600)
    (claim,) = solo.queue.claim(lease=60)
    assert topics(solo) == {}
    solo.queue.ack(claim)
    assert topics(solo) == {}
    for level, milliseconds in (("note", 61_000), ("critical", 240_000)):
        solo.redis.zincrby(solo.keys["settled"], -milliseconds, f"{claim.receipt}:ack")
        assert topics(solo) == {"unserved": level}


def test_a_stopped_worker_immediately_stops_counting_as_a_consumer(solo):
    backlog(solo, 600)
    solo.work("true", "--max-jobs", 1).wait()
    assert topics(solo) == {"unserved": "note"}


def test_one_drain_promotes_all_due_messages_and_prints_their_count(solo):
    solo.fill(range(2500), delay=HOUR)
    solo.make_due()
    assert solo.queue.drain(dry_run=True).promoted == 2500
    assert "2,500 due and now pending" in solo.qctl("drain", "jobs").out


def test_the_leases_of_a_dead_worker_are_reported_before_they_expire(solo):
    solo.fill("ab")
    worker = solo.work("sleep 100", "--lease", "1h", "-c", 2)
    wait_until(lambda: any(report.running for report in solo.queue.workers()), "its report")
    assert topics(solo) == {}
    worker.process.kill(), worker.process.wait()
    solo.redis.zincrby(solo.keys["workers"], -60_000, solo.queue.workers()[0].worker)
    (finding,) = solo.client.inspect()[0].findings
    assert finding.text.startswith("2 leases not yet expired")
    solo.qctl(*shlex.split(finding.fix)[1:])
    assert solo.ids() == ["a", "b"]


def test_php_workers_and_clients_that_only_pop_the_list_count_as_consumers(solo, monkeypatch):
    async def pop(transport, seconds):
        solo.redis.rpop(solo.keys["pending"])

    backlog(solo, 600)
    solo.external_pushes = None
    solo.redis.lpush(f"{solo.namespace}.processing.jobs", "pid")
    assert "unserved" not in topics(solo)
    solo.redis.delete(f"{solo.namespace}.processing.jobs")
    monkeypatch.setattr(Transport, "sleep", pop)
    assert topics(solo) == {}


def test_an_overdue_message_ages_from_its_due_time_before_and_after_it_is_promoted(rig):
    rig.fill("a", delay=HOUR)
    assert (rig.queue.inspect().due, age(rig)) == (0, 0)
    overdue(rig, 2 * HOUR)
    assert (rig.run("inspect").record["due"], topics(rig)) == (1, {"overdue": "critical"})
    for _ in range(2):
        assert re.search("(up to|oldest) 2h", rig.qctl("check", "--max-age", "1h", code=2).out)
        rig.queue.drain()


@pytest.mark.parametrize("wait", ["release", "back off", "fail", "run now"])
def test_time_in_which_a_message_could_not_run_does_not_count_towards_its_age(rig, wait):
    rig.queue.config(max_attempts=3, backoff=(HOUR, HOUR))
    rig.push(envelope("a", {"ready_at": 5}))
    for _ in range(2):
        (claim,) = rig.queue.claim()
        if wait in ("release", "run now"):
            rig.queue.release(claim, delay=HOUR)
        else:
            rig.queue.reject(claim, retry=wait == "back off")
        if wait in ("fail", "run now"):
            rig.queue.retry(all=True, state="failed" if wait == "fail" else "delayed")
        else:
            overdue(rig, 0)
            rig.queue.drain()
        assert age(rig) < HOUR
    assert rig.envelopes()["pending"][0].count(b"ready_at") == 2
    (claim,) = rig.consume()
    assert (claim.json(), claim.published_at.year) == ({"ready_at": 5}, 2023)
    assert claim.attempt == (3 if wait == "back off" else 1)


@pytest.mark.parametrize("others", [0, 2500])
def test_the_oldest_claim_is_found_whatever_its_deadline(rig, others):
    if others:
        rig.claimed(range(others))
    rig.age(*rig.claimed("a", lease=9 * HOUR, owner="web-3:7"), seconds=2 * HOUR)
    record = rig.run("inspect").record
    assert (record["oldest_claim_seconds"] // HOUR, record["oldest_claim_owner"]) == (2, "web-3:7")
    assert topics(rig) == {"long-job": "critical"}
    assert (
        "run for 2h on web-3:7, more than 1h"
        in rig.qctl("check", "--max-job-time", "1h", code=2).out
    )


def test_the_overview_of_200_queues_fits_80_columns_and_lists_problems_first(own):
    long_name = "zz-" + "a-very-long-name-" * 3
    for n in range(198):
        own.client.queue(f"healthy-{n}").publish("x")
    own.sibling(long_name).expired("a")
    own.sibling("zz-short").queue.quarantine(*own.sibling("zz-short").claimed("q"))
    lines = re.sub(r"\x1b\[[0-9;]*m", "", own.terminal("inspect").wait()).splitlines()
    assert (lines[1], lines[3].split()[:2]) == (f"! {long_name}", ["!", "zz-short"])
    assert len(lines) < 40 and max(map(len, lines)) <= 80
    assert "188 more with no problem: 188 pending" in "".join(lines)
    for full_listing in (own.qctl("inspect"), own.qctl("inspect", "--all", env={"COLUMNS": "80"})):
        assert len(set(re.findall(r"healthy-\d+", full_listing.out))) == 198
