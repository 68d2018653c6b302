"""A queue's recent activity: rates, durations, pauses, sweeps, hand-ons and hints of typos."""

import json
import re

import pytest

from qctl.connection import scripts
from qctl.storage import samples
from tests.health.situations import HOUR, backlog, running_job, worker
from tests.support.metrics import samples as parse_metrics
from tests.support.rig import envelope

NOW = 1_800_000_000_000


def backdate_samples(rig, seconds):
    """Move the samples back by a multiple of ten seconds, as if that time had passed."""
    stats = rig.keys["stats"]
    stored = {f: v for f, v in rig.redis.hgetall(stats).items() if f.startswith(b"sample:")}
    rig.redis.hdel(stats, *stored)
    for field, value in stored.items():
        sample = json.loads(value)
        sample["at"] = str(int(sample["at"]) - 1000 * seconds)
        rig.redis.hset(stats, f"sample:{(int(field[7:]) - seconds // 5) % 60}", json.dumps(sample))
    rig.redis.hdel(rig.keys["meta"], "sampled")


def test_a_single_inspect_shows_the_rates_and_the_time_to_clear_the_backlog(rig):
    rig.fill(range(1000))
    assert rig.run("inspect").record["clears_in_seconds"] is None
    rig.queue.ack(*rig.queue.claim(count=100))
    backdate_samples(rig, 30)
    rig.queue.ack(*rig.queue.claim(count=300))
    record = rig.run("inspect").record
    seconds = 1000 / record["in_per_second"]
    assert seconds >= 30
    assert record["out_per_second"] == pytest.approx(400 / seconds, rel=0.01)
    assert 60 <= record["clears_in_seconds"] <= 2.01 * seconds
    assert "the backlog clears in about" in rig.qctl("inspect").out
    rig.queue.pause()
    assert rig.run("inspect").record["clears_in_seconds"] is None


def test_a_backlog_behind_a_blocked_key_has_no_time_to_clear(solo):
    solo.fill(range(100))
    solo.fill(["head", "successor"], key="k")
    solo.queue.ack(*solo.queue.claim(count=10))
    backdate_samples(solo, 30)
    *others, head = solo.queue.claim(count=100)
    solo.queue.ack(*others)
    assert solo.run("inspect").record["clears_in_seconds"] > 0
    solo.queue.reject(head)
    assert solo.run("inspect").record["clears_in_seconds"] is None


def test_only_an_overdue_claim_without_a_lease_gets_a_command_that_takes_it_back(solo):
    def fixes():
        findings = solo.run("inspect").record["findings"]
        return [finding["fix"] for finding in findings if finding["topic"] == "unleased"]

    solo.claimed(["young"], lease=None)
    assert " inspect " in fixes()[0]
    running_job(solo, 2 * HOUR, lease=None)
    assert "--older-than 2h" in fixes()[0]


def test_messages_from_other_producers_count_towards_the_incoming_rate(solo):
    solo.queue.ack(*solo.claimed("a"))
    backdate_samples(solo, 30)
    backlog(solo, 1, count=600)
    record = solo.run("inspect").record
    assert (record["in_per_second"] / record["out_per_second"], record["clears_in_seconds"]) == (
        pytest.approx(601, rel=0.05),
        None,
    )


def sample(seconds_ago, **totals):
    return {"at": NOW - 1000 * seconds_ago, **totals}


@pytest.mark.parametrize(
    ("earlier", "now", "expected"),
    [
        ([], {"published": 5, "backlog": 5}, (None, None, None)),
        ([sample(4000)], {"published": 900, "backlog": 900}, (0, 0, None)),
        (  # a busy queue uses the last minute, which leaves out the earlier burst
            [sample(200), sample(60, published=9000, acked=600, backlog=8400)],
            {"published": 9060, "acked": 1860, "backlog": 7200},
            (1, 21, 360),
        ),
        (  # slow jobs need five minutes to show a rate
            [sample(900), sample(280, published=9, acked=1, backlog=7)],
            {"published": 9, "acked": 3, "backlog": 5},
            (0, 0.007, 700),
        ),
        (  # the backlog grew, and has been shrinking for 20 seconds
            [sample(60, backlog=0), sample(20, published=500, acked=100, backlog=400)],
            {"published": 600, "acked": 300, "backlog": 300},
            (10, 5, 60),
        ),
        (  # a backlog that has shrunk for only 2 seconds gets no time to clear
            [sample(60, backlog=0), sample(2, published=600, acked=290, backlog=310)],
            {"published": 600, "acked": 300, "backlog": 300},
            (10, 5, None),
        ),
        (  # the backlog shrinks between a producer's batches, but grows overall
            [sample(60, backlog=80), sample(50, backlog=60), sample(20, backlog=130)],
            {"backlog": 110},
            (0.5, 0, None),
        ),
        ([sample(30, published=99)], {"published": 5, "backlog": 5}, (None, None, None)),
    ],
    ids=["none", "idle", "busy", "slow", "shrinking", "growing", "batches", "counters reset"],
)
def test_rates_and_the_time_to_clear_are_computed_from_samples(earlier, now, expected):
    now = sample(0, **now)
    assert samples.rates(samples.usable_samples(earlier, now), now) == expected


def test_waits_and_run_times_show_in_inspect_and_as_histograms(rig):
    backlog(rig, 400, count=18)
    rig.push(envelope("older", timestamp=rig.now() // 1000 - 2 * HOUR))
    rig.push(envelope("retried", timestamp=1, ready_at=rig.now() // 1000 - 2 * HOUR))
    for n, claim in enumerate(rig.queue.claim(count=20)):
        rig.age(claim, 400 if n < 17 else 2 * HOUR)
    first, second, *rest = (claim.receipt for claim in rig.queue.messages("claimed"))
    rig.queue.release(first), rig.queue.reject(second), rig.queue.ack(*rest)
    record = rig.run("inspect").record
    for kind in ("wait", "run"):
        assert 400 <= record[f"{kind}_median_seconds"] < 600
        assert 2 * HOUR <= record[f"{kind}_p95_seconds"] < 2 * HOUR + 200
    assert re.search(
        r"jobs wait \dm\w* \(95%: 2h\w*\); jobs run \dm", rig.qctl("inspect", "jobs").out
    )
    found = parse_metrics(rig.client.metrics())
    for name, counts in (("wait", [0, 18, 20]), ("run", [0, 17, 19])):
        buckets = [
            found[f"qctl_{name}_seconds_bucket", le, "jobs"] for le in ("300.0", "600.0", "+Inf")
        ]
        assert (buckets, found[f"qctl_{name}_seconds_count", "jobs"]) == (counts, counts[-1])
        assert found[f"qctl_{name}_seconds_sum", "jobs"] >= 400 * counts[1] + 4 * HOUR


def test_the_percentiles_follow_recent_jobs_and_survive_an_idle_period(solo):
    backlog(solo, HOUR, count=50)
    solo.consume()
    backdate_samples(solo, 400)
    assert solo.run("inspect").record["wait_median_seconds"] >= HOUR
    solo.queue.ack(*solo.claimed("a"))
    assert solo.run("inspect").record["wait_p95_seconds"] < 60


def test_a_workers_jobs_are_timed_too(solo):
    solo.fill(range(30))
    solo.work("true", "--until-empty", "-c", 4, "--then", "next").wait()
    activity = solo.client.inspect("jobs")[0].activity
    assert (sum(activity.wait.counts), sum(activity.run.counts)) == (30, 30)


def test_lua_and_python_have_the_same_buckets():
    found = re.findall(r'ms <= (\d+) and "(\d+)"', scripts.read("lib.stats.record_durations"))
    assert found == [
        (str(bound), str(n)) for n, bound in enumerate(samples.BUCKET_BOUNDS_MS[:-1], 1)
    ]
    assert f"for bucket = 1, {len(samples.BUCKET_BOUNDS_MS)} do" in scripts.read(
        "lib.stats.sample_counters"
    )


def test_at_most_60_samples_are_kept(solo):
    for n in range(40):
        solo.queue.ack(*solo.claimed([n]))
        backdate_samples(solo, 10)
    assert 50 < sum(f.startswith(b"sample:") for f in solo.redis.hkeys(solo.keys["stats"])) <= 60


def test_damaged_statistics_break_no_operation(solo):
    solo.queue.ack(*solo.claimed("a"))
    for junk in ("", "[]", "{", '{"at":"1e999","backlog":"x"}', b"\xff", "9" * 400):
        fields = solo.redis.hkeys(solo.keys["stats"])
        solo.redis.hset(solo.keys["stats"], mapping=dict.fromkeys([*fields, "swept_at"], junk))
        solo.redis.hdel(solo.keys["meta"], "sampled")
        solo.run("check")
        solo.queue.publish("x")
        solo.queue.drain()
        assert len(solo.consume()) == 1


def test_inspect_shows_who_paused_a_queue_when_and_why(rig):
    rig.fill("a")
    rig.run("pause", "--reason", "SMTP \x1b outage")
    first = rig.run("inspect").record
    assert "@" in first["paused_by"] and first["paused_at"].endswith("Z")
    assert f"by {first['paused_by']} (SMTP \\x1b outage), with 1 pending" in rig.qctl("inspect").out
    rig.queue.pause()
    assert rig.run("inspect").record["pause_reason"] == "SMTP \x1b outage"
    rig.queue.pause(reason="still down")
    again = rig.run("inspect").record
    assert (again["paused_at"], again["pause_reason"]) == (first["paused_at"], "still down")
    assert [event.reason for event in rig.queue.log()] == ["SMTP \x1b outage", "still down"]
    rig.queue.resume()
    assert not any(b"pause" in f and f != b"paused" for f in rig.redis.hkeys(rig.keys["meta"]))


def test_inspect_shows_when_a_sweep_last_ran(rig):
    rig.claimed("a")
    assert rig.run("inspect").record["swept_at"] is None
    assert "no sweep is on record" in rig.qctl("inspect", "jobs").out
    rig.queue.drain()
    rig.redis.hincrby(rig.keys["stats"], "swept_at", -1000 * HOUR)
    assert re.search(r"last swept 1h ago by \S+@", rig.qctl("inspect", "jobs").out)
    rig.queue.drain()
    assert "last swept 1h" not in rig.qctl("inspect", "jobs").out


def test_inspect_shows_the_last_20_queues_that_a_queue_handed_on_to(rig):
    rig.fill("m")
    rig.queue.move("elsewhere", state="all")
    for n, claim in enumerate(rig.claimed(range(44))):
        rig.queue.ack(claim, then=f"next-{n // 2:02}", payload="x")
    assert rig.run("inspect").record["hands_on_to"] == [f"next-{n:02}" for n in range(2, 22)]
    assert "jobs: hands on to next-02, next-03" in rig.qctl("inspect").out


def typo_hint(rig, *names):
    """Return the similar queue name that the queue's only finding suggests, and its fix."""
    (view,) = (view for view in rig.client.inspect(*names) if view.name == rig.name)
    (finding,) = view.findings
    return finding.text.partition("The workers of ")[2].partition(" ")[0], finding.fix


def test_an_unserved_backlog_suggests_a_similarly_named_queue_whose_worker_is_idle(rig):
    mail, mial = rig.sibling("mail"), rig.sibling("mial")
    mial.fill("a")
    assert typo_hint(mial) == ("", "")
    worker(mail, running=0)
    assert (
        typo_hint(mial)
        == typo_hint(mial, "mial")
        == ("mail", "qctl move mial --to mail --state pending --dry-run")
    )
    assert "The workers of mail are idle" in rig.qctl("survey").out
    mail.claimed("b")
    assert typo_hint(mial) == ("", "")


def test_a_typo_in_the_workers_queue_name_is_suggested_but_numbered_queues_are_not(solo):
    mail = solo.sibling("mail-1")
    mail.queue.ack(*mail.claimed("a"))
    mail.fill("b")
    worker(mail, dead_for=0, running=0, stopped=True)
    for name in ("mail-2", "mail-eu", "news-1"):
        worker(solo.sibling(name), running=0)
    assert typo_hint(mail) == ("", "")
    worker(solo.sibling("mial-1"), running=0)
    assert typo_hint(mail) == ("mial-1", "")
