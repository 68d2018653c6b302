import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from qctl import NotDurable, OutcomeUnknown, Refused
from qctl.connection.transport import Transport
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.crashes import crash_after_command
from tests.support.rig import Rig, envelope


@pytest.fixture
def target(rig):
    return rig.far_sibling()


def describe_messages(rig):
    fields = "id", "state", "attempt", "published_at", "due_at", "failed_at", "reason", "payload"
    return [[getattr(m, name) for name in fields] for m in rig.queue.messages(payloads=True)]


def test_messages_keep_their_state_order_bytes_and_ids(rig, target):
    rig.failed("f")
    rig.queue.quarantine(*rig.claimed("q"))
    rig.queue.release(*rig.claimed("d"), delay=3600)
    rig.claimed("c")
    rig.fill(range(1500))
    rig.queue.publish(b"\xff\x00", id="binary")
    rig.push(b"junk")
    before = [message for message in describe_messages(rig) if message[0] != "c"]
    flags = "--to", target.name, "--state", "all"
    assert rig.run("move", *flags, "--dry-run").record["moved"] == 1505
    result = rig.run("move", *flags)
    assert result.record.items() >= {("moved", 1505), ("remaining", 0), ("claimed", 1)}
    assert (describe_messages(target), rig.ids(None)) == (before, ["c"])
    assert f'"queue":"{target.name}"'.encode() in target.envelopes()["pending"][0]
    assert [q.publish({"n": "7"}, id="7").status for q in (rig.queue, target.queue)] == [
        "existing"
    ] * 2
    assert [(e.event, e.reason) for e in target.queue.log(ids=["f"])] == [("arrived", "from jobs")]
    assert target.redis.zcount(target.keys["arrived"], "+inf", "+inf") == 0


def test_move_selects_messages_by_id_or_by_filter(rig, target):
    rig.claimed("c")
    rig.push(*(envelope(str(n), {"odd": n % 2}, 1_700_000_000 + n) for n in range(400)))
    since = datetime.fromtimestamp(1_700_000_010, UTC)
    assert rig.queue.move(target.name, where={"odd": 1}, since=since).moved == 195
    assert target.ids() == [*map(str, range(11, 400, 2))]
    for _ in range(2):
        rig.run("move", "--to", target.name, "--id", "0")
    assert "may be running" in rig.run("move", "--to", target.name, "--id", "c", code=4).err
    rig.run("move", "--to", target.name, "--id", "unknown", code=3)
    for flags in (
        ["--to", "jobs", "--id", "2"],
        ["--to", "x"],
        ["--to", "x", "--state", "claimed"],
    ):
        rig.run("move", *flags, code=2)
    target.queue.move("jobs", ids=["0"])
    assert (rig.ids()[-1], rig.queue.status("0").state) == ("0", "pending")


@pytest.mark.parametrize("finisher", ["move", "drain"])
def test_after_a_crash_at_any_command_no_message_is_lost_or_duplicated(rig, monkeypatch, finisher):
    ids, was_moving = ["d", *map(str, range(70))], False
    for after in itertools.count(1):
        source, target = rig.sibling(f"from-{after}"), rig.sibling(f"to-{after}")
        source.fill("d", delay=3600)
        source.fill(range(70))
        with monkeypatch.context() as patch:
            crash_after_command(patch, after)
            try:
                source.queue.move(target.name, state="all")
                break
            except SystemExit:
                pass
        was_moving |= source.queue.inspect().moving > 0
        if finisher == "drain":
            source.queue.drain()
        else:
            source.queue.move(target.name, state="all")
        assert sorted(source.ids(None) + target.ids(None)) == sorted(ids)
        assert source.queue.inspect().moving == 0
        assert finisher == "drain" or target.ids() == ids[1:]
    assert was_moving


@pytest.mark.parametrize("script", ["remove", "outbox.remove_delivered"])
def test_a_lost_reply_is_reported_and_a_worker_finishes_the_move(own, script):
    target, proxy = own.sibling("target"), own.proxy()
    own.fill("ab")
    proxy.drop_reply(script)
    with pytest.raises(OutcomeUnknown):
        own.connect(proxy.url).move("target", state="pending")
    if script == "remove":
        assert "on the way to another queue" in own.qctl("inspect").out
        assert own.queue.status("a").moved_to == "target"
        assert '"ids":["a","b"]' in own.run("export").out
        assert "were left out" in own.run("export", "--grep", "a", code=8).err
        assert own.work("false").wait_for("moved")["count"] == 2
    assert (target.ids(), own.counts()) == (["a", "b"], {})


def test_a_forwarder_that_stalls_while_another_finishes_the_move_adds_no_duplicate(
    own, monkeypatch
):
    target, proxy = own.sibling("target"), own.proxy()
    own.fill("a")
    proxy.drop_reply("remove")
    with pytest.raises(OutcomeUnknown):
        own.connect(proxy.url).move("target", state="pending")
    run, stalls = Transport.run, [True]

    async def run_then_stall(transport, call, *more):
        reply = await run(transport, call, *more)
        if call.command[0] == "HMGET" and stalls and stalls.pop():
            assert own.queue.drain().moved == 1
            target.consume()
        return reply

    monkeypatch.setattr(Transport, "run", run_then_stall)
    assert (own.queue.drain().moved, stalls, target.counts()) == (0, [], {})


def test_a_delivered_transfer_is_not_delivered_again_after_the_target_is_deleted(own):
    target, proxy = own.sibling("target"), own.proxy()
    own.fill("a")
    proxy.drop_reply("outbox.receive")
    with pytest.raises(OutcomeUnknown):
        own.connect(proxy.url).move("target", state="pending")
    target.consume()
    target.queue.delete()
    servers.fill_memory(own.redis)
    own.queue.drain()
    assert (own.queue.inspect().moving, target.counts(), own.client.queues()) == (0, {}, ["jobs"])


def test_any_forwarder_waits_for_the_replicas_that_the_move_asked_for(box):
    primary, replica = servers.replicated(box)
    with Rig(primary.url) as rig:
        rig.fill("a")
        (proxy := rig.proxy()).drop_reply("remove")
        with pytest.raises(OutcomeUnknown):
            rig.connect(proxy.url, replicas=1).move("target", state="pending")
        replica.kill()
        with pytest.raises(NotDurable):
            rig.connect(timeout=0.2).drain()
        assert (rig.queue.inspect().moving, rig.sibling("target").counts()) == (1, {})


def test_a_wait_finishes_an_interrupted_move_and_follows_the_message_to_the_target(own):
    target, proxy = own.sibling("target"), own.proxy()
    own.queue.publish("x", id='a/"b', track=True)
    proxy.drop_reply("outbox.receive")
    with pytest.raises(OutcomeUnknown):
        own.connect(proxy.url).move("target", state="pending")
    assert b'"queue":"target"' in target.envelopes()["pending"][0]
    target.queue.ack(*target.queue.claim(), result="r")
    assert own.queue.wait('a/"b', timeout=0).result == b"r"
    own.queue.config(outcome_retention=0.001)
    assert own.run("wait", 'a/"b').record["result"] == "r"
    target.queue.delete()
    assert "target was deleted" in own.run("wait", 'a/"b', code=9).err


def test_a_message_is_not_moved_while_the_target_has_a_live_message_with_its_id(rig, target):
    target.queue.ack(*target.claimed("d"))
    target.queue.publish("its own", id="l")
    rig.fill("dln")
    for flags in (["--dry-run"], []):
        record = rig.run("move", "--to", target.name, "--state", "all", *flags, code=4).record
        assert (record["moved"], record["conflict_ids"]) == (2, ["l"])
    rig.run("move", "--to", target.name, "--id", "l", code=4)
    assert (rig.ids(), [claim.id for claim in target.consume()]) == (["l"], ["l", "d", "n"])
    assert rig.queue.move(target.name, ids=["l"]).moved == 1


def test_two_moves_and_a_consumer_never_take_the_same_message(rig, target):
    rig.fill(range(4000))
    with ThreadPoolExecutor() as pool:
        movers = [pool.submit(rig.connect().move, target.name, state="pending") for _ in range(2)]
        wait_until(lambda: target.counts(), "the move to begin")
        done = [claim.id for claim in rig.consume()]
        assert all(mover.result() for mover in movers)
    arrived = list(map(int, target.ids()))
    assert sorted([*map(int, done), *arrived]) == [*range(4000)]


def test_a_target_that_cannot_accept_messages_is_detected_before_any_change(own):
    own.fill("a")
    own.redis.set(f"{own.namespace}.queue.wrong", "a string")
    own.redis.set(own.sibling("worse").keys["arrived"], "a string")
    before = own.snapshot()
    for name in ("wrong", "worse"):
        assert "wrong type" in own.run("move", "--to", name, "--id", "a", code=1).err
    servers.fill_memory(own.redis)
    with pytest.raises(Refused, match="out of memory"):
        own.queue.move("other", ids=["a"])
    assert own.snapshot() == before


def test_an_undeliverable_transfer_stays_in_the_outbox_and_prevents_deleting_its_queue(own):
    target, proxy = own.sibling("target"), own.proxy()
    own.fill("a")
    proxy.drop_reply("remove")
    with pytest.raises(OutcomeUnknown):
        own.connect(proxy.url).move("target", state="pending")
    own.redis.set(target.keys["pending"], "a string")
    for command in (["drain"], ["delete", "-y"]):
        assert "cannot deliver from jobs to target" in own.run(*command, code=1).err
    own.redis.delete(target.keys["pending"])
    own.run("delete", "-y")
    assert target.ids() == ["a"]
