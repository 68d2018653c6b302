"""The counters, journal events and helper keys that a rescue writes, and their expiry."""

import pytest

from qctl.connection.store import Store
from tests.support import servers
from tests.utopia.conftest import PhpQueue

HOUR_MS = 3600_000


@pytest.fixture
def cross_slot(cluster):
    """A queue whose keys are in several cluster slots."""
    with PhpQueue(cluster) as php:
        yield php


def journal_events(php):
    return sorted(event.event for event in php.queue.log() if event.event != "configured")


def test_a_rescue_is_counted_and_journaled(php):
    php.queue.config(max_attempts=3)
    php.add_stuck("a")
    php.add_stuck("b", attempts=2)
    php.reclaim_now()
    counters = php.queue.inspect().counters
    assert (counters["reclaimed"], counters["quarantined"]) == (1, 1)
    assert journal_events(php) == ["quarantined", "reclaimed"]


def test_a_reservation_is_rescued_and_deleted_on_a_full_server(php):
    php.reserve("a")
    for port in servers.ports_of(php.url):
        node = php.cleanup.enter_context(servers.client(port))
        php.cleanup.callback(servers.fill_memory(node))
    assert (php.reclaim_now().requeued, journal_events(php)) == (1, ["reclaimed"])
    if "cluster" not in php.url or "{" in php.namespace:  # PHP reserves only in one slot
        assert php.send(("EXISTS", php.key("reservations"))) == [0]


def test_a_purge_is_journaled(php):
    php.add_stuck("a", "failed")
    php.queue.purge("utopia-failed")
    assert journal_events(php) == ["purged"]


def test_reclaim_stores_the_format_version_and_forgets_when_it_saw_finished_jobs(php):
    seen = php.store.keys.part("utopia-seen")
    php.add_stuck("a")
    php.redis.hset(seen, "finished", "1000 2000")
    php.queue.utopia.reclaim(3600)
    assert php.redis.hkeys(seen) == [b"a"]
    assert php.redis.hget(php.keys["meta"], "version") == b"3"


def test_the_markers_of_a_cross_slot_copy_expire_within_an_hour(cross_slot):
    markers = cross_slot.store.keys.part("utopia-moved")
    cross_slot.redis.zadd(markers, {"pid:expired": 1})
    cross_slot.add_stuck("a")
    cross_slot.reclaim_now()
    assert cross_slot.redis.zscore(markers, "pid:expired") is None
    assert 0 < cross_slot.redis.pttl(markers) <= HOUR_MS


def test_the_markers_of_an_unfinished_copy_are_kept_for_over_a_day(cross_slot, monkeypatch):
    build_call = Store.build_call

    def interrupt_before_finish(store, script, *more):
        if script == "foreign.utopia.finish":
            raise KeyboardInterrupt
        return build_call(store, script, *more)

    cross_slot.add_stuck("a")
    monkeypatch.setattr(Store, "build_call", interrupt_before_finish)
    with pytest.raises(KeyboardInterrupt):
        cross_slot.reclaim_now()
    assert cross_slot.redis.pttl(cross_slot.store.keys.part("utopia-moved")) > 24 * HOUR_MS
