"""What a survey and a rescue do that is specific to Dramatiq."""

import time

import pytest

from tests.support.systems import Dramatiq


@pytest.fixture
def dramatiq(solo_site):
    """An empty Dramatiq queue named mail."""
    return Dramatiq(solo_site)


def test_a_dead_workers_delayed_messages_go_back_to_the_delay_queue(dramatiq):
    dramatiq.add_stuck("a", part=".DQ", eta=9e12)
    dramatiq.hold("b", part=".DQ", eta=9e12)
    assert dramatiq.site.rows("delayed", "held", "stuck") == [(2, 1, 1)]
    assert (dramatiq.rescue().ids, dramatiq.queued(), dramatiq.queued(".DQ")) == (["a"], [], ["a"])


def test_a_due_message_that_no_worker_fetches_is_overdue(dramatiq):
    dramatiq.add_pending("a", part=".DQ", eta=1000 * (time.time() - 600))
    assert dramatiq.site.client.check(foreign=True).findings[0].topic == "overdue"


def test_a_dead_letter_is_moved_unchanged(dramatiq):
    dramatiq.fail("a")
    before = dramatiq.site.ask("HGETALL", "dramatiq:mail.XQ.msgs")
    dramatiq.rescue(failed=True)
    assert dramatiq.site.ask("HGETALL", "dramatiq:mail.msgs") == before
    assert dramatiq.site.ask("EXISTS", "dramatiq:mail.XQ", "dramatiq:mail.XQ.msgs") == 0


def test_a_pickled_message_is_rescued_unread_and_a_missing_message_is_named(dramatiq):
    dramatiq.add_stuck("a", "gone")
    dramatiq.site.ask("HSET", "dramatiq:mail.msgs", "r-a", b"\x80\x05pickle")
    dramatiq.site.ask("HDEL", "dramatiq:mail.msgs", "r-gone")
    result = dramatiq.rescue()
    assert (result.ids, result.missing_ids, dramatiq.queued()) == (["r-a"], ["r-gone"], ["a"])


def test_dramatiq_with_no_message_still_shows(dramatiq):
    assert dramatiq.site.rows("system", "queue", "pending") == [("dramatiq", "default", 0)]


def test_a_due_message_that_a_live_worker_has_forgotten_is_overdue(dramatiq):
    dramatiq.hold("a", part=".DQ", eta=1000 * (time.time() - 600))
    assert dramatiq.site.client.check(foreign=True).findings[0].topic == "overdue"


def test_a_worker_that_can_fetch_no_more_may_be_alive_without_a_heartbeat(dramatiq):
    dramatiq.add_stuck("a")
    dramatiq.site.ask("SADD", dramatiq.acks_key("a", ".DQ"), *range(1000))
    assert dramatiq.site.rows("stuck", "doubtful") == [(0, 1001)]
    assert (dramatiq.rescue().ids, dramatiq.rescue(ids=["a"]).ids) == ([], ["a"])
