import pytest

from qctl import NotFound
from qctl.testing.sandbox import wait_until


def test_status_reports_every_live_and_final_state(rig):
    queue = rig.queue
    queue.ack(*rig.claimed(["done"]))
    rig.failed(["failed"], "boom")
    queue.quarantine(*rig.claimed(["quarantined"]))
    queue.reject(*rig.claimed(["delayed"]), retry=True, reason="exit 1: try later")
    queue.config(backoff=(3600, 3600))
    rig.redis.zadd(rig.keys["delayed"], dict.fromkeys(rig.redis.hkeys(rig.keys["waiting"]), 9e12))
    rig.claimed(["claimed"])
    rig.fill(["pending", "cancelled", "purged", "moved"])
    queue.cancel("cancelled")
    queue.purge("all", ids=["purged"])
    queue.move("to", ids=["moved"])
    for state in ("pending", "delayed", "claimed", "failed", "quarantined", "cancelled", "done"):
        assert rig.run("status", state).record["state"] == state
    assert (queue.status("purged").state, queue.status("purged").purged) == ("purged", True)
    assert (queue.status("moved").state, queue.status("moved").moved_to) == ("gone", "to")
    delayed = rig.run("status", "delayed").record
    assert (delayed["reason"], delayed["events"][0]["event"]) == ("exit 1: try later", "retrying")
    assert rig.qctl("status", "jobs", "done").out.startswith("jobs done: done\n")
    rig.run("status", "unknown", code=3)


def test_a_retry_does_not_erase_the_reason(solo):
    solo.failed("a", "SMTP timeout")
    solo.queue.retry(all=True)
    status = solo.queue.status("a")
    assert (status.state, status.reason) == ("pending", "SMTP timeout")


def test_a_reused_id_does_not_inherit_the_earlier_messages_events(solo):
    solo.failed("a")
    solo.queue.purge("all", forget_ids=True)
    now = solo.now()
    wait_until(lambda: solo.now() > now, "the next millisecond")
    solo.queue.ack(*solo.claimed("a"))
    status = solo.queue.status("a")
    assert (status.state, status.purged, status.events) == ("done", False, ())


def test_a_message_that_a_php_worker_is_processing_is_reported_as_claimed(solo):
    solo.redis.lpush(f"{solo.namespace}.processing.jobs", "p")
    assert solo.queue.status("p").state == "claimed"
    with pytest.raises(NotFound):
        solo.queue.status("q")
