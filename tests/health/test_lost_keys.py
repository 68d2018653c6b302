"""A Redis key that is deleted or evicted is noticed, if that loses or strands a message."""

import shlex

import pytest

from qctl.format import keys
from qctl.storage import lookup, outbox
from tests.chaos.rules.totals import OF_LOST_KEYS
from tests.health.situations import HOUR, worker
from tests.support.rig import RARELY, envelope

# The Redis keys that hold no message, and that no message needs in order to run.
HARMLESS_PARTS = {
    *("ids", "settled", "wake", "woken", "journal", "outcomes", "ended", "cancels", "stats"),
    *("workers", "reports", "arrived", "gaps", "waits", "endings", "routes", "removals"),
    "completions",
}


def loss_findings(rig):
    (view,) = rig.client.inspect(rig.name)
    return {f.topic: f for f in view.findings if f.topic in OF_LOST_KEYS and f.level == "critical"}


def hand_on_undelivered(rig, id, monkeypatch):
    """Ack a message with a hand-on, and leave the handed-on message in the outbox."""

    async def no_delivery(*arguments):
        return 0, 0, 0

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_forward_group", no_delivery)
        rig.fill([id], priority=True)
        rig.queue.ack(*rig.queue.claim(), then="next", payload="x")


def create_every_redis_key(rig, monkeypatch):
    """Make all of the queue's Redis keys exist. Most of the messages get no ordering key."""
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
    rig.queue.publish_many([("in a batch", "x")], batch="may")
    rig.queue.schedule.set("n", every=RARELY)
    rig.redis.rpush(rig.keys["woken"], "")
    rig.redis.xadd(rig.keys["endings"], {"id": "ended", "ending": "done"})
    for part in ("waits", "removals"):
        rig.redis.zadd(rig.keys[part], {"lapsed": 0})
    worker(rig)


@pytest.mark.parametrize("part", ["pending", *keys.PARTS])
def test_deleting_any_redis_key_is_either_harmless_or_reported(rig, part, monkeypatch):
    create_every_redis_key(rig, monkeypatch)
    messages = {message.id for message in rig.queue.messages()}
    assert loss_findings(rig) == {}
    assert rig.redis.delete(rig.keys[part]) == 1
    rig.is_broken = True
    assert bool(loss_findings(rig)) == (part not in HARMLESS_PARTS)

    # Further use of the queue recreates the Redis key. The loss must still be reported.
    rig.fill(["later"], key="other")
    hand_on_undelivered(rig, "handed later", monkeypatch)
    rig.queue.drain()
    was_noticed = bool(loss_findings(rig))
    for state in ("failed", "quarantined", "delayed"):
        rig.queue.retry(all=True, state=state)
    rig.queue.drain(owner="web-1", force=True)
    done = {claim.id for claim in rig.consume()}
    handed_on = set(rig.sibling("next").ids())
    is_nothing_lost = messages <= done and handed_on == {"handed", "handed later"}
    assert is_nothing_lost or part not in HARMLESS_PARTS
    # A drain can also report a loss in the quarantine, with the reason "broken state".
    assert is_nothing_lost or was_noticed or rig.queue.inspect().quarantined


def test_a_lost_meta_key_strands_no_ordered_message_and_is_reported_until_it_is_fixed(rig):
    rig.fill("abc", key="k", track=True)
    rig.queue.config(max_attempts=2)
    rig.redis.delete(rig.keys["meta"])
    rig.is_broken = True
    assert [claim.id for claim in rig.consume()] == ["a", "b", "c"]
    assert rig.queue.status("c").state == "done"
    rig.queue.pause(), rig.queue.resume(), rig.queue.config(max_failed="off")
    rig.qctl(*shlex.split(loss_findings(rig)["lost-meta"].fix)[1:])
    assert loss_findings(rig) == {}


def test_a_second_loss_is_noticed_after_the_meta_key_was_lost(solo):
    solo.external_pushes = None
    solo.failed("f")
    solo.fill(range(20))
    solo.redis.delete(solo.keys["meta"])
    solo.queue.ack(*solo.queue.claim(count=5))
    solo.queue.config(max_attempts=3)
    assert loss_findings(solo) == {}
    solo.redis.delete(solo.keys["pending"])
    assert loss_findings(solo)["missing"].text.startswith("15 messages")


@pytest.mark.parametrize("part", ["claims", "waiting"])
def test_one_drain_quarantines_all_entries_that_lost_their_envelopes_even_if_not_due(rig, part):
    rig.claimed(range(1500), lease=HOUR)
    rig.claimed("u", lease=None)
    rig.fill(range(2000, 3501), delay=HOUR)
    rig.redis.delete(rig.keys[part])
    rig.queue.claim()
    rig.qctl(*shlex.split(loss_findings(rig)["inconsistent"].fix)[1:])
    other = "delayed" if part == "claims" else "claimed"
    assert (loss_findings(rig), rig.counts()) == ({}, {other: 1501, "quarantined": 1501})


def test_a_meta_key_that_was_recreated_in_format_1_is_noticed_and_repaired(solo):
    solo.fill("ab", key="k")
    solo.redis.delete(solo.keys["meta"])
    solo.redis.hset(solo.keys["meta"], "version", 1)
    solo.external_pushes = None
    solo.qctl(*shlex.split(loss_findings(solo)["lost-meta"].fix)[1:])
    assert ([claim.id for claim in solo.consume()], loss_findings(solo)) == (["a", "b"], {})


def test_a_loss_can_be_accepted_and_a_later_loss_is_still_noticed(solo):
    solo.external_pushes = None
    for ids, total in (("abc", 3), ("d", 4)):
        solo.fill(ids)
        solo.redis.delete(solo.keys["pending"])
        finding = loss_findings(solo)["missing"]
        assert finding.text.startswith(f"{total} messages are missing")
        solo.qctl(*shlex.split(finding.fix)[1:])
        solo.run("check")


def test_messages_that_php_workers_may_have_taken_do_not_count_as_missing(solo):
    solo.external_pushes = None
    solo.failed("f")
    solo.fill("abc")
    solo.redis.rpop(solo.keys["pending"])
    solo.redis.set(f"{solo.namespace}.stats.jobs.total", 1)
    assert loss_findings(solo) == {}
    solo.push(*map(envelope, "xyz"))
    solo.redis.delete(solo.keys["failed"])
    assert loss_findings(solo)["missing"].text.startswith("1 message is missing")


def test_a_transfer_that_was_delivered_in_format_2_is_not_missing(rig, monkeypatch):
    for id in "ab":
        hand_on_undelivered(rig, id, monkeypatch)
        latest_transfer = rig.redis.hget(rig.keys["meta"], "outbox_latest")
        rig.queue.drain()
        assert not rig.redis.hexists(rig.keys["meta"], "outbox_latest")
        # A qctl that uses format 2 delivers the transfer without deleting this field.
        rig.redis.hset(rig.keys["meta"], "outbox_latest", latest_transfer)
        assert loss_findings(rig) == {}
    rig.queue.ack(*rig.claimed("c"), then="next", payload="x")
    rig.client.queue("next").delete()
    assert loss_findings(rig) == {}


def test_each_loss_of_the_outbox_adds_to_the_count_of_missing_messages(rig, monkeypatch):
    for total, id in enumerate("ab", 1):
        hand_on_undelivered(rig, id, monkeypatch)
        rig.redis.delete(rig.keys["outbox"])
        rig.queue.ack(*rig.claimed([f"after {id}"]), then="next", payload="x")
        assert loss_findings(rig)["missing"].text.startswith(f"{total} message")


def test_a_purge_of_utopias_lists_is_not_mistaken_for_a_lost_meta_key(solo):
    solo.redis.set(f"{solo.namespace}.jobs.jobs.a", envelope("a"))
    solo.redis.lpush(f"{solo.namespace}.failed.jobs", "a")
    assert solo.queue.purge("utopia-failed").purged == 1
    solo.fill("b")
    assert loss_findings(solo) == {}


def test_the_fix_for_a_damaged_counter_makes_no_message_look_missing(solo):
    solo.queue.ack(*solo.claimed("abc"))
    solo.redis.hset(solo.keys["meta"], "acked", "many")
    (finding,) = solo.client.check().findings
    solo.redis.execute_command(*shlex.split(finding.fix.removeprefix("In redis-cli: ")))
    assert solo.client.check().findings == ()


def test_check_does_not_download_the_payloads_of_messages_with_ordering_keys(own):
    own.queue.publish_many((str(n), b"x" * 100_000, f"key {n % 99}") for n in range(100))
    own.redis.config_resetstat()
    own.client.check()
    assert own.redis.info("stats")["total_net_output_bytes"] < 100_000


def test_a_successor_whose_order_entry_was_lost_is_noticed_in_a_long_queue(solo):
    solo.fill("ab", key="k")
    solo.fill(range(2500))
    solo.redis.delete(solo.keys["tickets"])
    solo.is_broken = True
    solo.queue.reclaim()
    assert set(loss_findings(solo)) == {"stranded-keys"}


def test_an_ordering_key_whose_head_is_acked_during_the_search_is_not_stranded(solo, monkeypatch):
    def ack_first(*arguments, **options):
        solo.queue.ack(claim)
        return pages(*arguments, **options)

    solo.fill("abc", key="k")
    (claim,), pages = solo.queue.claim(lease=60), lookup.pages
    monkeypatch.setattr(lookup, "pages", ack_first)
    assert loss_findings(solo) == {}
