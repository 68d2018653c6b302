from tests.cli.reclaim_counts import counts


def test_reclaim_obeys_limit_dry_run_and_owner(rig):
    rig.expired("abc")
    rig.claimed("u", lease=None, owner="dead:1")
    expected = counts(2, remaining=1, unleased=1) | {"ids": ["a", "b"]}
    assert rig.run("reclaim", "--limit", 2, "--dry-run").record == expected | {"dry_run": True}
    assert rig.run("reclaim", "--limit", 2).record == expected
    assert rig.run("reclaim", "--owner", "dead", "--force").record["ids"] == ["u"]
    assert "qctl drain" in rig.run("reclaim", "--limit", 1001, code=2).err


def test_reclaim_explains_why_it_took_no_claims_from_an_owner(solo):
    solo.claimed("a", owner="web-3:1")
    assert "--force takes" in solo.run("reclaim", "--owner", "web-3").err
    assert "holds no claim" in solo.run("reclaim", "--owner", "web3", "--force").err
