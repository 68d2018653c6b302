"""Outcomes and results of tracked messages: how they are stored, awaited and pruned."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl import NotDone, NotFound, TimedOut
from qctl.connection.store import Store
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.rig import envelope

ENDS = {
    "failed": lambda q: q.reject(*q.claim(), reason="boom"),
    "quarantined": lambda q: q.quarantine(id="a"),
    "cancelled": lambda q: q.cancel("a"),
    "purged": lambda q: q.purge("pending"),
    "deleted": lambda q: q.delete(),
}


def finish(rig, id, result=None, **options):
    """Publish a message, tracked by default, and ack it with this result."""
    rig.queue.publish("x", id=id, **{"track": True} | options)
    rig.queue.ack(*rig.queue.claim(), result=result)


def backdate(rig, id, seconds):
    """Make the message's outcome this many seconds older."""
    record = json.loads(rig.redis.hget(rig.keys["outcomes"], f"state:{id}"))
    record["at"] = str(int(record["at"]) - seconds * 1000)
    rig.redis.hset(rig.keys["outcomes"], f"state:{id}", json.dumps(record))
    rig.redis.zadd(rig.keys["ended"], {id: record["at"]})


@pytest.mark.parametrize("result", [b"", b"no newline", b"\xff\x00\r\n\x1b[2J"])
def test_wait_prints_the_exact_result_bytes_every_time(rig, result):
    rig.run("publish", "x", "--id", "a", "--track")
    rig.run("ack", rig.queue.claim()[0].receipt, "--result", "-", stdin=result)
    assert rig.qctl("wait", "jobs", "a", "--for", 0).stdout == result
    again = rig.qctl("publish", "jobs", "x", "--id", "a", "--wait", "1m")
    assert (again.stdout, again.err) == (result, "qctl: existing a\n")
    record = rig.run("status", "a").record
    assert (record["state"], record["attempt"], record["tracked"]) == ("done", 1, True)


def test_a_result_up_to_the_limit_is_kept_and_a_wait_for_a_longer_result_fails(solo):
    data = bytes(range(256)) * 65536
    finish(solo, "whole", data)
    finish(solo, "long", b"+" + data)
    assert solo.qctl("wait", "jobs", "whole").stdout == data
    waited = solo.qctl("wait", "jobs", "long", code=11)
    assert (waited.stdout, "long is done, but the result was larger" in waited.err) == (b"", True)
    record = solo.run("wait", "long", code=11).record
    assert (record["state"], record["truncated"], "result_error" in record) == ("done", True, True)


@pytest.mark.parametrize("end", ENDS)
def test_a_running_wait_reports_every_unsuccessful_end(solo, end):
    solo.queue.publish("x", id="a", track=True)
    proxy = solo.proxy()
    waiter = solo.start("wait", "jobs", "a", "-u", proxy.url)
    wait_until(lambda: proxy.runs("inspect.outcome") > 2, "the wait to begin")
    ENDS[end](solo.queue)
    waiter.wait(9)
    assert (waiter.out, end in waiter.err) == ("", True)
    solo.run("wait", "a", code=3 if end == "deleted" else 9)


@pytest.mark.parametrize("is_whole_queue", [False, True])
@pytest.mark.parametrize("after", range(12))
def test_an_end_between_any_two_reads_of_a_wait_is_seen(solo, monkeypatch, after, is_whole_queue):
    solo.queue.publish("x", id="a", track=not is_whole_queue)
    solo.queue.config(track=is_whole_queue)
    read, reads = Store.read, []

    async def read_then_finish(*arguments):
        reply = await read(*arguments)
        reads.append(True)
        if len(reads) == after + 1:
            solo.queue.ack(*solo.queue.claim(), result="r")
        return reply

    monkeypatch.setattr(Store, "read", read_then_finish)
    assert solo.queue.wait("a", timeout=60).result == b"r"


def test_a_wait_times_out_while_the_message_is_pending_or_waiting_for_a_retry(solo):
    solo.queue.config(backoff=(3600, 3600))
    result = solo.run("publish", "x", "--id", "a", "--wait", "50ms", code=10)
    assert result.record == {"status": "enqueued", "queue": "jobs", "id": "a", "state": None}
    solo.queue.reject(*solo.queue.claim(), retry=True)
    with pytest.raises(TimedOut):
        solo.queue.wait("a", timeout=0)


def test_a_failed_message_can_be_awaited_again_after_a_retry(solo):
    solo.queue.publish("x", id="a", track=True)
    solo.queue.config(outcome_retention=0.001)
    ENDS["failed"](solo.queue)
    solo.queue.drain()
    with pytest.raises(NotDone, match="a has failed: boom") as raised:
        solo.queue.wait("a")
    assert raised.value.partial.state == "failed"
    solo.queue.config(outcome_retention=60)
    solo.queue.retry(all=True)
    solo.run("wait", "a", "--for", 0, code=10)
    solo.queue.ack(*solo.queue.claim(), result={"n": 1})
    assert solo.run("wait", "a").record["result"] == '{"n":1}'


def test_an_untracked_message_can_be_awaited_but_has_no_result(solo):
    solo.queue.ack(*solo.claimed("g"))
    solo.failed("f")
    solo.fill("p")
    solo.run("wait", "p", "--for", 0, code=10)
    done = solo.qctl("wait", "jobs", "g")
    assert (done.out, "not tracked" in done.err) == ("", True)
    again = solo.qctl("publish", "jobs", '{"n":"g"}', "--id", "g", "--wait", "1m", code=11)
    assert "no result was kept" in again.err
    assert "first publish" in solo.run("publish", '{"n":"p"}', "--id", "p", "--track").err
    solo.run("wait", "f", code=9)
    solo.run("wait", "unknown", code=3)
    assert "was not kept" in solo.run("ack", solo.queue.claim()[0].receipt, "--result", "r").err
    assert solo.queue.config().features == ()


def test_a_message_that_another_client_popped_is_not_found_and_a_drain_marks_it_ended(solo):
    solo.queue.publish("x", id="a", track=True)
    solo.redis.rpop(solo.keys["pending"])
    solo.external_pushes = None
    with pytest.raises(NotFound):
        solo.queue.wait("a")
    solo.queue.drain()
    assert solo.redis.zscore(solo.keys["ended"], "a") < float("inf")


def test_tracking_a_queue_covers_existing_messages_and_those_that_php_pushes(rig):
    rig.fill("a")
    assert rig.run("config", "--track", "--outcome-retention", "2h").record.items() >= {
        ("track", True),
        ("outcome_retention", "2h"),
        ("format", 3),
    }
    rig.push(envelope("p"))
    rig.consume()
    rig.run("config", "--no-track")
    finish(rig, "b", track=False)
    assert [rig.queue.status(id).state for id in "apb"] == ["done"] * 3


def test_outcomes_are_pruned_after_their_retention(solo):
    for id in "abc":
        finish(solo, id, "r")
    backdate(solo, "a", 86401)
    status = solo.queue.status("a")
    assert (status.state, status.result, status.result_error) == (
        "done",
        None,
        "its result is no longer kept",
    )
    solo.queue.drain()
    backdate(solo, "b", 86401)
    finish(solo, "d")
    assert sorted(solo.redis.hkeys(solo.keys["outcomes"])) == [b"result:c", b"state:c", b"state:d"]


def test_over_the_byte_budget_the_oldest_results_are_dropped_and_wait_says_so(own):
    own.fill(range(1100), track=True)
    own.queue.ack(*own.queue.claim(count=1000), result=b"x" * 65536)
    own.queue.ack(*own.queue.claim(count=100), result=b"x" * 65536)
    assert 63 * 2**20 < int(own.redis.hget(own.keys["meta"], "outcome_bytes")) <= 64 * 2**20
    assert len(own.queue.wait("1099").result) == 65536
    assert "at most 64 MiB of results" in own.run("wait", "0", code=11).err
    assert (own.queue.status("0").state, own.queue.status("0").result) == ("done", None)


def test_over_the_byte_budget_an_outcome_with_a_small_result_is_dropped_entirely(solo):
    finish(solo, "a", b"short")
    solo.redis.hincrby(solo.keys["meta"], "outcome_bytes", 64 * 2**20)
    solo.queue.drain()
    assert "no longer kept" in solo.run("wait", "a", code=11).err


@pytest.mark.parametrize("track", [True, False])
def test_an_id_that_is_used_again_inherits_no_outcome(solo, track):
    finish(solo, "a", "old")
    solo.redis.hdel(solo.keys["ids"], "a")
    solo.queue.publish("y", id="a", track=track)
    with pytest.raises(TimedOut):
        solo.queue.wait("a", timeout=0)


def test_if_two_messages_share_an_id_the_last_to_end_decides_the_outcome(solo):
    solo.queue.publish("x", id="a", track=True)
    solo.add_duplicate_id("a", track=True)
    solo.queue.ack(*solo.queue.claim(), result="first")
    solo.run("wait", "a", "--for", 0, code=10)
    solo.queue.ack(*solo.queue.claim(), result="second")
    assert solo.queue.wait("a").result == b"second"


def test_a_wait_follows_a_move_and_survives_an_outage(own, server):
    other = own.sibling("other")
    own.queue.publish("x", id="a", track=True)
    proxy = own.proxy()
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(own.connect(proxy.url, timeout=0.2).wait, "a", timeout=100)
        wait_until(lambda: proxy.runs("inspect.outcome") > 2, "the wait to begin")
        own.queue.move("other", ids=["a"])
        server.kill()
        server.start()
        other.queue.ack(*other.queue.claim(), result="there")
        assert (waited.result().queue, waited.result().result) == ("other", b"there")
    assert own.queue.wait("a", timeout=0).result == b"there"


def test_an_unknown_feature_is_refused_and_named_in_the_error(solo):
    finish(solo, "a")
    solo.redis.hset(solo.keys["meta"], "features", "track,later")
    assert "with track,later" in solo.run("claim", code=1).err


def test_a_full_server_refuses_a_tracked_publish_before_any_write_but_accepts_an_ack(own):
    own.queue.publish("x", id="a", track=True)
    servers.fill_memory(own.redis)
    before = own.snapshot()
    own.run("publish", "x", "--track", code=1)
    assert own.snapshot() == before
    own.queue.ack(*own.queue.claim(), result="r")
    assert own.queue.wait("a").result == b"r"


@pytest.mark.parametrize("part", ["outcomes", "ended"])
def test_a_redis_key_of_the_wrong_type_fails_a_tracked_publish_before_any_write(solo, part):
    solo.redis.set(solo.keys[part], "wrong")
    assert "wrong type" in solo.run("publish", "x", "--track", code=1).err
    assert solo.counts() == {}


@pytest.mark.parametrize("by_backup", [False, True])
def test_tracking_survives_an_export_or_backup_and_an_import(solo, tmp_path, by_backup):
    copy, file = solo.sibling("copy"), tmp_path / "file"
    solo.fill("ft", track=True)
    solo.queue.reject(*solo.queue.claim(), reason="boom")
    solo.fill("u")
    solo.queue.config(outcome_retention=60)
    if by_backup:
        solo.queue.purge("all", backup=file)
    else:
        solo.queue.export(file)
    assert json.loads(file.read_text().partition("\n")[0])["version"] == 3
    copy.queue.import_(io.BytesIO(file.read_bytes()))
    copy.consume()
    statuses = [copy.queue.status(id) for id in "ftu"]
    assert [(s.state, s.tracked) for s in statuses] == [("failed", 1), ("done", 1), ("done", 0)]
    assert copy.queue.config().outcome_retention == 60
