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
PLACES = {"acked": {}, "retrying": {"delayed": 1}, "released": {"pending": 1}}


def attempt(settle, queue, claim):
    try:
        return settle(queue, claim)
    except ClaimLost as error:
        return error.partial[0]


@pytest.mark.parametrize("status", SETTLEMENTS)
def test_the_same_settlement_again_is_already_and_any_other_is_lost(rig, status):
    (claim,) = rig.claimed("a")
    assert SETTLEMENTS[status](rig.queue, claim) == status
    assert rig.counts() == PLACES.get(status, {status: 1})
    before = rig.snapshot()
    for other, settle in SETTLEMENTS.items():
        assert attempt(settle, rig.queue, claim) == ("already" if other == status else "lost")
    assert rig.snapshot() == before


def test_a_stale_receipt_changes_nothing(rig):
    (stale,) = rig.expired("a")
    rig.queue.reclaim()
    (fresh,) = rig.queue.claim(lease=60)
    before = rig.snapshot()
    for settle in [*SETTLEMENTS.values(), lambda queue, claim: queue.renew(claim)]:
        assert attempt(settle, rig.queue, stale) == Status.LOST
    assert rig.snapshot() == before
    assert rig.queue.ack(fresh) == [Status.ACKED]


def test_a_claim_past_its_deadline_holds_until_it_is_reclaimed(rig):
    first, second = rig.expired("ab")
    assert rig.queue.ack(first) + rig.queue.renew(second) == [Status.ACKED, Status.RENEWED]
    assert rig.queue.reclaim().reclaimed == 0


def test_renew_counts_from_now_and_defaults_to_the_lease_as_claimed(rig):
    (claim,) = rig.claimed("a", lease=600)
    for lease, expected in ((7200, 7200), (None, 600)):
        before = rig.now()
        rig.queue.renew(claim, lease=lease)
        deadline = rig.redis.zscore(rig.keys["leases"], claim.receipt)
        assert before <= deadline - expected * 1000 <= rig.now()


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
            results = pool.map(attempt, rivals, [rig.queue] * 8, [claim] * 8)
            assert len([r for r in results if r not in ("lost", "already")]) == 1
            rig.queue.config(backoff=(3600, 3600))
            rig.consume()


def test_release_spends_no_attempt_and_front_keeps_the_order(rig):
    a, b, c = rig.claimed("abc")
    rig.fill("d")
    rig.queue.release(c)
    rig.queue.release(a, b, front=True)
    assert [(claim.id, claim.attempt) for claim in rig.consume()] == [(id, 1) for id in "abdc"]


def test_backoff_doubles_with_jitter_within_its_range_and_ends_in_failed(rig):
    rig.queue.config(max_attempts=4, backoff=(100, 500))
    claims = rig.claimed(range(30))
    for least, most in ((100, 200), (200, 400), (250, 500)):
        before = rig.now()
        assert set(rig.queue.reject(*claims, retry=True)) == {Status.RETRYING}
        dues = [due for _, due in rig.snapshot()["delayed"]]
        assert before + least * 1000 <= min(dues) < max(dues) <= rig.now() + most * 1000
        rig.make_due()
        claims = rig.queue.claim(lease=60, count=30)
        while more := rig.queue.claim(lease=60):  # last attempts come alone
            claims += more
    assert set(rig.queue.reject(*claims, retry=True, reason="why")) == {Status.FAILED}
    assert {(m.attempt, m.reason) for m in rig.queue.messages("failed")} == {(4, "why")}


def test_a_long_reason_is_cut_between_characters(rig):
    rig.failed("a", reason="x" + "é" * 5000)
    assert [m.reason for m in rig.queue.messages("failed")] == ["x" + "é" * 2047]


def test_more_receipts_and_bytes_than_one_script_takes(rig):
    rig.queue.publish_many((f"big{n}", "x" * 1_500_000) for n in range(5))
    rig.fill(range(2200))
    claims = rig.queue.claim(lease=60, count=3000)
    assert rig.queue.release(*claims, front=True) == [Status.RELEASED] * 2205
    assert rig.ids() == [claim.id for claim in claims]


def test_settlements_are_remembered_for_ten_minutes_or_fifty_thousand(solo):
    old, recent, *later = solo.claimed(range(102))
    solo.queue.ack(old, recent)
    settled = solo.keys["settled"]
    solo.redis.zadd(settled, {f"{old.receipt}:ack": solo.now() - 601_000})
    solo.queue.ack(*later[:50])
    ack = SETTLEMENTS["acked"]
    assert [attempt(ack, solo.queue, claim) for claim in (old, recent)] == ["lost", "already"]
    solo.redis.zadd(settled, dict.fromkeys(range(50_000), solo.now() - 1000))
    for claim in later[50:]:
        solo.queue.ack(claim)
    assert 50_000 <= solo.redis.zcard(settled) < 50_050


@pytest.mark.parametrize("receipt", ["", "welcome-42", "1798169057953338-ea39b325-000:envelope"])
def test_what_is_no_receipt_is_refused(solo, receipt):
    with pytest.raises(InvalidInput, match="receipt"):
        solo.queue.ack(receipt)
