"""The behaviour of a rescue that is the same for every system."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import qctl
from tests.support import processes, servers
from tests.support.proxy import Proxy
from tests.support.rig import claim_until_expired
from tests.support.systems import (
    QUEUE_CLASSES,
    RQ,
    Asynq,
    Bull,
    BullMQ,
    Celery,
    Dramatiq,
    Laravel,
    Sidekiq,
    Site,
)


def job_ids(count):
    return [f"j{n}" for n in range(count)]


def test_stuck_jobs_are_requeued_oldest_first_and_a_live_job_is_left_alone(site, queue_class):
    queue, ids = queue_class(site), job_ids(600)
    queue.add_stuck(*ids)
    queue.hold("busy")
    queue.add_pending("next")
    result = queue.run("--yes").record
    assert (result["ids"], result["remaining"], result["waiting"]) == (ids, 0, 1)
    assert queue.queued() == ([*ids, "next"] if queue.requeues_at_front else ["next", *ids])
    assert site.rows("pending", "held", "stuck") == [(601, 1, 0)]
    assert queue.rescue().requeued == 0


def test_limit_id_and_age_select_the_jobs(solo_site, queue_class):
    queue = queue_class(solo_site)
    queue.add_stuck(*"abcde")
    queue.hold("busy")
    result = queue.rescue(older_than=3 * 3600)
    assert (result.ids, result.too_young >= 5, result.run_again_seconds > 3500) == ([], True, True)
    result = queue.rescue(limit=2)
    assert (result.ids, result.remaining) == (["a", "b"], 3)
    result = queue.run("--yes", "--id", "d", "busy", "nosuch", code=3)
    assert (result.record["ids"], result.record["waiting"]) == (["d"], 1)
    assert "no held job with id nosuch" in result.err
    assert sorted(queue.queued()) == ["a", "b", "d"]


def test_a_dry_run_predicts_the_result_and_writes_nothing(site, queue_class, tmp_path):
    queue = queue_class(site)
    queue.add_stuck(*"abc")
    before = site.dump()
    predicted = queue.run("--dry-run", "--limit", 2, "--backup", tmp_path / "saved")
    assert (site.dump(), list(tmp_path.iterdir())) == (before, [])
    assert predicted.record["risk"] in predicted.err
    assert predicted.record == queue.run("--yes", "--limit", 2).record | {"dry_run": True}


def test_a_rescue_states_the_risk_and_asks(solo_site):
    queue = Celery(solo_site)
    queue.add_stuck("a")
    assert "Add --yes" in queue.run(code=2).err
    for answer, code, queued in (("n", 2, []), ("y", 0, ["a"])):
        command = [processes.QCTL, "rescue", "celery", "mail", "-u", solo_site.url]
        with contextlib.closing(processes.Terminal(command)) as terminal:
            terminal.expect("Requeue 1 stuck job of celery mail (older than 1h)")
            terminal.type(f"{answer}\n")
            assert "cannot stop a live Celery worker" in terminal.wait(code)
        assert queue.queued() == queued


def test_a_job_that_changes_after_the_plan_is_not_requeued(site, queue_class):
    def change_jobs_then_confirm(plan):
        queue.revive("revived")
        queue.finish("done")
        return plan.requeued == 3

    queue = queue_class(site)
    queue.add_stuck("revived", "done", "lost")
    result = queue.rescue(confirm=change_jobs_then_confirm)
    assert (queue.queued(), result.ids, result.live + result.raced) == (["lost"], ["lost"], 2)
    assert site.rows("held", "stuck") == [(1, 0)]


def test_a_job_that_was_rescued_and_taken_again_after_the_plan_is_left_alone(
    solo_site, queue_class
):
    def rescue_and_take_then_confirm(plan):
        queue.rescue()
        solo_site.ask("DEL", queue.pending_key)
        # Dramatiq stores no time for a fetch, except that the fetch is a heartbeat.
        queue.take(["a"], age=1 if queue_class is Dramatiq else 7000)
        return True

    queue = queue_class(solo_site)
    queue.add_stuck("a")
    result = queue.rescue(confirm=rescue_and_take_then_confirm)
    assert (result.raced + result.live, queue.queued()) == (1, [])


def test_concurrent_rescues_requeue_each_job_once(site, queue_class):
    queue, ids = queue_class(site), job_ids(1200)
    queue.add_stuck(*ids)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: queue.rescue(), range(3)))
    assert sorted(id for result in results for id in result.ids) == sorted(ids)
    assert sorted(queue.queued()) == sorted(ids)


def test_a_rescue_is_safe_to_repeat_after_a_lost_reply(solo_site, queue_class):
    queue, ids = queue_class(solo_site), job_ids(300)
    queue.add_stuck(*ids)
    with Proxy(solo_site.ports[0]) as proxy:
        proxy.drop_reply(f"foreign.{queue_class.system}")
        assert "safe" in queue.run("--yes", "-u", proxy.url, code=7).err
    assert queue.rescue().requeued == 50
    assert sorted(queue.queued()) == sorted(ids)


@pytest.mark.parametrize("queue_class", [each for each in QUEUE_CLASSES if each is not Sidekiq])
def test_a_rescue_works_on_a_full_server(private_site, queue_class):
    queue = queue_class(private_site)
    queue.add_stuck("a", "b")
    with servers.client(private_site.ports[0]) as node:
        servers.fill_memory(node)
    assert (queue.rescue().ids, queue.queued()) == (["a", "b"], ["a", "b"])


def test_a_denied_command_or_a_wrong_type_loses_nothing(private_site, queue_class):
    queue = queue_class(private_site)
    queue.add_stuck("a")
    before = private_site.dump()
    for command in ("rpush", *queue.removals):
        private_site.on_each(
            "ACL", "SETUSER", command, "on", "nopass", "~*", "+@all", f"-{command}"
        )
        queue.run("--yes", "-u", private_site.url.replace("//", f"//{command}:x@"), code=1)
        assert private_site.dump() == before

    def set_wrong_type(plan):
        return private_site.ask("SET", queue.pending_key, 1)

    with pytest.raises(qctl.Refused, match="wrong type"):
        queue.rescue(confirm=set_wrong_type)
    assert private_site.dump().items() >= before.items()


def test_a_rescue_waits_for_replicas(box, queue_class):
    primary, replica = servers.replicated(box)
    site = Site(primary.url)
    with site.client:
        queue = queue_class(site)
        queue.add_stuck("a", "b")
        queue.run("--yes", "--limit", 1, "--replicas", 1)
        assert processes.qctl("survey", "--json", "-u", replica.url).record["pending"] == 1
        queue.run("--yes", "--replicas", 2, "--timeout", "1s", code=7)


@pytest.mark.parametrize("queue_class", [RQ, BullMQ, Sidekiq, Bull, Dramatiq, Asynq])
def test_failed_jobs_go_to_the_back(site, queue_class):
    queue = queue_class(site)
    queue.fail(*"abc")
    queue.add_stuck("lost")
    queue.add_pending("next")
    listed = [(job.id, job.task) for job in site.client.stuck(failed=True)]
    assert listed == [(id, "mail.send") for id in "abc"]
    assert queue_class is RQ or all("boom" in job.reason for job in site.client.stuck(failed=True))
    assert queue.rescue(failed=True, limit=2).ids == ["a", "b"]
    assert (queue.queued(), site.rows("failed", "stuck")) == (["next", "a", "b"], [(1, 1)])


@pytest.mark.parametrize("queue_class", [RQ, BullMQ, Bull, Asynq])
def test_an_id_whose_job_is_gone_is_named_and_removed(solo_site, queue_class):
    queue = queue_class(solo_site)
    queue.add_stuck("gone", "kept")
    solo_site.ask("DEL", "rq:job:gone", "bull:mail:gone", "asynq:{mail}:t:gone")
    result = queue.run("--yes")
    assert (result.record["missing_ids"], queue.queued()) == (["gone"], ["kept"])
    assert "gone" in result.err and solo_site.rows("held") == [(0,)]


def test_a_mistyped_name_or_a_wrong_system_or_prefix_gets_a_suggestion(solo_site, queue_class):
    def hint(*arguments):
        return solo_site.qctl("rescue", *arguments, code=3).err

    queue_class(solo_site).add_stuck("a")
    assert "Did you mean mail?" in hint(queue_class.system, "mial")
    assert f"rescue {queue_class.system} mail" in hint("streams", "mail")
    assert f"rescue {queue_class.system} mail" in hint(queue_class.system, "mail", "--prefix", "x")


def test_an_ambiguous_or_unknown_queue_is_refused(solo_site):
    for prefix in ("eu", "us"):
        RQ(solo_site, prefix=prefix).add_stuck(prefix)
    rescue = "rescue", "--yes", "rq"
    assert "Give --prefix eu or --prefix us" in solo_site.qctl(*rescue, "mail", code=2).err
    assert "Did you mean mail?" in solo_site.qctl(*rescue, "mial", code=3).err
    assert (
        "for streams" in solo_site.qctl(*rescue, "mail", "--prefix", "eu", "--to", "x", code=2).err
    )
    assert solo_site.client.rescue("rq", "mail", prefix="us").ids == ["us"]
    assert solo_site.rows("prefix", "stuck") == [("eu", 1), ("us", 0)]


@pytest.mark.parametrize("queue_class", [each for each in QUEUE_CLASSES if each is not Asynq])
def test_a_queue_that_spans_cluster_slots_is_counted_but_not_rescued(site, queue_class):
    queue = queue_class(site, prefix=queue_class.default_prefix)
    queue.add_stuck("a")
    assert site.rows("stuck") == [(1,)]
    result = queue.run("--yes", code=1 if site.is_cluster else 0)
    assert ("several cluster slots" in result.err) == site.is_cluster


def test_qctls_own_queues_are_rescued_in_any_namespace(site):
    with qctl.connect(site.url, namespace="team") as client:
        own = client.queue("mail")
        own.publish_many([(id, id) for id in ("bad", "a", "b", "busy")])
        own.reject(*own.claim())
        claim_until_expired(own, count=2)
        own.claim(lease=600)
        assert site.client.rescue("qctl", "mail", ids=["b", "busy"]).ids == ["b"]
        (failed,) = site.client.stuck(failed=True, payloads=True)
        assert (failed.id, failed.payload) == ("bad", b"bad")
        assert site.client.rescue("qctl", "mail", failed=True).ids == ["bad"]
        assert site.rows("pending", "held", "stuck", "failed") == [(2, 2, 1, 0)]


def test_survey_stuck_and_rescue_work_under_asyncio(site):
    async def main():
        async with qctl.aio.connect(site.url) as client:
            (row,) = (await client.survey()).queues
            ids = [job.id async for job in client.stuck()]
            return row.stuck, ids, (await client.rescue("bullmq", "mail")).ids

    BullMQ(site).add_stuck("a")
    assert asyncio.run(main()) == (1, ["a"], ["a"])


@pytest.mark.parametrize(
    ("queue_class", "key"),
    [
        (RQ, "rq:wip:mail"),
        (Laravel, "laravel_database_queues:mail:reserved"),
        (Dramatiq, "dramatiq:__heartbeats__"),
        (Asynq, "asynq:{mail}:lease"),
    ],
)
@pytest.mark.parametrize("score", ["inf", "-inf"])
def test_an_infinite_deadline_does_not_stop_a_rescue(solo_site, queue_class, key, score):
    queue = queue_class(solo_site)
    queue.hold("odd")
    for member in solo_site.ask("ZRANGE", key, 0, -1):
        solo_site.ask("ZADD", key, score, member)
    queue.add_stuck("a")
    assert "a" in queue.rescue().ids
