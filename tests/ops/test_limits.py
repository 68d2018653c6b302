"""A queue's limits on claims: `--max-running`, `--rate` and `--burst`."""

import pytest

from qctl import InvalidInput, Refused
from qctl.input import rates

HOUR_US = 3600 * 10**6


def pass_time(rig, microseconds):
    """Backdate the rate limiter, as if this much time had passed."""
    used_until = float(rig.redis.hget(rig.keys["meta"], "rate_at"))
    rig.redis.hset(rig.keys["meta"], "rate_at", f"{used_until - microseconds:.1f}")


def count_claimed(rig, count=100):
    """Try to claim `count` messages, and return how many were claimed."""
    return len(rig.queue.claim(lease=60, count=count))


WAYS_TO_END_A_CLAIM = {
    "ack": lambda rig, claim: rig.queue.ack(claim),
    "reject": lambda rig, claim: rig.queue.reject(claim),
    "cancel": lambda rig, claim: rig.queue.cancel(claim.id),
    "reclaim": lambda rig, claim: (rig.expire(claim), rig.queue.reclaim()),
}


@pytest.mark.parametrize("end", WAYS_TO_END_A_CLAIM.values(), ids=WAYS_TO_END_A_CLAIM)
def test_max_running_limits_the_number_of_open_claims(rig, end):
    rig.queue.config(max_running=2)
    rig.fill(range(5))
    first, _ = rig.queue.claim(lease=60, count=5)
    assert (count_claimed(rig), rig.queue.inspect().limited_by) == (0, "max-running")
    end(rig, first)
    assert rig.queue.inspect().limited_by is None
    assert [claim.attempt for claim in rig.queue.claim(count=5)] == [1]


def test_a_rate_spaces_claims_out_and_an_idle_queue_saves_up_at_most_the_burst(rig):
    rig.queue.config(rate="1/h")
    rig.fill(range(20))
    assert [count_claimed(rig), count_claimed(rig)] == [1, 0]
    pass_time(rig, 0.9 * HOUR_US)
    assert count_claimed(rig) == 0
    pass_time(rig, 50 * HOUR_US)
    assert [count_claimed(rig), count_claimed(rig)] == [1, 0]
    rig.queue.config(burst=3)
    pass_time(rig, 50 * HOUR_US)
    assert [count_claimed(rig, 2), count_claimed(rig), count_claimed(rig)] == [2, 1, 0]
    pass_time(rig, 2 * HOUR_US)
    assert count_claimed(rig) == 2
    assert rig.queue.config(rate="1/h").burst == 1


def test_only_successful_claims_count_against_the_rate(rig):
    rig.queue.config(rate="1/h", burst=2, max_running=1)
    rig.push(b"junk")
    assert [count_claimed(rig), count_claimed(rig), rig.queue.inspect().limited_by] == [0, 0, None]
    rig.fill("abc")
    (claim,) = rig.queue.claim(count=3)
    assert count_claimed(rig) == 0
    rig.queue.ack(claim)
    rig.queue.ack(*rig.queue.claim(count=3))
    assert (count_claimed(rig), rig.ids(), rig.queue.inspect().limited_by) == (0, ["c"], "rate")


@pytest.mark.parametrize("rate", [7, 15, 60, 100, 150, 999_999])
def test_raising_the_rate_cancels_the_wait_that_the_old_rate_imposed(solo, rate):
    solo.queue.config(rate="1/d")
    solo.fill("abcd")
    assert count_claimed(solo) == 1
    solo.queue.config(rate=f"{rate}/s")
    assert [claim.id for claim in solo.queue.claim(wait=60)] == ["b"]


def test_the_commands_say_which_limit_holds_a_queue_back(rig):
    record = rig.run("config", "--rate", "2/h", "--max-running", 5).record
    assert record.items() >= {("rate", "2/h"), ("burst", 1), ("max_running", 5), ("format", 3)}
    rig.fill("abc")
    rig.run("claim", "--lease", "1m")
    assert "held back by its rate" in rig.run("claim", "--wait", "10ms", code=3).err
    output = rig.qctl("inspect").out
    assert "jobs (limited)" in output and "its rate limit holds back 2" in output
    assert rig.run("inspect").record["limited_by"] == "rate"
    rig.qctl("check")
    output = rig.qctl("config", "jobs", "--rate", "off", "--max-running", "off").out
    assert ("max-running off, rate off" in output, count_claimed(rig)) == (True, 2)
    assert [event.reason for event in rig.queue.log()][-1] == "max-running off, rate off"


def test_limits_set_to_off_enable_no_feature_and_an_export_includes_the_limits(rig, tmp_path):
    assert rig.queue.config(rate="off", max_running="off", on_key_failure="skip").features == ()
    policy, copy = rig.queue.config(rate="20/15m", burst=4, max_running=3), rig.sibling("copy")
    rig.queue.export(tmp_path / "file")
    copy.queue.import_(tmp_path / "file")
    assert copy.queue.config() == policy


@pytest.mark.parametrize(
    "flags",
    [
        *(["--rate", text] for text in ("5", "0/s", "-1/s", "5/x", "5/0s", "", "2000000/s", "1/y")),
        *(["--max-running", text] for text in ("0", "-1", "1.5", "", "many")),
        ["--burst", "3"],
        ["--burst", "3", "--rate", "off"],
        ["--on-key-failure", "ignore"],
    ],
)
def test_a_bad_limit_changes_nothing(solo, flags):
    solo.run("config", "--max-attempts", 3, *flags, code=2)
    assert not solo.queue.inspect().exists


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("5/s", "5/s"),
        ("100 / MIN", "100/m"),
        ("0.5/s", "1/2s"),
        ("4.5/s", "4.5/s"),
        ("20/15m", "20/15m"),
        ("3 per hour", "3/h"),
    ],
)
def test_a_formatted_rate_parses_to_the_same_rate(text, exact):
    assert rates.format_exact(*rates.parse(text)) == exact
    assert rates.parse(exact) == rates.parse(text)
    with pytest.raises(InvalidInput):
        rates.parse(5)


@pytest.mark.parametrize("field", ["max_running", "rate", "rate_period", "burst"])
def test_a_corrupt_limit_stops_claims_until_the_limit_is_set_again(rig, field):
    rig.queue.config(rate="1/h", max_running=1)
    rig.fill("a")
    rig.redis.hset(rig.keys["meta"], mapping={field: "x", "rate_at": "x"})
    with pytest.raises(Refused, match="setting is not a number"):
        rig.queue.claim()
    rig.queue.config(rate="1/h", max_running=1)
    assert count_claimed(rig) == 1


def test_the_first_limit_or_ordering_key_can_be_added_while_many_claims_are_open(solo):
    solo.claimed(range(12_000))
    solo.queue.config(max_running=5)
    assert solo.queue.publish("x", key="k").status == "enqueued"
