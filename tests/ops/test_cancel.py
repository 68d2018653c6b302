import pytest

from qctl import ClaimLost, NotDone, NotFound
from qctl.testing.sandbox import wait_until
from tests.ops.states import STATES, one_in_each_state
from tests.support import servers


def test_cancel_works_in_every_state_and_leaves_nothing_for_check_to_report(rig):
    one_in_each_state(rig)
    rig.expire(*rig.queue.messages("claimed"))
    result = rig.run("cancel", "--id", *STATES, "unknown", code=3)
    assert [(r["id"], r["status"]) for r in result.records] == [(s, "cancelled") for s in STATES]
    assert rig.queue.drain().reclaimed == 0
    assert rig.ids(None) == ["first", "last"]
    rig.qctl("check", "--max-failed", 0, "--max-expired", 0, "--max-quarantined", 0)
    assert rig.run("cancel", "--id", "claimed").record["status"] == "already"
    assert rig.queue.publish({"n": "pending"}, id="pending").status == "existing"


@pytest.mark.parametrize("verb", ["renew", "reject", "reject --retry", "release"])
def test_the_owner_of_a_cancelled_claim_gets_cancelled_and_cannot_requeue_the_message(rig, verb):
    (claim,) = rig.claimed("a")
    rig.queue.cancel("a")
    name, *flags = verb.split()
    assert rig.run(name, claim.receipt, *flags, code=5).record["status"] == "cancelled"
    assert (rig.counts(), rig.queue.status("a").state) == ({}, "cancelled")


@pytest.mark.parametrize("track", [False, True])
def test_an_ack_after_a_cancel_overrides_the_cancel(rig, track):
    rig.queue.publish("x", id="a", track=track)
    (claim,) = rig.queue.claim(lease=60)
    rig.queue.cancel("a")
    assert rig.queue.ack(claim, result="r") + rig.queue.ack(claim) == ["acked", "already"]
    status = rig.queue.status("a")
    assert (status.state, status.result) == ("done", b"r" if track else None)
    with pytest.raises(NotFound):
        rig.queue.cancel("a")


def test_a_late_ack_is_journaled_but_does_not_undo_a_cancel_that_wait_reported(own):
    own.queue.publish("x", id="a", track=True)
    (claim,) = own.queue.claim(lease=60)
    servers.fill_memory(own.redis)
    own.queue.cancel("a")
    for _ in range(2):
        with pytest.raises(NotDone):
            own.queue.wait("a")
        with pytest.raises(ClaimLost):
            own.queue.ack(claim)
    status = own.queue.status("a")
    assert (status.state, "in spite of" in status.events[-1].reason) == ("cancelled", True)


def test_an_earlier_cancel_or_late_ack_does_not_affect_a_new_message_with_the_same_id(solo):
    solo.fill("a", track=True)
    (first,) = solo.queue.claim()
    for is_last in (False, True):
        solo.queue.cancel("a")
        if is_last:
            solo.queue.ack(first)
            assert solo.queue.status("a").state == "cancelled"
            solo.fill("b")
            solo.queue.cancel("b")
        now = solo.now()
        wait_until(lambda now=now: solo.now() > now, "the next millisecond")
        solo.redis.delete(solo.keys["ids"])
        solo.fill("b" if is_last else "a", track=True)
    solo.consume()
    with pytest.raises(NotFound):
        solo.queue.cancel("b")


def test_old_cancels_are_forgotten(solo):
    solo.redis.hset(solo.keys["cancels"], "old", "1\t0\t01\tweb\tx")
    (claim,) = solo.claimed("a")
    solo.queue.cancel("a")
    assert solo.redis.hkeys(solo.keys["cancels"]) == [claim.receipt.encode()]
    assert solo.redis.pttl(solo.keys["cancels"]) > 0
