from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl import ClaimLost, InvalidInput, Status

SETTLEMENTS = {
    "acked": lambda queue, claim: queue.ack(claim)[0],
    "failed": lambda queue, claim: queue.reject(claim, reason="boom")[0],
    "retrying": lambda queue, claim: queue.reject(claim, retry=True)[0],
    "released": lambda queue, claim: queue.release(claim)[0],
    "quarantined": lambda queue, claim: queue.quarantine(claim),
}
COUNTS_AFTER = {"acked": {}, "retrying": {"delayed": 1}, "released": {"pending": 1}}


def status_of(settle, queue, claim):
    """Call `settle` and return the claim's status, even if the call raises ClaimLost."""
    try:
        return settle(queue, claim)
    except ClaimLost as error:
        return error.partial[0]


@pytest.mark.parametrize("status", SETTLEMENTS)
def test_repeating_a_settlement_returns_already_and_a_different_settlement_returns_lost(
    rig, status
):
    (claim,) = rig.claimed("a")
    assert SETTLEMENTS[status](rig.queue, claim) == status
    assert rig.counts() == COUNTS_AFTER.get(status, {status: 1})
    before = rig.snapshot()
    for other, settle in SETTLEMENTS.items():
        assert status_of(settle, rig.queue, claim) == ("already" if other == status else "lost")
    assert rig.snapshot() == before


def test_a_stale_receipt_changes_nothing(rig):
    (stale,) = rig.expired("a")
    rig.queue.reclaim()
    (fresh,) = rig.queue.claim(lease=60)
    before = rig.snapshot()
    for settle in [*SETTLEMENTS.values(), lambda queue, claim: queue.renew(claim)]:
        assert status_of(settle, rig.queue, stale) == Status.LOST
    assert rig.snapshot() == before
    assert rig.queue.ack(fresh) == [Status.ACKED]


def test_an_expired_claim_can_be_acked_or_renewed_until_it_is_reclaimed(rig):
    first, second = rig.expired("ab")
    assert rig.queue.ack(first) + rig.queue.renew(second) == [Status.ACKED, Status.RENEWED]
    assert rig.queue.reclaim().reclaimed == 0


def test_one_lost_receipt_does_not_stop_the_others(rig):
    first, stale, last = rig.claimed("abc")
    rig.queue.release(stale)
    with pytest.raises(ClaimLost) as lost:
        rig.queue.ack(first, stale, last, last)
    assert lost.value.partial == ["acked", "lost", "acked", "already"]


def test_racing_settlements_and_reclaims_have_one_winner(rig):
    def reclaim(queue, claim):
        return "reclaimed" if queue.reclaim().reclaimed else "lost"

    with ThreadPoolExecutor(8) as pool:
        for number in range(25):
            (claim,) = rig.expired([number])
            rivals = [reclaim, reclaim, *SETTLEMENTS.values(), SETTLEMENTS["acked"]]
            rivals = rivals[number % 8 :] + rivals[: number % 8]
            results = pool.map(status_of, rivals, [rig.queue] * 8, [claim] * 8)
            assert len([r for r in results if r not in ("lost", "already")]) == 1
            rig.queue.config(backoff=(3600, 3600))
            rig.consume()


def test_a_release_too_large_for_one_script_releases_every_claim_in_order(rig):
    rig.queue.publish_many((f"big{n}", "x" * 1_500_000) for n in range(5))
    rig.fill(range(2200))
    claims = rig.queue.claim(lease=60, count=3000)
    assert rig.queue.release(*claims, front=True) == [Status.RELEASED] * 2205
    assert rig.ids() == [claim.id for claim in claims]


def test_settlements_are_remembered_for_ten_minutes_and_up_to_fifty_thousand(solo):
    old, recent, *later = solo.claimed(range(102))
    solo.queue.ack(old, recent)
    settled = solo.keys["settled"]
    solo.redis.zadd(settled, {f"{old.receipt}:ack": solo.now() - 601_000})
    solo.queue.ack(*later[:50])
    ack = SETTLEMENTS["acked"]
    assert [status_of(ack, solo.queue, claim) for claim in (old, recent)] == ["lost", "already"]
    solo.redis.zadd(settled, dict.fromkeys(range(50_000), solo.now() - 1000))
    for claim in later[50:]:
        solo.queue.ack(claim)
    assert 50_000 <= solo.redis.zcard(settled) < 50_050


@pytest.mark.parametrize("receipt", ["", "welcome-42", "1798169057953338-ea39b325-000:envelope"])
def test_a_malformed_receipt_is_refused(solo, receipt):
    with pytest.raises(InvalidInput, match="receipt"):
        solo.queue.ack(receipt)
