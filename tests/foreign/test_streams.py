"""What a survey and a rescue do that is specific to Redis Streams."""

import pytest

from tests.support.systems import Stream


@pytest.fixture
def stream(site):
    """Entries 1, 2 and 3 are stuck, and the body of 3 is deleted. Entry 4 is live."""
    stream = Stream(site)
    stream.add_stuck(1, 2, 3)
    stream.hold(4, consumer="w2")
    stream.command("XGROUP", "CREATECONSUMER", ..., stream.group, "w3")
    site.ask("XDEL", stream.name, "3-0")
    return stream


def test_entries_are_handed_over_unless_their_body_is_gone(stream):
    result = stream.run("--yes", "--to", "w3")
    assert (result.record["handed"], result.record["skipped"]) == (2, 1)
    assert "deleted or trimmed" in result.err
    assert stream.holders() == {1: "w3", 2: "w3", 3: "w1", 4: "w2"}
    assert stream.rescue(to="w3").ids == []


def test_only_entries_with_no_body_are_acked(stream):
    assert (stream.rescue(ack_gone=True).ids, list(stream.holders())) == (["3-0"], [1, 2, 4])


def test_only_idle_consumers_with_no_entries_are_deleted(stream):
    def wake(plan):
        return stream.site.ask("XCLAIM", stream.name, stream.group, "woken", 0, "1-0")

    stream.command("XGROUP", "DELCONSUMER", ..., stream.group, "w3")
    for name in ("idle", "woken"):
        stream.command("XGROUP", "CREATECONSUMER", ..., stream.group, name)
    assert stream.rescue(drop_consumers=True).too_young == 2
    result = stream.rescue(drop_consumers=True, older_than=0, confirm=wake)
    assert (result.ids, result.raced, stream.consumers()) == (["idle"], 1, ["w1", "w2", "woken"])
    assert len(stream.holders()) == 4


@pytest.mark.parametrize(
    "change",
    [
        ("XCLAIM", "mail", "billing", "w9", 0, "1-0", "IDLE", 10**9, "JUSTID"),
        ("XCLAIM", "mail", "billing", "w1", 0, "1-0", "IDLE", 10**9),
        ("XCLAIM", "mail", "billing", "w1", 0, "1-0", "JUSTID"),
        ("XACK", "mail", "billing", "1-0"),
        ("XDEL", "mail", "1-0"),
    ],
    ids=["claimed", "delivered again", "touched", "acked", "deleted"],
)
def test_an_entry_that_changes_after_the_plan_is_not_handed_over(stream, change):
    result = stream.rescue(to="w3", confirm=lambda plan: stream.site.ask(*change))
    assert (result.ids, result.raced) == (["2-0"], 1)
    assert (1 in stream.holders()) == (change[0] != "XACK")


def test_a_rescue_needs_exactly_one_action_and_one_group(solo_site):
    stream = Stream(solo_site)
    stream.add_stuck(1)
    for flags in ([], ["--ack-gone", "--to", "w3"]):
        assert "choose one" in stream.run("--yes", *flags, code=2).err
    stream.declare("audit")
    assert solo_site.rows("group", "stuck") == [("audit", 0), ("billing", 1)]
    assert "--group audit or --group billing" in stream.run("--yes", "--to", "w3", code=2).err
    stream.run("--yes", "--to", "w3", "--group", "nosuch", code=3)
    stream.hold(2, consumer="w3")
    assert stream.rescue(to="w3", group="billing").ids == ["1-0"]


def test_the_fix_hands_entries_to_a_consumer_that_is_not_stuck(solo_site):
    def suggested_fix():
        return solo_site.rows("findings")[0][0][0].fix

    stream = Stream(solo_site)
    stream.add_stuck(1)
    assert suggested_fix().endswith("--to CONSUMER")
    stream.hold(2, consumer="w2")
    stream.hold(3)
    assert suggested_fix().endswith("--to w2")


def test_an_unknown_consumer_and_the_placeholder_are_refused(stream):
    stream.command("XGROUP", "CREATECONSUMER", ..., stream.group, "CONSUMER")
    before = stream.holders()
    assert "w2" in stream.run("--yes", "--to", "w22", code=3).err
    assert "placeholder" in stream.run("--yes", "--to", "CONSUMER", code=2).err
    assert (stream.holders(), "w22" in stream.consumers()) == (before, False)


def test_an_entry_that_was_released_is_stuck_at_any_age(solo_site):
    if "xnack" not in solo_site.on_each("COMMAND")[0]:
        pytest.skip("XNACK is new in Redis 8.8")
    stream = Stream(solo_site)
    stream.hold(1, 2)
    solo_site.ask("XNACK", "mail", stream.group, "FAIL", "IDS", 1, "1-0")
    assert [(job.id, job.holder) for job in solo_site.client.stuck()] == [("1-0", None)]
    assert (stream.rescue(to="w1").ids, stream.holders()) == (["1-0"], {1: "w1", 2: "w1"})
