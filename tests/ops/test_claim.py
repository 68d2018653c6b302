import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl import Refused
from qctl.testing.sandbox import wait_until
from tests.support.rig import envelope

CORRUPT = [b"not json", b"", b"[]", b'{"pid":""}', b'{"pid":"x"}', b'"text"', b"\xff\xfe"]
# The claim script accepts these envelopes, but the Python client cannot parse them.
CORRUPT_FOR_CLIENT = [b'{"pid":"n","payload":[NaN]}', b'{"pid":"h","payload":[0x10]}']
CORRUPT_FOR_CLIENT += [b'{"pid":"u","payload":["\xff"]}', envelope("cut").encode()[:-1]]


def test_a_claim_has_its_queue_id_attempt_payload_owner_and_deadline(rig):
    (claim,) = rig.claimed("a", lease=60, owner="web-1")
    assert (claim.queue, claim.id, claim.attempt, claim.json()) == ("jobs", "a", 1, {"n": "a"})
    (listed,) = rig.queue.messages("claimed")
    assert (listed.receipt, listed.owner) == (claim.receipt, "web-1")
    assert (claim.lease_until - listed.claimed_at).total_seconds() == 60


def test_a_claim_without_a_lease_never_expires(rig):
    (claim,) = rig.claimed("a", lease=None)
    assert claim.lease_until is None
    assert (rig.queue.reclaim().reclaimed, rig.queue.inspect().unleased) == (0, 1)


def test_receipts_sort_in_claim_order_across_scripts(rig):
    claims = rig.claimed(range(2100))
    assert [claim.id for claim in sorted(claims, key=lambda c: c.receipt)] == [
        *map(str, range(2100))
    ]


def test_concurrent_claims_never_get_the_same_message(rig):
    rig.fill(range(400))
    with ThreadPoolExecutor(8) as pool:
        batches = list(pool.map(lambda _: rig.queue.claim(lease=60, count=5), range(100)))
    assert sorted(int(claim.id) for batch in batches for claim in batch) == list(range(400))


def test_claim_never_reclaims(rig):
    rig.expired("a")
    assert rig.queue.claim(lease=60) == []


def test_equal_ids_from_another_producer_do_not_collide(rig):
    rig.push(envelope("same", {"n": 1}), envelope("same", {"n": 2}))
    first, second = rig.queue.claim(lease=60, count=2)
    rig.queue.ack(first)
    rig.queue.release(second)
    assert [claim.json() for claim in rig.consume()] == [{"n": 2}]


def test_unreadable_entries_are_quarantined_with_their_bytes(rig):
    rig.push(*CORRUPT, *CORRUPT_FOR_CLIENT, envelope("good"))
    assert [claim.id for claim in rig.queue.claim(lease=60)] == ["good"]
    assert rig.envelopes()["quarantined"] == CORRUPT + CORRUPT_FOR_CLIENT
    assert all("unreadable" in message.reason for message in rig.queue.messages("quarantined"))


def test_a_batch_full_of_corrupt_entries_does_not_hide_those_behind_it(rig):
    rig.push(*[b"junk"] * 2500, envelope("good"))
    first = next(rig.queue.claim_batches(lease=60))
    assert (first.claims, first.quarantined) == ([], 1000)
    assert [claim.id for claim in rig.queue.claim(lease=60)] == ["good"]


def test_the_claim_script_stops_at_its_byte_bound_but_claim_returns_the_full_count(rig):
    rig.queue.publish_many((str(n), "x" * 1_500_000) for n in range(7))
    first = next(rig.queue.claim_batches(lease=60, count=7))
    assert len(first.claims) == 3
    assert len(rig.queue.claim(lease=60, count=7)) == 4


def test_claim_refuses_an_igbinary_envelope_and_leaves_it_pending(rig):
    rig.push(envelope("a"), b"\0\0\0\2\x14\x04", envelope("b"))
    assert [claim.id for claim in rig.queue.claim(lease=60, count=3)] == ["a"]
    before = rig.snapshot()
    with pytest.raises(Refused, match="igbinary"):
        rig.queue.claim(lease=60)
    assert rig.snapshot() == before


def test_a_last_attempt_is_claimed_alone(rig):
    rig.queue.config(max_attempts=3)
    rig.push(envelope("a"), envelope("last", attempts=2), envelope("b"), envelope("c"))
    batches = [[claim.id for claim in rig.queue.claim(lease=60, count=9)] for _ in range(3)]
    assert batches == [["a"], ["last"], ["b", "c"]]


def test_pause_stops_claims_and_not_publishes(rig):
    rig.queue.config(max_attempts=10)
    rig.queue.pause()
    rig.fill("a")
    assert rig.queue.claim(lease=60) == []
    rig.queue.resume()
    assert len(rig.queue.claim(lease=60)) == 1


def test_a_redelivery_keeps_the_members_and_layout_of_another_producers_envelope(rig):
    data = b'{ "attempts": 2, "payload": {"x": 1.10}, "trace": [], "pid": "p\\/1" }\n'
    rig.push(data)
    rig.expire(*rig.queue.claim(lease=60))
    rig.queue.reclaim()
    (stored,) = rig.envelopes()["pending"]
    assert stored.startswith(data[:-2])
    assert json.loads(stored)["attempts"] == 3
    assert [(c.id, c.attempt, c.payload) for c in rig.consume()] == [("p/1", 4, b'{"x": 1.10}')]


@pytest.mark.parametrize("size", [10, 1_200_000])
def test_attempts_is_read_from_anywhere_in_the_envelope_but_not_from_the_payload(rig, size):
    rig.push(envelope('p/"1', ["x" * size], attempts=4, recovered_from="old"))
    rig.push(envelope("p\\2", {"attempts": 7, "pad": "x" * size}))
    found = [(claim.id, claim.attempt) for claim in rig.queue.claim(lease=60, count=2)]
    assert found == [('p/"1', 5), ("p\\2", 1)]
    assert rig.ids("claimed") == ['p/"1', "p\\2"]


def test_a_waiting_claim_blocks_and_is_woken_by_a_publish(own):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(own.queue.claim, lease=60, wait=60)
        wait_until(lambda: own.redis.info("clients")["blocked_clients"], "the claim to block")
        own.push(envelope("a"))
        assert [claim.id for claim in waiting.result()] == ["a"]


def test_a_waiting_claim_gets_a_delayed_message_when_it_becomes_due(rig):
    rig.fill("a", delay=0.3)
    assert [claim.id for claim in rig.queue.claim(lease=60, wait=60)] == ["a"]


@pytest.mark.parametrize("condition", ["empty", "paused", "full"])
def test_a_waiting_claim_does_not_busy_poll(own, condition):
    if condition == "paused":
        own.fill("a")
        own.queue.pause()
    if condition == "full":
        own.redis.config_set("maxmemory", 1)
    own.redis.config_resetstat()
    assert own.queue.claim(lease=60, wait=0.6) == []
    assert own.redis.info("commandstats")["cmdstat_evalsha"]["calls"] <= 10


def test_a_claim_may_wait_longer_than_the_connection_timeout(solo):
    assert solo.connect(timeout=0.3).claim(lease=60, wait=0.8) == []
