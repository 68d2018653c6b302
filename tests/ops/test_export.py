"""An export has each message that lived throughout it exactly once, and the outbox."""

import io
import json
import random
from collections import Counter

import pytest

from qctl.storage import outbox
from tests.support.rig import envelope


def export(queue, **options):
    result = queue.export(file := io.BytesIO(), **options)
    records = map(json.loads, file.getvalue().splitlines())
    return result, [record["id"] for record in records if record["type"] == "message"], file


def churn(rig, seed):
    """Moves messages between all states, and ends none."""
    queue, chance, held = rig.connect(), random.Random(seed), []
    queue.config(max_attempts=10**6, backoff=(0, 0))

    def move():
        held.extend(queue.claim(lease=60, count=chance.choice([5, 150])))
        chance.shuffle(held)
        for settle in (
            lambda *claims: queue.reject(*claims, retry=True),
            lambda *claims: queue.release(*claims, front=chance.random() < 0.5),
            queue.reject,
        ):
            settle(*(held.pop() for _ in range(len(held) // 2)))
        queue.retry(all=True, limit=chance.choice([1, 100]))

    return move


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_ids", [True, False])
def test_messages_that_are_being_retried_are_each_there_once(solo, stir, seed, has_ids):
    published = solo.queue.publish_many([(str(n) if has_ids else None, "x") for n in range(1500)])
    with stir(churn(solo, seed)):
        result, ids, _ = export(solo.queue)
    assert (Counter(ids), result.moved) == (Counter(each.id for each in published), False)


@pytest.mark.parametrize("seed", range(3))
def test_each_keys_messages_are_there_once_and_in_order(solo, stir, seed):
    solo.queue.publish_many([(f"{n % 200}.{n // 200}", "x", str(n % 200)) for n in range(1600)])
    move, other, done = churn(solo, seed), solo.connect(), set()

    def move_and_finish_some():
        move()
        claims = other.claim(count=10)
        other.ack(*claims)
        done.update(claim.id for claim in claims)

    with stir(move_and_finish_some):
        _, ids, _ = export(solo.queue)
    assert len(ids) == len(set(ids)) and len(set(ids) | done) == 1600 and len(done) < 1400
    for key in range(200):
        of_key = [id for id in ids if id.startswith(f"{key}.")]
        assert of_key == sorted(of_key)


def test_replaced_messages_and_twins_are_there_as_often_as_they_exist(solo, stir):
    solo.is_broken = True
    solo.fill(range(300))
    solo.twin("7")
    move, other, chance = churn(solo, 1), solo.connect(), random.Random(1)

    def move_and_replace():
        move()
        other.publish_many(
            [(str(chance.randrange(8, 300)), "new") for _ in range(20)], replace=True
        )

    with stir(move_and_replace):
        _, ids, _ = export(solo.queue)
    assert Counter(ids) == Counter(map(str, [*range(300), 7]))


@pytest.mark.parametrize("php", ["pushes", "rotates", "pops"])
def test_it_does_not_vouch_for_a_queue_that_other_clients_move(solo, stir, php):
    solo.fill(range(1500))
    solo.foreign, key, count = None, solo.keys["pending"], iter(range(10**6))
    moves = {
        "pushes": lambda: solo.redis.lpush(key, envelope(f"php-{next(count)}")),
        "rotates": lambda: solo.redis.rpoplpush(key, key),
        "pops": lambda: solo.redis.rpop(key),
    }
    with stir(moves[php]):
        assert export(solo.queue)[0].moved
    assert not export(solo.queue)[0].moved


@pytest.fixture
def undelivered(rig, monkeypatch):
    """A hand-on and a move, both still in the outbox."""

    async def no_delivery(*arguments):
        return 0, 0, 0

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_forward_group", no_delivery)
        rig.queue.ack(*rig.claimed("h"), then="next", payload="output")
        rig.fill("m")
        rig.queue.move("next", state="pending")
    return rig


def elsewhere(rig):
    other = rig.cleanup.enter_context(type(rig)(rig.url))
    return other, other.sibling("next")


def test_the_outbox_travels_in_an_export_and_is_delivered_once(undelivered):
    file = undelivered.run("export").stdout
    copy, target = elsewhere(undelivered)
    assert copy.run("import", stdin=file).record["outbox"] == 2
    assert copy.queue.drain().moved == 2
    assert "outbox" not in copy.run("import", stdin=file).record
    assert [(c.id, c.payload) for c in target.consume()] == [("h", b"output"), ("m", b'{"n":"m"}')]
    assert copy.queue.status("h").state == "done"


def test_a_batch_that_arrives_between_the_exports_of_two_queues_is_not_doubled(undelivered):
    of_source = undelivered.run("export").stdout
    undelivered.queue.drain()
    of_target = undelivered.sibling("next").run("export").stdout
    copy, target = elsewhere(undelivered)
    copy.run("import", stdin=of_source), target.run("import", stdin=of_target)
    copy.queue.drain()
    assert (target.ids(), copy.queue.inspect().moving) == (["h", "m"], 0)


def test_a_damaged_batch_is_refused(undelivered):
    file = undelivered.run("export").stdout.replace(b'"batch_base64":"', b'"batch_base64":"wcHB')
    assert "damaged" in elsewhere(undelivered)[0].run("import", stdin=file, code=1).err


def test_a_message_that_fails_and_is_replaced_meanwhile_is_there_once(solo):
    solo.fill("x")
    (pushed,) = solo.redis.lrange(solo.keys["pending"], 0, 0)
    solo.redis.lset(solo.keys["pending"], 0, pushed.replace(b'"timestamp":', b'"timestamp":1,"t":'))
    steps = [
        lambda: solo.queue.reject(*solo.queue.claim()),
        lambda: solo.queue.publish("new", id="x", replace=True),
        lambda: solo.queue.claim(),
    ]

    def once_it_was_met(done, total):
        while done and steps:
            steps.pop(0)()

    assert (export(solo.queue, on_progress=once_it_was_met)[1], steps) == (["x"], [])
