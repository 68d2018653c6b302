"""Each operation on a queue with damaged Redis keys, a flushed script cache or a full server."""

import contextlib

import pytest

from qctl import Refused
from qctl.format import keys
from tests.support import servers
from tests.support.rig import RARELY

OPERATIONS = {
    "publish": lambda queue, claim: queue.publish("x", id="new"),
    "delay": lambda queue, claim: queue.publish("x", id="later", delay=60),
    "claim": lambda queue, claim: queue.claim(lease=60, count=2),
    "renew": lambda queue, claim: queue.renew(claim),
    "ack": lambda queue, claim: queue.ack(claim),
    "reject": lambda queue, claim: queue.reject(claim),
    "back off": lambda queue, claim: queue.reject(claim, retry=True),
    "release": lambda queue, claim: queue.release(claim),
    "quarantine": lambda queue, claim: queue.quarantine(claim),
    "quarantine id": lambda queue, claim: queue.quarantine(id="p"),
    "reclaim": lambda queue, claim: queue.reclaim(),
    "retry": lambda queue, claim: queue.retry(all=True),
    "pause": lambda queue, claim: queue.pause(),
    "purge": lambda queue, claim: queue.purge("failed"),
    "run now": lambda queue, claim: queue.retry(all=True, state="delayed"),
    "cancel": lambda queue, claim: queue.cancel("c"),
    "edit": lambda queue, claim: queue.edit("p", "other"),
    "replace": lambda queue, claim: queue.publish("other", id="f", replace=True),
    "track": lambda queue, claim: queue.config(track=True),
    "key": lambda queue, claim: queue.publish("x", id="keyed", key="k"),
    "limit": lambda queue, claim: queue.config(rate="5/s"),
    "batch": lambda queue, claim: queue.publish_many([("in batch", "x")], batch="may"),
    "schedule": lambda queue, claim: queue.schedule.set("n", every=RARELY),
    "hand on": lambda queue, claim: queue.ack(claim, then=f"{queue.name} 2", payload="x"),
}


def populate(rig, key=None):
    """Put messages into every state, and return a live claim. `key` is an ordering key."""
    rig.failed("f")
    rig.queue.quarantine(*rig.claimed("q"))
    rig.expired("e")
    rig.fill("c", key=key)
    if key:
        rig.fill("z", key=key, delay=3600)
    (claim,) = rig.queue.claim(lease=60)
    rig.fill("d", delay=3600)
    rig.make_due()
    rig.push(b"junk")
    rig.fill("p")
    return claim


@contextlib.contextmanager
def wrong_type_at(rig, key):
    """Replace a Redis key with a string for the `with` block, and then restore its value."""
    saved = rig.redis.dump(key)
    rig.redis.set(key, "wrong")
    yield
    assert rig.redis.get(key) == b"wrong"
    if saved:
        rig.redis.restore(key, 0, saved, replace=True)
    else:
        rig.redis.delete(key)


# Only a move into the queue uses "arrived", and no message depends on "stats" or "gaps".
@pytest.mark.parametrize(
    "part", sorted({"pending", *keys.PARTS} - {*keys.WAKEUP_PARTS, "arrived", "stats", "gaps"})
)
@pytest.mark.parametrize("key", [None, "k"])
def test_a_redis_key_of_the_wrong_type_loses_no_message(solo, part, key):
    refusals = 0
    for name, operation in OPERATIONS.items():
        sibling = solo.sibling(name)  # checked for lost messages when the test ends
        claim = populate(sibling, key)
        with wrong_type_at(sibling, sibling.keys[part]):
            before = sibling.snapshot()
            try:
                operation(sibling.queue, claim)
            except Refused as error:
                assert f"{sibling.keys[part].decode()} has the wrong type" in error.cause
                assert sibling.snapshot() == before, name
                refusals += 1
    assert refusals


def test_a_queue_of_a_newer_format_is_refused_and_not_changed(rig):
    claim = populate(rig)
    rig.redis.hset(rig.keys["meta"], "version", 2)
    before = rig.snapshot()
    for operation in OPERATIONS.values():
        with pytest.raises(Refused, match="Upgrade qctl"):
            operation(rig.queue, claim)
    assert "format version 2" in rig.run("claim", code=1).err
    assert rig.snapshot() == before


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_work_despite_corrupt_counters(rig, name):
    healthy = rig.sibling("healthy")
    OPERATIONS[name](healthy.queue, populate(healthy))
    claim, rig.external_pushes = populate(rig), None
    rig.redis.hset(rig.keys["meta"], mapping=dict.fromkeys(rig.queue.inspect().counters, "many"))
    OPERATIONS[name](rig.queue, claim)
    assert rig.counts() == healthy.counts()
    assert set(rig.queue.inspect().counters.values()) == {None}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_work_despite_statistics_of_the_wrong_type(solo, name):
    healthy = solo.sibling("healthy")
    OPERATIONS[name](healthy.queue, populate(healthy))
    claim = populate(solo)
    solo.redis.set(solo.keys["stats"], "wrong")
    solo.redis.hdel(solo.keys["meta"], "sampled")
    OPERATIONS[name](solo.queue, claim)
    assert solo.counts() == healthy.counts()
    assert "counter" in [finding.topic for finding in solo.client.check("jobs").findings]


def test_a_corrupt_setting_is_named_and_can_be_set_again(rig):
    rig.fill("a")
    rig.redis.hset(rig.keys["meta"], "max_attempts", "ten")
    assert "max-attempts setting" in rig.run("claim", code=1).err
    rig.queue.config(max_attempts=10)
    assert [claim.id for claim in rig.consume()] == ["a"]


def test_operations_work_after_a_script_flush(rig):
    for name, operation in OPERATIONS.items():
        sibling = rig.sibling(name)
        claim = populate(sibling)
        before = sibling.snapshot()
        sibling.redis.script_flush()
        operation(sibling.queue, claim)
        assert sibling.snapshot() != before, name


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_full_server_refuses_only_publishing(rig, name):
    claim = populate(rig)
    before = rig.snapshot()
    full = rig.sibling(f"{rig.name} 2") if name == "hand on" else rig
    rig.cleanup.callback(servers.fill_memory(full.redis))
    if name in ("publish", "delay", "key", "hand on", "replace", "batch", "schedule"):
        with pytest.raises(Refused, match="out of memory"):
            OPERATIONS[name](rig.queue, claim)
        assert rig.snapshot() == before
        assert rig.queue.publish({"n": "p"}, id="p").status == "existing"
    else:
        OPERATIONS[name](rig.queue, claim)
        assert rig.snapshot() != before


def test_inspect_export_and_work_run_on_a_full_server(own):
    own.fill(range(20))
    servers.fill_memory(own.redis)
    assert "maxmemory" in own.run("publish", "x", code=1).err
    assert own.run("inspect").record["pending"] == 20
    assert len(own.run("export").records) == 43
    own.work("true", "--until-empty").wait()
    assert own.counts() == {}
