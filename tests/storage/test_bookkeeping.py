"""Writes that move no message: the format version, counters, expiries, cursors and wake-ups."""

import io

import pytest

from qctl import Conflict, Refused
from qctl.connection import blocking
from qctl.storage import worker_reports
from tests.support import servers
from tests.support.rig import Rig


def nonzero_counters(rig):
    return {name: count for name, count in rig.queue.inspect().counters.items() if count}


def journal_events(rig):
    return [(event.event, event.id) for event in rig.queue.log()]


def meta(rig, field):
    return rig.redis.hget(rig.keys["meta"], field)


def test_config_and_an_import_of_ids_write_the_format_version(solo):
    solo.queue.config(max_attempts=3)
    assert meta(solo, "version") == b"3"
    solo.fill("a")
    solo.consume()
    solo.queue.export(file := io.BytesIO())
    copy = solo.sibling("copy")
    copy.queue.import_(io.BytesIO(file.getvalue()))
    assert meta(copy, "version") == b"3"


def test_each_change_of_state_is_counted(solo):
    solo.failed("f")
    solo.expired("e")
    solo.push(b"junk")
    solo.queue.claim()
    solo.queue.reclaim()
    expected = {"published": 2, "claimed": 2, "failed": 1, "quarantined": 1, "reclaimed": 1}
    assert nonzero_counters(solo) == expected


def test_a_hand_on_that_conflicts_is_counted_as_quarantined(solo):
    next = solo.sibling("next")
    next.queue.publish("another", id="a")
    next.consume()
    with pytest.raises(Conflict):
        solo.queue.ack(*solo.claimed("a"), then="next", payload="x")
    assert nonzero_counters(next)["quarantined"] == 1


def test_reclaiming_a_claim_without_a_lease_is_journaled(solo):
    solo.claimed("a", lease=None)
    solo.queue.reclaim(older_than=0)
    ((event, reason),) = [(event.event, event.reason) for event in solo.queue.log()]
    assert (event, "had no lease" in reason) == ("reclaimed", True)


def test_a_delayed_message_without_its_envelope_is_reported(solo):
    solo.fill("a", delay=3600)
    solo.make_due()
    solo.redis.delete(solo.keys["waiting"])
    solo.external_pushes = None
    assert solo.queue.reclaim().quarantined == 1
    assert ["lost its envelope" in message.reason for message in solo.queue.messages()] == [True]
    assert (nonzero_counters(solo)["quarantined"], journal_events(solo)) == (
        1,
        [("quarantined", None)],
    )


def test_a_renewed_deadline_is_restored_after_the_leases_key_is_lost(solo):
    solo.queue.renew(*solo.claimed("a", lease=60), lease=7200)
    solo.redis.delete(solo.keys["leases"])
    assert solo.queue.reclaim().repaired == 1
    ((_, deadline),) = solo.redis.zrange(solo.keys["leases"], 0, -1, withscores=True)
    assert deadline > solo.now() + 3600_000


def test_the_settled_and_workers_keys_have_an_expiry(solo):
    solo.queue.ack(*solo.claimed("a"))
    blocking.run(worker_reports.send_report(solo.store, "w", 1000, {}, {}))
    assert [solo.redis.ttl(solo.keys[part]) > 0 for part in ("settled", "workers")] == [True] * 2


def test_a_worker_report_without_progress_deletes_the_earlier_progress(solo):
    for progress, is_kept in (({"receipt": (1, "half")}, True), ({}, False)):
        blocking.run(worker_reports.send_report(solo.store, "w", 1000, {}, progress))
        assert solo.redis.hexists(solo.keys["reports"], "w:progress") == is_kept


def test_a_publish_prunes_ids_that_are_past_their_retention(solo):
    solo.queue.config(id_retention=60)
    solo.redis.hset(solo.keys["ids"], "old", "1nfingerprint 1000")
    solo.fill("a")
    assert list(solo.records()) == [b"a"]


def test_a_sweep_repairs_the_outcome_byte_count_and_the_ended_set(solo):
    solo.queue.config(track=True)
    solo.redis.hset(solo.keys["meta"], "outcome_bytes", 999)
    solo.redis.zadd(solo.keys["ended"], {"no record": "+inf"})
    solo.queue.reclaim()
    assert (meta(solo, "outcome_bytes"), solo.redis.exists(solo.keys["ended"])) == (b"0", 0)


def test_inspect_reports_the_rate_limit_if_it_recently_held_back_a_claim(solo):
    solo.queue.config(rate="1/h")
    solo.fill("ab")
    began = solo.now()
    solo.queue.claim(count=2)
    assert int(meta(solo, "limited_at")) >= began
    solo.redis.hset(solo.keys["meta"], mapping={"rate_at": 0, "limited_at": began + 3600_000})
    assert solo.queue.inspect().limited_by == "rate"


def test_successive_sweeps_get_past_many_blocked_keys_and_free_a_stranded_key(solo):
    solo.queue.publish_many((f"m{n}", "x", f"blocked-{n}") for n in range(300))
    solo.queue.reject(*solo.queue.claim(count=300))
    solo.fill("ab", key="stranded")
    solo.redis.rpop(solo.keys["pending"])
    solo.external_pushes = -1
    assert [solo.queue.reclaim().freed_keys for _ in range(2)] == [0, 1]


def test_a_message_that_conflicted_is_imported_once_after_the_conflict_ends(solo):
    solo.fill("a")
    solo.queue.export(file := io.BytesIO())
    copy = solo.sibling("copy")
    copy.queue.publish("another", id="a")
    results = []
    for _ in range(3):
        results.append(copy.queue.import_(io.BytesIO(file.getvalue())))
        copy.consume()
    counts = [(each.conflict, each.imported, each.already) for each in results]
    assert counts == [(1, 0, 0), (0, 1, 0), (0, 0, 1)]


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_claim_wakes_the_next_consumer_unless_the_queue_is_paused(solo, is_paused):
    wake, woken = solo.keys["wake"], solo.keys["woken"]
    solo.fill("ab")
    if is_paused:
        solo.queue.pause()
    solo.redis.lmove(wake, woken)
    solo.queue.claim()
    assert (solo.redis.llen(wake), solo.redis.llen(woken)) == (not is_paused, 0)


def test_skip_delay_wakes_a_waiting_consumer(solo):
    solo.fill("a", delay=3600)
    solo.redis.delete(solo.keys["wake"])
    blocking.run(solo.store.write("skip_delay"))
    assert solo.redis.llen(solo.keys["wake"]) == 1


def test_waiting_for_replicas_leaves_no_extra_field_in_meta(box):
    with Rig(servers.replicated(box)[0].url) as rig:
        rig.connect(replicas=1).publish("x")
        assert sorted(rig.redis.hkeys(rig.keys["meta"])) == [b"published", b"sampled", b"version"]


def test_a_full_server_accepts_rejects_worker_reports_and_cancels_that_free_a_key(own):
    claims = own.claimed("fr")
    own.fill("abc", key="k")
    servers.fill_memory(own.redis)
    assert own.queue.reject(claims[0]) + own.queue.reject(claims[1], retry=True) == [
        "failed",
        "retrying",
    ]
    assert blocking.run(worker_reports.send_report(own.store, "w", 1000, {}, {})) > 0
    own.queue.cancel("a", "b")
    assert [claim.id for claim in own.consume()] == ["c"]


def test_a_full_server_refuses_to_reuse_an_id_and_keeps_its_outcome(own):
    own.fill("a", track=True)
    own.consume()
    own.redis.hdel(own.keys["ids"], "a")
    servers.fill_memory(own.redis)
    before = own.snapshot()
    with pytest.raises(Refused, match="memory"):
        own.fill("a", track=True)
    assert own.snapshot() == before
