"""A queue of format 1 or 2 can be read unchanged, and is indexed in steps while it is in use."""

import json
import random
from pathlib import Path

import pytest

from qctl import Refused
from qctl.connection import blocking
from qctl.testing.sandbox import wait_until
from tests.release import stored
from tests.support import invariant, servers
from tests.support.docs import acl_rules
from tests.support.rig import Rig, envelope

DATABASES = sorted(Path(__file__).parent.glob("format-*/*keys.json"))


def run_migration_step(rig):
    """Run lua/migrate.lua once, and return whether another step would get further."""
    return blocking.run(rig.store.write("migrate"))


def fill_every_state(rig, count):
    rig.queue.ack(*rig.claimed(["ended"]))
    rig.failed([f"f{n}" for n in range(count)])
    rig.claimed([f"c{n}" for n in range(count)], lease=3600)
    rig.fill([f"d{n}" for n in range(count)], delay=3600)
    rig.fill([f"p{n}" for n in range(4 * count)])


@pytest.mark.parametrize("database", DATABASES, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_a_released_queue_is_read_unchanged_and_is_the_same_once_indexed(empty_rig, database):
    stored.restore(empty_rig, json.loads(database.read_text()))
    before, listed = empty_rig.snapshot(), [m for m in empty_rig.queue.messages() if m.id]
    for is_indexed in (False, True):
        assert empty_rig.queue.config().indexed == is_indexed
        assert [found for m in listed for found in empty_rig.queue.messages(id=m.id)] == listed
        assert [empty_rig.queue.status(m.id).state for m in listed] == [m.state for m in listed]
        if not is_indexed:
            empty_rig.run("export")
            assert empty_rig.snapshot() == before
        while run_migration_step(empty_rig):
            pass
    invariant.check_index(empty_rig.redis, empty_rig.keys, None)
    unchanged = set(before) - {"ids", "meta"}
    assert {p: empty_rig.snapshot()[p] for p in unchanged} == {p: before[p] for p in unchanged}
    assert empty_rig.queue.config().format == 3


@pytest.mark.parametrize("seed", range(3))
def test_the_queue_can_be_used_between_any_two_migration_steps(solo, seed):
    fill_every_state(solo, 700)
    solo.downgrade(1)
    queue, rng, steps = solo.queue, random.Random(seed), 0

    def random_id():
        return rng.choice(solo.ids(None))

    operations = [
        lambda: queue.ack(*queue.claim(count=40)),
        lambda: queue.release(*queue.claim(count=40), front=rng.random() < 0.5),
        lambda: queue.reject(*queue.claim(count=5)),
        lambda: queue.retry(all=True, limit=30),
        lambda: solo.fill([f"new{steps}.{n}" for n in range(30)], priority=rng.random() < 0.3),
        lambda: queue.cancel(random_id(), random_id()),
        lambda: queue.quarantine(id=solo.ids()[-1]),
    ]
    while True:
        for operation in rng.sample(operations, 3):
            operation()
        id = random_id()
        assert [message.id for message in queue.messages(id=id)] == [id]
        steps += 1
        if not run_migration_step(solo):
            break
    assert steps > 8 and queue.config().indexed  # the index is checked when the test ends


def push_many(rig):
    rig.push(*(envelope(f"php-{n}") for n in range(1100)))


CHANGES_DURING_MIGRATION = {
    "many pushes": push_many,
    "removals at the cursor": lambda rig: rig.queue.cancel(*map(str, range(2490, 2520))),
    "removal of all that is numbered": lambda rig: rig.queue.cancel(*map(str, range(2500, 3000))),
    "a push and its removal": lambda rig: (
        push_many(rig),
        [run_migration_step(rig) for _ in range(4)],
        rig.queue.cancel("php-5"),
    ),
    "pops past the cursor": lambda rig: rig.redis.rpop(rig.keys["pending"], 2600),
}


@pytest.mark.parametrize("change", CHANGES_DURING_MIGRATION.values(), ids=CHANGES_DURING_MIGRATION)
def test_each_pending_message_gets_one_number_whatever_happens_after_a_step(solo, change):
    solo.fill(range(1000))
    solo.push(*[b"unreadable"] * 600)
    solo.fill(range(1000, 3000))
    solo.external_pushes = None
    solo.downgrade(1)
    run_migration_step(solo)
    change(solo)
    assert solo.queue.drain().migrated
    records = solo.records()
    locations = [records[id.encode()].split(b"\n")[1:] for id in solo.ids() if id and id.isdigit()]
    numbers = [int(location[1:]) for (location,) in locations]
    assert numbers == sorted(numbers) and len(numbers) > 300


def test_no_id_of_a_waiting_message_is_pruned_before_the_migration_has_ended(solo):
    solo.queue.config(id_retention=60)
    solo.fill("a")
    solo.age_ids()
    solo.downgrade(1)
    solo.fill("b")
    assert solo.queue.publish({"n": "a"}, id="a").status == "existing"


def test_a_publish_that_needs_the_index_migrates_first(rig):
    rig.queue.config(id_retention=60)
    rig.queue.ack(*rig.claimed("e"))
    rig.fill("pr")
    rig.age_ids()
    rig.downgrade(1)
    results = rig.queue.publish_many([(id, {"n": id}) for id in "pe"])
    assert [(r.status, r.state) for r in results] == [("existing", "pending"), ("enqueued", None)]
    rig.downgrade(1)
    assert rig.queue.publish("new", id="r", replace=True).status == "replaced"


def test_minimal_acl_users_work_during_a_migration_and_a_drain_completes_it(box):
    server = box.server()
    for rule in acl_rules("connections.md"):
        server.command(*rule)
    with Rig(server.url, namespace="qctl") as rig:
        producer, worker = (
            ("-u", server.url.replace("//", f"//{name}:PASSWORD@"))
            for name in ("producer", "worker")
        )
        fill_every_state(rig, 3)
        rig.fill(range(5000))
        rig.queue.pause()
        rig.downgrade(1)
        record = rig.run("publish", '{"n":"p1"}', "--id", "p1", *producer).record
        assert (record["status"], record["state"]) == ("existing", None)
        rig.run("publish", "x", "--id", "new", *producer)
        rig.work("true", *worker)
        progress = "\0qctl:indexed"
        wait_until(lambda: rig.redis.hget(rig.keys["ids"], progress) == b"failed ", "the worker")
        assert rig.run("config").record["indexed"] is False
        assert servers.refused_commands(server) == []
        rig.run("drain")
        assert "indexed" not in rig.run("config").record


def test_an_old_queue_can_be_read_on_a_replica_and_consumed_on_a_full_server(box):
    primary, replica = servers.replicated(box)
    with Rig(primary.url) as rig:
        fill_every_state(rig, 2)
        rig.downgrade(1)
        servers.wait_for_sync(primary, replica)
        reader = rig.connect(replica.url)
        assert [reader.status(id).state for id in ("p1", "f0", "ended")] == [
            "pending",
            "failed",
            "gone",
        ]
        lift_memory_limit = servers.fill_memory(rig.redis)
        with pytest.raises(Refused, match="memory"):
            run_migration_step(rig)
        assert len(rig.consume()) == 8
        lift_memory_limit()
