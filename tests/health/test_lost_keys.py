"""A Redis key that is deleted or evicted is noticed, if that loses or strands a message."""

import shlex

import pytest

from qctl.format import keys
from qctl.storage import lookup, outbox
from tests.chaos.rules.totals import OF_LOST_KEYS
from tests.health.situations import HOUR, worker
from tests.support.rig import envelope

# These hold no message, and no message waits for them.
HARMLESS = {
    *("ids", "settled", "wake", "woken", "journal", "outcomes", "ended", "cancels", "stats"),
    *("workers", "reports", "arrived", "gaps", "waits", "endings", "routes", "removals"),
}


def lost(rig):
    (view,) = rig.client.inspect(rig.name)
    return {f.topic: f for f in view.findings if f.topic in OF_LOST_KEYS and f.level == "critical"}


def hand_on_undelivered(rig, id, monkeypatch):
    async def no_delivery(*arguments):
        return 0, 0, 0

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_forward_group", no_delivery)
        rig.fill([id], priority=True)
        rig.queue.ack(*rig.queue.claim(), then="next", payload="x")


def make_busy(rig, monkeypatch):
    """Every key exists. Messages without an ordering key outnumber those with one."""
    source = rig.sibling("source")
    source.fill(["arrival"])
    source.queue.move(rig.name, state="all")
    rig.queue.config(track=True)
    rig.queue.ack(*rig.queue.claim())
    hand_on_undelivered(rig, "handed", monkeypatch)
    rig.claimed(["cancelled"])
    rig.queue.cancel("cancelled")
    rig.fill(["blocker", "blocked"], key="stopped")
    rig.queue.reject(*rig.queue.claim())
    rig.queue.quarantine(*rig.claimed(["quarantined"]))
    rig.fill(["head", "second", "third"], key="running")
    rig.fill(["running"])
    rig.queue.claim(lease=HOUR, count=2, owner="web-1:7")
    rig.fill(["delayed"], delay=HOUR)
    rig.fill(range(20))
    rig.queue.cancel("10")
    rig.redis.rpush(rig.keys["woken"], "")
    rig.redis.xadd(rig.keys["endings"], {"id": "ended", "ending": "done"})
    for part in ("waits", "removals"):
        rig.redis.zadd(rig.keys[part], {"lapsed": 0})
    worker(rig)


@pytest.mark.parametrize("part", ["pending", *keys.PARTS])
def test_each_key_of_a_busy_queue_is_deleted_in_turn(rig, part, monkeypatch):
    make_busy(rig, monkeypatch)
    messages = {message.id for message in rig.queue.messages()}
    assert lost(rig) == {}
    assert rig.redis.delete(rig.keys[part]) == 1
    rig.is_broken = True
    assert bool(lost(rig)) == (part not in HARMLESS)

    # The queue goes on, and makes the key anew. What was lost stays a finding.
    rig.fill(["later"], key="other")
    hand_on_undelivered(rig, "handed later", monkeypatch)
    rig.queue.drain()
    was_noticed = bool(lost(rig))
    for state in ("failed", "quarantined", "delayed"):
        rig.queue.retry(all=True, state=state)
    rig.queue.drain(owner="web-1", force=True)
    done = {claim.id for claim in rig.consume()}
    handed_on = set(rig.sibling("next").ids())
    is_whole = messages <= done and handed_on == {"handed", "handed later"}
    assert is_whole or part not in HARMLESS
    assert is_whole or was_noticed or rig.queue.inspect().quarantined  # as "broken state"


def test_a_lost_meta_key_strands_no_keyed_message_and_stays_a_finding_until_config(rig):
    rig.fill("abc", key="k", track=True)
    rig.queue.config(max_attempts=2)
    rig.redis.delete(rig.keys["meta"])
    rig.is_broken = True
    assert [claim.id for claim in rig.consume()] == ["a", "b", "c"]
    assert rig.queue.status("c").state == "done"
    rig.queue.pause(), rig.queue.resume(), rig.queue.config(max_failed="off")
    rig.qctl(*shlex.split(lost(rig)["lost-meta"].fix)[1:])
    assert lost(rig) == {}


def test_a_loss_after_that_of_the_meta_key_is_noticed_too(solo):
    solo.foreign = None
    solo.failed("f")
    solo.fill(range(20))
    solo.redis.delete(solo.keys["meta"])
    solo.queue.ack(*solo.queue.claim(count=5))
    solo.queue.config(max_attempts=3)
    assert lost(solo) == {}
    solo.redis.delete(solo.keys["pending"])
    assert lost(solo)["missing"].text.startswith("15 messages")


@pytest.mark.parametrize("part", ["claims", "waiting"])
def test_one_drain_reports_messages_whose_bodies_are_gone_however_far_off_their_time(rig, part):
    rig.claimed(range(1500), lease=HOUR)
    rig.claimed("u", lease=None)
    rig.fill(range(2000, 3501), delay=HOUR)
    rig.redis.delete(rig.keys[part])
    rig.queue.claim()
    rig.qctl(*shlex.split(lost(rig)["inconsistent"].fix)[1:])
    other = "delayed" if part == "claims" else "claimed"
    assert (lost(rig), rig.counts()) == ({}, {other: 1501, "quarantined": 1501})


def test_a_meta_key_that_was_made_anew_in_format_1_is_noticed_and_mended(solo):
    solo.fill("ab", key="k")
    solo.redis.delete(solo.keys["meta"])
    solo.redis.hset(solo.keys["meta"], "version", 1)
    solo.foreign = None
    solo.qctl(*shlex.split(lost(solo)["lost-meta"].fix)[1:])
    assert ([claim.id for claim in solo.consume()], lost(solo)) == (["a", "b"], {})


def test_a_loss_can_be_accepted_and_the_next_is_noticed(solo):
    solo.foreign = None
    for ids, total in (("abc", 3), ("d", 4)):
        solo.fill(ids)
        solo.redis.delete(solo.keys["pending"])
        finding = lost(solo)["missing"]
        assert finding.text.startswith(f"{total} messages are missing")
        solo.qctl(*shlex.split(finding.fix)[1:])
        solo.run("check")


def test_on_a_queue_of_php_workers_only_what_they_cannot_take_counts_as_missing(solo):
    solo.foreign = None
    solo.failed("f")
    solo.fill("abc")
    solo.redis.rpop(solo.keys["pending"])
    solo.redis.set(f"{solo.namespace}.stats.jobs.total", 1)
    assert lost(solo) == {}
    solo.push(*map(envelope, "xyz"))
    solo.redis.delete(solo.keys["failed"])
    assert lost(solo)["missing"].text.startswith("1 message is missing")


def test_a_batch_that_was_delivered_in_format_2_is_not_missing(rig, monkeypatch):
    for id in "ab":
        hand_on_undelivered(rig, id, monkeypatch)
        witness = rig.redis.hget(rig.keys["meta"], "outbox_latest")
        rig.queue.drain()
        assert not rig.redis.hexists(rig.keys["meta"], "outbox_latest")
        rig.redis.hset(rig.keys["meta"], "outbox_latest", witness)  # that release leaves the field
        assert lost(rig) == {}
    rig.queue.ack(*rig.claimed("c"), then="next", payload="x")
    rig.client.queue("next").delete()
    assert lost(rig) == {}


def test_each_loss_of_the_outbox_is_counted_for_good(rig, monkeypatch):
    for total, id in enumerate("ab", 1):
        hand_on_undelivered(rig, id, monkeypatch)
        rig.redis.delete(rig.keys["outbox"])
        rig.queue.ack(*rig.claimed([f"after {id}"]), then="next", payload="x")
        assert lost(rig)["missing"].text.startswith(f"{total} message")


def test_a_purge_of_utopias_lists_is_no_sign_of_a_lost_meta_key(solo):
    solo.redis.set(f"{solo.namespace}.jobs.jobs.a", envelope("a"))
    solo.redis.lpush(f"{solo.namespace}.failed.jobs", "a")
    assert solo.queue.purge("utopia-failed").purged == 1
    solo.fill("b")
    assert lost(solo) == {}


def test_the_fix_for_a_damaged_counter_makes_no_message_look_missing(solo):
    solo.queue.ack(*solo.claimed("abc"))
    solo.redis.hset(solo.keys["meta"], "acked", "many")
    (finding,) = solo.client.check().findings
    solo.redis.execute_command(*shlex.split(finding.fix.removeprefix("In redis-cli: ")))
    assert solo.client.check().findings == ()


def test_a_look_does_not_download_the_large_payloads_of_a_keyed_queue(own):
    own.queue.publish_many((str(n), b"x" * 100_000, f"key {n % 99}") for n in range(100))
    own.redis.config_resetstat()
    own.client.check()
    assert own.redis.info("stats")["total_net_output_bytes"] < 100_000


def test_a_follower_whose_turn_was_lost_is_seen_in_a_long_queue(solo):
    solo.fill("ab", key="k")
    solo.fill(range(2500))
    solo.redis.delete(solo.keys["tickets"])
    solo.is_broken = True
    solo.queue.reclaim()
    assert set(lost(solo)) == {"stranded-keys"}


def test_a_key_whose_head_ends_during_the_search_is_not_stranded(solo, monkeypatch):
    def ack_first(*arguments, **options):
        solo.queue.ack(claim)
        return pages(*arguments, **options)

    solo.fill("abc", key="k")
    (claim,), pages = solo.queue.claim(lease=60), lookup.pages
    monkeypatch.setattr(lookup, "pages", ack_first)
    assert lost(solo) == {}
