def test_renew_counts_from_now_and_defaults_to_the_original_lease(rig):
    (claim,) = rig.claimed("a", lease=600)
    for lease, expected in ((7200, 7200), (None, 600)):
        before = rig.now()
        rig.queue.renew(claim, lease=lease)
        deadline = rig.redis.zscore(rig.keys["leases"], claim.receipt)
        assert before <= deadline - expected * 1000 <= rig.now()
