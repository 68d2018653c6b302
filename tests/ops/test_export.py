"""An export includes the outbox, and has each message once even while the queue changes."""

import io
import json
import random
from collections import Counter

import pytest

from qctl.storage import outbox
from tests.support.rig import envelope


def export(queue, **options):
    """Return the export's result, the ids of the exported messages, and the file."""
    result = queue.export(file := io.BytesIO(), **options)
    records = map(json.loads, file.getvalue().splitlines())
    return result, [record["id"] for record in records if record["type"] == "message"], file


def churn(rig, seed):
    """Return a function that moves random messages between states without ending any message."""
    queue, rng, open_claims = rig.connect(), random.Random(seed), []
    queue.config(max_attempts=10**6, backoff=(0, 0))

    def move():
        open_claims.extend(queue.claim(lease=60, count=rng.choice([5, 150])))
        rng.shuffle(open_claims)
        for settle in (
            lambda *claims: queue.reject(*claims, retry=True),
            lambda *claims: queue.release(*claims, front=rng.random() < 0.5),
            queue.reject,
        ):
            settle(*(open_claims.pop() for _ in range(len(open_claims) // 2)))
        queue.retry(all=True, limit=rng.choice([1, 100]))

    return move


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_ids", [True, False])
def test_messages_that_are_retried_during_an_export_are_each_exported_once(
    solo, change_after_each_read, seed, has_ids
):
    published = solo.queue.publish_many([(str(n) if has_ids else None, "x") for n in range(1500)])
    with change_after_each_read(churn(solo, seed)):
        result, ids, _ = export(solo.queue)
    assert (Counter(ids), result.moved) == (Counter(each.id for each in published), False)


@pytest.mark.parametrize("seed", range(3))
def test_the_messages_of_each_ordering_key_are_exported_once_and_in_order(
    solo, change_after_each_read, seed
):
    solo.queue.publish_many([(f"{n % 200}.{n // 200}", "x", str(n % 200)) for n in range(1600)])
    move, other, done = churn(solo, seed), solo.connect(), set()

    def move_and_finish_some():
        move()
        claims = other.claim(count=10)
        other.ack(*claims)
        done.update(claim.id for claim in claims)

    with change_after_each_read(move_and_finish_some):
        _, ids, _ = export(solo.queue)
    assert len(ids) == len(set(ids)) and len(set(ids) | done) == 1600 and len(done) < 1400
    for key in range(200):
        of_key = [id for id in ids if id.startswith(f"{key}.")]
        assert of_key == sorted(of_key)


def test_a_replaced_message_is_exported_once_and_two_messages_with_one_id_are_both_exported(
    solo, change_after_each_read
):
    solo.is_broken = True
    solo.fill(range(300))
    solo.add_duplicate_id("7")
    move, other, rng = churn(solo, 1), solo.connect(), random.Random(1)

    def move_and_replace():
        move()
        other.publish_many([(str(rng.randrange(8, 300)), "new") for _ in range(20)], replace=True)

    with change_after_each_read(move_and_replace):
        _, ids, _ = export(solo.queue)
    assert Counter(ids) == Counter(map(str, [*range(300), 7]))


@pytest.mark.parametrize("php", ["pushes", "rotates", "pops"])
def test_an_export_reports_moved_if_another_client_changes_the_pending_list(
    solo, change_after_each_read, php
):
    solo.fill(range(1500))
    solo.external_pushes, key, count = None, solo.keys["pending"], iter(range(10**6))
    moves = {
        "pushes": lambda: solo.redis.lpush(key, envelope(f"php-{next(count)}")),
        "rotates": lambda: solo.redis.rpoplpush(key, key),
        "pops": lambda: solo.redis.rpop(key),
    }
    with change_after_each_read(moves[php]):
        assert export(solo.queue)[0].moved
    assert not export(solo.queue)[0].moved


@pytest.fixture
def undelivered(rig, monkeypatch):
    """A queue whose outbox still contains one hand-on and one move."""

    async def no_delivery(*arguments):
        return 0, 0, 0

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_forward_group", no_delivery)
        rig.queue.ack(*rig.claimed("h"), then="next", payload="output")
        rig.fill("m")
        rig.queue.move("next", state="pending")
    return rig


def in_new_namespace(rig):
    """Return rigs for the queues `jobs` and `next` in a new namespace on the same server."""
    other = rig.cleanup.enter_context(type(rig)(rig.url))
    return other, other.sibling("next")


def test_an_exported_outbox_is_imported_and_delivered_once(undelivered):
    file = undelivered.run("export").stdout
    copy, target = in_new_namespace(undelivered)
    assert copy.run("import", stdin=file).record["outbox"] == 2
    assert copy.queue.drain().moved == 2
    assert "outbox" not in copy.run("import", stdin=file).record
    assert [(c.id, c.payload) for c in target.consume()] == [("h", b"output"), ("m", b'{"n":"m"}')]
    assert copy.queue.status("h").state == "done"


def test_a_transfer_delivered_between_the_exports_of_source_and_target_is_not_duplicated(
    undelivered,
):
    source_export = undelivered.run("export").stdout
    undelivered.queue.drain()
    target_export = undelivered.sibling("next").run("export").stdout
    copy, target = in_new_namespace(undelivered)
    copy.run("import", stdin=source_export)
    target.run("import", stdin=target_export)
    copy.queue.drain()
    assert (target.ids(), copy.queue.inspect().moving) == (["h", "m"], 0)


def test_import_refuses_a_damaged_outbox_transfer(undelivered):
    file = undelivered.run("export").stdout.replace(b'"batch_base64":"', b'"batch_base64":"wcHB')
    assert "damaged" in in_new_namespace(undelivered)[0].run("import", stdin=file, code=1).err


def test_a_message_that_fails_and_is_replaced_during_an_export_is_exported_once(solo):
    solo.fill("x")
    (pushed,) = solo.redis.lrange(solo.keys["pending"], 0, 0)
    solo.redis.lset(solo.keys["pending"], 0, pushed.replace(b'"timestamp":', b'"timestamp":1,"t":'))
    steps = [
        lambda: solo.queue.reject(*solo.queue.claim()),
        lambda: solo.queue.publish("new", id="x", replace=True),
        lambda: solo.queue.claim(),
    ]

    def run_steps_once_exported(done, total):
        while done and steps:
            steps.pop(0)()

    assert (export(solo.queue, on_progress=run_steps_once_exported)[1], steps) == (["x"], [])
