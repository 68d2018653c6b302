"""The index by id: what a lookup costs, and what it finds when other clients change the queue."""

import random

import pytest

from qctl import Conflict, NotFound
from tests.support.costs import counted
from tests.support.rig import envelope

QUEUE_LENGTH = 20_000
BY_ID = {
    "status": lambda queue, id: queue.status(id).state == "pending",
    "inspect": lambda queue, id: [each.id for each in queue.messages(id=id)] == [id],
    "edit": lambda queue, id: queue.edit(id, "other"),
    "replace": lambda queue, id: queue.publish("new", id=id, replace=True).status == "replaced",
    "cancel": lambda queue, id: queue.cancel(id) == {id: "cancelled"},
    "purge": lambda queue, id: queue.purge("all", ids=[id]).purged == 1,
    "move": lambda queue, id: queue.move("other", ids=[id]).moved == 1,
    "quarantine": lambda queue, id: queue.quarantine(id=id) == "quarantined",
}


def states(rig, ids):
    return [rig.queue.status(id).state for id in ids]


@pytest.mark.parametrize("foreign", [0, 3])
def test_a_command_by_id_reads_little_of_a_long_queue(solo, monkeypatch, foreign):
    for first in range(0, QUEUE_LENGTH, QUEUE_LENGTH // 4):
        solo.fill(range(first, first + QUEUE_LENGTH // 4))
        if foreign:
            solo.push(*(envelope(f"php-{first}-{n}") for n in range(foreign)))
    solo.queue.ack(*solo.queue.claim(count=10))
    for n, (name, command) in enumerate(BY_ID.items()):
        with counted(solo, monkeypatch) as runs:
            assert command(solo.queue, str(7000 + 100 * n)), name
        assert len(runs) <= 12 and sum(commands for _, commands in runs) < 600, (name, runs)
    with counted(solo, monkeypatch) as runs:
        assert solo.queue.retry(ids=["7700"], state="quarantined").retried == 1
        assert states(solo, ["0", "7400", "7500"]) == ["done", "cancelled", "purged"]
    assert sum(commands for _, commands in runs) < 600


def test_an_unknown_id_needs_no_scan_unless_another_client_has_pushed(solo, monkeypatch):
    solo.fill(range(5000))
    solo.fill(["urgent"], priority=True)
    solo.queue.cancel(*map(str, range(2000, 2100)))
    solo.redis.rpop(solo.keys["pending"], 10)
    solo.external_pushes = None
    with counted(solo, monkeypatch) as runs:
        assert list(solo.queue.messages(ids=["unknown", "3"])) == []
    assert [name for name, _ in runs] == ["inspect.find_by_id"]
    solo.push(*(envelope(f"php-{n}") for n in range(10)))  # as many as RPOP took
    assert solo.queue.cancel("php-4") == {"php-4": "cancelled"}


@pytest.mark.parametrize("seed", range(4))
def test_a_lookup_agrees_with_the_list_whatever_other_clients_do_to_it(solo, seed):
    rng, key, made = random.Random(seed), solo.keys["pending"], []
    solo.external_pushes = None

    def new_ids(count):
        first = len(made)
        made.extend([f"m{first + n}" for n in range(count)])
        return made[first:]

    def put_back(count, push):
        if popped := solo.redis.rpop(key, count):
            push(key, *popped)

    moves = [
        lambda count: solo.fill(new_ids(count)),
        lambda count: solo.fill(new_ids(count), priority=True),
        lambda count: solo.redis.lpush(key, *map(envelope, new_ids(count))),
        lambda count: solo.redis.rpush(key, *map(envelope, new_ids(count))),
        lambda count: solo.redis.rpop(key, count),
        lambda count: put_back(count, solo.redis.lpush),
        lambda count: put_back(count, solo.redis.rpush),
        lambda count: solo.queue.release(*solo.queue.claim(count=count), front=count < 5),
        lambda count: solo.queue.purge("pending", ids=rng.sample(made, min(count, 20))),
        lambda count: solo.queue.reclaim(),
    ]
    solo.fill(new_ids(2500))
    for _ in range(25):
        rng.choice(moves)(rng.choice([1, 3, 80, 400]))
        asked = set(rng.sample(made, 30)) | set(made[-3:])
        found = [message.id for message in solo.queue.messages(ids=asked)]
        assert sorted(found) == sorted(asked.intersection(solo.ids()))


def test_a_message_that_another_client_popped_is_reported_as_gone_and_not_as_done(rig):
    rig.fill("ab")
    rig.redis.rpop(rig.keys["pending"])
    rig.external_pushes = None
    assert states(rig, "ab") == ["gone", "pending"]
    assert rig.queue.publish({"n": "a"}, id="a").state == "gone"
    with pytest.raises(NotFound, match="not known"):
        rig.queue.wait("a")


@pytest.mark.parametrize("priority", [False, True])
def test_records_do_not_pile_up_where_only_php_consumes(solo, priority):
    solo.external_pushes = None
    for _ in range(300):
        solo.queue.publish("x", priority=priority)
        solo.redis.rpop(solo.keys["pending"])
    assert len(solo.records()) < 20
    solo.queue.drain()
    assert solo.records() == {}


def test_a_message_without_an_id_has_a_record_only_while_it_lives(rig):
    id = rig.queue.publish("x").id
    assert (states(rig, [id]), rig.queue.inspect().ids, rig.queue.knows(id)) == (["pending"], 0, 0)
    rig.consume()
    assert rig.records() == {}


def test_a_duplicate_publish_reports_the_state_of_the_first_message(rig):
    rig.queue.ack(*rig.claimed(["done"]))
    rig.failed(["failed"])
    rig.queue.quarantine(*rig.claimed(["quarantined"]))
    rig.claimed(["claimed"])
    rig.fill(["pending", "cancelled", "purged"])
    rig.queue.cancel("cancelled")
    rig.queue.purge("all", ids=["purged"])
    for state in ("done", "failed", "quarantined", "claimed", "pending", "cancelled", "purged"):
        record = rig.run("publish", f'{{"n":"{state}"}}', "--id", state).record
        assert (record["status"], record["state"]) == ("existing", state)


def test_an_id_past_its_retention_is_kept_while_its_message_is_in_any_state(rig):
    rig.queue.config(id_retention=60)
    rig.failed("f")
    rig.queue.quarantine(*rig.claimed("q"))
    rig.claimed("c")
    rig.fill("d", delay=3600)
    rig.fill("p")
    rig.age_ids()
    rig.queue.drain()
    again = rig.queue.publish_many([(id, {"n": id}) for id in "fqcdp"])
    assert [each.status for each in again] == ["existing"] * 5
    rig.queue.cancel(*"fqcdp")
    assert rig.queue.publish("new", id="p").status == "enqueued"


def test_a_message_imported_without_its_id_record_is_still_deduplicated(solo, tmp_path):
    solo.fill("a")
    solo.queue.export(tmp_path / "part", state="pending")
    copy = solo.sibling("copy")
    copy.queue.import_(tmp_path / "part")
    assert copy.queue.publish({"n": "a"}, id="a").status == "existing"
    with pytest.raises(Conflict):
        copy.queue.publish("other", id="a")


def test_an_id_whose_message_was_deleted_by_hand_still_expires(solo):
    solo.queue.config(id_retention=60)
    solo.failed("f")
    solo.redis.delete(solo.keys["failed"])
    solo.external_pushes = None
    solo.age_ids()
    assert solo.queue.publish("new", id="f").status == "enqueued"
    assert states(solo, "f") == ["pending"]


def test_a_sweep_rebuilds_a_lost_index_and_lookups_scan_until_then(rig):
    rig.failed("f")
    rig.claimed("c")
    rig.fill("d", delay=3600)
    rig.fill("pb", key="k")
    rig.redis.delete(rig.keys["ids"])
    for is_indexed in (False, True):
        assert rig.queue.config().indexed == is_indexed
        assert states(rig, "fcdpb") == ["failed", "claimed", "delayed", "pending", "pending"]
        rig.queue.drain()


def test_gaps_are_forgotten_once_consumers_have_passed_them(solo):
    solo.fill(range(100))
    solo.queue.cancel(*map(str, range(40, 60)))
    assert solo.redis.zcard(solo.keys["gaps"]) == 20
    solo.queue.ack(*solo.queue.claim(count=50))
    solo.queue.reclaim()
    assert not solo.redis.exists(solo.keys["gaps"])


@pytest.mark.parametrize("track", [False, True])
def test_a_hand_on_that_was_quarantined_as_a_conflict_is_not_done(rig, track):
    target = rig.sibling("next")
    target.queue.publish("first", id="a", track=track)
    target.consume()
    with pytest.raises(Conflict):
        rig.queue.ack(*rig.claimed("a"), then="next", payload="second")
    assert "conflict" in target.queue.status("a").reason
    assert target.run("wait", "a", code=9).record["state"] == "quarantined"
    target.queue.cancel("a")
    assert states(target, "a") == ["done"]


def test_an_ack_overrides_a_cancel_unless_wait_has_reported_the_cancel(solo):
    claims = solo.claimed("ab")
    solo.queue.cancel("a", "b")
    solo.run("wait", "b", code=9)
    assert [solo.run("ack", c.receipt, code=None).record["status"] for c in claims] == [
        "acked",
        "cancelled",
    ]
    assert states(solo, "ab") == ["done", "cancelled"]


@pytest.mark.parametrize("damage", ["a copy at the front", "lost gaps"])
def test_a_pending_message_is_never_recorded_as_gone_even_if_the_index_is_damaged(solo, damage):
    solo.external_pushes, solo.is_broken = None, True
    solo.fill(range(2400))
    solo.queue.cancel(*map(str, range(1100, 2200)))
    if damage == "lost gaps":
        solo.redis.delete(solo.keys["gaps"])
    else:
        solo.redis.rpush(solo.keys["pending"], envelope("2300"))
        solo.queue.drain()
    solo.redis.rpop(solo.keys["pending"], 2)
    solo.queue.drain()
    gone = {id for id, record in solo.records().items() if record.endswith(b"=gone")}
    assert gone <= {b"0", b"1"}


def test_a_claimed_message_is_reported_as_gone_after_the_claims_key_is_lost(solo):
    solo.claimed("a")
    solo.redis.delete(solo.keys["claims"])
    solo.queue.drain()
    assert (states(solo, "a"), solo.queue.publish({"n": "a"}, id="a").state) == (["gone"], "gone")
    solo.run("wait", "a", code=3)
