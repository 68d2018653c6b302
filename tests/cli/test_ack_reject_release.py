def test_claim_pipes_into_ack(rig):
    rig.fill(range(1200))
    lines = rig.run("claim", "--count", 2000, "--lease", "1m").out
    for status in ("acked", "already"):
        assert [r["status"] for r in rig.run("ack", "-", stdin=lines).records] == [status] * 1200


def test_each_settlement_prints_its_status(rig):
    a, b, c = (claim.receipt for claim in rig.claimed("abc"))
    assert rig.run("renew", a).record == {"status": "renewed", "queue": "jobs", "receipt": a}
    assert rig.run("reject", a, "--reason", "why").record["status"] == "failed"
    assert rig.run("reject", b, "--retry").record["status"] == "retrying"
    result = rig.run("release", a, c, "--delay", "1h", code=5)
    assert [record["status"] for record in result.records] == ["lost", "released"]
    assert rig.counts() == {"failed": 1, "delayed": 2}


def test_a_bad_line_on_stdin_is_reported_after_the_earlier_receipts_are_settled(solo):
    (claim,) = solo.claimed("a")
    result = solo.run("ack", "-", stdin=f"{claim.receipt}\r\n\na\n", code=2)
    assert result.record["status"] == "acked"
    assert "line 3" in result.err and "not a receipt" in result.err
