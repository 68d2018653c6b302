"""What a rescue notes beside its moves, and how those notes end."""

import pytest

from qctl.connection.store import Store
from tests.support import servers
from tests.utopia.conftest import Stock

HOUR_MS = 3600_000


@pytest.fixture
def spread(cluster):
    """Its keys lie in several slots."""
    with Stock(cluster) as stock:
        yield stock


def told(stock):
    return sorted(event.event for event in stock.queue.log() if event.event != "configured")


def test_a_rescue_is_counted_and_told(stock):
    stock.queue.config(max_attempts=3)
    stock.strand("a")
    stock.strand("b", attempts=2)
    stock.sweep()
    counters = stock.queue.inspect().counters
    assert (counters["reclaimed"], counters["quarantined"]) == (1, 1)
    assert told(stock) == ["quarantined", "reclaimed"]


def test_a_reservation_is_rescued_from_a_full_server_and_then_is_gone(stock):
    stock.reserve("a")
    for port in servers.ports_of(stock.url):
        node = stock.cleanup.enter_context(servers.client(port))
        stock.cleanup.callback(servers.fill_memory(node))
    assert (stock.sweep().requeued, told(stock)) == (1, ["reclaimed"])
    if "cluster" not in stock.url or "{" in stock.namespace:  # PHP reserves only in one slot
        assert stock.send(("EXISTS", stock.key("reservations"))) == [0]


def test_a_purge_is_told(stock):
    stock.strand("a", "failed")
    stock.queue.purge("utopia-failed")
    assert told(stock) == ["purged"]


def test_a_sighting_stamps_the_format_and_ends_with_its_job(stock):
    seen = stock.store.keys.part("utopia-seen")
    stock.strand("a")
    stock.redis.hset(seen, "finished", "1000 2000")
    stock.queue.utopia.reclaim(3600)
    assert stock.redis.hkeys(seen) == [b"a"]
    assert stock.redis.hget(stock.keys["meta"], "version") == b"3"


def test_the_markers_of_a_copy_stay_an_hour(spread):
    markers = spread.store.keys.part("utopia-moved")
    spread.redis.zadd(markers, {"pid:expired": 1})
    spread.strand("a")
    spread.sweep()
    assert spread.redis.zscore(markers, "pid:expired") is None
    assert 0 < spread.redis.pttl(markers) <= HOUR_MS


def test_those_of_an_unfinished_copy_stay_longer_but_not_for_ever(spread, monkeypatch):
    call = Store.call

    def interrupted(store, script, *more):
        if script == "foreign.utopia.finish":
            raise KeyboardInterrupt
        return call(store, script, *more)

    spread.strand("a")
    monkeypatch.setattr(Store, "call", interrupted)
    with pytest.raises(KeyboardInterrupt):
        spread.sweep()
    assert spread.redis.pttl(spread.store.keys.part("utopia-moved")) > 24 * HOUR_MS
