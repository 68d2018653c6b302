"""A queue of format 1 or 2 is read as it is, and is indexed in steps while it is in use."""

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


def step(rig):
    return blocking.run(rig.store.write("migrate"))


def as_format_1(rig):
    """Takes the index out of a queue, which leaves what format 1 stores."""
    heads = {id: record.partition(b"\n")[0] for id, record in rig.records().items()}
    rig.redis.delete(rig.keys["ids"], rig.keys["gaps"])
    rig.redis.hset(rig.keys["ids"], mapping={id: head for id, head in heads.items() if head})
    rig.redis.hset(rig.keys["meta"], "version", 1)


def fill_every_state(rig, count):
    rig.queue.ack(*rig.claimed(["ended"]))
    rig.failed([f"f{n}" for n in range(count)])
    rig.claimed([f"c{n}" for n in range(count)], lease=3600)
    rig.fill([f"d{n}" for n in range(count)], delay=3600)
    rig.fill([f"p{n}" for n in range(4 * count)])


@pytest.mark.parametrize("database", DATABASES, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_a_released_queue_is_read_unchanged_and_is_the_same_once_indexed(empty, database):
    stored.restore(empty, json.loads(database.read_text()))
    before, listed = empty.snapshot(), [m for m in empty.queue.messages() if m.id]
    for is_indexed in (False, True):
        assert empty.queue.config().indexed == is_indexed
        assert [found for m in listed for found in empty.queue.messages(id=m.id)] == listed
        assert [empty.queue.status(m.id).state for m in listed] == [m.state for m in listed]
        if not is_indexed:
            empty.run("export")
            assert empty.snapshot() == before
        while step(empty):
            pass
    invariant.check_index(empty.redis, empty.keys, None)
    unchanged = set(before) - {"ids", "meta"}
    assert {p: empty.snapshot()[p] for p in unchanged} == {p: before[p] for p in unchanged}
    assert empty.queue.config().format == 3


@pytest.mark.parametrize("seed", range(3))
def test_the_queue_is_in_use_between_any_two_steps(solo, seed):
    fill_every_state(solo, 700)
    as_format_1(solo)
    queue, chance, steps = solo.queue, random.Random(seed), 0

    def pick():
        return chance.choice(solo.ids(None))

    moves = [
        lambda: queue.ack(*queue.claim(count=40)),
        lambda: queue.release(*queue.claim(count=40), front=chance.random() < 0.5),
        lambda: queue.reject(*queue.claim(count=5)),
        lambda: queue.retry(all=True, limit=30),
        lambda: solo.fill([f"new{steps}.{n}" for n in range(30)], priority=chance.random() < 0.3),
        lambda: queue.cancel(pick(), pick()),
        lambda: queue.quarantine(id=solo.ids()[-1]),
    ]
    while True:
        for move in chance.sample(moves, 3):
            move()
        id = pick()
        assert [message.id for message in queue.messages(id=id)] == [id]
        steps += 1
        if not step(solo):
            break
    assert steps > 8 and queue.config().indexed  # the index is checked when the test ends


def push_many(rig):
    rig.push(*(envelope(f"php-{n}") for n in range(1100)))


MEANWHILE = {
    "many pushes": push_many,
    "removals at the cursor": lambda rig: rig.queue.cancel(*map(str, range(2490, 2520))),
    "removal of all that is numbered": lambda rig: rig.queue.cancel(*map(str, range(2500, 3000))),
    "a push and its removal": lambda rig: (
        push_many(rig),
        [step(rig) for _ in range(4)],
        rig.queue.cancel("php-5"),
    ),
    "pops past the cursor": lambda rig: rig.redis.rpop(rig.keys["pending"], 2600),
}


@pytest.mark.parametrize("meanwhile", MEANWHILE.values(), ids=MEANWHILE)
def test_each_pending_message_gets_one_number_whatever_happens_after_a_step(solo, meanwhile):
    solo.fill(range(1000))
    solo.push(*[b"unreadable"] * 600)
    solo.fill(range(1000, 3000))
    solo.foreign = None
    as_format_1(solo)
    step(solo)
    meanwhile(solo)
    assert solo.queue.drain().migrated
    records = solo.records()
    places = [records[id.encode()].split(b"\n")[1:] for id in solo.ids() if id and id.isdigit()]
    numbers = [int(place[1:]) for (place,) in places]
    assert numbers == sorted(numbers) and len(numbers) > 300


def test_no_id_of_a_waiting_message_is_pruned_before_the_migration_has_ended(solo):
    solo.queue.config(id_retention=60)
    solo.fill("a")
    solo.age_ids()
    as_format_1(solo)
    solo.fill("b")
    assert solo.queue.publish({"n": "a"}, id="a").status == "existing"


def test_a_publish_that_needs_the_index_migrates_first(rig):
    rig.queue.config(id_retention=60)
    rig.queue.ack(*rig.claimed("e"))
    rig.fill("pr")
    rig.age_ids()
    as_format_1(rig)
    results = rig.queue.publish_many([(id, {"n": id}) for id in "pe"])
    assert [(r.status, r.state) for r in results] == [("existing", "pending"), ("enqueued", None)]
    as_format_1(rig)
    assert rig.queue.publish("new", id="r", replace=True).status == "replaced"


def test_the_least_rights_are_enough_to_go_on_and_a_drain_ends_the_migration(box):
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
        as_format_1(rig)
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


def test_a_replica_reads_an_old_queue_and_a_full_server_still_drains_it(box):
    primary, replica = servers.replicated(box)
    with Rig(primary.url) as rig:
        fill_every_state(rig, 2)
        as_format_1(rig)
        servers.wait_for_sync(primary, replica)
        reader = rig.connect(replica.url)
        assert [reader.status(id).state for id in ("p1", "f0", "ended")] == [
            "pending",
            "failed",
            "gone",
        ]
        lift = servers.fill_memory(rig.redis)
        with pytest.raises(Refused, match="memory"):
            step(rig)
        assert len(rig.consume()) == 8
        lift()
