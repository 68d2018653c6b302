def test_quarantine_and_retry(rig):
    (claim,) = rig.claimed("a")
    rig.fill("b")
    assert "--state quarantined" in rig.run("quarantine", code=2).err
    assert rig.run("quarantine", "--receipt", claim.receipt).record["status"] == "quarantined"
    assert rig.run("quarantine", "--id", "b").record["status"] == "quarantined"
    rig.run("quarantine", "--id", "c", code=3)
    record = rig.run("retry", "--state", "quarantined", "--id", "a", "b").record
    assert record.items() >= {"queue": "jobs", "retried": 2, "remaining": 0}.items()
    rig.run("retry", "--id", "a", code=3)
    assert "exactly one" in rig.run("retry", code=2).err


def test_retry_selects_failures_by_reason_and_time(solo):
    solo.failed("a", "exit 1: disk full")
    solo.failed("b", "exit 1: SMTP timeout")
    assert solo.run("retry", "--all", "--until", "1h").record["retried"] == 0
    assert (
        solo.run("retry", "--all", "--reason", "smtp", "--since", "2020-01-01").record["retried"]
        == 1
    )
    assert solo.ids() == ["b"]
