"""`wait` works on any message with an id, and blocks until that message ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl import NotDone
from qctl.ops import wait
from qctl.testing.sandbox import wait_until
from tests.support import servers
from tests.support.costs import commands_so_far
from tests.support.docs import acl_rules
from tests.support.rig import Rig, envelope

ENDS = {
    "done": lambda queue, id: queue.ack(*queue.claim()),
    "failed": lambda queue, id: queue.reject(*queue.claim()),
    "quarantined": lambda queue, id: queue.quarantine(id=id),
    "cancelled": lambda queue, id: queue.cancel(id),
    "purged": lambda queue, id: queue.purge("all"),
}
SOURCES = {
    "with an id": lambda rig: rig.queue.publish("x", id="a").id,
    "without an id": lambda rig: rig.queue.publish("x").id,
    "from PHP": lambda rig: rig.push(envelope("php")) or "php",
}


@pytest.fixture
def start_wait(monkeypatch):
    """A function that starts a wait in a thread, and returns its future once the wait blocks.

    Periodic rechecks are turned off, so the wait learns of the message's end only by a wake-up.
    """
    monkeypatch.setattr(wait, "_RECHECK_SECONDS", 3600)

    def state_of(queue, id):
        try:
            return queue.wait(id, timeout=100).state
        except NotDone as error:
            return error.partial.state

    def start(rig, id):
        future = pool.submit(state_of, rig.connect(), id)
        wait_until(lambda: rig.redis.info("clients")["blocked_clients"], "the wait to block")
        return future

    with ThreadPoolExecutor() as pool:
        yield start


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("state", ENDS)
def test_every_way_that_an_untracked_message_can_end_wakes_a_wait(rig, start_wait, source, state):
    id = source(rig)
    future = start_wait(rig, id)
    ENDS[state](rig.queue, id)
    assert future.result(50) == state


def test_other_messages_and_retries_do_not_wake_a_wait(solo, start_wait):
    solo.fill("a", delay=3600)
    future = start_wait(solo, "a")
    solo.queue.ack(*solo.claimed("bcd"))
    solo.queue.retry(all=True, state="delayed")
    solo.queue.release(*solo.queue.claim())
    before = commands_so_far(solo.redis)
    assert not solo.redis.exists(solo.keys["endings"])
    assert (commands_so_far(solo.redis), future.done()) == (before + 1, False)
    solo.consume()
    assert future.result(50) == "done"


def test_a_wait_follows_an_untracked_message_through_a_move(rig, start_wait):
    target = rig.far_sibling()
    rig.fill("a")
    future = start_wait(rig, "a")
    rig.queue.move(target.name, ids=["a"])
    wait_until(lambda: target.redis.exists(target.keys["waits"]), "the wait to follow")
    target.consume()
    assert future.result(50) == "done"


def test_on_a_replica_a_wait_polls(box):
    primary, replica = servers.replicated(box)
    with Rig(primary.url) as rig, ThreadPoolExecutor() as pool:
        (claim,) = rig.claimed("a")
        servers.wait_for_sync(primary, replica)
        future = pool.submit(rig.connect(replica.url).wait, "a", timeout=100)
        rig.queue.ack(claim)
        assert future.result().state == "done"


def test_wait_gives_the_same_answers_with_the_minimal_producer_acl(box):
    server = box.server()
    for rule in acl_rules("connections.md"):
        server.command(*rule)
    with Rig(server.url, namespace="qctl") as rig:
        producer = "-u", server.url.replace("//", "//producer:PASSWORD@")
        rig.failed("f")
        rig.fill("mpx")
        rig.queue.move("other", ids=["m"])
        rig.sibling("other").consume()
        for id, code in (("m", 0), ("f", 9), ("unknown", 3), ("p", 10)):
            rig.run("wait", id, "--for", "0s" if id == "p" else "1m", *producer, code=code)
        rig.run("wait", "p", "--for", "0s", code=10)  # this wait asks Redis for a wake-up
        rig.redis.rpop(rig.keys["pending"])
        rig.external_pushes = None
        rig.run("publish", "x", *producer)
        rig.run("wait", "p", *producer, code=3)
