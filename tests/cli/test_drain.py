import signal

from qctl.testing.sandbox import wait_until
from tests.cli.reclaim_counts import counts


def test_drain_all_continues_after_a_broken_queue(rig):
    broken = rig.sibling("broken")
    broken.redis.set(broken.keys["leases"], "oops")
    broken.is_broken = True
    rig.expired("abc")
    rig.sibling("mail").expired("d")
    result = rig.qctl("drain", "--all", "--batch", 2, "--json", code=1)
    assert result.records[1:] == [counts(3), counts(1, queue="mail")]
    assert "broken" in result.err and "wrong type" in result.err


def test_every_queue_gets_one_batch_even_after_max_time(solo):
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


def test_drain_with_every_repeats_until_it_is_stopped(solo):
    sweeper = solo.start("drain", "--all", "--every", "50ms")
    for number in range(2):
        solo.expired([number])
        wait_until(lambda lines=number + 1: sweeper.out.count("1 reclaimed") == lines, "a sweep")
        solo.consume()
    sweeper.signal(signal.SIGTERM)
    sweeper.wait()
