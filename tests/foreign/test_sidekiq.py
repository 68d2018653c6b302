"""What a survey and a rescue do that is specific to Sidekiq."""

import json
import time

import pytest

import qctl
from tests.support import servers
from tests.support.systems import Sidekiq
from tests.support.systems.sidekiq import ARGUMENTS


@pytest.fixture(params=["", "resque:gitlab"], ids=["plain", "namespace"])
def sidekiq(solo_site, request):
    """An empty Sidekiq queue named mail."""
    return Sidekiq(solo_site, prefix=request.param)


@pytest.mark.parametrize(
    ("ending", "is_object"), [("work", False), ("workers", False), ("workers", True)]
)
def test_a_job_is_requeued_byte_for_byte_from_each_versions_work_hash(sidekiq, ending, is_object):
    job = sidekiq.job("a")
    payload = job if is_object else json.dumps(job)
    sidekiq.add_stuck("a", ending=ending)
    record = f'{{"queue":"mail","payload":{payload},"run_at":1}}'
    sidekiq.site.ask("HSET", sidekiq.work_key("a", ending), "thread", record)
    assert [each.payload for each in sidekiq.site.client.stuck(payloads=True)] == [
        ARGUMENTS.encode()
    ]
    assert (sidekiq.rescue().ids, sidekiq.stored()) == (["a"], [job])


def test_a_process_is_dead_after_30_seconds_of_silence(sidekiq):
    sidekiq.hold("a")
    sidekiq.site.ask("EXPIRE", sidekiq.work_key("a"), 50)
    result = sidekiq.rescue()
    assert (result.live, 0 < result.run_again_seconds <= 20) == (1, True)
    assert sidekiq.site.ask("TTL", sidekiq.work_key("a")) <= 50


def test_only_a_rescue_keeps_a_work_hash_and_the_hash_is_found_without_its_process(sidekiq):
    sidekiq.add_stuck("a")
    sidekiq.site.client.survey()
    sidekiq.rescue(dry_run=True)
    assert sidekiq.site.ask("TTL", sidekiq.work_key("a")) <= 30
    with pytest.raises(qctl.InvalidInput, match="not confirmed"):
        sidekiq.rescue(confirm=lambda plan: False)
    assert sidekiq.site.ask("TTL", sidekiq.work_key("a")) > 6 * 86400
    expired = ("processes", sidekiq.identity("a"), "queues", "stat:processed:2026-12-31")
    sidekiq.site.ask("DEL", *map(sidekiq.key, expired))
    assert sidekiq.site.rows("prefix", "stuck") == [(sidekiq.prefix, 1)]
    assert (sidekiq.rescue().ids, sidekiq.site.ask("SMEMBERS", sidekiq.key("queues"))) == (
        ["a"],
        [b"mail"],
    )


def test_a_rescue_that_lacks_a_terminal_still_keeps_the_jobs(sidekiq):
    assert "Add --yes" in sidekiq.run(code=2).err
    sidekiq.add_stuck("a")
    assert "Rescue them now" in sidekiq.site.qctl("survey", "--stuck").err
    assert "Add --yes" in sidekiq.run(code=2).err
    assert (sidekiq.queued(), sidekiq.site.ask("TTL", sidekiq.work_key("a")) > 60) == ([], True)


def test_a_heartbeat_counts_even_if_its_process_is_silent_again(sidekiq):
    sidekiq.add_stuck("a")
    result = sidekiq.rescue(
        confirm=lambda plan: sidekiq.site.ask("EXPIRE", sidekiq.work_key("a"), 25)
    )
    assert (result.live, sidekiq.queued()) == (1, [])


def test_a_full_server_takes_no_heartbeat_so_nothing_is_moved_and_nothing_is_lost(private_site):
    sidekiq = Sidekiq(private_site)
    sidekiq.add_stuck("a")
    with servers.client(private_site.ports[0]) as node:
        servers.fill_memory(node)
    with pytest.raises(qctl.QctlError, match="memory"):
        sidekiq.rescue()
    assert (sidekiq.queued(), private_site.ask("TTL", sidekiq.work_key("a")) > 60) == ([], True)


def test_a_job_that_its_process_put_back_before_it_was_killed_is_not_doubled(sidekiq):
    sidekiq.add_stuck("a")
    record = json.loads(sidekiq.site.ask("HGET", sidekiq.work_key("a"), "thread"))
    sidekiq.site.ask("RPUSH", sidekiq.pending_key, record["payload"])
    assert (sidekiq.rescue().duplicate, sidekiq.queued(), sidekiq.site.rows("held")) == (
        1,
        ["a"],
        [(0,)],
    )


@pytest.mark.parametrize("scale", [1, 1000], ids=["seconds", "ms"])
def test_a_dead_job_gets_one_more_try_and_a_new_time(sidekiq, scale):
    sidekiq.fail("a", retry_count=25, enqueued_at=1_700_000_000 * scale)
    Sidekiq(sidekiq.site, "other", sidekiq.prefix).fail("b")
    sidekiq.rescue(failed=True)
    (job,) = sidekiq.stored()
    assert (json.loads(job)["retry_count"], ARGUMENTS in job) == (24, True)
    assert abs(json.loads(job)["enqueued_at"] / scale - time.time()) < 100
    assert sidekiq.site.rows("queue", "pending", "failed") == [("mail", 1, 0), ("other", 0, 1)]
    assert sidekiq.site.rows("oldest_pending_seconds")[0][0] < 100


def test_a_working_list_of_gitlab_is_rescued_in_place_of_the_work_hash(sidekiq):
    def working_list(host):
        return sidekiq.key(f"working:queue:mail:{host}:7:abc123")

    def beat(host):
        return sidekiq.site.ask(
            "SET", sidekiq.key(f"reliable-fetcher-heartbeat-{host}-7-abc123"), 1
        )

    sidekiq.add_stuck("a", "finished")
    for host, ids in {"dead": "ab", "live": "c", "late": "d"}.items():
        sidekiq.site.ask("LPUSH", working_list(host), *map(sidekiq.job, ids))
    beat("live")
    assert sidekiq.site.rows("held", "stuck") == [(4, 3)]
    result = sidekiq.rescue(confirm=lambda plan: beat("late"))
    assert (result.ids, result.live, sidekiq.queued()) == (["a", "b"], 2, ["a", "b"])
    assert sidekiq.site.ask("EXISTS", working_list("dead")) == 0


def test_the_lists_of_sidekiq_pro_are_read_and_never_written(sidekiq):
    sidekiq.add_stuck("a", "finished")
    sidekiq.hold("busy")
    sidekiq.site.ask("SADD", sidekiq.key("super_processes"), sidekiq.identity("finished"))
    for id in ("a", "busy"):
        sidekiq.site.ask(
            "LPUSH", sidekiq.key(f"queue:sq|{sidekiq.identity(id)}|mail"), sidekiq.job(id)
        )
    sidekiq.site.ask("DEL", sidekiq.key(sidekiq.identity("a")))
    assert sidekiq.site.rows("queue", "held", "stuck") == [("mail", 2, 1)]
    before = sidekiq.site.dump()
    assert "Sidekiq Pro" in sidekiq.run("--yes").err
    assert (sidekiq.site.dump(), sidekiq.site.ask("TTL", sidekiq.work_key("a")) <= 30) == (
        before,
        True,
    )


def test_workers_and_delayed_jobs_are_counted_by_queue(sidekiq):
    other = Sidekiq(sidekiq.site, "other", sidekiq.prefix)
    sidekiq.site.send(
        *sidekiq.process("w1"), *sidekiq.process("w2", quiet="true"), *other.process("w3", 20)
    )
    sidekiq.site.ask("ZADD", sidekiq.key("schedule"), time.time() + 600, sidekiq.job("a"))
    sidekiq.site.ask("ZADD", sidekiq.key("retry"), time.time() - 600, other.job("b"))
    assert sidekiq.site.rows("workers", "delayed") == [(1, 1), (0, 1)]
    (problem,) = sidekiq.site.client.check(foreign=True).problems
    assert "sidekiq other" in problem and "overdue" in problem


def test_a_work_record_that_is_no_job_is_left_in_place(sidekiq):
    sidekiq.add_stuck("a")
    sidekiq.site.ask("HSET", sidekiq.work_key("a"), "thread", '{"queue":"mail","payload":"[]"}')
    assert (sidekiq.rescue().skipped, sidekiq.queued()) == (1, [])


@pytest.mark.parametrize("prefix", ["queue", "app:queue", "working", "app:dead"])
def test_a_namespace_may_contain_the_words_of_sidekiqs_own_keys(solo_site, prefix):
    sidekiq = Sidekiq(solo_site, "queue:mail", prefix)
    sidekiq.add_stuck("a")
    sidekiq.add_pending("b")
    assert solo_site.rows("prefix", "queue", "pending", "stuck") == [(prefix, "queue:mail", 1, 1)]


def test_a_job_that_a_live_process_has_too_is_not_requeued(sidekiq):
    sidekiq.add_stuck("a")
    sidekiq.hold("live")
    record = sidekiq.site.ask("HGET", sidekiq.work_key("a"), "thread")
    sidekiq.site.ask("HSET", sidekiq.work_key("live"), "thread", record)
    result = sidekiq.rescue()
    assert (result.duplicate, result.live, sidekiq.queued()) == (1, 1, [])
    assert sidekiq.site.rows("held", "stuck") == [(1, 0)]
