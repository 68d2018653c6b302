"""`ack --then`: ack a claim and publish a message to the next queue, through the outbox."""

import contextlib
import itertools

import pytest

from qctl import ClaimLost, Conflict, NotDurable, OutcomeUnknown, Refused
from qctl.connection.transport import Transport
from qctl.storage import outbox
from tests.support import servers
from tests.support.crashes import crash_after_command
from tests.support.rig import Rig


def hand_on_without_forwarding(rig, monkeypatch, claims, to="next"):
    """Ack each claim with a hand-on, and leave the new messages in the outbox."""

    async def skip_forwarding(*arguments, **options): ...

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "forward", skip_forwarding)
        for claim in claims:
            rig.queue.ack(claim, then=to, payload=claim.id)


def test_the_next_message_keeps_the_id_and_the_key(rig):
    target = rig.far_sibling()
    rig.queue.publish("x", id='a/"b', key='k/"', track=True)
    (claim,) = rig.queue.claim(lease=60)
    flags = claim.receipt, "--then", target.name, "--result", "r", "--payload", "-"
    for status in ("acked", "already"):
        assert rig.run("ack", *flags, stdin='{"n": 1.10}\n').record["status"] == status
    (next,) = target.consume()
    assert (next.id, next.key, next.attempt, next.payload) == (claim.id, 'k/"', 1, b'{"n": 1.10}\n')
    assert target.queue.publish(next.payload, id=next.id, key=next.key).status == "existing"
    assert (rig.queue.wait(claim.id).result, [*rig.queue.log(), *target.queue.log()]) == (b"r", [])
    assert rig.queue.config().features == ("track", "order")
    assert not rig.redis.exists(rig.keys["outbox"])


def test_a_message_without_an_id_leaves_no_record_in_either_queue(rig):
    rig.queue.publish("x")
    rig.queue.ack(*rig.queue.claim(), then="next", payload=b"", raw=True)
    target = rig.sibling("next")
    assert (target.queue.inspect().ids, target.consume()[0].payload) == (0, b"")
    assert rig.records() == target.records() == {}


WAYS_TO_END_A_CLAIM = {
    "reclaimed": lambda rig, claim: (rig.expire(claim), rig.queue.reclaim()),
    "cancelled": lambda rig, claim: rig.queue.cancel("a"),
    "acked": lambda rig, claim: rig.queue.ack(claim),
}


@pytest.mark.parametrize("end", WAYS_TO_END_A_CLAIM.values(), ids=WAYS_TO_END_A_CLAIM)
def test_a_claim_that_has_already_ended_hands_nothing_on(rig, end):
    (claim,) = rig.claimed("a")
    end(rig, claim)
    before = rig.snapshot()
    with pytest.raises(ClaimLost):
        rig.queue.ack(claim, then="next", payload="x")
    assert (rig.snapshot(), rig.client.queues()) == (before, ["jobs"])


def test_bad_input_acks_nothing_and_an_empty_payload_only_acks(solo):
    first, second = (claim.receipt for claim in solo.claimed("ab"))
    for flags in (
        ["--then", "next"],
        ["--payload", "x"],
        ["--then", "jobs", "--payload", "x"],
        ["--then", "", "--payload", "x"],
        ["--then", "next", "--payload", "{oops"],
        [second, "--then", "next", "--payload", "x"],
        ["--then", "next", "--payload", "-", "--result", "-"],
    ):
        solo.run("ack", first, *flags, code=2)
    solo.redis.set(f"{solo.namespace}.queue.wrong", "a string")
    solo.run("ack", first, "--then", "wrong", "--payload", "x", code=1)
    assert solo.counts() == {"claimed": 2}
    assert "nothing was handed on" in solo.run("ack", first, "--then", "next", "--payload", "").err
    assert (solo.ids(None), solo.sibling("next").counts()) == (["b"], {})


@pytest.mark.parametrize("finisher", ["ack", "drain"])
@pytest.mark.parametrize("id", ["a", None])
def test_a_crash_after_any_command_never_separates_the_ack_from_the_hand_on(
    rig, monkeypatch, finisher, id
):
    outcomes = set()
    for after in itertools.count(1):
        source, target = rig.sibling(f"from-{after}"), rig.sibling(f"to-{after}")
        source.queue.publish("x", id=id)
        (claim,) = source.queue.claim(lease=60)
        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            crash_after_command(patch, after)
            source.queue.ack(claim, then=target.name, payload="first")
            break
        early, is_acked = target.consume(), not source.counts()
        outcomes.add((is_acked, len(early)))
        if finisher == "ack" or not is_acked:
            source.queue.ack(claim, then=target.name, payload="second")
        else:
            source.queue.drain()
        payloads = [each.payload for each in early + target.consume()]
        assert (payloads, source.queue.inspect().moving) == (
            [b"first" if is_acked else b"second"],
            0,
        )
    assert outcomes == {(False, 0), (True, 0), (True, 1)}


@pytest.mark.parametrize("script", ["ack", "outbox.receive", "outbox.remove_delivered"])
def test_a_lost_reply_is_reported_and_repeating_the_ack_adds_no_duplicate(own, script):
    proxy = own.proxy()
    own.queue.publish("x")
    (claim,) = own.queue.claim()
    proxy.drop_reply(script)
    command = "ack", claim.receipt, "--then", "next", "--payload", "x", "-u", proxy.url
    result = own.run(*command, code=7)
    assert ("acked" in result.out) == (script != "ack")
    assert own.run(*command).record["status"] == "already"
    assert own.sibling("next").counts() == {"pending": 1}


def test_an_id_that_the_next_queue_knows_is_journaled_as_existing_or_quarantined(rig):
    target = rig.sibling("next")
    target.queue.publish_many([("same", "x"), ("other", "its own")])
    target.consume()
    same, other = rig.claimed(["same", "other"])
    rig.queue.ack(same, then="next", payload="x")
    conflict = rig.run("ack", other.receipt, "--then", "next", "--payload", "x", code=4)
    assert (conflict.record["status"], rig.counts()) == ("acked", {})
    assert [(e.event, e.id) for e in target.queue.log()] == [
        ("existing", "same"),
        ("quarantined", "other"),
    ]
    (kept,) = target.queue.messages(payloads=True)
    assert (kept.state, kept.payload, kept.reason[:9]) == ("quarantined", b"x", "conflict:")


def test_a_conflicting_message_keeps_its_position_and_blocks_its_ordering_key(rig):
    target = rig.sibling("next")
    target.queue.ack(*target.claimed("b"))
    rig.fill("abc", key="k")
    for id in "abc":
        with pytest.raises(Conflict) if id == "b" else contextlib.nullcontext():
            rig.queue.ack(*rig.queue.claim(), then="next", payload="x")
    assert [claim.id for claim in target.consume()] == ["a"]
    target.queue.retry(key="k", state="quarantined")
    assert [claim.id for claim in target.consume()] == ["b", "c"]


def test_a_long_outbox_is_counted_and_delivered_in_order_though_another_target_is_broken(
    own, monkeypatch
):
    target, broken = own.sibling("next"), own.sibling("broken")
    first, *claims = own.claimed([*map(str, range(1300))])
    hand_on_without_forwarding(own, monkeypatch, [first], "broken")
    hand_on_without_forwarding(own, monkeypatch, claims)
    assert own.queue.inspect().moving == 1300
    own.redis.set(broken.keys["pending"], "a string")
    with pytest.raises(Refused, match="to broken"):
        own.queue.drain()
    assert (target.ids(), own.queue.inspect().moving) == ([claim.id for claim in claims], 1)
    own.redis.delete(broken.keys["pending"])
    servers.fill_memory(own.redis)
    assert own.queue.drain().moved == 1


def test_tokens_are_capped_and_a_forwarder_that_stalls_until_its_token_is_gone_is_refused(
    own, monkeypatch
):
    target = own.sibling("next")
    own.queue.publish_many([(None, "x")] * 2)
    first, second = own.queue.claim(count=2)
    hand_on_without_forwarding(own, monkeypatch, [first])
    run, stalls = Transport.run, [True]

    async def run_then_stall(transport, call, *more):
        reply = await run(transport, call, *more)
        if call.command[0] == "HMGET" and stalls and stalls.pop():
            own.queue.drain()
            own.redis.zadd(target.keys["arrived"], dict.fromkeys(range(50_000), own.now() + 1))
            own.queue.ack(second, then="next", payload="x")
        return reply

    monkeypatch.setattr(Transport, "run", run_then_stall)
    with pytest.raises(Exception, match="stalled"):
        own.queue.drain()
    assert (target.counts(), own.redis.zcard(target.keys["arrived"])) == ({"pending": 2}, 50_001)


def test_any_forwarder_waits_for_the_replicas_that_the_ack_asked_for(box):
    primary, replica = servers.replicated(box)
    with Rig(primary.url) as rig:
        (proxy := rig.proxy()).drop_reply("ack")
        with pytest.raises(OutcomeUnknown):
            rig.connect(proxy.url, replicas=1).ack(*rig.claimed("a"), then="next", payload="x")
        replica.kill()
        with pytest.raises(NotDurable):
            rig.connect(timeout=0.2).drain()
        assert (rig.queue.inspect().moving, rig.sibling("next").counts()) == (1, {})
