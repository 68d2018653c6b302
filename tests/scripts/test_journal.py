import io
import itertools
import os
import socket

import pytest

from qctl import NotFound
from qctl.testing.sandbox import wait_until
from tests.support.processes import records_in


def told(rig, **wanted):
    return [(e.event, e.id, e.attempt, e.reason) for e in rig.queue.log(**wanted)]


def test_plain_success_writes_nothing(rig):
    rig.fill("ab")
    rig.fill("d", delay=3600)
    rig.make_due()
    rig.queue.renew(*(claims := rig.queue.claim(lease=60, count=3)))
    rig.queue.ack(*claims)
    rig.queue.drain()
    assert not rig.redis.exists(rig.keys["journal"])
    assert rig.redis.hget(rig.keys["meta"], "version") == b"3"


def test_every_other_move_is_told_with_its_holder_or_its_operator(rig):
    def claim():
        rig.make_due() if rig.counts().get("delayed") else None
        return rig.queue.claim(lease=60, owner="web-3:7")[0]

    queue = rig.queue
    queue.config(max_attempts=3)
    rig.fill("a")
    queue.reject(claim(), retry=True, reason="first")
    queue.release(claim(), delay=90)
    rig.expire(claim())
    queue.reclaim()
    queue.reject(claim(), retry=True, reason="last")
    queue.retry(all=True)
    queue.quarantine(id="a", reason="odd")
    queue.edit("a", "other")
    queue.pause(), queue.pause(), queue.resume()
    queue.export(file := io.BytesIO())
    queue.purge("all")
    queue.import_(io.BytesIO(file.getvalue()))
    queue.cancel("a", reason="unwanted")
    assert told(rig) == [
        ("configured", None, None, "max-attempts 3"),
        ("retrying", "a", 1, "first"),
        ("released", "a", 2, "put off for 90s"),
        ("reclaimed", "a", 2, "its lease expired"),
        ("failed", "a", 3, "last"),
        ("retried", "a", 3, "it was failed"),
        ("quarantined", "a", None, "odd"),
        ("edited", "a", None, None),
        ("paused", None, None, None),
        ("resumed", None, None, None),
        ("purged", "a", None, None),
        ("imported", "a", None, None),
        ("cancelled", "a", None, "unwanted"),
    ]
    owners = [event.owner for event in queue.log()]
    assert owners[1:5] == ["web-3:7"] * 4
    assert {owner.partition("@")[2] for owner in owners[5:]} == {socket.gethostname()}


def test_what_a_sweep_or_a_claim_sets_aside_is_told(solo):
    solo.queue.config(max_attempts=1)
    solo.expired("e")
    solo.queue.drain()
    solo.push(b"junk")
    solo.queue.claim()
    assert [(event, id, reason[:10]) for event, id, _, reason in told(solo)[1:]] == [
        ("quarantined", "e", "out of att"),
        ("quarantined", None, "unreadable"),
    ]


@pytest.mark.parametrize(("size", "batch", "rounds"), [(1, 1000, 45), (4096, 1, 1600)])
def test_it_is_bounded_by_count_and_by_bytes_and_says_so(own, size, batch, rounds):
    own.queue.config(max_attempts=10**6, backoff=(0, 0))
    own.fill(range(batch))
    for _ in range(rounds):
        claims = own.queue.claim(lease=60, count=batch)
        own.queue.reject(*claims, retry=True, reason=os.urandom(size).hex()[:size])
        own.make_due()
    trimmed, *events = own.queue.log()
    assert (trimmed.event, trimmed.time) == ("trimmed", events[0].time)
    assert events[-1].attempt == rounds
    assert 10_000 <= len(events) <= 21_000 if size == 1 else 480 <= len(events) <= 1000
    assert own.redis.memory_usage(own.keys["journal"], 0) < 8 * 2**20
    assert "was trimmed" in own.run("log", "--id", 0).err
    assert own.queue.status("0").trimmed
    assert "trimmed" not in [event.event for event in own.queue.log(since=events[-1].time)]


def test_a_journal_that_cannot_be_written_stops_nothing_and_is_reported(solo):
    solo.redis.set(solo.keys["journal"], "wrong")
    solo.failed("a")
    assert "has the wrong type" in solo.run("inspect", code=1).err
    assert "has the wrong type" in solo.run("log", code=1).err
    solo.redis.delete(solo.keys["journal"])
    assert solo.counts() == {"failed": 1}


def test_log_merges_all_queues_and_narrows(rig):
    other = rig.sibling("other")
    for id, each in zip("abcd", itertools.cycle([other, rig])):
        now = each.now()
        wait_until(lambda each=each, now=now: each.now() > now + 1, "the next millisecond")
        each.failed(id)
    records = rig.qctl("--json", "log").records
    assert [r["queue"][0] + r["id"] for r in records] == ["oa", "jb", "oc", "jd"]
    assert list(records[0]) == ["time", "queue", "event", "id", "attempt", "owner", "reason"]
    assert rig.qctl("--json", "log", "--since", records[2]["time"]).records == records[2:]
    assert rig.qctl("--json", "log", "--id", "c").records == [records[2]]
    assert rig.qctl("--json", "log", "--match", "j*").records == records[1::2]
    assert "failed      jobs b attempt 1 by " in rig.qctl("log", "jobs").out
    rig.qctl("log", "typo", code=3)
    rig.qctl("log", "--match", "typo*", code=3)


def test_follow_finds_new_queues_and_outlives_an_outage(own, server):
    own.failed("a")
    follower = own.start("--json", "log", "--follow", "--timeout", "200ms")

    def ids():
        return [record["id"] for record in records_in(follower.out.rpartition("\n")[0])]

    wait_until(ids, "the first event")
    server.kill()
    wait_until(lambda: "unreachable" in follower.err, "the outage")
    server.start()
    own.failed("b")
    own.sibling("later").failed("c")
    wait_until(lambda: len(ids()) >= 3, "the later events")
    follower.process.terminate()
    follower.wait()
    assert ids() == ["a", "b", "c"]


def test_status_names_each_state_and_each_end(rig):
    queue = rig.queue
    queue.ack(*rig.claimed(["done"]))
    rig.failed(["failed"], "boom")
    queue.quarantine(*rig.claimed(["quarantined"]))
    queue.reject(*rig.claimed(["delayed"]), retry=True, reason="exit 1: try later")
    queue.config(backoff=(3600, 3600))
    rig.redis.zadd(rig.keys["delayed"], dict.fromkeys(rig.redis.hkeys(rig.keys["waiting"]), 9e12))
    rig.claimed(["claimed"])
    rig.fill(["pending", "cancelled", "purged", "moved"])
    queue.cancel("cancelled"), queue.purge("all", ids=["purged"]), queue.move("to", ids=["moved"])
    for state in ("pending", "delayed", "claimed", "failed", "quarantined", "cancelled", "done"):
        assert rig.run("status", state).record["state"] == state
    assert (queue.status("purged").state, queue.status("purged").purged) == ("purged", True)
    assert (queue.status("moved").state, queue.status("moved").moved_to) == ("gone", "to")
    delayed = rig.run("status", "delayed").record
    assert (delayed["reason"], delayed["events"][0]["event"]) == ("exit 1: try later", "retrying")
    assert rig.qctl("status", "jobs", "done").out.startswith("jobs done: done\n")
    rig.run("status", "unknown", code=3)


def test_a_retry_does_not_erase_the_reason(solo):
    solo.failed("a", "SMTP timeout")
    solo.queue.retry(all=True)
    story = solo.queue.status("a")
    assert (story.state, story.reason) == ("pending", "SMTP timeout")


def test_an_id_that_is_used_again_has_a_story_of_its_own(solo):
    solo.failed("a")
    solo.queue.purge("all", forget_ids=True)
    now = solo.now()
    wait_until(lambda: solo.now() > now, "the next millisecond")
    solo.queue.ack(*solo.claimed("a"))
    story = solo.queue.status("a")
    assert (story.state, story.purged, story.events) == ("done", False, ())


def test_status_finds_what_php_holds(solo):
    solo.redis.lpush(f"{solo.namespace}.processing.jobs", "p")
    assert solo.queue.status("p").state == "claimed"
    with pytest.raises(NotFound):
        solo.queue.status("q")
