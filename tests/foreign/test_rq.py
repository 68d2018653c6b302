"""What a survey and a rescue do that is specific to RQ."""

import json
import time
import zlib
from base64 import b64encode

import pytest

from qctl.connection.transport import Transport
from tests.support.systems import RQ


@pytest.fixture
def rq(solo_site):
    """An empty RQ queue named mail."""
    return RQ(solo_site)


def test_a_job_is_enqueued_as_rqs_own_retry_would(rq):
    rq.add_pending("next")
    rq.add_stuck("a", retries_left=2, ttl=500)
    rq.add_stuck("front", enqueue_at_front_on_retry=1, retries_left=0)
    data = rq.site.ask("HGET", "rq:job:a", "data")
    rq.site.ask("DEL", "rq:queues")
    rq.rescue()
    assert (rq.queued(), rq.site.ask("SMEMBERS", "rq:queues")) == (
        ["front", "next", "a"],
        [b"rq:queue:mail"],
    )
    fields = "status", "started_at", "retries_left", "data"
    assert rq.site.ask("HMGET", "rq:job:a", *fields) == [b"queued", b"", b"1", data]
    assert rq.site.ask("HGET", "rq:job:front", "retries_left") == b"0"
    assert rq.site.ask("TTL", "rq:job:a") == -1


def test_a_requeued_failed_job_no_longer_expires(rq):
    rq.fail("a")
    rq.site.ask("EXPIRE", "rq:job:a", 100)
    rq.rescue(failed=True)
    assert rq.site.ask("TTL", "rq:job:a") == -1


@pytest.mark.parametrize("deadline", ["+inf", -1, 4e9])
def test_any_execution_with_a_deadline_ahead_keeps_a_job_live(rq, deadline):
    def run_again(plan):
        rq.site.ask("ZADD", "rq:executions:a", 1, "run2")
        return rq.site.ask("ZADD", "rq:wip:mail", deadline, "a:run2")

    rq.add_stuck("a")
    assert (rq.rescue(confirm=run_again).live, rq.queued()) == (1, [])
    assert rq.site.rows("held", "stuck") == [(1, 0)]


def test_an_rq_1_registry_entry_is_read_as_a_bare_job_id(rq):
    rq.site.send(rq.job("a:b", "started", 1e9), ("ZADD", "rq:wip:mail", 1, "a:b"))
    assert (rq.rescue().ids, rq.site.ask("EXISTS", "rq:wip:mail")) == (["a:b"], 0)


def test_a_stale_registry_entry_of_a_finished_or_queued_job_is_not_stuck(rq):
    rq.add_stuck("finished", "queued")
    rq.site.ask("HSET", "rq:job:finished", "status", "finished")
    rq.add_pending("queued")
    assert (rq.site.rows("held"), rq.rescue().ids, rq.queued()) == ([(0,)], [], ["queued"])


def test_an_id_in_the_intermediate_list_is_stuck_once_no_worker_can_have_it(rq):
    now = time.time()
    for id in ("passing", "noted"):
        rq.site.send(rq.job(id, "queued", now - 500), ("RPUSH", "rq:queue:mail:intermediate", id))
    rq.site.ask("SET", "rq:queue:mail:intermediate:first_seen:noted", repr(now - 100))
    rq.worker("w2")
    assert rq.rescue().ids == ["noted"]
    rq.site.ask("DEL", "rq:worker:w2")
    assert (rq.rescue().ids, rq.site.rows("pending", "held")) == (["passing"], [(2, 0)])
    assert rq.site.ask("EXISTS", "rq:queue:mail:intermediate") == 0


def test_a_worker_whose_job_is_stuck_is_not_counted(rq):
    rq.worker("w1")
    rq.worker("w2")
    rq.add_stuck("a")
    assert rq.site.rows("workers") == [(1,)]


@pytest.mark.parametrize("lock", ["clean_registries", "clean_started_registry"])
def test_a_rescue_waits_for_rqs_cleanup(rq, lock):
    rq.add_stuck("a")
    rq.worker("w2")
    rq.site.ask("SET", f"rq:{lock}:mail", 1, "EX", 600)
    assert "own cleanup" in rq.run("--yes", "--timeout", "300ms", code=6).err
    assert rq.queued() == []
    rq.site.ask("PEXPIRE", f"rq:{lock}:mail", 200)
    assert rq.rescue().ids == ["a"]


@pytest.mark.parametrize("version", ["1.15.1", "1.9.0", None])
def test_a_lock_that_no_worker_will_release_delays_a_rescue_only_while_it_is_new(rq, version):
    rq.add_stuck("a")
    if version:
        rq.worker("w2", version)
    rq.site.ask("SET", "rq:clean_registries:mail", 1, "PX", 889_500)
    assert rq.rescue().ids == ["a"]
    assert 800_000 < rq.site.ask("PTTL", "rq:clean_registries:mail") <= 889_000


def test_a_queued_job_in_no_list_is_stuck_and_runs_only_if_it_is_named(rq):
    rq.add_pending("lost", "next")
    rq.site.ask("LPOP", rq.pending_key)
    assert [job.id for job in rq.site.client.stuck()] == ["lost"]
    assert rq.site.client.check(foreign=True).status == "critical"
    assert (rq.rescue().skipped, rq.rescue(ids=["lost"]).ids) == (1, ["lost"])
    assert (rq.queued(), rq.site.rows("stuck")) == (["next", "lost"], [(0,)])


def test_a_job_that_a_worker_has_just_popped_is_not_stuck(rq, monkeypatch):
    async def start_the_job(*_):
        rq.hold("a")

    rq.site.send(rq.job("a", "queued", 1))
    monkeypatch.setattr(Transport, "sleep", start_the_job)
    assert rq.site.rows("stuck") == [(0,)]


@pytest.mark.parametrize(
    ("statuses", "obstacle"),
    [
        ([None], "is gone"),
        ([None, "finished"], "is gone"),
        (["canceled", "queued"], "has failed"),
        ([None, "started"], None),
        (["deferred"], None),
    ],
)
def test_a_deferred_job_that_no_parent_will_enqueue_is_blocked(rq, statuses, obstacle):
    parents = [f"p{n}" for n in range(len(statuses))]
    for parent, status in zip(parents, statuses, strict=True):
        if status:
            rq.site.ask("HSET", rq.key("job", parent), "status", status)
    rq.site.send(rq.job("a", "deferred", 1, dependency_ids=json.dumps(parents)))
    rq.site.ask("ZADD", rq.key("deferred"), 1, "a")
    result = rq.site.client.check(foreign=True)
    assert [obstacle in problem for problem in result.problems] == [True] * bool(obstacle)
    assert rq.rescue().ids == []
    runs = obstacle == "is gone"
    assert rq.rescue(ids=["a"]).ids == rq.queued() == ["a"] * runs
    assert rq.site.ask("ZCARD", rq.key("deferred")) == 1 - runs


def test_a_job_with_a_rate_limit_is_left_to_rq(rq):
    rq.add_stuck("a", rate_limit_key="api")
    result = rq.run("--yes")
    assert (result.record["skipped"], "rate limit" in result.err, rq.queued()) == (1, True, [])


def test_an_unknown_version_is_named_and_not_rescued(rq):
    rq.add_stuck("a")
    rq.worker("w2", "4.0.0")
    assert "RQ 4.0.0" in rq.site.qctl("survey").out
    assert ("RQ 4.0.0" in rq.run("--yes", code=1).err, rq.queued()) == (True, [])


@pytest.mark.parametrize("failed", [False, True])
def test_a_job_that_has_moved_to_another_queue_is_left_alone(rq, failed):
    def move(id):
        return rq.site.ask("HSET", f"rq:job:{id}", "origin", "other") == 0

    (rq.fail if failed else rq.add_stuck)("before", "meanwhile")
    move("before")
    result = rq.rescue(failed=failed, confirm=lambda plan: move("meanwhile"))
    assert (result.ids, result.raced, rq.queued()) == ([], 1, [])


def test_a_job_that_a_simple_worker_may_still_run_is_rescued_only_by_id(rq):
    rq.add_stuck("forked", "simple", timeout=-1)
    rq.site.ask("ZINCRBY", "rq:wip:mail", 420 - 90, "simple:run1")
    assert rq.site.rows("stuck", "doubtful") == [(1, 1)]
    assert (rq.rescue().ids, rq.rescue(ids=["simple"]).ids) == (["forked"], ["simple"])


def test_batches_are_small_when_the_script_must_search_a_long_queue(rq):
    rq.site.send(*[("RPUSH", "rq:queue:mail", *["x"] * 10_000)] * 30)
    for id in "abcdef":
        rq.site.send(rq.job(id, "queued", 1e9), ("RPUSH", "rq:queue:mail:intermediate", id))
    progress = []
    rq.rescue(on_progress=lambda *counts: progress.append(counts))
    assert progress[-2:] == [(4, 6), (6, 6)]


def test_jobs_behind_a_rate_limit_count_as_delayed(rq):
    rq.site.send(
        rq.job("own", "rate_limited", 1e9),
        rq.job("foreign", "rate_limited", 1e9, origin="other"),
        ("SADD", "rq:rl-keys", "api"),
        ("ZADD", "rq:rl:api:rate_limited", 1, "own", 2, "foreign", 3, "gone"),
    )
    assert rq.site.rows("delayed") == [(1,)]
    rq.site.ask("ZADD", "rq:rl:api:rate_limited", *(x for n in range(10_000) for x in (1, n)))
    assert rq.site.rows("delayed") == [(None,)]


def test_a_failed_jobs_reason_is_the_last_line_of_its_traceback(rq):
    rq.fail("a", "damaged", "none")
    stored = b64encode(zlib.compress(b"Traceback:\n  File x\nKeyError: 7\n"))
    rq.site.ask("XADD", "rq:results:a", "*", "exc_string", stored)
    rq.site.ask("XADD", "rq:results:damaged", "*", "exc_string", "abcd")
    assert [job.reason for job in rq.site.client.stuck(failed=True)] == ["KeyError: 7", None, None]
