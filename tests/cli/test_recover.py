import signal

from qctl.testing.sandbox import wait_until


def counts(reclaimed=0, quarantined=0, remaining=0, unleased=0, queue="jobs"):
    return dict(locals())


def test_reclaim(rig):
    rig.expired("abc")
    rig.claimed("u", lease=None, owner="dead:1")
    expected = counts(2, remaining=1, unleased=1) | {"ids": ["a", "b"]}
    assert rig.run("reclaim", "--limit", 2, "--dry-run").record == expected | {"dry_run": True}
    assert rig.run("reclaim", "--limit", 2).record == expected
    assert rig.run("reclaim", "--owner", "dead", "--force").record["ids"] == ["u"]
    assert "qctl drain" in rig.run("reclaim", "--limit", 1001, code=2).err


def test_drain_all_goes_past_a_broken_queue(rig):
    broken = rig.sibling("broken")
    broken.redis.set(broken.keys["leases"], "oops")
    broken.is_broken = True
    rig.expired("abc")
    rig.sibling("mail").expired("d")
    result = rig.qctl("drain", "--all", "--batch", 2, "--json", code=1)
    assert result.records[1:] == [counts(3), counts(1, queue="mail")]
    assert "broken" in result.err and "wrong type" in result.err


def test_queues_take_turns_within_max_time(solo):
    solo.expired("abc")
    solo.sibling("mail").expired("abc")
    result = solo.run("drain", "mail", "--batch", 1, "--max-time", 0)
    assert [(r["reclaimed"], r["remaining"]) for r in result.records] == [(1, 2), (1, 2)]


def test_strict_is_silent_unless_something_needs_attention(solo):
    assert "no queue matched" in solo.qctl("drain", "--all", "--strict", code=8).err
    assert "no queue named jobs" in solo.run("drain", "--strict", code=8).err
    solo.expired("abc")
    assert solo.run("drain", "--strict", "--limit", 1, code=8).record["remaining"] == 2
    quiet = solo.run("drain", "--strict")
    assert (quiet.out, quiet.err) == ("", "")
    solo.queue.config(max_attempts=1)
    solo.expire(*solo.queue.claim(lease=60))
    assert solo.run("drain", "--strict", code=8).record["quarantined"] == 1


def test_every_sweeps_until_it_is_stopped(solo):
    sweeper = solo.start("drain", "--all", "--every", "50ms")
    for number in range(2):
        solo.expired([number])
        wait_until(lambda lines=number + 1: sweeper.out.count("1 reclaimed") == lines, "a sweep")
        solo.consume()
    sweeper.signal(signal.SIGTERM)
    sweeper.wait()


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


def test_retry_one_kind_of_failure(solo):
    solo.failed("a", "exit 1: disk full")
    solo.failed("b", "exit 1: SMTP timeout")
    assert solo.run("retry", "--all", "--until", "1h").record["retried"] == 0
    assert (
        solo.run("retry", "--all", "--reason", "smtp", "--since", "2020-01-01").record["retried"]
        == 1
    )
    assert solo.ids() == ["b"]


def test_reclaim_says_why_an_owner_gave_nothing(solo):
    solo.claimed("a", owner="web-3:1")
    assert "--force takes" in solo.run("reclaim", "--owner", "web-3").err
    assert "holds no claim" in solo.run("reclaim", "--owner", "web3", "--force").err
