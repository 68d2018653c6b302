import pytest

from qctl import InvalidInput, Refused
from qctl.input import rates

HOUR_US = 3600 * 10**6


def pass_time(rig, microseconds):
    used_until = float(rig.redis.hget(rig.keys["meta"], "rate_at"))
    rig.redis.hset(rig.keys["meta"], "rate_at", f"{used_until - microseconds:.1f}")


def taken(rig, count=100):
    return len(rig.queue.claim(lease=60, count=count))


ENDS = {
    "ack": lambda rig, claim: rig.queue.ack(claim),
    "reject": lambda rig, claim: rig.queue.reject(claim),
    "cancel": lambda rig, claim: rig.queue.cancel(claim.id),
    "reclaim": lambda rig, claim: (rig.expire(claim), rig.queue.reclaim()),
}


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_at_most_so_many_claims_are_open(rig, end):
    rig.queue.config(max_running=2)
    rig.fill(range(5))
    first, _ = rig.queue.claim(lease=60, count=5)
    assert (taken(rig), rig.queue.inspect().limited_by) == (0, "max-running")
    end(rig, first)
    assert rig.queue.inspect().limited_by is None
    assert [claim.attempt for claim in rig.queue.claim(count=5)] == [1]


def test_a_rate_spreads_claims_and_saves_up_only_its_burst(rig):
    rig.queue.config(rate="1/h")
    rig.fill(range(20))
    assert [taken(rig), taken(rig)] == [1, 0]
    pass_time(rig, 0.9 * HOUR_US)
    assert taken(rig) == 0
    pass_time(rig, 50 * HOUR_US)
    assert [taken(rig), taken(rig)] == [1, 0]
    rig.queue.config(burst=3)
    pass_time(rig, 50 * HOUR_US)
    assert [taken(rig, 2), taken(rig), taken(rig)] == [2, 1, 0]
    pass_time(rig, 2 * HOUR_US)
    assert taken(rig) == 2
    assert rig.queue.config(rate="1/h").burst == 1


def test_only_messages_that_are_taken_use_the_rate(rig):
    rig.queue.config(rate="1/h", burst=2, max_running=1)
    rig.push(b"junk")
    assert [taken(rig), taken(rig), rig.queue.inspect().limited_by] == [0, 0, None]
    rig.fill("abc")
    (claim,) = rig.queue.claim(count=3)
    assert taken(rig) == 0
    rig.queue.ack(claim)
    rig.queue.ack(*rig.queue.claim(count=3))
    assert (taken(rig), rig.ids(), rig.queue.inspect().limited_by) == (0, ["c"], "rate")


@pytest.mark.parametrize("rate", [7, 15, 60, 100, 150, 999_999])
def test_a_higher_rate_owes_nothing_to_a_lower_one_and_gives_no_more(solo, rate):
    solo.queue.config(rate="1/d")
    solo.fill("abcd")
    assert taken(solo) == 1
    solo.queue.config(rate=f"{rate}/s")
    assert [claim.id for claim in solo.queue.claim(wait=60)] == ["b"]


def test_the_commands_say_which_limit_holds_a_queue_back(rig):
    record = rig.run("config", "--rate", "2/h", "--max-running", 5).record
    assert record.items() >= {("rate", "2/h"), ("burst", 1), ("max_running", 5), ("format", 3)}
    rig.fill("abc")
    rig.run("claim", "--lease", "1m")
    assert "held back by its rate" in rig.run("claim", "--wait", "10ms", code=3).err
    said = rig.qctl("inspect").out
    assert "jobs (limited)" in said and "its rate limit holds back 2" in said
    assert rig.run("inspect").record["limited_by"] == "rate"
    rig.qctl("check")
    said = rig.qctl("config", "jobs", "--rate", "off", "--max-running", "off").out
    assert ("max-running off, rate off" in said, taken(rig)) == (True, 2)
    assert [event.reason for event in rig.queue.log()][-1] == "max-running off, rate off"


def test_no_limit_turns_no_feature_on_and_an_export_carries_limits(rig, tmp_path):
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
def test_a_rate_reads_back(text, exact):
    assert rates.format_exact(*rates.parse(text)) == exact
    assert rates.parse(exact) == rates.parse(text)
    with pytest.raises(InvalidInput):
        rates.parse(5)


@pytest.mark.parametrize("field", ["max_running", "rate", "rate_period", "burst"])
def test_a_broken_limit_stops_claims_until_it_is_set_again(rig, field):
    rig.queue.config(rate="1/h", max_running=1)
    rig.fill("a")
    rig.redis.hset(rig.keys["meta"], mapping={field: "x", "rate_at": "x"})
    with pytest.raises(Refused, match="setting is not a number"):
        rig.queue.claim()
    rig.queue.config(rate="1/h", max_running=1)
    assert taken(rig) == 1


def test_open_claims_are_no_obstacle_to_a_first_limit_or_key(solo):
    solo.claimed(range(12_000))
    solo.queue.config(max_running=5)
    assert solo.queue.publish("x", key="k").status == "enqueued"
