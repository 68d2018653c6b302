"""The hand-ons of one dispatch share their transfers, and still succeed or fail one by one."""

import pytest

from qctl import Refused
from qctl.connection import blocking
from qctl.format import checks, hand_on, payload
from qctl.ops.claim import Claimer
from qctl.ops.dispatch import dispatch
from qctl.storage import outbox


def handing_on(claim, count=1, result=("none", b""), queues=("next",)):
    """Return the settlement that acks the claim, and hands `count` messages on to each queue."""
    messages = hand_on.HandOnMessages(claim.queue, claim.id)
    for queue in queues * count:
        messages.add(queue, payload.encode([claim.id]))
    kind, data = result
    return kind, claim.receipt, data, messages.pack(hand_on.nonce_and_durability(None))


def settle(rig, settlements):
    claimer = Claimer(rig.store, 60, None)
    return blocking.run(dispatch(claimer, [], settlements, 0, False, True, ""))[0]


def transfers(rig):
    found = blocking.run(outbox.all_transfers(rig.store))
    return [(transfer.to, transfer.message_count) for transfer in found]


def forwarded_ids(rig):
    rig.queue.drain()
    return [claim.id for claim in rig.sibling("next").consume()]


def test_one_transfer_for_each_next_queue_has_the_messages_in_order(rig):
    claims = rig.claimed("abc")
    settlements = [handing_on(claim, queues=("next", "other")) for claim in claims]
    assert settle(rig, settlements) == ["acked"] * 3
    assert transfers(rig) == [("next", 3), ("other", 3)]
    assert forwarded_ids(rig) == ["a", "b", "c"]


def test_a_shared_transfer_stays_small_and_no_claims_messages_are_split(solo):
    settlements = list(map(handing_on, solo.claimed("abcd"), (100, 150, 1, 1000)))
    assert settle(solo, settlements) == ["acked"] * 4
    assert transfers(solo) == [("next", 250), ("next", 1), ("next", 1000)]
    assert len(forwarded_ids(solo)) == 1251


def test_an_id_that_two_claims_hand_on_is_deduplicated(solo):
    first_id = solo.queue.publish([]).id  # an id derived from this one gets no fingerprint
    first, second = solo.queue.claim(), solo.claimed("b")
    messages = hand_on.HandOnMessages(solo.name)
    messages.add("next", payload.encode([first_id]), id=first_id)
    repeat = "none", second[0].receipt, b"", messages.pack(hand_on.nonce_and_durability(None))
    assert settle(solo, [handing_on(first[0]), repeat]) == ["acked"] * 2
    assert (forwarded_ids(solo), solo.sibling("next").counts()) == ([first_id], {})


def test_a_hand_on_that_is_refused_does_not_start_the_next_message_of_its_key(solo):
    solo.queue.publish_many([("a", "x"), ("b", "x")], key="k", batch="may")
    (claim,) = solo.queue.claim()
    solo.redis.hset(solo.keys["meta"], "max_attempts", "damaged")
    with pytest.raises(Refused):
        solo.queue.ack(claim, then=solo.name, payload="x", id="c")
    solo.queue.config(max_attempts=3)
    assert solo.queue.claim() == []


def test_only_the_claims_that_are_acked_hand_on(solo):
    a, lost, cancelled, damaged, released, b = solo.claimed(["a", "l", "c", "d", "r", "b"])
    solo.queue.release(lost)
    solo.queue.cancel(cancelled.id)
    solo.redis.hset(solo.keys["claims"], damaged.receipt, "damaged")
    settlements = [handing_on(claim) for claim in (a, a, lost, cancelled, damaged)]
    settlements += [("release", released.receipt, 0, b""), handing_on(b)]
    statuses = ["acked", "already", "lost", "cancelled", "lost", "released", "acked"]
    assert settle(solo, settlements) == statuses
    assert settle(solo, settlements[-1:]) == ["already"]
    solo.expire(damaged)
    assert forwarded_ids(solo) == ["a", "b"]


def test_each_tracked_claim_keeps_its_own_result(solo):
    solo.fill("ab", track=True)
    claims = solo.queue.claim(count=2)
    settle(solo, [handing_on(claim, result=("whole", claim.id.encode())) for claim in claims])
    assert [solo.queue.wait(id).result for id in "ab"] == [b"a", b"b"]


def test_a_claim_that_the_byte_bound_leaves_unacked_hands_nothing_on(solo):
    solo.queue.publish_many((id, "small", id) for id in "abc")
    solo.queue.publish_many((f"after-{id}", "x" * checks.CHUNK_BYTES, id) for id in "abc")
    settlements = [handing_on(claim) for claim in solo.queue.claim(count=3)]
    for handled, id in enumerate("abc"):
        assert settle(solo, settlements[handled:]) == ["acked"]
        assert forwarded_ids(solo) == [id]
