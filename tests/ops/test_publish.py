import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from qctl import Conflict, InvalidInput, Status


def test_the_envelope_has_the_utopia_format(rig):
    rig.queue.publish({"to": "ada"}, id="a")
    rig.queue.publish("hello", id="b")
    first, second = rig.envelopes()["pending"]
    times = [json.loads(data)["timestamp"] for data in (first, second)]
    assert first == b'{"pid":"a","queue":"jobs","timestamp":%d,"payload":{"to":"ada"}}' % times[0]
    assert second == (
        b'{"pid":"b","queue":"jobs","timestamp":%d,"encoding":"text","payload":{"data":"hello"}}'
        % times[1]
    )
    assert 0 <= rig.now() / 1000 - times[0] < 60
    assert rig.redis.hget(rig.keys["meta"], "version") == b"3"


def test_concurrent_publishes_of_one_id_enqueue_once(rig):
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda _: rig.queue.publish("x", id="one").status, range(200)))
    assert sorted(results) == [Status.ENQUEUED] + [Status.EXISTING] * 199
    assert rig.ids() == ["one"]


@pytest.mark.parametrize(
    ("content", "options"),
    [('{"a":2}', {}), ('{"a":1}', {"priority": True}), ('{"a":1}', {"raw": True})],
)
def test_the_same_id_with_different_content_priority_or_encoding_conflicts(rig, content, options):
    rig.queue.publish('{"a":1}', id="one")
    before = rig.snapshot()
    with pytest.raises(Conflict):
        rig.queue.publish(content, id="one", **options)
    assert rig.snapshot() == before


def test_an_id_is_still_deduplicated_after_its_message_is_acked(rig):
    rig.queue.ack(*rig.claimed("a"))
    assert rig.queue.publish('{ "n": "a" }', id="a").status == Status.EXISTING
    with pytest.raises(Conflict):
        rig.queue.publish("other", id="a")
    assert rig.counts() == {}


def test_without_an_id_each_publish_is_new_and_leaves_no_record(rig):
    assert len({rig.queue.publish("x").id for _ in range(3)}) == 3
    assert (rig.queue.inspect().pending, rig.queue.inspect().ids) == (3, 0)


def test_an_id_is_deduplicated_within_one_chunk(rig):
    results = rig.queue.publish_many([("a", "x"), ("a", "x"), ("a", "y"), ("b", "x")])
    assert [result.status for result in results] == ["enqueued", "existing", "conflict", "enqueued"]


def test_a_chunk_larger_than_one_script_keeps_its_order(rig):
    rig.fill(range(2500))
    assert rig.ids() == list(map(str, range(2500)))


def test_the_error_for_a_bad_message_in_a_chunk_lists_what_was_published(rig):
    with pytest.raises(InvalidInput) as refusal:
        rig.queue.publish_many([*((str(n), "x") for n in range(1005)), ("bad", "{")])
    assert [result.id for result in refusal.value.partial] == rig.ids()
    assert len(rig.ids()) == 1005


def test_a_priority_message_goes_first_even_after_a_delay(rig):
    rig.fill("ab")
    rig.fill("p", priority=True)
    rig.fill("d", delay=3600)
    rig.fill("q", delay=3600, priority=True)
    assert (rig.ids(), rig.ids("delayed")) == (list("pab"), list("dq"))
    rig.make_due()
    assert [claim.id for claim in rig.consume()] == list("qpabd")


def test_an_id_past_its_retention_can_be_reused_and_is_pruned(rig):
    rig.queue.ack(*rig.claimed(range(50)))
    rig.queue.config(id_retention=3600)
    assert rig.queue.publish({"n": "0"}, id="0").status == Status.EXISTING
    rig.age_ids()
    assert rig.queue.publish("new content", id="0").status == Status.ENQUEUED
    rig.queue.reclaim()
    assert list(rig.records()) == [b"0"]


@pytest.mark.parametrize("id", ["", "a\tb", "\x1b[2J", "é" * 257, "\udcff", 7], ids=ascii)
def test_bad_ids_are_refused(solo, id):
    with pytest.raises(InvalidInput, match="the id"):
        solo.queue.publish("x", id=id)
    assert not solo.queue.inspect().exists


def test_ids_and_queue_names_with_special_characters_round_trip(rig):
    odd, id = rig.sibling('a "b" \\ é/😀'), 'x"\\/ é😀%s'
    odd.queue.publish("x", id=id)
    stored = json.loads(odd.envelopes()["pending"][0])
    assert (stored["pid"], stored["queue"]) == (id, odd.name)
    assert [claim.id for claim in odd.consume()] == [id]


def test_queues_that_share_a_hash_tag_stay_independent(rig):
    one, other = rig.sibling("{shop}a"), rig.sibling("{shop}b")
    (claim,) = one.expired("x")
    other.queue.publish("other content", id="x")
    other.queue.pause()
    assert other.queue.drain().reclaimed == 0
    assert other.run("ack", claim.receipt, code=5).record["status"] == "lost"
    assert one.queue.drain().reclaimed == 1
    assert [claim.id for claim in one.consume()] == ["x"]
    assert other.counts() == {"pending": 1}
