def test_release_does_not_use_an_attempt_and_release_to_the_front_keeps_the_order(rig):
    a, b, c = rig.claimed("abc")
    rig.fill("d")
    rig.queue.release(c)
    rig.queue.release(a, b, front=True)
    assert [(claim.id, claim.attempt) for claim in rig.consume()] == [(id, 1) for id in "abdc"]
