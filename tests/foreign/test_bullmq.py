"""What a survey and a rescue do that is specific to BullMQ."""

import time

import pytest

import qctl
from tests.support.systems import BullMQ


@pytest.fixture
def bull(solo_site):
    """An empty BullMQ queue named mail."""
    return BullMQ(solo_site)


def events(bull):
    """Return the field values of each entry in the queue's event stream."""
    return [
        tuple(fields[1::2]) for _, fields in bull.site.ask("XRANGE", bull.key("events"), "-", "+")
    ]


def test_a_job_is_requeued_as_bullmqs_own_stall_check_would(bull):
    bull.add_stuck("a", stc=1)
    bull.site.ask("SADD", bull.key("stalled"), "a")
    bull.rescue()
    assert events(bull) == [(b"waiting", b"a", b"active"), (b"stalled", b"a")]
    assert bull.site.ask("HMGET", bull.key("a"), "stc", "data") == [b"2", b'["a"]']
    assert bull.site.ask("ZRANGE", bull.key("marker"), 0, -1) == [b"0"]
    assert bull.site.ask("EXISTS", bull.key("stalled"), bull.key("active")) == 0


def test_no_worker_is_woken_at_the_concurrency_limit(bull):
    bull.site.ask("HSET", bull.key("meta"), "concurrency", 1)
    bull.add_stuck("a")
    bull.hold("busy")
    bull.rescue()
    assert (bull.queued(), bull.site.ask("EXISTS", bull.key("marker"))) == (["a"], 0)


@pytest.mark.parametrize("version", ["5.81.6", "6.9.0"])
@pytest.mark.parametrize("backlog", ["wait", "paused"])
def test_jobs_of_a_paused_queue_are_requeued_where_no_bullmq_version_loses_them(
    bull, version, backlog
):
    bull.declare(f"bullmq:{version}")
    bull.site.send(("HSET", bull.key("meta"), "paused", 1), ("LPUSH", bull.key(backlog), "old"))
    bull.add_stuck("a", "b")
    bull.fail("f", "g")
    bull.rescue()
    bull.rescue(failed=True)
    prioritized = [id.decode() for id in bull.site.ask("ZRANGE", bull.key("prioritized"), 0, -1)]
    assert (bull.queued(), bull.queued("paused"), prioritized) == {
        "wait": (["old"], [], [*"abfg"]),
        "paused": ([], ["a", "b", "old", "f", "g"], []),
    }[backlog]
    assert not bull.site.ask("EXISTS", bull.key("marker"))


def test_a_failed_job_keeps_its_priority_and_its_parent_waits_again(bull):
    bull.site.send(bull.job("parent"), ("ZADD", bull.key("parent:unsuccessful"), 1, bull.key("a")))
    bull.fail("a", priority=5, parentKey=bull.key("parent"))
    bull.rescue(failed=True)
    assert float(bull.site.ask("ZSCORE", bull.key("prioritized"), "a")) == 5 * 2**32 + 1
    assert bull.site.ask("HMGET", bull.key("a"), "failedReason", "finishedOn") == [None, None]
    assert bull.site.ask("SMEMBERS", bull.key("parent:dependencies")) == [b"bull:mail:a"]
    assert events(bull) == [(b"waiting", b"a", b"failed")]


def test_failed_jobs_of_one_priority_keep_their_order(bull):
    bull.fail("b", "a", priority=5)
    bull.rescue(failed=True)
    assert bull.site.ask("ZRANGE", bull.key("prioritized"), 0, -1) == [b"b", b"a"]


@pytest.mark.parametrize(("command", "part"), [("ZADD", "unsuccessful"), ("HSET", "failed")])
def test_a_parent_forgets_the_failure_of_a_requeued_child(bull, command, part):
    note = (1, bull.key("a")) if command == "ZADD" else (bull.key("a"), "boom")
    bull.site.send(bull.job("parent"), (command, bull.key(f"parent:{part}"), *note))
    bull.fail("a", parentKey=bull.key("parent"))
    bull.rescue(failed=True)
    assert bull.site.ask("EXISTS", bull.key(f"parent:{part}")) == 0
    assert bull.site.ask("SCARD", bull.key("parent:dependencies")) == 1


def test_an_old_job_with_a_live_lock_is_reported_and_not_rescued(bull):
    bull.add_stuck("a")
    bull.revive("a")
    assert "may hang" in bull.site.qctl("survey", env={"COLUMNS": "200"}).out
    assert (bull.rescue(older_than=0, ids=["a"]).live, bull.queued()) == (1, [])


def test_markers_are_not_counted_as_jobs(bull):
    bull.add_pending("a")
    bull.site.send(("LPUSH", bull.key("wait"), "0:0"), ("LPUSH", bull.key("active"), "0:17"))
    assert bull.site.rows("pending", "held") == [(1, 0)]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("HSET", "bull:mail:meta", "version", "bullmq:7.0.0"), "bullmq:7.0.0"),
        (("HSET", "bull:mail:meta", "version", "bullmq-pro:7.1.0"), "BullMQ Pro"),
        (("ZADD", "bull:mail:groups", 1, "tenant"), "BullMQ Pro"),
    ],
)
def test_other_versions_and_editions_are_named_and_not_rescued(bull, change, named):
    bull.add_stuck("a")
    bull.site.send(change)
    ((count, why, findings),) = bull.site.rows("stuck", "unsupported", "findings")
    assert (count, named in why, any(finding.fix for finding in findings)) == (None, True, False)
    with pytest.raises(qctl.Refused, match=named):
        bull.rescue()
    assert bull.site.client.check(foreign=True).status == "unknown"


def test_an_upgrade_during_a_rescue_stops_the_rescue(bull):
    bull.add_stuck("a")
    with pytest.raises(qctl.Refused, match="version has changed"):
        bull.rescue(confirm=lambda plan: not bull.declare("bullmq:7.0.0"))
    assert bull.queued() == []


@pytest.mark.parametrize("command", [("LPUSH", "wait"), ("ZADD", "prioritized", 1)])
def test_a_pending_jobs_age_counts_from_the_end_of_its_delay_or_its_last_attempt(bull, command):
    def age(**fields):
        bull.site.send(bull.job("a", timestamp=now - 900_000, **fields))
        return round(bull.site.rows("oldest_pending_seconds")[0][0], -2)

    now = round(1000 * time.time())
    bull.site.ask(command[0], bull.key(command[1]), *command[2:], "a")
    ages = age(), age(opts='{"delay":300000}'), age(processedOn=now - 200_000)
    assert ages == (900, 600, 200)


def test_a_rescue_says_when_a_lock_expires(bull):
    bull.hold("a")
    bull.site.ask("EXPIRE", bull.key("a:lock"), 900)
    assert 800 < bull.rescue().run_again_seconds <= 900


def test_a_failed_job_is_listed_with_its_reason(bull):
    bull.fail("a")
    assert "boom" in bull.site.qctl("survey", "--failed").out


def test_the_empty_prefix_is_a_valid_prefix(solo_site):
    queue = BullMQ(solo_site, prefix="")
    queue.add_stuck("a")
    assert (solo_site.rows("prefix", "stuck"), queue.rescue(prefix="").ids) == ([("", 1)], ["a"])


@pytest.mark.parametrize(
    ("version", "counts"),
    [("bullmq:5.48.1", [None, b"1"]), ("bullmq:5.49.0", [b"1", None]), (None, [b"1", b"1"])],
)
def test_a_stall_is_counted_in_the_field_that_the_version_reads(bull, version, counts):
    bull.declare(version) if version else bull.site.ask("HDEL", bull.key("meta"), "version")
    bull.add_stuck("a")
    assert bull.rescue().ids == ["a"]
    assert bull.site.ask("HMGET", bull.key("a"), "stc", "stalledCounter") == counts


def test_a_job_of_version_4_is_left_in_place(bull):
    bull.site.ask("HDEL", bull.key("meta"), "version")
    bull.add_stuck("a", attemptsMade=1)
    assert "BullMQ 4" in bull.run("--yes").err and bull.queued() == []


def test_a_parent_that_failed_with_its_children_waits_for_them_again(bull):
    bull.fail("top")
    bull.fail("middle", parentKey=bull.key("top"))
    bull.fail("a", "b", parentKey=bull.key("middle"))
    bull.site.ask("ZADD", bull.key("top:unsuccessful"), 1, bull.key("middle"))
    bull.site.ask("ZADD", bull.key("middle:unsuccessful"), 1, bull.key("a"), 2, bull.key("b"))
    assert bull.rescue(failed=True, ids=["top", "middle", "a"], dry_run=True).skipped == 2
    assert bull.rescue(failed=True).ids == ["a", "b", "middle", "top"]
    waiting = bull.site.ask("ZRANGE", bull.key("waiting-children"), 0, -1)
    assert (bull.queued(), sorted(waiting)) == (["a", "b"], [b"middle", b"top"])


def test_a_parent_stays_failed_if_a_child_fails_after_the_plan(bull):
    def fail_a_child(plan):
        return bull.site.ask("ZADD", bull.key("parent:unsuccessful"), 1, "bull:other:a")

    bull.fail("parent")
    result = bull.rescue(failed=True, confirm=fail_a_child)
    assert (result.skipped, len(result.obstacles), bull.site.rows("failed")) == (1, 1, [(1,)])


def test_a_parent_whose_child_has_failed_or_is_gone_is_blocked(bull):
    other = BullMQ(bull.site, "other")
    other.fail("bad")
    other.add_pending("fine")
    for child in ("bad", "gone", "fine"):
        bull.site.send(
            bull.job(f"of-{child}"),
            ("ZADD", bull.key("waiting-children"), 1, f"of-{child}"),
            ("SADD", bull.key(f"of-{child}:dependencies"), other.key(child)),
        )
    result = bull.site.client.check("mail", foreign=True)
    assert (result.status, {each.topic for each in result.findings}) == ("warning", {"blocked"})
    assert any("rescue bullmq other --failed" in each.fix for each in result.findings)
    listed = [(job.id, job.state) for job in bull.site.client.stuck("mail")]
    assert listed == [("of-bad", "blocked"), ("of-gone", "blocked")]
    assert (bull.rescue().skipped, bull.site.rows("held", match="mail")) == (2, [(0,)])
