from qctl import Status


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
        while more := rig.queue.claim(lease=60):  # a last attempt may be claimed alone
            claims += more
    assert set(rig.queue.reject(*claims, retry=True, reason="why")) == {Status.FAILED}
    assert {(m.attempt, m.reason) for m in rig.queue.messages("failed")} == {(4, "why")}


def test_a_long_reason_is_truncated_at_a_character_boundary(rig):
    rig.failed("a", reason="x" + "é" * 5000)
    assert [m.reason for m in rig.queue.messages("failed")] == ["x" + "é" * 2047]
