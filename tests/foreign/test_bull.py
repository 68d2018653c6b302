"""What a survey and a rescue do that is specific to classic Bull."""

import pytest

from qctl.connection.transport import Transport
from qctl.foreign.bull import classic
from tests.support.systems import Bull, BullMQ


@pytest.fixture
def bull(solo_site):
    """An empty Bull queue named mail."""
    return Bull(solo_site)


def test_a_drained_or_paused_queue_is_found_and_is_not_taken_for_bullmq(bull):
    BullMQ(bull.site, "new")
    bull.site.ask("SET", "bull:new:id", 5)
    assert bull.site.rows("system", "queue") == [("bullmq", "new"), ("bull", "mail")]
    bull.site.send(("SET", bull.key("meta-paused"), 1), ("HSET", bull.key("meta"), "paused", 1))
    ((system, (finding,)),) = bull.site.rows("system", "findings", match="mail")
    assert (system, finding.topic) == ("bull", "paused")


def test_a_job_that_its_worker_has_yet_to_lock_is_live(bull, monkeypatch):
    bull.site.send(bull.job("a"), ("LPUSH", bull.key("active"), "a"))
    monkeypatch.setattr(Transport, "sleep", lambda *_: lock_the_job())

    async def lock_the_job():
        bull.revive("a")

    assert bull.site.rows("held", "stuck") == [(1, 0)]
    bull.site.ask("DEL", bull.key("a:lock"))
    assert (bull.rescue().live, bull.queued()) == (1, [])


@pytest.mark.parametrize("part", ["wait", "paused"])
def test_jobs_are_requeued_as_bull_itself_would(bull, part):
    if part == "paused":
        bull.site.ask("SET", bull.key("meta-paused"), 1)
    bull.add_stuck("a")
    bull.fail("f")
    assert "n8n" in bull.rescue().risk
    bull.rescue(failed=True)
    assert bull.queued(part) == ["a", "f"]
    assert bull.site.ask("HMGET", bull.key("a"), "stalledCounter", "stc") == [b"1", None]
    assert bull.site.ask("HMGET", bull.key("f"), "failedReason", "finishedOn") == [None, None]
    assert bull.site.ask("EXISTS", *map(bull.key, ("meta", "events", "marker"))) == 0


@pytest.mark.parametrize(
    ("fields", "requeued"),
    [
        ({"processedOn": 1}, 1),
        ({}, 0),
        ({"processedOn": 1, "attemptsMade": 1}, 0),
        ({"processedOn": 1, "stalledCounter": 1}, 0),
    ],
)
def test_a_rescue_waits_long_for_a_job_that_may_never_have_been_locked(
    bull, monkeypatch, fields, requeued
):
    slept = []

    async def lock_after_five_seconds(_, seconds):
        slept.append(seconds)
        if sum(slept) > 5:
            bull.revive("a")

    monkeypatch.setattr(classic, "STALL_CHECK_SECONDS", 30)
    monkeypatch.setattr(Transport, "sleep", lock_after_five_seconds)
    bull.site.send(bull.job("a", **fields), ("LPUSH", bull.key("active"), "a"))
    result = bull.rescue()
    assert (result.requeued, result.live) == (requeued, 1 - requeued)
