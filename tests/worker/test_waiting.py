"""However many workers wait, a message is sent to only one of them and costs a few scripts."""

import threading

import pytest

from qctl.storage import wait_for_pending
from qctl.testing.sandbox import wait_until
from tests.support.rig import envelope


def wait_for_waiters(rig, count):
    wait_until(lambda: rig.redis.info("clients")["blocked_clients"] >= count, "the workers to wait")


@pytest.fixture
def no_polling(monkeypatch):
    """Make the polling interval so long that only a wake-up ends a wait."""
    monkeypatch.setattr(wait_for_pending, "_BLOCK", 600)
    monkeypatch.setattr(wait_for_pending, "_LONGEST", 600)


@pytest.mark.parametrize("producer", ["qctl", "php"])
def test_a_large_message_is_sent_to_one_of_many_waiters(own, running, producer):
    size = 4_000_000
    for _ in range(12):
        running(own.queue, id)
    wait_for_waiters(own, 12)
    own.redis.config_resetstat()
    if producer == "qctl":
        own.queue.publish("x" * size)
    else:
        own.push(envelope("a", ["x" * size]))
    wait_until(lambda: own.queue.inspect().counters["acked"], "the job")
    assert size < own.redis.info("stats")["total_net_output_bytes"] < 1.5 * size


def test_a_publish_wakes_one_waiter(own, running, no_polling):
    proxy = own.proxy()
    for _ in range(20):
        running(own.connect(proxy.url), id)
    wait_for_waiters(own, 20)
    before = proxy.runs("dispatch")
    for count in range(1, 11):
        own.queue.publish("x")
        wait_until(lambda count=count: own.queue.inspect().counters["acked"] == count, "the job")
    assert proxy.runs("dispatch") - before <= 10 * 3
    assert own.redis.llen(own.keys["wake"]) + own.redis.llen(own.keys["woken"]) <= 1


def test_a_batch_wakes_as_many_waiters_as_it_can_keep_busy(own, running, no_polling):
    together = threading.Barrier(6, timeout=30)
    for _ in range(5):
        running(own.queue, lambda job: together.wait())
    wait_for_waiters(own, 5)
    own.fill(range(5))
    together.wait()


def test_a_worker_with_no_free_slot_passes_a_wake_up_on(own, running, no_polling):
    unblock, other = threading.Event(), own.sibling("other")
    busy = running(own.queue, lambda job: unblock.wait(), also="other")
    wait_for_waiters(own, 2)
    other.fill("x")
    busy.wait_for("started")
    idle = running(own.queue, id)
    wait_for_waiters(own, 2)
    own.fill("a")
    idle.wait_for("acked")
    unblock.set()


WAYS_IN = {
    "release": lambda queue, claim, export: queue.release(claim),
    "delayed release": lambda queue, claim, export: queue.release(claim, delay=0.05),
    "back-off": lambda queue, claim, export: queue.reject(claim, retry=True),
    "reclaim": lambda queue, claim, export: queue.reclaim(owner="gone", force=True),
    "retry": lambda queue, claim, export: (queue.reject(claim), queue.retry(all=True)),
    "import": lambda queue, claim, export: (queue.ack(claim), queue.import_(export)),
}


@pytest.mark.parametrize("way", WAYS_IN.values(), ids=WAYS_IN)
def test_every_way_into_the_queue_wakes_a_waiter(rig, tmp_path, way):
    (claim,) = rig.claimed("a", owner="gone")
    rig.queue.export(tmp_path / "export")
    rig.redis.delete(rig.keys["wake"])
    way(rig.queue, claim, tmp_path / "export")
    assert rig.redis.llen(rig.keys["wake"]) == 1


def test_a_resume_and_a_due_time_end_a_wait(own, running, no_polling):
    own.fill("a")
    own.queue.pause()
    own.redis.delete(own.keys["wake"])
    worker = running(own.queue, id)
    wait_for_waiters(own, 1)
    own.queue.resume()
    worker.wait_for("acked")
    own.fill("b", delay=0.1)
    worker.wait_for("acked", 2)


@pytest.mark.parametrize("part", ["wake", "woken"])
def test_a_wake_up_key_of_the_wrong_type_does_not_stop_the_worker(rig, running, part):
    rig.redis.set(rig.keys[part], "wrong")
    worker = running(rig.queue, id)
    for count, id_ in enumerate("ab", 1):
        rig.fill(id_)
        worker.wait_for("acked", count)
    assert (worker.events("outage"), rig.redis.get(rig.keys[part])) == ([], b"wrong")
