import pytest

from qctl import InvalidInput, Reclaimed


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 1000])
def test_expired_messages_queue_behind_the_pending_ones(rig, batch):
    rig.expired("ABC")
    rig.fill("DE")
    assert rig.queue.drain(batch=batch) == Reclaimed(reclaimed=3)
    assert [(c.id, c.attempt) for c in rig.consume()] == [
        *zip("DEABC", (1, 1, 2, 2, 2), strict=True)
    ]


@pytest.mark.parametrize("batch", [1, 2, 3])
@pytest.mark.parametrize("between", [1, 2, 3])
def test_the_order_holds_when_claims_interleave(rig, batch, between):
    rig.expired("ABC")
    rig.fill("DE")
    order = []
    while rig.queue.reclaim(limit=batch).reclaimed:
        order += rig.queue.claim(lease=60, count=between)
    assert [claim.id for claim in order + rig.consume()] == list("DEABC")


def test_the_earliest_deadline_is_reclaimed_first_and_priority_is_dropped(rig):
    rig.fill("p", priority=True)
    rig.fill("abc")
    p, a, b, _ = rig.queue.claim(lease=60, count=4)
    for claim, ago in ((b, 30), (p, 20), (a, 10)):
        rig.expire(claim, ago=ago)
    rig.fill("d")
    assert rig.queue.reclaim(limit=2) == Reclaimed(2, remaining=1, ids=("b", "p"))
    assert rig.ids() == list("dbp")


def test_a_poison_message_starves_nothing_and_ends_in_the_quarantine(rig):
    rig.queue.config(max_attempts=3)
    rig.fill(["poison", *range(5)])
    order = []
    while claims := rig.queue.claim(lease=60):
        order.append(claims[0].id)
        if claims[0].id == "poison":
            rig.expire(*claims)
        else:
            rig.queue.ack(*claims)
        rig.queue.reclaim()
    assert order == ["poison", *"01234", "poison", "poison"]
    (quarantined,) = rig.queue.messages("quarantined", payloads=True)
    assert (quarantined.id, quarantined.attempt, quarantined.payload) == (
        "poison",
        3,
        b'{"n":"poison"}',
    )
    assert "out of attempts" in quarantined.reason


def test_the_messages_claimed_along_with_a_poison_message_are_not_quarantined(rig):
    rig.queue.config(max_attempts=2)
    rig.fill(["a", "poison", "b"])
    while claims := rig.queue.claim(lease=60, count=10):
        is_fatal = any(claim.id == "poison" for claim in claims)
        if is_fatal:
            rig.expire(*claims)
        else:
            rig.queue.ack(*claims)
        rig.queue.reclaim()
    assert rig.ids("quarantined") == ["poison"]


def test_a_script_that_stops_at_its_byte_bound_says_that_more_remain(rig):
    rig.queue.publish_many((str(n), "x" * 1_500_000) for n in range(5))
    rig.expire(*rig.queue.claim(lease=60, count=5))
    assert rig.queue.reclaim() == Reclaimed(3, remaining=2, ids=("0", "1", "2"))


def test_older_than_reclaims_old_claims_without_a_lease_but_never_an_unexpired_lease(rig):
    rig.claimed("u", lease=None)
    rig.claimed("l")
    assert rig.queue.reclaim(older_than=3600) == Reclaimed(unleased=1)
    assert rig.queue.reclaim(older_than=0) == Reclaimed(1, ids=("u",))


def test_unexpired_leases_are_reclaimed_only_with_force_and_only_from_the_given_owner(rig):
    rig.expired("a", owner="web-1:7")
    rig.claimed("b", owner="web-1:8")
    rig.expired("c", owner="web-10:7")
    assert rig.queue.reclaim(owner="web-1").ids == ("a",)
    assert rig.queue.reclaim(owner="web-1", force=True).ids == ("b",)
    assert rig.ids("claimed") == ["c"]
    with pytest.raises(InvalidInput, match="needs --owner"):
        rig.queue.reclaim(force=True)


@pytest.mark.parametrize(
    "options", [{}, {"limit": 2}, {"older_than": 0}, {"owner": "dead", "force": True}]
)
def test_a_dry_run_changes_nothing_and_predicts_the_real_result(rig, options):
    rig.queue.config(max_attempts=2)
    rig.expired("p")
    rig.queue.reclaim()
    rig.expire(*rig.queue.claim(lease=60), ago=9)
    rig.expired("ab")
    rig.claimed("u", lease=None, owner="dead:1")
    rig.claimed("l", owner="dead:2")
    before = rig.snapshot()
    predicted = rig.queue.reclaim(dry_run=True, **options)
    assert rig.snapshot() == before
    assert rig.queue.reclaim(**options) == predicted
    assert predicted.reclaimed


def test_a_lost_lease_index_is_rebuilt_from_the_headers(rig):
    rig.claimed(range(1500), lease=0.001)
    (live,) = rig.claimed("l", lease=600)
    rig.redis.delete(rig.keys["leases"])
    assert (rig.queue.inspect().claimed, rig.queue.inspect().inconsistent) == (1501, 1501)
    assert rig.queue.drain().reclaimed == 1500
    assert [m.lease_until for m in rig.queue.messages("claimed")] == [live.lease_until]


def test_a_lost_delay_index_is_rebuilt(rig):
    rig.fill("ab", delay=3600)
    before = rig.snapshot()["delayed"]
    rig.redis.delete(rig.keys["delayed"])
    assert rig.run("drain").record["repaired"] == 2
    assert rig.snapshot()["delayed"] == before


def test_a_lease_without_its_claim_is_reported_in_the_quarantine(rig):
    (claim,) = rig.expired("a")
    rig.redis.delete(rig.keys["claims"])
    assert rig.queue.reclaim().quarantined == 1
    assert claim.receipt in next(rig.queue.messages("quarantined")).reason


def test_a_message_with_a_corrupt_claim_header_is_still_reclaimed(rig):
    (claim,) = rig.expired("a")
    rig.redis.hset(rig.keys["claims"], claim.receipt, "junk")
    assert rig.queue.reclaim().ids == ("a",)
