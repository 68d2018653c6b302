import contextlib

import pytest

from qctl import Refused
from qctl.format import keys
from tests.support import servers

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
    "hand on": lambda queue, claim: queue.ack(claim, then=f"{queue.name} 2", payload="x"),
}


def populated(rig, key=None):
    """A queue with every key, and a claim on it."""
    rig.failed("f")
    rig.queue.quarantine(*rig.claimed("q"))
    rig.expired("e")
    rig.fill("c", key=key)
    rig.fill("z" * bool(key), key=key, delay=3600)
    (claim,) = rig.queue.claim(lease=60)
    rig.fill("d", delay=3600)
    rig.make_due()
    rig.push(b"junk")
    rig.fill("p")
    return claim


@contextlib.contextmanager
def replaced(rig, key):
    """A string stands in for the key. Whatever was there comes back afterwards."""
    saved = rig.redis.dump(key)
    rig.redis.set(key, "wrong")
    yield
    assert rig.redis.get(key) == b"wrong"
    rig.redis.restore(key, 0, saved, replace=True) if saved else rig.redis.delete(key)


# Only a move into the queue uses "arrived", and no message depends on "stats" or "gaps".
@pytest.mark.parametrize(
    "part", sorted({"pending", *keys.PARTS} - {*keys.WAKEUP_PARTS, "arrived", "stats", "gaps"})
)
@pytest.mark.parametrize("key", [None, "k"])
def test_a_key_of_the_wrong_type_loses_nothing(solo, part, key):
    refusals = 0
    for name, operation in OPERATIONS.items():
        each = solo.sibling(name)  # checked for lost messages when the test ends
        claim = populated(each, key)
        with replaced(each, each.keys[part]):
            before = each.snapshot()
            try:
                operation(each.queue, claim)
            except Refused as error:
                assert f"{each.keys[part].decode()} has the wrong type" in error.cause
                assert each.snapshot() == before, name
                refusals += 1
    assert refusals


def test_a_newer_format_is_refused_untouched(rig):
    claim = populated(rig)
    rig.redis.hset(rig.keys["meta"], "version", 2)
    before = rig.snapshot()
    for operation in OPERATIONS.values():
        with pytest.raises(Refused, match="Upgrade qctl"):
            operation(rig.queue, claim)
    assert "format version 2" in rig.run("claim", code=1).err
    assert rig.snapshot() == before


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_corrupt_counter_stops_nothing(rig, name):
    healthy = rig.sibling("healthy")
    OPERATIONS[name](healthy.queue, populated(healthy))
    claim, rig.foreign = populated(rig), None
    rig.redis.hset(rig.keys["meta"], mapping=dict.fromkeys(rig.queue.inspect().counters, "many"))
    OPERATIONS[name](rig.queue, claim)
    assert rig.counts() == healthy.counts()
    assert set(rig.queue.inspect().counters.values()) == {None}


@pytest.mark.parametrize("name", OPERATIONS)
def test_statistics_of_the_wrong_type_stop_nothing(solo, name):
    healthy = solo.sibling("healthy")
    OPERATIONS[name](healthy.queue, populated(healthy))
    claim = populated(solo)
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


def test_script_flush_goes_unnoticed(rig):
    for name, operation in OPERATIONS.items():
        each = rig.sibling(name)
        claim = populated(each)
        before = each.snapshot()
        each.redis.script_flush()
        operation(each.queue, claim)
        assert each.snapshot() != before, name


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_full_server_refuses_only_publishing(rig, name):
    claim = populated(rig)
    before = rig.snapshot()
    full = rig.sibling(f"{rig.name} 2") if name == "hand on" else rig
    rig.cleanup.callback(servers.fill_memory(full.redis))
    if name in ("publish", "delay", "key", "hand on", "replace"):
        with pytest.raises(Refused, match="out of memory"):
            OPERATIONS[name](rig.queue, claim)
        assert rig.snapshot() == before
        assert rig.queue.publish({"n": "p"}, id="p").status == "existing"
    else:
        OPERATIONS[name](rig.queue, claim)
        assert rig.snapshot() != before


def test_a_worker_empties_a_full_server_and_the_operator_can_look(own):
    own.fill(range(20))
    servers.fill_memory(own.redis)
    assert "maxmemory" in own.run("publish", "x", code=1).err
    assert own.run("inspect").record["pending"] == 20
    assert len(own.run("export").records) == 43
    own.work("true", "--until-empty").wait()
    assert own.counts() == {}
