import io
import os
import socket

import pytest


def journal_events(rig, **wanted):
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


def test_every_other_event_is_journaled_with_its_owner_or_operator(rig):
    def claim():
        if rig.counts().get("delayed"):
            rig.make_due()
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
    queue.pause()
    queue.pause()
    queue.resume()
    queue.export(file := io.BytesIO())
    queue.purge("all")
    queue.import_(io.BytesIO(file.getvalue()))
    queue.cancel("a", reason="unwanted")
    assert journal_events(rig) == [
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


def test_a_quarantine_by_a_sweep_or_a_claim_is_journaled(solo):
    solo.queue.config(max_attempts=1)
    solo.expired("e")
    solo.queue.drain()
    solo.push(b"junk")
    solo.queue.claim()
    assert [(event, id, reason[:10]) for event, id, _, reason in journal_events(solo)[1:]] == [
        ("quarantined", "e", "out of att"),
        ("quarantined", None, "unreadable"),
    ]


@pytest.mark.parametrize(("size", "batch", "rounds"), [(1, 1000, 45), (4096, 1, 1600)])
def test_the_journal_is_trimmed_by_count_and_by_bytes_and_reports_the_trim(
    own, size, batch, rounds
):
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
